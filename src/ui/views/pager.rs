//! A long text's place on the screen.

use crate::ui::text::Rows;

/// The row to start at for a log, which keeps to its end.
pub const END: usize = usize::MAX;

/// The columns and rows that there are, and the row to start at until the user scrolls.
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub width: usize,
    pub height: usize,
    pub home: usize,
}

#[derive(Default)]
pub struct Pager {
    /// Where it was last drawn.
    pub window: Window,
    /// The row that the user has scrolled to, and the greatest that it can be.
    top: Option<usize>,
    last: usize,
    /// The rows so far, and how many of the source's items they hold.
    rows: Rows,
    held: usize,
}

impl Pager {
    /// The rows in sight, of `items` wrapped by `wrap` and then `tail`. Each item is wrapped only once.
    pub fn show<T>(&mut self, items: &[T], wrap: impl Fn(&T) -> Rows, tail: Rows, window: Window) -> Rows {
        if self.window.width != window.width || self.held > items.len() {
            self.forget();
        }
        self.rows.extend(items[self.held..].iter().flat_map(wrap));
        (self.window, self.held) = (window, items.len());
        self.last = (self.rows.len() + tail.len()).saturating_sub(window.height);
        self.rows.iter().chain(&tail).skip(self.first()).take(window.height).cloned().collect()
    }

    /// The same for rows that are made anew each time.
    pub fn show_rows(&mut self, rows: Rows, window: Window) -> Rows {
        self.show(&[], |(): &()| Vec::new(), rows, window)
    }

    /// Has the items wrapped again.
    pub fn forget(&mut self) {
        (self.rows, self.held) = Default::default();
    }

    pub fn scroll(&mut self, rows: isize) {
        let top = self.first().saturating_add_signed(rows);
        self.top = Some(if top >= self.last { END } else { top });
    }

    fn first(&self) -> usize {
        self.top.unwrap_or(self.window.home).min(self.last)
    }
}

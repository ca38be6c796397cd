//! Draws the sweep as an SVG.

/// The columns of a row that are drawn, with their names and colours.
const LINES: [(usize, &str, &str); 4] = [
    (1, "foxden, capacity published", "#d9480f"),
    (3, "capacity absent", "#1971c2"),
    (6, "absent, and no cached counts", "#2f9e44"),
    (0, "uncapped client", "#868e96"),
];

/// One table of the sweep: a row of speeds for each load.
pub struct Panel {
    pub title: String,
    pub rows: Vec<Vec<f64>>,
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    format!("<text x='{x:.0}' y='{y:.0}' {style}>{words}</text>\n")
}

fn line(points: impl IntoIterator<Item = (f64, f64)>, colour: &str, width: f64) -> String {
    let points: String = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
    format!("<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='{width}'/>\n")
}

pub fn draw(loads: &[f64], panels: &[Panel]) -> String {
    let mut body = text(20.0, 28.0, "font-size='16'", "Simulated speed of 16 agents (best fixed cap in hindsight = 1)");
    let mut left = 20.0;
    for (_, name, colour) in LINES {
        body += &(line([(left, 50.0), (left + 20.0, 50.0)], colour, 2.5) + &text(left + 26.0, 54.0, "", name));
        left += 50.0 + 6.5 * name.len() as f64;
    }
    for (index, Panel { title, rows }) in panels.iter().enumerate() {
        let (left, top) = (55.0 + 400.0 * (index % 2) as f64, 100.0 + 240.0 * (index / 2) as f64);
        let (x, y) = (|load: f64| left + (load - 0.5) * 95.0, |speed: f64| top + 175.0 - speed * 150.0);
        body += &text(left, top - 6.0, "font-weight='bold'", title);
        for speed in [0.0, 0.25, 0.5, 0.75, 1.0] {
            body +=
                &line([(x(0.5), y(speed)), (x(4.0), y(speed))], if speed < 1.0 { "#e9ecef" } else { "#495057" }, 1.0);
            body += &text(left - 8.0, y(speed) + 4.0, "text-anchor='end'", &speed.to_string());
        }
        body.extend(
            loads.iter().map(|load| text(x(*load), y(0.0) + 18.0, "text-anchor='middle'", &format!("{load}x"))),
        );
        for (column, _, colour) in LINES.iter().rev() {
            body += &line(loads.iter().zip(rows).map(|(load, row)| (x(*load), y(row[*column]))), colour, 2.5);
        }
    }
    body +=
        &text(410.0, 560.0, "text-anchor='middle'", "The conversations' final tokens, as a multiple of the KV cache");
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='820' height='575' font-family='DejaVu Sans, sans-serif' \
         font-size='12'>\n<rect width='820' height='575' fill='white'/>\n{body}</svg>\n"
    )
}

//! Notices a stream that has begun to say the same thing for ever.

/// The longest passage whose repetition is noticed.
const LONGEST_UNIT: usize = 2048;
const REPEATS: usize = 8;
/// Bytes of repeated words that make a loop.
const WORDS: usize = 2048;
/// Tables, data and code do repeat exactly, so they get far longer.
const ANYTHING: usize = 64 * 1024;

/// Watches one growing text.
#[derive(Default)]
pub(super) struct Watch {
    checked: usize,
}

impl Watch {
    /// The number of bytes at the end of `text` that only repeat what precedes them, once that is a loop.
    /// `suspect` says whether a repeated passage can be one at all.
    pub fn surplus(&mut self, text: &str, suspect: impl Fn(&str) -> bool) -> Option<usize> {
        if text.len() < self.checked + 512 {
            return None;
        }
        self.checked = text.len();
        // The failure function of Knuth, Morris and Pratt, run backwards, gives the period of every suffix.
        let back = |at: usize| text.as_bytes()[text.len() - 1 - at];
        let mut borders = vec![0];
        for at in 1..text.len().min(ANYTHING) {
            let mut border = borders[at - 1];
            while border > 0 && back(at) != back(border) {
                border = borders[border - 1];
            }
            border += usize::from(back(at) == back(border));
            borders.push(border);
            let (span, period) = (at + 1, at + 1 - border);
            if period > LONGEST_UNIT {
                break;
            }
            if span == ANYTHING || span == WORDS.max(period * REPEATS) {
                let passage = &text[text.floor_char_boundary(text.len() - REPEATS * period)..];
                if !suspect(passage) {
                    break;
                }
                if span == ANYTHING || is_wordy(passage) {
                    return Some(border);
                }
            }
        }
        None
    }
}

/// Whether a passage reads like prose or like nothing at all, rather than like data.
fn is_wordy(passage: &str) -> bool {
    let literal = |word: &&str| ["true", "false", "null", "none"].iter().any(|name| word.eq_ignore_ascii_case(name));
    let words =
        passage.trim_matches(char::is_alphabetic).split(|c: char| !c.is_alphabetic()).filter(|word| word.len() > 1);
    let letters: usize = words.filter(|word| !literal(word)).map(str::len).sum();
    let syntax = passage.matches(|c: char| c.is_ascii_digit() || "|{}[]()<>=_;\"\t".contains(c)).count();
    passage.trim().is_empty() || letters > syntax * 5
}

//! Text as people save and pipe it: in any usual encoding, with any line ending, and never past a limit.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, Read, stdin};
use std::path::Path;

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use parking_lot::Mutex;

/// The most bytes of one task, or one line, on standard input.
const MAX_INPUT: u64 = 4 << 20;

/// The encoding of `bytes`, which is UTF-8, UTF-16 or Windows-1252, and the length of their BOM.
pub fn encoding_of(bytes: &[u8]) -> (&'static Encoding, usize) {
    // One well-formed multi-byte sequence marks UTF-8, whatever strays surround it.
    let is_utf8 = || bytes.is_ascii() || bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
    Encoding::for_bom(bytes).unwrap_or_else(|| (if is_utf8() { UTF_8 } else { WINDOWS_1252 }, 0))
}

/// The text in `bytes`, without its BOM.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_of(bytes).0.decode_with_bom_removal(bytes).0
}

/// Reads a plain file of at most `mib` MiB.
pub fn read_bytes(path: &Path, mib: u64) -> Result<Vec<u8>> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file() && metadata.len() <= mib << 20, "it must be a plain file of at most {mib} MiB");
    // A link can lead to a file in /proc, which claims to be empty and then never ends.
    let mut bytes = Vec::new();
    File::open(path)?.take(metadata.len()).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a text file of settings or guidance, however an editor saved it.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(decode(&read_bytes(path, 1)?).replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads standard input to its end.
pub fn read_input() -> Result<String> {
    input(true)
}

/// Waits for the next line of standard input. `None` at its end.
pub fn read_line() -> Result<Option<String>> {
    static AHEAD: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());
    let mut ahead = AHEAD.lock();
    if ahead.is_empty() {
        ahead.extend(input(false)?.lines().map(String::from));
    }
    Ok(ahead.pop_front())
}

fn input(whole: bool) -> Result<String> {
    let (mut input, mut bytes) = (stdin().lock().take(MAX_INPUT + 1), Vec::new());
    input.read_until(b'\n', &mut bytes)?;
    // UTF-16 cannot be cut into lines until it is decoded.
    if whole || !encoding_of(&bytes).0.is_ascii_compatible() {
        input.read_to_end(&mut bytes)?;
    }
    ensure!(
        bytes.len() as u64 <= MAX_INPUT,
        "{} on standard input is over {} MiB",
        if whole { "the task" } else { "a line" },
        MAX_INPUT >> 20
    );
    Ok(decode(&bytes).replace("\r\n", "\n"))
}

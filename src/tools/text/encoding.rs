//! Encodings, read so that every character knows the bytes that it came from.

use encoding_rs::{UTF_8, UTF_16LE, WINDOWS_1252};

use super::EditError;

const STRAY: char = char::REPLACEMENT_CHARACTER;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Utf8,
    Utf16 {
        little_endian: bool,
    },
    /// Read as Windows-1252, which files called Latin-1 usually are and which gives every byte a character.
    Latin1,
}

impl Encoding {
    /// The encoding of `bytes`, and the length of their BOM.
    pub fn sniff(bytes: &[u8]) -> (Self, usize) {
        match crate::config::encoding_of(bytes) {
            (encoding, bom) if encoding == UTF_8 => (Self::Utf8, bom),
            (encoding, bom) if encoding == WINDOWS_1252 => (Self::Latin1, bom),
            (encoding, bom) => (Self::Utf16 { little_endian: encoding == UTF_16LE }, bom),
        }
    }

    /// The width of an ASCII character.
    pub fn unit(self) -> usize {
        if matches!(self, Self::Utf16 { .. }) { 2 } else { 1 }
    }

    /// Each character with its width in bytes. CRLF is one `\n`; what cannot be decoded is U+FFFD.
    pub fn chars(self, mut bytes: &[u8]) -> impl Iterator<Item = (char, usize)> {
        std::iter::from_fn(move || {
            let (mut c, mut width) = self.first(bytes)?;
            if c == '\r'
                && let Some(('\n', more)) = self.first(&bytes[width..])
            {
                (c, width) = ('\n', width + more);
            }
            bytes = &bytes[width..];
            Some((c, width))
        })
    }

    /// Whether some bytes are no character.
    pub fn is_lossy(self, bytes: &[u8]) -> bool {
        self.chars(bytes).any(|(c, width)| c == STRAY && width < 3)
    }

    fn first(self, bytes: &[u8]) -> Option<(char, usize)> {
        let byte = *bytes.first()?;
        let head = &bytes[..bytes.len().min(4)];
        let decoded = match self {
            Self::Utf16 { little_endian } => {
                let unit = if little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
                let c = char::decode_utf16(head.as_chunks().0.iter().copied().map(unit)).next();
                c.and_then(Result::ok).map(|c| (c, 2 * c.len_utf16()))
            }
            _ if byte.is_ascii() => Some((byte.into(), 1)),
            Self::Utf8 => head.utf8_chunks().next()?.valid().chars().next().map(|c| (c, c.len_utf8())),
            Self::Latin1 => WINDOWS_1252.decode_without_bom_handling(&[byte]).0.chars().next().map(|c| (c, 1)),
        };
        Some(decoded.unwrap_or((STRAY, self.unit().min(bytes.len()))))
    }

    /// Appends the bytes of `c`.
    pub fn push(self, c: char, out: &mut Vec<u8>) -> Result<(), EditError> {
        match self {
            _ if c == '\0' => return Err(EditError::Unencodable(c, "text")),
            Self::Utf8 => out.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
            Self::Utf16 { little_endian } => {
                let bytes = if little_endian { u16::to_le_bytes } else { u16::to_be_bytes };
                out.extend(c.encode_utf16(&mut [0; 2]).iter().copied().flat_map(bytes));
            }
            Self::Latin1 => match WINDOWS_1252.encode(c.encode_utf8(&mut [0; 4])) {
                (bytes, _, false) => out.extend(bytes.iter()),
                _ => return Err(EditError::Unencodable(c, "Latin-1")),
            },
        }
        Ok(())
    }
}

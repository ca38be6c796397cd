//! The header of a GGUF file: writing one, and reading a model's shape from one.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::machine::Shape;

const MAGIC: &[u8; 8] = b"GGUF\x03\0\0\0";
/// Each tensor, and the first after the header, starts at a multiple of this.
pub const ALIGNMENT: u64 = 32;

const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const BOOL: u32 = 7;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
/// The bytes in a value of each type, by its number. Strings and arrays carry their own length.
const WIDTHS: [usize; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8];

/// Something that can be written as metadata.
pub trait Value {
    /// Its type's number.
    const TYPE: u32;
    /// Appends it to `out`.
    fn put(&self, out: &mut Vec<u8>);
}

macro_rules! values {
    ($($rust:ty: $type:expr, |$value:ident, $out:ident| $put:expr;)*) => {$(
        impl Value for $rust {
            const TYPE: u32 = $type;
            fn put(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $put
            }
        }
    )*};
}

values! {
    u32: U32, |value, out| out.extend(value.to_le_bytes());
    i32: I32, |value, out| out.extend(value.to_le_bytes());
    f32: F32, |value, out| out.extend(value.to_le_bytes());
    bool: BOOL, |value, out| out.push(u8::from(*value));
    &str: STRING, |value, out| out.extend((value.len() as u64).to_le_bytes().into_iter().chain(value.bytes()));
}

impl<T: Value> Value for Vec<T> {
    const TYPE: u32 = ARRAY;
    fn put(&self, out: &mut Vec<u8>) {
        T::TYPE.put(out);
        out.extend((self.len() as u64).to_le_bytes());
        self.iter().for_each(|item| item.put(out));
    }
}

/// A header being built.
#[derive(Default)]
pub struct Header {
    keys: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
    offset: u64,
}

impl Header {
    /// Adds a piece of metadata.
    pub fn set<T: Value>(&mut self, key: &str, value: T) {
        let mut entry = Vec::new();
        key.put(&mut entry);
        T::TYPE.put(&mut entry);
        value.put(&mut entry);
        self.keys.push(entry);
    }

    /// Declares the next tensor, of `bytes` bytes of ggml's type `kind`. `shape` has the outermost dimension first.
    pub fn tensor(&mut self, name: &str, shape: &[u64], kind: u32, bytes: u64) {
        let mut entry = Vec::new();
        name.put(&mut entry);
        (shape.len() as u32).put(&mut entry);
        entry.extend(shape.iter().rev().flat_map(|length| length.to_le_bytes()));
        kind.put(&mut entry);
        entry.extend(self.offset.to_le_bytes());
        self.tensors.push(entry);
        self.offset += bytes.next_multiple_of(ALIGNMENT);
    }

    /// Everything that comes before the first tensor's data.
    pub fn finish(self) -> Vec<u8> {
        let counts = [self.tensors.len(), self.keys.len()].map(|count| (count as u64).to_le_bytes());
        let mut bytes = [MAGIC.to_vec(), counts.concat(), self.keys.concat(), self.tensors.concat()].concat();
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT as usize), 0);
        bytes
    }
}

/// Reads what the model in the file at `path` needs.
pub fn shape(path: &Path) -> Result<Shape> {
    let read = || {
        let file = File::open(path)?;
        read_shape(file.metadata()?.len(), BufReader::new(file))
    };
    read().with_context(|| format!("{} is not a usable GGUF model", path.display()))
}

pub(super) fn read_shape(weights: u64, source: impl Read + Seek) -> Result<Shape> {
    let mut reader = Reader(source);
    ensure!(reader.number(8).ok() == Some(u64::from_le_bytes(*MAGIC)), "it does not start as GGUF version 3 does");
    let (_tensors, keys) = (reader.number(8)?, reader.number(8)?);
    let mut numbers = HashMap::new();
    for _ in 0..keys {
        let (key, kind) = (reader.key()?, reader.number(4)?);
        let value = reader.value(kind as u32)?;
        // The first part of a key is the name of the architecture.
        numbers.extend(key.split_once('.').map(|(_, key)| (key.to_owned(), value)));
    }
    let get = |key: &str| numbers.get(key).copied().filter(|&value| value > 0);
    let need = |key: &str| get(key).with_context(|| format!("it has no {key}"));
    let heads = get("attention.head_count").unwrap_or(1);
    let head_size = get("attention.key_length").unwrap_or(need("embedding_length")? / heads);
    // A hybrid model has a KV cache in only some of its layers.
    let layers = need("block_count")? / get("full_attention_interval").unwrap_or(1);
    // Keys and values, at two bytes a number.
    let factors = [layers, get("attention.head_count_kv").unwrap_or(heads), head_size, 2, 2];
    Ok(Shape {
        weights,
        token_bytes: factors.into_iter().fold(1, u64::saturating_mul),
        window: need("context_length")?,
    })
}

struct Reader<R>(R);

impl<R: Read + Seek> Reader<R> {
    fn number(&mut self, width: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes[..width]).context("it is cut short")?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn key(&mut self) -> Result<String> {
        let length = u16::try_from(self.number(8)?).context("a key is too long")?;
        let mut key = String::new();
        self.0.by_ref().take(length.into()).read_to_string(&mut key)?;
        Ok(key)
    }

    /// Passes a value, and returns it as an unsigned number: the largest item of an array, and 0 for a string.
    fn value(&mut self, kind: u32) -> Result<u64> {
        match kind {
            STRING => {
                let length = self.number(8)?.try_into().context("a string is too long")?;
                self.0.seek_relative(length)?;
                Ok(0)
            }
            ARRAY => match (self.number(4)? as u32, self.number(8)?) {
                (ARRAY, _) => bail!("it has nested arrays"),
                (kind, count) => (0..count).try_fold(0, |most, _| Ok(self.value(kind)?.max(most))),
            },
            _ => self.number(*WIDTHS.get(kind as usize).context("a value has an unknown type")?),
        }
    }
}

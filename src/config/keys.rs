//! Reads TOML, and finds the keys that its reader has no use for.

use std::cell::RefCell;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use toml::de::Error;
use toml::{Table, Value};

use super::read_text;
use super::spelling::{MAX_NAME, nearest, suggest};

type Names = &'static [&'static str];

/// A key that means nothing where it stands.
#[derive(Debug)]
pub struct Stray {
    /// The tables around it, each followed by a dot.
    tables: String,
    key: String,
    /// The keys that its table may have.
    known: Names,
}

impl Stray {
    /// Names it, with the nearest key of its table and with any of the dotted keys `elsewhere` that ends in it.
    pub(super) fn complaint(&self, elsewhere: &[String]) -> String {
        let Self { tables, key, known } = self;
        let misspelt = nearest(key, known.iter().copied()).map(|name| format!("{tables}{name}"));
        let misplaced = elsewhere.iter().find(|dotted| dotted.rsplit('.').next() == Some(key.as_str()));
        let meant = Vec::from_iter(misspelt.iter().chain(misplaced).map(String::as_str));
        format!("`{tables}{key:.MAX_NAME$}` is not a setting{}", suggest(&meant))
    }

    /// Takes it out of `table`, unless it is in a list.
    pub(super) fn remove_from(&self, table: &mut Table) -> Option<Value> {
        let mut names = self.tables.split_terminator('.');
        names.try_fold(table, |table, name| table.get_mut(name)?.as_table_mut())?.remove(&self.key)
    }
}

/// Reads a TOML file as `T`, giving also the keys that `T` has no use for.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<(T, Vec<Stray>)> {
    let read = || {
        let text = read_text(path)?;
        let strays = strays::<T>(text.parse()?);
        match (toml::from_str(&text), strays.last()) {
            (Err(error), Some(stray)) if error.message().starts_with("missing") => {
                bail!("{error}{}", stray.complaint(&[]))
            }
            (value, _) => Ok((value?, strays)),
        }
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Fails if `table` has a key that `T` has no use for.
pub fn check_keys<T: DeserializeOwned>(table: Table) -> Result<()> {
    strays::<T>(table).first().map_or(Ok(()), |stray| bail!(stray.complaint(&[])))
}

/// Those up to the first wrong value, which is for the caller's own reading to report.
fn strays<T: DeserializeOwned>(table: Table) -> Vec<Stray> {
    let found = RefCell::default();
    let _ = T::deserialize(Survey { value: table.into(), tables: String::new(), found: &found });
    found.into_inner()
}

/// A value that notes strays as it is read. Serde tells only a deserializer which keys a struct has.
struct Survey<'a> {
    value: Value,
    tables: String,
    found: &'a RefCell<Vec<Stray>>,
}

impl<'de> Deserializer<'de> for Survey<'_> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, known: Names, visitor: V) -> Result<V::Value, Error> {
        let keys = self.value.as_table().into_iter().flat_map(Table::keys).filter(|key| !known.contains(&key.as_str()));
        self.found.borrow_mut().extend(keys.map(|key| Stray { tables: self.tables.clone(), key: key.clone(), known }));
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self { value, tables, found } = self;
        let item = |value| Survey { value, tables: tables.clone(), found };
        let entry = |(key, value): (String, _)| {
            let tables = format!("{tables}{key:.MAX_NAME$}.");
            (key, Survey { value, tables, found })
        };
        match value {
            Value::Table(table) => visitor.visit_map(MapDeserializer::new(table.into_iter().map(entry))),
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(item))),
            plain => plain.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, name: &'static str, of: Names, visitor: V) -> Result<V::Value, Error> {
        self.value.deserialize_enum(name, of, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct seq
        tuple tuple_struct map identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Survey<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

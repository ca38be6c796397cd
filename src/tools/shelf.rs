//! Where a family of tools keeps what outlives a call, such as a server that it started.

use std::any::{Any, TypeId};
use std::sync::Arc;

use dashmap::DashMap;

/// One value of each type, made when it is first wanted and dropped with the shelf.
#[derive(Default)]
pub struct Shelf(DashMap<TypeId, Arc<dyn Any + Send + Sync>>);

impl Shelf {
    /// The value of type `T`.
    pub fn get<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let value = self.0.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default())).clone();
        value.downcast().expect("each value is filed under its own type")
    }
}

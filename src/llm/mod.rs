//! One request to one model server, whatever it speaks and however badly it behaves.
//!
//! Admission and retries belong to the pool. This module sends a request again only after changing it.

mod backend;
mod discover;
mod draft;
mod endpoint;
mod error;
mod history;
mod learnt;
mod relay;
mod repetition;
mod request;
mod scrub;
mod servers;
mod stream;
#[cfg(test)]
mod tests;
mod text;
mod wire;

pub use backend::Backend;
pub use endpoint::{client_for, http_client, providers};
pub use error::{Error, ErrorKind};
pub use learnt::Info;
pub use relay::{Extras, Relayed, words};
pub use request::{Caller, HiddenTools, Request, estimate_tokens};
pub use wire::{from_javascript, items, text as string};

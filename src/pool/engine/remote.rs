//! The catalog's models on a machine that is not this one.

use super::catalog::{self, Format};
use super::machine::{Machine, Shape};

/// A model, and the room that it has on some GPU.
#[derive(Clone, Debug)]
pub struct Fit {
    /// Its name in the catalog.
    pub name: &'static str,
    /// Its repository on Hugging Face.
    pub repo: &'static str,
    /// Its GGUF file there.
    pub file: &'static str,
    /// Tokens in each slot.
    pub window: u64,
}

/// The models that `vram` bytes hold with this many `slots`, best first. A server can fetch each by itself.
pub fn fitting(vram: u64, slots: usize) -> impl Iterator<Item = Fit> {
    let machine = Machine { ram: 0, vram: Some(vram), cores: 1 };
    catalog::useful().filter_map(move |model| {
        let Format::Gguf(file) = model.format else { return None };
        let shape = Shape { weights: model.size, token_bytes: model.token_bytes, window: u64::MAX };
        let layout = machine.layout(&shape, slots);
        // A layout always has one slot, even if the weights do not fit.
        let fits = layout.slots == slots as u64 && model.size < vram / 10 * 8;
        fits.then_some(Fit { name: model.name, repo: model.repo, file, window: layout.window })
    })
}

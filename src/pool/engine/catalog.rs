//! The models that foxden knows, and which of them a machine should get.

use super::machine::{Machine, Shape};

/// How a model is published.
#[derive(Debug)]
pub enum Format {
    /// As this GGUF file.
    Gguf(&'static str),
    /// As a llama-architecture `model.safetensors` with SmolLM's tokenizer.
    Safetensors,
}

/// A row of [`MODELS`].
#[derive(Debug)]
pub struct Model {
    pub name: &'static str,
    pub repo: &'static str,
    pub format: Format,
    /// The download, in bytes.
    pub size: u64,
    /// Billions of parameters that each token passes through, which set the speed on a CPU.
    active: usize,
    /// Bytes of KV cache for each token.
    pub token_bytes: u64,
}

macro_rules! qwen {
    ($name:literal, $id:literal, $size:literal, $active:literal, $kib:literal) => {
        Model {
            name: $name,
            repo: concat!("unsloth/", $id, "-GGUF"),
            format: Format::Gguf(concat!($id, "-Q4_K_M.gguf")),
            size: $size,
            active: $active,
            token_bytes: $kib << 10,
        }
    };
}

/// What every machine that gets no larger model gets.
const SMALLEST: Model = qwen!("qwen3.5-2b", "Qwen3.5-2B", 1_280_835_840, 2, 12);

/// What is used when the recommended model cannot be downloaded.
pub const FALLBACK: Model = Model {
    name: "smollm2-1.7b",
    repo: "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    format: Format::Safetensors,
    size: 3_422_777_952,
    active: 2,
    token_bytes: 192 << 10,
};

/// Too small to write code, so only ever used by name.
const FOR_TESTS: Model = Model {
    name: "smollm2-135m",
    repo: "HuggingFaceTB/SmolLM2-135M-Instruct",
    format: Format::Safetensors,
    size: 269_060_552,
    active: 1,
    token_bytes: 23_040,
};

/// Best for a swarm first: the 35B leads the 27B for its speed and its small KV cache.
pub static MODELS: [Model; 7] = [
    qwen!("qwen3.5-35b-a3b", "Qwen3.5-35B-A3B", 22_016_023_168, 3, 20),
    qwen!("qwen3.5-27b", "Qwen3.5-27B", 16_740_812_704, 27, 64),
    qwen!("qwen3.5-9b", "Qwen3.5-9B", 5_680_522_464, 9, 32),
    qwen!("qwen3.5-4b", "Qwen3.5-4B", 2_740_937_888, 4, 32),
    SMALLEST,
    FALLBACK,
    FOR_TESTS,
];

impl Model {
    /// Whether `machine` holds this model with room for four agents, and runs it fast enough.
    pub fn suits(&self, machine: &Machine) -> bool {
        let shape = Shape { weights: self.size, token_bytes: self.token_bytes, window: u64::MAX };
        let quick = machine.vram.is_some() || self.active <= (machine.cores / 2).min(4);
        self.active <= SMALLEST.active || quick && machine.layout(&shape, 4).slots == 4
    }
}

/// The models that may be used without being named, best first.
pub fn useful() -> impl Iterator<Item = &'static Model> {
    MODELS.iter().filter(|model| model.name != FOR_TESTS.name)
}

/// The best model for `machine`.
pub fn recommended(machine: &Machine) -> &'static Model {
    useful().find(|model| model.suits(machine)).unwrap_or(&SMALLEST)
}

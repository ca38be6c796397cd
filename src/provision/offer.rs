//! Which GPU to rent, and what to run on it.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::runpod::{Gpu, PORT, RunPod};
use crate::pool::engine::{self, Fit};

/// A GPU with a model, at a price.
#[derive(Debug, Serialize)]
pub struct Offer {
    /// RunPod's id for the kind of GPU.
    pub gpu: String,
    /// Its memory.
    pub memory_gb: u32,
    /// Its price in dollars an hour.
    pub hourly: f64,
    /// The model's name.
    pub model: &'static str,
    /// The conversations that it holds at once.
    pub slots: usize,
    /// The container image, whose entry point is `llama-server`.
    pub image: String,
    #[serde(skip)]
    fit: Fit,
}

impl Offer {
    /// The best model that a GPU in stock holds with this many `slots`, on the cheapest GPU that does.
    pub async fn find(
        runpod: &RunPod,
        gpu: Option<&str>,
        model: Option<&str>,
        slots: usize,
        image: &str,
    ) -> Result<Self> {
        let mut models: Vec<_> = engine::fitting(u64::MAX, 1).map(|fit| fit.name).collect();
        let known = models.join(", ");
        models.retain(|name| model.is_none_or(|model| name.eq_ignore_ascii_case(model.trim())));
        ensure!(!models.is_empty(), "--model must be one of {known}");

        let stock = runpod.gpus().await?;
        let gpus = gpu.map_or_else(|| stock.iter().collect(), |wanted| called(&stock, wanted));
        let offer = |model: &str, gpu: &Gpu| {
            let fit = engine::fitting(u64::from(gpu.memory) << 30, slots).find(|fit| fit.name == model)?;
            let (memory_gb, hourly) = (gpu.memory, gpu.price.secure);
            Some(Self { gpu: gpu.id.clone(), memory_gb, hourly, model: fit.name, slots, image: image.into(), fit })
        };
        models.iter().find_map(|model| gpus.iter().find_map(|gpu| offer(model, gpu))).with_context(|| {
            let row = |gpu: &Gpu| format!("\n  {}, {} GB, ${:.2} an hour", gpu.name, gpu.memory, gpu.price.secure);
            let stock: String = stock.iter().map(row).collect();
            format!(
                "no such GPU in stock holds the model with {slots} slots; change --gpu, --model or -n. In stock:{stock}"
            )
        })
    }

    /// The settings of its `llama-server`.
    pub(super) fn environment(&self, key: &str) -> Value {
        json!({
            "LLAMA_API_KEY": key,
            "LLAMA_ARG_HOST": "0.0.0.0",
            "LLAMA_ARG_PORT": PORT.to_string(),
            "LLAMA_ARG_HF_REPO": self.fit.repo,
            "LLAMA_ARG_HF_FILE": self.fit.file,
            "LLAMA_ARG_MMPROJ_AUTO": "0",
            "LLAMA_ARG_ALIAS": self.model,
            "LLAMA_ARG_N_PARALLEL": self.slots.to_string(),
            "LLAMA_ARG_CTX_SIZE": (self.slots as u64 * self.fit.window).to_string(),
            "LLAMA_ARG_ENDPOINT_METRICS": "1",
        })
    }
}

/// The GPUs with the `wanted` name, or else those whose names hold it. `L4` is not to mean `L40`.
fn called<'a>(stock: &'a [Gpu], wanted: &str) -> Vec<&'a Gpu> {
    let plain = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
    let wanted = plain(wanted);
    let exact: Vec<_> = stock.iter().filter(|gpu| [plain(&gpu.id), plain(&gpu.name)].contains(&wanted)).collect();
    if exact.is_empty() { stock.iter().filter(|gpu| plain(&gpu.id).contains(&wanted)).collect() } else { exact }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gpu, memory_gb, hourly, model, slots, fit: Fit { window, .. }, .. } = self;
        write!(f, "{gpu} ({memory_gb} GB) from RunPod at ${hourly:.2} an hour, ")?;
        write!(f, "to serve {model} with {slots} slots of {window} tokens.")
    }
}

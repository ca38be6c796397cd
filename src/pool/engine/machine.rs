//! How much memory and how many cores there are, and how many conversations fit in them.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

const MIB: u64 = 1 << 20;
/// Less video memory than this is an integrated or old GPU, which holds no useful model.
const LEAST_VRAM: u64 = 3500 * MIB;
/// The server's compute buffers.
const SERVER_BYTES: u64 = 1024 * MIB;
/// What a slot takes beside its KV cache: the recurrent state of a hybrid model.
const SLOT_BYTES: u64 = 160 * MIB;

/// What a model can run on.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub ram: u64,
    /// Summed over the GPUs, if there is enough of it to use.
    pub vram: Option<u64>,
    pub cores: usize,
}

/// What a model needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Bytes of weights.
    pub weights: u64,
    /// Bytes of KV cache for each token.
    pub token_bytes: u64,
    /// The tokens of context that it was trained for.
    pub window: u64,
}

/// How the server's memory is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub slots: u64,
    /// Tokens in each slot.
    pub window: u64,
}

impl Machine {
    /// This machine, within the limits of its container.
    pub fn detect() -> Self {
        // SAFETY: `sysconf` only reads system constants.
        let [pages, page] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
        let physical = u64::try_from(pages.saturating_mul(page)).unwrap_or(0);
        let ram = number_in(Path::new("/sys/fs/cgroup/memory.max")).map_or(physical, |limit| limit.min(physical));
        let vram = if cfg!(all(target_os = "macos", target_arch = "aarch64")) {
            // Metal may wire about two thirds of the unified memory.
            ram / 3 * 2
        } else {
            nvidia_vram().max(sysfs_vram())
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { ram, vram: (vram >= LEAST_VRAM).then_some(vram), cores }
    }

    /// The same machine without its GPU, if this build of `llama-server` cannot use it.
    pub fn as_seen_by(self, program: &Path) -> Self {
        // A device is listed as `CUDA0: name (24080 MiB, 23000 MiB free)`, and a BLAS library with 0 MiB.
        let is_gpu = |line: &str| line.contains(" MiB, ") && !line.contains("(0 MiB");
        Self { vram: self.vram.filter(|_| output_of(program, &["--list-devices"]).lines().any(is_gpu)), ..self }
    }

    /// A slot for each agent if they fit, each as long as memory allows.
    ///
    /// Slots are given up before they get too short to work in. One is always left, since the server moves what a
    /// GPU cannot hold to the CPU.
    pub fn layout(&self, shape: &Shape, agents: usize) -> Layout {
        // The rest of the RAM is for the agents' builds and tests, and for the user.
        let (budget, longest) = self.vram.map_or((self.ram / 10 * 6, 32_768), |vram| (vram / 10 * 9, 65_536));
        let room = budget.saturating_sub(shape.weights.saturating_add(SERVER_BYTES));
        let (shortest, longest) = ((shape.window / 2).clamp(1, 16_384), shape.window.clamp(1, longest));
        let token_bytes = shape.token_bytes.max(1);
        let slots = (room / shortest.saturating_mul(token_bytes).saturating_add(SLOT_BYTES)).min(agents as u64).max(1);
        let tokens = (room / slots).saturating_sub(SLOT_BYTES) / token_bytes;
        Layout { slots, window: (tokens / 256 * 256).clamp(shortest, longest) }
    }
}

fn nvidia_vram() -> u64 {
    let sizes = output_of(Path::new("nvidia-smi"), &["--query-gpu=memory.total", "--format=csv,noheader,nounits"]);
    sizes.lines().filter_map(|mib| mib.trim().parse::<u64>().ok()).sum::<u64>() * MIB
}

/// AMD's cards, each of which has one render node.
fn sysfs_vram() -> u64 {
    let nodes = fs::read_dir("/sys/class/drm").into_iter().flatten().flatten();
    nodes
        .filter(|node| node.file_name().as_encoded_bytes().starts_with(b"renderD"))
        .filter_map(|node| number_in(&node.path().join("device/mem_info_vram_total")))
        .filter(|&vram| vram >= LEAST_VRAM)
        .sum()
}

fn number_in(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// What `program` prints: nothing if it is missing.
fn output_of(program: &Path, args: &[&str]) -> String {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

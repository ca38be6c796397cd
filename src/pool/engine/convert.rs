//! Turns a SmolLM2 checkpoint (llama architecture, BF16 safetensors) into a GGUF file, a few rows at a time.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, de::DeserializeOwned};

use super::gguf::{ALIGNMENT, Header};

/// The files that describe a checkpoint.
pub const DESCRIPTIONS: [&str; 3] = ["config.json", "tokenizer.json", "tokenizer_config.json"];
/// The file of its tensors.
pub const WEIGHTS: &str = "model.safetensors";

/// Tensors' names in a checkpoint and in GGUF.
const NAMES: [(&str, &str); 12] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];
const GGML_F32: u32 = 0;
const GGML_BF16: u32 = 30;
const NORMAL_TOKEN: i32 = 1;
const CONTROL_TOKEN: i32 = 3;

#[derive(Deserialize)]
struct Config {
    model_type: String,
    num_hidden_layers: u32,
    max_position_embeddings: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_attention_heads: u32,
    num_key_value_heads: u32,
    rms_norm_eps: f32,
    rope_theta: f32,
    bos_token_id: u32,
    eos_token_id: u32,
}

#[derive(Deserialize)]
struct Tokenizer {
    model: Bpe,
    added_tokens: Vec<AddedToken>,
}

#[derive(Deserialize)]
struct Bpe {
    vocab: HashMap<String, u32>,
    merges: Vec<String>,
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
}

#[derive(Deserialize)]
struct TokenizerConfig {
    chat_template: String,
}

#[derive(Deserialize)]
struct Tensor {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

/// Writes the checkpoint in `folder` to `target`, unquantised.
pub fn convert(name: &str, folder: &Path, target: &Path) -> Result<()> {
    let [config, tokenizer, tokenizer_config] = DESCRIPTIONS.map(|file| folder.join(file));
    let config: Config = read_json(&config)?;
    ensure!(config.model_type == "llama", "its architecture is {}, not llama", config.model_type);
    let mut header = describe(name, &config, &read_json(&tokenizer)?, &read_json(&tokenizer_config)?);

    let mut source = File::open(folder.join(WEIGHTS))?;
    let (start, tensors) = read_index(&mut source).context("its list of tensors is damaged")?;
    let available = source.metadata()?.len().saturating_sub(start);
    for (name, Tensor { dtype, shape, data_offsets: (from, to) }) in &tensors {
        let bytes = shape.iter().copied().fold(2, u64::saturating_mul);
        ensure!(dtype == "BF16", "{name} is {dtype}, not BF16");
        ensure!(bytes > 0 && to.checked_sub(*from) == Some(bytes) && *to <= available, "{name} is cut short");
        // ggml's norms take only F32.
        let (kind, bytes) = if shape.len() == 1 { (GGML_F32, bytes * 2) } else { (GGML_BF16, bytes) };
        header.tensor(&rename(name).with_context(|| format!("{name} is not a llama tensor"))?, shape, kind, bytes);
    }

    let mut out = BufWriter::with_capacity(1 << 20, File::create(target)?);
    out.write_all(&header.finish())?;
    for (name, Tensor { shape, data_offsets: (from, to), .. }) in &tensors {
        source.seek(SeekFrom::Start(start + from))?;
        let mut data = Read::by_ref(&mut source).take(to - from);
        match shape[..] {
            [_] => widen(data, &mut out)?,
            [rows, columns] if name.contains("q_proj") => {
                interleave(data, rows, columns, config.num_attention_heads, &mut out)?
            }
            [rows, columns] if name.contains("k_proj") => {
                interleave(data, rows, columns, config.num_key_value_heads, &mut out)?
            }
            [_, _] => drop(io::copy(&mut data, &mut out)?),
            _ => bail!("{name} is neither a vector nor a matrix"),
        }
        let end = out.stream_position()?;
        out.write_all(&vec![0; (end.next_multiple_of(ALIGNMENT) - end) as usize])?;
    }
    Ok(out.flush()?)
}

fn describe(name: &str, config: &Config, tokenizer: &Tokenizer, chat: &TokenizerConfig) -> Header {
    let tokens: BTreeMap<_, _> = tokenizer.model.vocab.iter().map(|(token, &id)| (id, token.as_str())).collect();
    let is_control = |id: u32| tokenizer.added_tokens.iter().any(|token| token.id == id);
    let kinds = tokens.keys().map(|&id| if is_control(id) { CONTROL_TOKEN } else { NORMAL_TOKEN });

    let mut header = Header::default();
    header.set("general.architecture", "llama");
    header.set("general.name", name);
    header.set("llama.block_count", config.num_hidden_layers);
    header.set("llama.context_length", config.max_position_embeddings);
    header.set("llama.embedding_length", config.hidden_size);
    header.set("llama.feed_forward_length", config.intermediate_size);
    header.set("llama.attention.head_count", config.num_attention_heads);
    header.set("llama.attention.head_count_kv", config.num_key_value_heads);
    header.set("llama.attention.layer_norm_rms_epsilon", config.rms_norm_eps);
    header.set("llama.rope.freq_base", config.rope_theta);
    header.set("tokenizer.ggml.model", "gpt2");
    // The default pre-tokenizer splits code into tokens that the model never saw.
    header.set("tokenizer.ggml.pre", "smollm");
    header.set("tokenizer.ggml.tokens", tokens.values().copied().collect::<Vec<_>>());
    header.set("tokenizer.ggml.token_type", kinds.collect::<Vec<_>>());
    header.set("tokenizer.ggml.merges", tokenizer.model.merges.iter().map(String::as_str).collect::<Vec<_>>());
    header.set("tokenizer.ggml.bos_token_id", config.bos_token_id);
    header.set("tokenizer.ggml.eos_token_id", config.eos_token_id);
    header.set("tokenizer.ggml.add_bos_token", false);
    header.set("tokenizer.chat_template", chat.chat_template.as_str());
    header
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&fs::read(path)?).with_context(|| format!("{} is not as expected", path.display()))
}

/// Where the tensors' data starts, and the tensors.
fn read_index(source: &mut File) -> Result<(u64, BTreeMap<String, Tensor>)> {
    let mut length = [0; 8];
    source.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let mut index: serde_json::Map<_, _> = serde_json::from_reader(io::BufReader::new(source.take(length)))?;
    index.remove("__metadata__");
    Ok((length.saturating_add(8), serde_json::from_value(index.into())?))
}

fn rename(name: &str) -> Option<String> {
    let name = name.strip_suffix(".weight")?;
    let (block, name) = match name.strip_prefix("model.layers.").and_then(|rest| rest.split_once('.')) {
        Some((layer, name)) => (format!("blk.{layer}."), name),
        None => (String::new(), name),
    };
    NAMES.iter().find(|(from, _)| *from == name).map(|(_, to)| format!("{block}{to}.weight"))
}

/// Copies BF16 numbers as F32, of which they are the upper half.
fn widen(mut data: impl Read, out: &mut impl Write) -> io::Result<()> {
    let mut bytes = Vec::new();
    data.read_to_end(&mut bytes)?;
    bytes.as_chunks().0.iter().try_for_each(|&[low, high]| out.write_all(&[0, 0, low, high]))
}

/// Copies a query or key matrix, shuffling the two halves of each head together: the checkpoint's rotary embedding
/// pairs row `i` with row `i + half`, and llama.cpp's pairs neighbours.
pub(super) fn interleave(mut data: impl Read, rows: u64, columns: u64, heads: u32, out: &mut impl Write) -> Result<()> {
    ensure!(rows.is_multiple_of(2 * u64::from(heads)), "{rows} rows do not make {heads} heads");
    let row = columns as usize * 2;
    let mut head = vec![0; rows as usize / heads as usize * row];
    for _ in 0..heads {
        data.read_exact(&mut head)?;
        let (first, second) = head.split_at(head.len() / 2);
        for (first, second) in first.chunks(row).zip(second.chunks(row)) {
            out.write_all(first)?;
            out.write_all(second)?;
        }
    }
    Ok(())
}

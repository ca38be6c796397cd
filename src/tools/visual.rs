//! Pictures: where captures go, showing one to a vision model, and comparing two.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::files::load;
use super::{Call, Class, Registered, Tool};
use crate::llm::Request;
use crate::protocol::{Image, Message};
use crate::supervise::blocking;

/// How many captures are kept outside the tree.
const KEPT: usize = 100;
const MAX_PIXELS: usize = 64 << 20;

pub(super) fn tools() -> Vec<Registered> {
    vec![
        Registered::of::<Verify>("visual_verify", Class::Reads),
        Registered::of::<Compare>("image_compare", Class::Reads),
    ]
}

fn captures(call: &Call<'_>) -> PathBuf {
    call.gate.commons.project.state().join("captures")
}

/// Saves a capture at `path` like any edit, or else outside the tree, where it will never be part of a diff.
pub(super) async fn save(call: &mut Call<'_>, path: Option<&str>, kind: &str, bytes: &[u8]) -> Result<String> {
    if let Some(path) = path {
        ensure!(path.to_lowercase().ends_with(&format!(".{kind}")), "bad arguments: `path` must end in .{kind}");
        let path = call.writable(path).await?;
        call.write(&path, load(&path)?.as_deref(), bytes).await?;
        return Ok(format!("Saved {}", path.relative()));
    }
    let folder = captures(call);
    fs::create_dir_all(&folder)?;
    let mut older: Vec<_> = fs::read_dir(&folder)?.flatten().map(|entry| entry.path()).collect();
    older.sort();
    older.iter().rev().skip(KEPT - 1).for_each(|path| drop(fs::remove_file(path)));
    let path = folder.join(format!("{}.{kind}", jiff::Timestamp::now().as_microsecond()));
    fs::write(&path, bytes)?;
    Ok(format!("Saved {}", path.display()))
}

/// The bytes of a file in the tree, or of a capture.
async fn open(call: &Call<'_>, path: &str) -> Result<Vec<u8>> {
    if Path::new(path).parent() == Some(&captures(call)) {
        return fs::read(path).with_context(|| format!("cannot read {path}"));
    }
    load(&call.readable(path).await?)?.with_context(|| format!("{path} does not exist"))
}

/// Show a screenshot or image to a vision model and ask what it sees, or whether the UI looks right
#[derive(Deserialize, JsonSchema)]
struct Verify {
    #[serde(alias = "image", alias = "image_path")]
    path: String,
    #[serde(alias = "prompt")]
    question: String,
}

impl Tool for Verify {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let (bytes, commons) = (open(call, &self.path).await?, &call.gate.commons);
        let images = vec![Image::of_file(&bytes).context("bad arguments: `path`")?];
        let mut request = Request {
            model: commons.config().web.vision_model.clone().or_else(|| commons.choices.borrow().model.clone()),
            messages: vec![Message::User { text: commons.masker.mask(&self.question).into(), images }],
            ..Request::default()
        };
        commons.pool.ready().await.map_err(|halt| anyhow!(halt.reason))?;
        let reply = commons.pool.lease(u32::MAX).ask(&mut request, &mut drop).await;
        Ok(reply.context("the model was not shown the picture; `web.vision_model` can name one that sees")?.text)
    }
}

/// Compare two PNG images or screenshots pixel by pixel: how much differs, and where
#[derive(Deserialize, JsonSchema)]
struct Compare {
    #[serde(alias = "a")]
    before: String,
    #[serde(alias = "b")]
    after: String,
    /// How far a colour may be off, of 255
    #[serde(default)]
    tolerance: u8,
}

impl Tool for Compare {
    async fn run(self, call: &mut Call<'_>) -> Result<String> {
        let read = async |path: &str| {
            let bytes = open(call, path).await?;
            blocking(|| pixels(&bytes)).with_context(|| format!("cannot read {path} as a PNG"))
        };
        let ((size, before), (other, after)) = (read(&self.before).await?, read(&self.after).await?);
        let [width, height] = size;
        if size != other {
            return Ok(format!("The sizes differ: {width}x{height} and {}x{}.", other[0], other[1]));
        }
        let differs = |at: &usize| before[*at].iter().zip(after[*at]).any(|(a, b)| a.abs_diff(b) > self.tolerance);
        let (mut count, mut left, mut top, mut right, mut bottom) = (0, width, height, 0, 0);
        for (x, y) in (0..before.len()).filter(differs).map(|at| (at % width, at / width)) {
            (count, left, top, right, bottom) = (count + 1, left.min(x), top.min(y), right.max(x), y);
        }
        let share = 100.0 * f64::from(count) / before.len() as f64;
        Ok(match count {
            0 => format!("The images are identical ({width}x{height})."),
            _ => format!(
                "{count} of {} pixels differ ({share:.2}%), within x {left}-{right}, y {top}-{bottom}.",
                before.len()
            ),
        })
    }
}

/// A PNG's width and height, and its pixels as RGBA.
fn pixels(bytes: &[u8]) -> Result<([usize; 2], Vec<[u8; 4]>)> {
    let mut decoder = png::Decoder::new(std::io::Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info()?;
    let size = <[u32; 2]>::from(reader.info().size()).map(|side| side as usize);
    ensure!(size[0] * size[1] <= MAX_PIXELS, "it has over {} megapixels", MAX_PIXELS >> 20);
    let mut buffer = vec![0; reader.output_buffer_size().unwrap_or_default()];
    let samples = reader.next_frame(&mut buffer)?.color_type.samples();
    let rgba = |pixel: &[u8]| {
        let alpha = if samples % 2 == 0 { pixel[samples - 1] } else { u8::MAX };
        if samples < 3 { [pixel[0], pixel[0], pixel[0], alpha] } else { [pixel[0], pixel[1], pixel[2], alpha] }
    };
    Ok((size, buffer.chunks_exact(samples).map(rgba).collect()))
}

//! Runs commands in Docker or Podman.

use anyhow::ensure;

use crate::config::Container;

/// Refuses a `[safety.container]` table that the engine would misread or reject.
pub fn validate(container: &Container) -> anyhow::Result<()> {
    let Container { image, memory, cpus, .. } = container;
    ensure!(
        image.starts_with(|c: char| c.is_ascii_alphanumeric())
            && image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c)),
        "safety.container.image is {image:?}; write an image name such as \"rust:1\""
    );
    if let Some(memory) = memory {
        let number = memory.strip_suffix(|c| "bkmgBKMG".contains(c)).unwrap_or(memory);
        ensure!(
            number.starts_with(|c: char| c.is_ascii_digit()) && number.parse::<u64>().is_ok_and(|number| number > 0),
            "safety.container.memory is {memory:?}; write a size such as \"512m\" or \"4g\""
        );
    }
    ensure!(cpus.is_none_or(|cpus| cpus.is_finite() && cpus > 0.0), "safety.container.cpus must be above zero");
    Ok(())
}

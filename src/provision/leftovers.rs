//! The pods that foxden tagged, and whose they are.

use anyhow::Result;
use serde::Serialize;

use super::RunPod;
use crate::pool::Rentals;

/// A pod that some foxden rented.
#[derive(Debug)]
pub struct Tagged {
    /// Its id.
    pub pod: String,
    /// Its name.
    pub tag: String,
    /// Dollars an hour.
    pub hourly: f64,
    /// Who looks after it.
    pub owner: Owner,
}

/// Who looks after a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    /// A process of this user's that is running.
    Live,
    /// Nobody: that process is gone.
    Gone,
    /// Another user or machine, of whom nothing is known here.
    Elsewhere,
}

pub(super) fn new_tag() -> String {
    format!("foxden-{:016x}", fastrand::u64(..))
}

/// The pods of the account that bear a tag.
pub async fn tagged(runpod: &RunPod, rentals: &Rentals) -> Result<Vec<Tagged>> {
    let owner = |tag: &str| match (rentals.is_live(tag), rentals.has(tag)) {
        (true, _) => Owner::Live,
        (false, true) => Owner::Gone,
        (false, false) => Owner::Elsewhere,
    };
    let pods = runpod.pods().await?.into_iter().filter(|pod| re!("^foxden-[0-9a-f]{16}$").is_match(&pod.name));
    Ok(pods.map(|pod| Tagged { owner: owner(&pod.name), pod: pod.id, tag: pod.name, hourly: pod.cost }).collect())
}

impl Tagged {
    /// Destroys the pod, and then its record.
    pub async fn destroy(&self, runpod: &RunPod, rentals: &Rentals) -> Result<()> {
        runpod.destroy(&self.pod).await?;
        if rentals.has(&self.tag) { rentals.forget(&self.tag, rentals.claim(&self.tag)?) } else { Ok(()) }
    }
}

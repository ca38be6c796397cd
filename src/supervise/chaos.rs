//! Panics on request, so that tests can crash any actor. Release builds leave this out.

use std::sync::LazyLock;

use dashmap::DashMap;

/// Panics if `FOXDEN_CHAOS`, a list such as `agent:3,pool:1`, names this pass through a point of `kind`.
pub fn failpoint(kind: &'static str) {
    static WANTED: LazyLock<String> = LazyLock::new(|| std::env::var("FOXDEN_CHAOS").unwrap_or_default());
    static PASSES: LazyLock<DashMap<&str, u32>> = LazyLock::new(DashMap::new);
    if cfg!(debug_assertions) && !WANTED.is_empty() {
        let pass = *PASSES.entry(kind).and_modify(|passes| *passes += 1).or_insert(1);
        let point = format!("{kind}:{pass}");
        assert!(WANTED.split(',').all(|wanted| wanted != point), "injected fault at {point}");
    }
}

//! agent/rewrite

//! pool/engine

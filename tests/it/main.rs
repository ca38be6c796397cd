//! The one integration test binary. Its tests drive the real `foxden` program, real git and real sockets.

mod chaos;
mod chat;
mod code;
mod context;
mod edits;
mod evidence;
mod hooks;
mod layers;
mod lsp;
mod mcp;
mod models;
mod modes;
mod pool;
mod real;
mod recovery;
mod safety;
mod solo;
mod support;
mod swarm;
mod terminal;
mod toolbox;
mod trust;
mod undo;
mod warm;
mod widgets;

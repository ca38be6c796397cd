//! The one integration test binary. Its tests drive the real `foxden` program, real git and real sockets.

mod chaos;
mod layers;
mod modes;
mod pool;
mod recovery;
mod safety;
mod solo;
mod support;
mod swarm;
mod trust;
mod undo;
mod warm;

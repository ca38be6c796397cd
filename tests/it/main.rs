//! The one integration test binary. Its tests drive the real `foxden` program, real git and real sockets.

mod layers;
mod modes;
mod pool;
mod safety;
mod solo;
mod support;
mod swarm;
mod trust;

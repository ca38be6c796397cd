//! The one integration test binary. Its tests drive the real `foxden` program, real git and real sockets.

mod layers;
mod solo;
mod support;
mod swarm;

//! Workers on other machines, reached through NATS JetStream.
//!
//! The coordinator's [`Dispatcher`] puts each writer's turn on a work queue as an order. A [`Worker`] pulls it, runs
//! the agent, and appends what happens to the order's log. Every append is a compare-and-swap, so a log has one writer
//! at a time: when the broker redelivers an order, the next worker's claim shuts the last one out.
//!
//! The journal stays the only record. Whatever the broker loses is offered again.

mod broker;
mod dispatch;
mod errand;
mod post;
mod roll;
mod story;
mod wire;
mod worker;

pub use broker::{Access, Broker};
pub use dispatch::Dispatcher;
pub use worker::Worker;

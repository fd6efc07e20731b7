//! The words that every part of xr shares.
//!
//! A front end sends [`Command`]s through a [`Client`] and receives [`Event`]s, and knows nothing else of xr. The log
//! stores [`Entry`] values, so their JSON form is a storage format: add to it, and never rename.

mod client;
mod command;
mod effect;
mod entry;
mod event;
mod id;
mod limit;
mod message;
mod money;
mod problem;
mod question;

pub use client::*;
pub use command::*;
pub use effect::*;
pub use entry::*;
pub use event::*;
pub use id::*;
pub use limit::*;
pub use message::*;
pub use money::*;
pub use problem::*;
pub use question::*;

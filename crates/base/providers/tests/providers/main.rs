//! The crate, tested through its public API.

mod bounds;
mod catalogue;
mod failures;
mod fixtures;
mod local_models;
mod plain_reading;
mod prices;
mod recordings;
mod replies;
mod requests;
mod sdk;

//! A scripted model server on loopback, and throwaway homes to run xr in. The tests and `xr test --attacks` share them.
//!
//! Nothing here reaches past loopback, and a [`Project`] passes on none of the caller's environment but `PATH`.

mod project;
mod server;
mod turn;

pub use project::Project;
pub use server::{Request, Response, Server};
pub use turn::Turn;

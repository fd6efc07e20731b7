//! Settings and secrets: xr's home folder, `config.json`, and the vault.
//!
//! Invariants:
//! - A typing mistake never loosens a limit. Under `budget` and `security`, whatever is not understood is an error.
//! - An edit keeps the user's comments, is checked before it is saved, and replaces the file atomically.
//! - No secret is ever written in the clear.

mod check;
mod edit;
mod home;
mod keychain;
mod schema;
mod settings;
mod vault;

pub use edit::SettingKey;
pub use home::{Home, read_text};
pub use schema::nearest;
pub use settings::*;
pub use vault::Vault;

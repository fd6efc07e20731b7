//! What xr knows about model providers: their wire formats, their addresses and their prices. Nothing here does I/O,
//! reads a clock or sees a key.
//!
//! One step of a run:
//!
//! ```text
//! let endpoint = Endpoint::resolve("openai", None, None);
//! let listing = Catalogue::built_in().lookup(&endpoint.provider, model, today)?;
//! let mut encoder = Encoder::new(Target::new(&endpoint, model).with_listing(&listing));
//!
//! encoder.prepare(&prompt);
//! let hold = listing.price.worst_case(encoder.input_bound(), encoder.output_bound(limit));
//! let WireRequest { path, headers, body } = encoder.request(limit);
//!
//! // Any status but 200: Failure::from_response(status, |name| header(name), &body, now)
//! let mut decoder = Decoder::new(encoder.target(), &prompt.tools, content_type);
//! decoder.feed(&bytes, &mut deltas)?;
//! let completion = decoder.finish()?;
//! if let Some(usage) = decoder.usage() { encoder.observe(&usage) }
//! ```
//!
//! Invariants:
//!
//! - A request uses no feature that could bill more than the encoder's two bounds.
//! - While a conversation only grows, each request repeats the one before it up to the end of its last message.
//! - A reply counts only once its closing event has arrived, and only a complete reply carries calls.
//! - Usage is final or absent, never a running total.
//! - Opaque reasoning goes back only to the provider and model that wrote it.
//! - A price is exact or unknown. Unknown never means free.

mod decode;
mod dialect;
mod encode;
mod endpoint;
mod failure;
mod local;
mod native;
mod preset;
mod price;
mod profile;
pub mod route;
mod target;

pub use decode::{Decoder, MAX_EVENT_BYTES, MAX_REPLY_BYTES};
pub use dialect::{Api, Dialect, EffortField, LimitField, Replay};
pub use encode::{Encoder, WireRequest};
pub use endpoint::{Endpoint, KeyHeader};
pub use failure::{Failure, FailureKind};
pub use preset::{PRESETS, Preset};
pub use price::{Catalogue, CatalogueError, GENAI_PRICES_URL, LITELLM_URL, Listing, LongContext, Peak, Price, Rates};
pub use profile::Profile;
pub use target::{Target, ToolMode};

/// The fields of a JSON object.
type Fields = serde_json::Map<String, serde_json::Value>;

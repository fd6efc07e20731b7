//! The engine on tiny models with seeded weights.

mod damaged;
mod logits;
mod prompts;
mod replies;
mod tiny;

//! Allowances for small and open models, which call tools less cleanly than the large hosted ones.

pub(crate) mod constrained;
pub(crate) mod printed;
pub(crate) mod repair;

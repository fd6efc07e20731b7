//! Run ids, and the randomness behind them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Context, Result};

/// Twelve random hex digits. Commands accept any prefix that names one run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(pub String);

impl RunId {
    pub fn generate() -> Result<Self> {
        Ok(Self(hex::encode(random::<6>()?)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string())).cannot("get random bytes")?;
    Ok(bytes)
}

//! Caps. Having none is always spelled out, so that a missing or zero value can never mean "no limit".

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Usd;

const UNLIMITED: &str = "unlimited";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit<T> {
    At(T),
    Unlimited,
}

impl<T> Limit<T> {
    pub fn amount(self) -> Option<T> {
        match self {
            Self::At(amount) => Some(amount),
            Self::Unlimited => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caps {
    pub run_usd: Limit<Usd>,
    pub run_tokens: Limit<u64>,
    pub day_usd: Limit<Usd>,
    pub month_usd: Limit<Usd>,
}

impl<T: fmt::Display> fmt::Display for Limit<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(amount) => amount.fmt(f),
            Self::Unlimited => f.pad(UNLIMITED),
        }
    }
}

impl FromStr for Limit<Usd> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let dollars = |text: &str| Usd::from_dollars(text.strip_prefix('$').unwrap_or(text).parse().ok()?);
        parse(text, dollars, "an amount of dollars such as 0.50")
    }
}

impl FromStr for Limit<u64> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text, |text| text.parse().ok(), "a whole number such as 200000")
    }
}

fn parse<T>(text: &str, amount: impl Fn(&str) -> Option<T>, expected: &str) -> Result<Limit<T>, String> {
    let text = text.trim();
    if text.eq_ignore_ascii_case(UNLIMITED) {
        return Ok(Limit::Unlimited);
    }
    amount(text).map(Limit::At).ok_or_else(|| format!("expected {expected}, or \"{UNLIMITED}\""))
}

impl<T: Serialize> Serialize for Limit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::At(amount) => amount.serialize(serializer),
            Self::Unlimited => serializer.serialize_str(UNLIMITED),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Limit<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(word) if word.eq_ignore_ascii_case(UNLIMITED) => Ok(Self::Unlimited),
            amount => T::deserialize(amount).map(Self::At).map_err(serde::de::Error::custom),
        }
    }
}

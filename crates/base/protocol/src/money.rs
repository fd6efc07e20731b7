//! Money, as whole units of 1e-10 US dollars. Sums saturate, and prices round up.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const UNITS_PER_DOLLAR: u64 = 10_000_000_000;

/// An amount that is never negative. In JSON it is a number of dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usd(u64);

impl Usd {
    pub const ZERO: Self = Self(0);
    /// The most that SQLite's integers hold.
    pub const MAX: Self = Self(i64::MAX as u64);

    pub const fn from_units(units: u64) -> Self {
        if units > Self::MAX.0 { Self::MAX } else { Self(units) }
    }

    pub const fn whole(dollars: u64) -> Self {
        Self::from_units(dollars.saturating_mul(UNITS_PER_DOLLAR))
    }

    /// `None` for a negative amount, or one that is not a number.
    pub fn from_dollars(dollars: f64) -> Option<Self> {
        (dollars.is_finite() && dollars >= 0.0)
            .then(|| Self::from_units((dollars * UNITS_PER_DOLLAR as f64).round() as u64))
    }

    pub const fn units(self) -> u64 {
        self.0
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / UNITS_PER_DOLLAR as f64
    }

    /// The cost of `tokens`, when `self` is the price of a million.
    pub fn per_million(self, tokens: u64) -> Self {
        self.scaled(tokens, 1_000_000)
    }

    /// `self * numerator / denominator`, rounded up.
    pub fn scaled(self, numerator: u64, denominator: u64) -> Self {
        let units = (u128::from(self.0) * u128::from(numerator)).div_ceil(u128::from(denominator));
        Self::from_units(u64::try_from(units).unwrap_or(u64::MAX))
    }
}

impl Add for Usd {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::from_units(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Usd {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

/// Whole cents show two decimals, and anything else four, so that a small cost never reads as free.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = if self.0.is_multiple_of(UNITS_PER_DOLLAR / 100) || self.0 >= 10 * UNITS_PER_DOLLAR {
            format!("${:.2}", self.dollars())
        } else {
            format!("${:.4}", self.dollars().max(0.0001))
        };
        f.pad(&text)
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.dollars())
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_dollars(f64::deserialize(deserializer)?)
            .ok_or_else(|| serde::de::Error::custom("an amount of dollars cannot be negative"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_round_up_and_sums_saturate() {
        assert_eq!(Usd::from_units(1).per_million(1), Usd::from_units(1));
        assert_eq!(Usd::whole(3).per_million(1_000), Usd::from_dollars(0.003).unwrap());
        assert_eq!(Usd::MAX + Usd::MAX, Usd::MAX);
        assert_eq!(Usd::whole(15).per_million(u64::MAX), Usd::MAX);
        assert_eq!(Usd::ZERO - Usd::whole(1), Usd::ZERO);
    }

    #[test]
    fn a_small_cost_never_reads_as_free() {
        assert_eq!(Usd::from_units(1).to_string(), "$0.0001");
        assert_eq!(Usd::from_dollars(0.0405).unwrap().to_string(), "$0.0405");
        assert_eq!(Usd::whole(10).to_string(), "$10.00");
    }

    #[test]
    fn negative_amounts_and_non_numbers_are_refused() {
        assert_eq!([-0.01, f64::NAN, f64::INFINITY].map(Usd::from_dollars), [None; 3]);
    }
}

//! The arithmetic of the cap: the largest request whose worst case fits under every cap.

use serde::Serialize;
use xr_protocol::{Caps, Limit, Usd};

/// Below this a reply is too short to be of use.
pub const MIN_OUTPUT_TOKENS: u64 = 256;
const CRAMPED_OUTPUT_TOKENS: u64 = 4_000;
const WARNING_PERCENTS: [u64; 3] = [95, 80, 50];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cap {
    Month,
    Day,
    RunUsd,
    RunTokens,
}

/// What a request uses up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    pub usd: Usd,
    pub tokens: u64,
}

/// An amount against each cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub run: Charge,
    pub day: Usd,
    pub month: Usd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub spent: Totals,
    /// The worst cases of the requests that are under way.
    pub held: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Send {
        output_limit: u64,
        hold: Charge,
    },
    /// Only other requests' holds are in the way, and they will settle.
    Wait,
    Short(Shortfall),
}

/// Why even the smallest request cannot be sent. Amounts are in the cap's own unit: see [`Cap::show`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub cap: Cap,
    pub limit: u64,
    pub spent: u64,
    pub needed: u64,
}

impl Cap {
    /// Widest first, since raising a narrow cap is no use while a wider one is reached.
    const ALL: [Self; 4] = [Self::Month, Self::Day, Self::RunUsd, Self::RunTokens];

    pub fn name(self) -> &'static str {
        match self {
            Self::Month => "monthly cap",
            Self::Day => "daily cap",
            Self::RunUsd => "cap for this run",
            Self::RunTokens => "token cap for this run",
        }
    }

    pub fn show(self, amount: u64) -> String {
        match self {
            Self::RunTokens => format!("{amount} tokens"),
            _ => Usd::from_units(amount).to_string(),
        }
    }

    pub fn set(self, caps: &mut Caps, amount: u64) {
        let usd = Limit::At(Usd::from_units(amount));
        match self {
            Self::Month => caps.month_usd = usd,
            Self::Day => caps.day_usd = usd,
            Self::RunUsd => caps.run_usd = usd,
            Self::RunTokens => caps.run_tokens = Limit::At(amount),
        }
    }

    fn limit(self, caps: &Caps) -> Option<u64> {
        match self {
            Self::Month => caps.month_usd.amount().map(Usd::units),
            Self::Day => caps.day_usd.amount().map(Usd::units),
            Self::RunUsd => caps.run_usd.amount().map(Usd::units),
            Self::RunTokens => caps.run_tokens.amount(),
        }
    }

    fn share(self, totals: &Totals) -> u64 {
        match self {
            Self::Month => totals.month.units(),
            Self::Day => totals.day.units(),
            Self::RunUsd => totals.run.usd.units(),
            Self::RunTokens => totals.run.tokens,
        }
    }

    fn part(self, charge: Charge) -> u64 {
        if self == Self::RunTokens { charge.tokens } else { charge.usd.units() }
    }
}

/// Chooses the output limit, at most `wanted`. `worst` gives a limit's worst case, and must never fall as it grows.
pub fn fit(caps: &Caps, position: &Position, wanted: u64, worst: impl Fn(u64) -> Charge) -> Fit {
    let shortfall = |held: &Totals, output_limit: u64| {
        let charge = worst(output_limit);
        Cap::ALL.into_iter().find_map(|cap| {
            let (limit, spent, needed) = (cap.limit(caps)?, cap.share(&position.spent), cap.part(charge));
            let left = limit.saturating_sub(spent).saturating_sub(cap.share(held));
            (needed > left).then_some(Shortfall { cap, limit, spent, needed })
        })
    };
    let fits = |output_limit| shortfall(&position.held, output_limit).is_none();

    let smallest = MIN_OUTPUT_TOKENS.min(wanted);
    if !fits(smallest) {
        return shortfall(&Totals::default(), smallest).map_or(Fit::Wait, Fit::Short);
    }
    let (mut low, mut high) = (if fits(wanted) { wanted } else { smallest }, wanted);
    while low < high {
        let middle = low + (high - low).div_ceil(2);
        if fits(middle) { low = middle } else { high = middle - 1 }
    }
    // Better to wait for the holds to settle than to pay for a reply that they would cut short.
    if low < wanted.min(CRAMPED_OUTPUT_TOKENS) && shortfall(&Totals::default(), low + 1).is_none() {
        return Fit::Wait;
    }
    Fit::Send { output_limit: low, hold: worst(low) }
}

/// A warning for each cap on which `charge`, the latest part of `spent`, passed 50, 80 or 95 percent.
pub fn warnings(caps: &Caps, spent: &Totals, charge: Charge) -> Vec<String> {
    let warning = |cap: Cap| {
        let (limit, after) = (cap.limit(caps)?, cap.share(spent));
        let before = after.saturating_sub(cap.part(charge));
        let reached = |amount: u64, percent: u64| u128::from(amount) * 100 >= u128::from(limit) * u128::from(percent);
        let percent = WARNING_PERCENTS.into_iter().find(|&mark| reached(after, mark) && !reached(before, mark))?;
        Some(format!("{percent}% of the {} is spent: {} of {}", cap.name(), cap.show(after), cap.show(limit)))
    };
    Cap::ALL.into_iter().filter_map(warning).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_CAPS: Caps = Caps {
        run_usd: Limit::Unlimited,
        run_tokens: Limit::Unlimited,
        day_usd: Limit::Unlimited,
        month_usd: Limit::Unlimited,
    };

    fn usd(units: u64) -> Usd {
        Usd::from_units(units)
    }

    /// 1,000 units for the input, and one for each token of output.
    fn worst(output_limit: u64) -> Charge {
        Charge { usd: usd(1_000 + output_limit), tokens: 1_000 + output_limit }
    }

    fn all(units: u64) -> Totals {
        Totals { run: Charge { usd: usd(units), tokens: units }, day: usd(units), month: usd(units) }
    }

    #[test]
    fn each_cap_shrinks_the_limit_to_the_last_token_then_refuses() {
        for cap in Cap::ALL {
            let mut caps = NO_CAPS;
            cap.set(&mut caps, 20_000);
            let at = |spent, held| fit(&caps, &Position { spent: all(spent), held: all(held) }, 16_000, worst);
            assert_eq!(at(0, 0), Fit::Send { output_limit: 16_000, hold: worst(16_000) });
            assert_eq!(at(10_000, 4_000), Fit::Send { output_limit: 5_000, hold: worst(5_000) });
            assert_eq!(at(18_744, 0), Fit::Send { output_limit: 256, hold: worst(256) });
            assert_eq!([at(18_744, 1), at(0, 16_000)], [Fit::Wait; 2]);
            assert_eq!(at(18_745, 1), Fit::Short(Shortfall { cap, limit: 20_000, spent: 18_745, needed: 1_256 }));
        }
    }

    #[test]
    fn a_cap_of_zero_allows_only_free_models() {
        let caps = Caps { month_usd: Limit::At(Usd::ZERO), ..NO_CAPS };
        let overspent = Position { spent: all(5), held: all(5) };
        let free = |tokens| Charge { usd: Usd::ZERO, tokens };
        assert!(matches!(fit(&caps, &overspent, 900, free), Fit::Send { output_limit: 900, .. }));
        assert!(matches!(fit(&caps, &Position::default(), 900, worst), Fit::Short(_)));
    }

    #[test]
    fn each_mark_warns_once_and_a_jump_names_the_highest() {
        let caps = Caps { run_tokens: Limit::At(100), ..NO_CAPS };
        let marks = |spent, tokens| warnings(&caps, &all(spent), Charge { usd: Usd::ZERO, tokens });
        assert_eq!(marks(50, 1), ["50% of the token cap for this run is spent: 50 tokens of 100 tokens"]);
        assert!(marks(49, 49).is_empty() && marks(79, 29).is_empty());
        assert!(marks(96, 96)[0].starts_with("95%"));
    }
}

//! What tokens cost, and the most that a request can.

mod catalogue;
mod compile;
mod genai;
mod litellm;
mod quote;
mod row;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xr_protocol::{Usage, Usd};

pub use self::catalogue::{Catalogue, CatalogueError, Listing};
pub use self::genai::GENAI_PRICES_URL;
pub use self::litellm::LITELLM_URL;

const MINUTES_PER_DAY: i64 = 24 * 60;

/// The price of a million tokens of each class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rates {
    pub input: Usd,
    pub output: Usd,
    pub cache_read: Usd,
    pub cache_write: Usd,
    pub cache_write_long: Usd,
}

impl Rates {
    fn to_array(self) -> [Usd; 5] {
        [self.input, self.output, self.cache_read, self.cache_write, self.cache_write_long]
    }

    fn from_array([input, output, cache_read, cache_write, cache_write_long]: [Usd; 5]) -> Self {
        Self { input, output, cache_read, cache_write, cache_write_long }
    }

    /// The higher rate in each class.
    fn dearer(self, other: Self) -> Self {
        let (ours, theirs) = (self.to_array(), other.to_array());
        Self::from_array(std::array::from_fn(|class| ours[class].max(theirs[class])))
    }
}

/// The rates for the whole of a request that has more than `above` tokens of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LongContext {
    pub above: u64,
    #[serde(flatten)]
    pub rates: Rates,
}

/// The rates for the busy hours of every day.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peak {
    /// Each start and end, in minutes after midnight UTC. One that ends before it starts runs through midnight.
    pub windows: Vec<(u16, u16)>,
    #[serde(flatten)]
    pub rates: Rates,
}

impl Peak {
    fn covers(&self, at: Timestamp) -> bool {
        let minute = at.as_second().div_euclid(60);
        self.windows.iter().any(|&(start, end)| {
            let since_start = |minute: i64| (minute - i64::from(start)).rem_euclid(MINUTES_PER_DAY);
            since_start(minute) < since_start(i64::from(end))
        })
    }
}

/// Where several sets of rates apply at once, each class takes the highest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Price {
    #[serde(flatten)]
    pub rates: Rates,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub long_context: Vec<LongContext>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub per_request: Usd,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak: Option<Peak>,
    /// What an account's choice of region can add, unseen by the request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub surcharge_percent: u16,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Price {
    pub fn free() -> Self {
        Self::default()
    }

    /// A user's own price. Unless given, a cache read costs as much as input, and a cache write a quarter more, as
    /// it does at the providers that report writes.
    pub fn flat(input: Usd, output: Usd, cache_read: Option<Usd>, cache_write: Option<Usd>) -> Self {
        let cache_read = cache_read.unwrap_or(input);
        let cache_write = cache_write.unwrap_or(input.scaled(5, 4));
        let cache_write_long = cache_write.max(input.scaled(2, 1));
        Self { rates: Rates { input, output, cache_read, cache_write, cache_write_long }, ..Self::default() }
    }

    /// The cost of a request made at `at`, without any surcharge.
    pub fn cost(&self, usage: &Usage, at: Timestamp) -> Usd {
        let rates = self.rates_for(usage.input, self.peak.as_ref().filter(|peak| peak.covers(at)));
        // Counts that contradict each other are read the dearer way.
        let written = usage.cache_write.min(usage.input);
        let written_long = usage.cache_write_long.min(written);
        let read = usage.cache_read.min(usage.input - written);
        self.total(&[
            (rates.input, usage.input - written - read),
            (rates.cache_read, read),
            (rates.cache_write, written - written_long),
            (rates.cache_write_long, written_long),
            (rates.output, usage.output),
        ])
    }

    /// What `cost` comes to when the reply says that the surcharge applied.
    pub fn with_surcharge(&self, cost: Usd) -> Usd {
        cost.scaled(100 + u64::from(self.surcharge_percent), 100)
    }

    /// The most that a request within these bounds can cost, at any hour and in any region. It never falls as a bound
    /// grows. Long-lived cache writes are left out, since no request of ours asks for one.
    pub fn worst_case(&self, input_bound: u64, output_bound: u64) -> Usd {
        let rates = self.rates_for(input_bound, self.peak.as_ref());
        let input_rate = rates.input.max(rates.cache_read).max(rates.cache_write);
        self.with_surcharge(self.total(&[(input_rate, input_bound), (rates.output, output_bound)]))
    }

    fn rates_for(&self, input: u64, peak: Option<&Peak>) -> Rates {
        let reached = self.long_context.iter().filter(|tier| input > tier.above).map(|tier| tier.rates);
        reached.chain(peak.map(|peak| peak.rates)).fold(self.rates, Rates::dearer)
    }

    /// Rounds once, so that splitting the input into classes cannot pass the worst case.
    fn total(&self, charges: &[(Usd, u64)]) -> Usd {
        let amounts = charges.iter().map(|&(rate, tokens)| u128::from(rate.units()) * u128::from(tokens));
        let units = amounts.fold(0, u128::saturating_add).div_ceil(1_000_000);
        Usd::from_units(u64::try_from(units).unwrap_or(u64::MAX)) + self.per_request
    }
}

//! A price as one source states it. Until it is completed, a rate of zero means that the source does not say.

use xr_protocol::Usd;

use super::{LongContext, Peak, Price, Rates};

pub(super) fn dollars(amount: Option<f64>) -> Usd {
    amount.and_then(Usd::from_dollars).unwrap_or_default()
}

/// The higher figure wherever the two differ.
pub(super) fn dearer(ours: &Price, theirs: &Price) -> Price {
    let thresholds = ours.long_context.iter().chain(&theirs.long_context).map(|tier| tier.above).collect();
    let rates_for = |input: u64| ours.rates_for(input, None).dearer(theirs.rates_for(input, None));
    Price {
        per_request: ours.per_request.max(theirs.per_request),
        peak: ours.peak.clone().or_else(|| theirs.peak.clone()),
        ..tiered(thresholds, rates_for)
    }
}

/// A price that follows `rates_for` a count of input tokens, which can change only past one of `thresholds`.
pub(super) fn tiered(mut thresholds: Vec<u64>, rates_for: impl Fn(u64) -> Rates) -> Price {
    thresholds.sort_unstable();
    let mut price = Price { rates: rates_for(0), ..Price::default() };
    for above in thresholds {
        let rates = rates_for(above.saturating_add(1));
        if rates != price.long_context.last().map_or(price.rates, |tier| tier.rates) {
            price.long_context.push(LongContext { above, rates });
        }
    }
    price
}

/// `None` unless both input and output have a rate.
pub(super) fn completed(quote: Price) -> Option<Price> {
    (quote.rates.input > Usd::ZERO && quote.rates.output > Usd::ZERO).then(|| Price {
        rates: with_cache_rates(quote.rates),
        long_context: quote
            .long_context
            .iter()
            .map(|tier| LongContext { above: tier.above, rates: with_cache_rates(tier.rates) })
            .collect(),
        peak: quote.peak.map(|peak| Peak { rates: with_cache_rates(peak.rates), windows: peak.windows }),
        per_request: quote.per_request,
        surcharge_percent: quote.surcharge_percent,
    })
}

/// No discount is assumed, and a write never costs less than the input that it also is.
fn with_cache_rates(rates: Rates) -> Rates {
    let cache_write = rates.cache_write.max(rates.input);
    Rates {
        cache_read: if rates.cache_read == Usd::ZERO { rates.input } else { rates.cache_read },
        cache_write,
        cache_write_long: rates.cache_write_long.max(cache_write),
        ..rates
    }
}

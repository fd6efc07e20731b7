//! One listing as text: the columns after the provider, the model and the first day. `data/README.md` lists them.

use xr_protocol::Usd;

use super::{Listing, LongContext, Peak, Price, Rates};

pub(super) fn write(listing: &Listing) -> String {
    let price = &listing.price;
    let tiers = price.long_context.iter().map(|tier| format!("{}:{}", tier.above, write_rates(tier.rates)));
    let peak = price.peak.as_ref().map(|peak| {
        let windows = peak.windows.iter().map(|(start, end)| format!("{start}-{end}"));
        format!("{}:{}", join(windows, ","), write_rates(peak.rates))
    });
    [
        or_blank(listing.context_window),
        or_blank(listing.max_output_tokens),
        or_blank(listing.reasoning.map(u8::from)),
        or_blank(listing.vision.map(u8::from)),
        write_rates(price.rates),
        join(tiers, ";"),
        peak.unwrap_or_default(),
        price.per_request.dollars().to_string(),
        price.surcharge_percent.to_string(),
    ]
    .join("\t")
}

pub(super) fn parse(columns: &str) -> Option<Listing> {
    let columns: [&str; 9] = columns.split('\t').collect::<Vec<_>>().try_into().ok()?;
    let [window, max_output, reasoning, vision, rates, tiers, peak, per_request, surcharge] = columns;
    let price = Price {
        rates: parse_rates(rates)?,
        long_context: tiers.split_terminator(';').map(parse_tier).collect::<Option<_>>()?,
        per_request: parse_dollars(per_request)?,
        peak: if peak.is_empty() { None } else { Some(parse_peak(peak)?) },
        surcharge_percent: surcharge.parse().ok()?,
    };
    let flag = |text: &str| (!text.is_empty()).then_some(text == "1");
    Some(Listing {
        price,
        context_window: window.parse().ok(),
        max_output_tokens: max_output.parse().ok(),
        reasoning: flag(reasoning),
        vision: flag(vision),
    })
}

fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn join(texts: impl Iterator<Item = String>, separator: &str) -> String {
    texts.collect::<Vec<_>>().join(separator)
}

fn write_rates(rates: Rates) -> String {
    rates.to_array().map(|rate| rate.dollars().to_string()).join(",")
}

fn parse_dollars(text: &str) -> Option<Usd> {
    Usd::from_dollars(text.parse().ok()?)
}

fn parse_rates(text: &str) -> Option<Rates> {
    let rates: Vec<Usd> = text.split(',').map(parse_dollars).collect::<Option<_>>()?;
    Some(Rates::from_array(rates.try_into().ok()?))
}

fn parse_tier(text: &str) -> Option<LongContext> {
    let (above, rates) = text.split_once(':')?;
    Some(LongContext { above: above.parse().ok()?, rates: parse_rates(rates)? })
}

fn parse_peak(text: &str) -> Option<Peak> {
    let (windows, rates) = text.split_once(':')?;
    Some(Peak { windows: windows.split(',').map(parse_window).collect::<Option<_>>()?, rates: parse_rates(rates)? })
}

fn parse_window(text: &str) -> Option<(u16, u16)> {
    let (start, end) = text.split_once('-')?;
    Some((start.parse().ok()?, end.parse().ok()?))
}

use jiff::civil::{Date, date};
use serde_json::{Value, json};
use xr_protocol::{Usage, Usd};
use xr_providers::{Catalogue, PRESETS, Price};

use crate::fixtures::*;

const TODAY: Date = date(2027, 1, 2);

fn rates(input: f64, output: f64) -> Value {
    json!({ "input_mtok": input, "output_mtok": output })
}

fn litellm(provider: &str, input: f64, output: f64) -> Value {
    json!({
        "litellm_provider": provider,
        "mode": "chat",
        "input_cost_per_token": input / 1e6,
        "output_cost_per_token": output / 1e6,
        "max_output_tokens": 4_096,
    })
}

fn sample_table() -> String {
    let from = |day: &str, prices: Value| json!({ "constraint": { "start_date": day }, "prices": prices });
    let busy =
        json!({ "constraint": { "start_time": "22:00:00Z", "end_time": "02:00:00Z" }, "prices": rates(2.0, 4.0) });
    let tiered = json!({ "input_mtok": { "base": 1, "tiers": [{ "start": 1_000, "price": 5 }] }, "output_mtok": 2 });
    let rule = json!({ "or": [{ "equals": "alias" }, { "starts_with": "plain" }] });
    let (cut, rise) = (from("2026-08-21", rates(4.0, 20.0)), from("2027-03-01", rates(8.0, 40.0)));
    let dated = json!([{ "prices": rates(5.0, 30.0) }, cut, rise]);
    let openai = json!([
        { "id": "plain", "match": rule, "prices": { "input_mtok": 1, "output_mtok": 9, "cache_read_mtok": 0.1 } },
        { "id": "dated", "prices": dated },
        { "id": "peaked", "prices": [{ "prices": rates(1.0, 2.0) }, busy] },
        { "id": "tiered", "prices": tiered },
        { "id": "unpriced", "prices": {} },
    ]);
    let routed = json!([
        { "id": "a/b:free", "prices": {} },
        { "id": "a/b:online", "prices": rates(1.0, 1.0) },
        { "id": "openrouter/auto", "prices": rates(1.0, 1.0) },
    ]);
    let first = json!([{ "id": "openai", "models": openai }, { "id": "openrouter", "models": routed }]);
    let second = json!({
        "plain": litellm("openai", 2.0, 3.0),
        "dated": litellm("openai", 5.0, 30.0),
        "peaked": litellm("openai", 2.0, 4.0),
        "zero": litellm("openai", 0.0, 0.0),
        "groq/groq/compound": litellm("groq", 1.0, 1.0),
    });
    Catalogue::compile(&first.to_string(), &second.to_string(), TODAY).expect("sources that compile")
}

fn price_on(day: Date, model: &str) -> Price {
    Catalogue::parse(sample_table()).expect("a table").lookup("openai", model, day).expect("a listing").price
}

#[test]
fn the_higher_figure_wins_unless_it_is_an_old_one() {
    let headline = |price: Price| [price.rates.input, price.rates.output, price.rates.cache_read];
    assert_eq!(headline(price_on(TODAY, "plain")), [2.0, 9.0, 0.1].map(dollars));
    assert_eq!(headline(price_on(TODAY, "dated")), [4.0, 20.0, 4.0].map(dollars));
    assert_eq!(headline(price_on(date(2027, 3, 1), "dated")), [8.0, 40.0, 8.0].map(dollars));
}

#[test]
fn peak_hours_and_long_context_raise_the_cost() {
    let cost = |model: &str, input: u64, time: &str| {
        let at = format!("2027-01-02T{time}:00Z").parse().unwrap();
        price_on(TODAY, model).cost(&Usage { input, ..Usage::default() }, at)
    };
    let by_hour = ["21:59", "22:00", "01:59", "02:00"].map(|time| cost("peaked", 1_000_000, time));
    assert_eq!(by_hour, [1.0, 2.0, 2.0, 1.0].map(dollars));
    assert_eq!([1_000, 2_000].map(|input| cost("tiered", input, "12:00")), [0.001, 0.01].map(dollars));
}

#[test]
fn only_exact_names_with_a_real_price_are_listed() {
    let catalogue = Catalogue::parse(sample_table()).unwrap();
    assert_eq!(catalogue.date(), TODAY);
    assert_eq!(catalogue.models("openai"), ["alias", "dated", "peaked", "plain", "tiered"]);
    assert_eq!(catalogue.models("openrouter"), ["a/b:free"]);
    assert!(catalogue.models("groq").is_empty());
    assert_eq!(catalogue.lookup("openrouter", "a/b:free", TODAY).unwrap().price, Price::free());
    assert_eq!(catalogue.lookup("openai", "Plain", TODAY).unwrap().max_output_tokens, Some(4_096));
    for model in ["plain-2", "plai", "", "plain\t", "zzz"] {
        assert_eq!(catalogue.lookup("openai", model, TODAY), None);
    }
    assert_eq!(catalogue.lookup("acme", "plain", TODAY), None);
}

#[test]
fn a_damaged_table_or_source_gives_no_price() {
    let table = sample_table();
    assert!(Catalogue::parse(table.trim_end()).is_err());
    assert!(Catalogue::parse("<html>\n").is_err());
    let damaged = Catalogue::parse(table.replace("8,40", "8,forty")).unwrap();
    assert_eq!(damaged.lookup("openai", "dated", date(2027, 3, 1)), None);
    assert!(Catalogue::compile("404: Not Found", "{}", TODAY).is_err());
    assert!(Catalogue::compile("[]", "{}", TODAY).is_err());
}

#[test]
fn every_built_in_row_is_found_and_every_tier_has_a_price() {
    let catalogue = Catalogue::built_in();
    assert!(catalogue.date() >= TODAY);
    for preset in PRESETS {
        assert_eq!(preset.tiers.is_none(), preset.local || preset.id == "custom");
        for model in preset.tiers.into_iter().flatten().chain(catalogue.models(preset.id)) {
            let listing = catalogue.lookup(preset.id, model, catalogue.date());
            let price = listing.unwrap_or_else(|| panic!("{} has no price for {model}", preset.id)).price;
            assert_eq!(price.worst_case(1, 1) == Usd::ZERO, price == Price::free());
            assert!(price != Price::free() || model.ends_with(":free"), "{model}");
            assert_eq!(price.surcharge_percent, if preset.id == "anthropic" { 10 } else { 0 });
        }
    }
    assert_eq!(catalogue.lookup("openai", "never-heard-of-it", TODAY), None);
}

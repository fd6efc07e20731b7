use jiff::Timestamp;
use serde_json::json;
use xr_protocol::{Usage, Usd};
use xr_providers::{Api, LongContext, Peak, Price, Rates};

use crate::fixtures::*;

#[test]
fn cached_tokens_cost_the_same_in_both_wire_formats() {
    let price = Price::flat(dollars(3.0), dollars(15.0), Some(dollars(0.3)), None);
    let details = json!({ "cached_tokens": 100_000 });
    let inside = json!({ "prompt_tokens": 101_000, "prompt_tokens_details": details, "completion_tokens": 500 });
    let beside = json!({ "input_tokens": 1_000, "cache_read_input_tokens": 100_000, "output_tokens": 500 });
    for (api, reply) in [
        (
            Api::Chat,
            json!({ "choices": [{ "message": { "content": "Hi" }, "finish_reason": "stop" }], "usage": inside }),
        ),
        (Api::Anthropic, json!({ "type": "message", "content": [], "stop_reason": "end_turn", "usage": beside })),
    ] {
        let usage = completion(&target_for(api), &reply.to_string()).usage.unwrap();
        assert_eq!(price.cost(&usage, Timestamp::UNIX_EPOCH), dollars(0.0405));
    }
}

#[test]
fn each_class_of_token_has_its_own_rate() {
    let price = Price::flat(dollars(4.0), dollars(20.0), Some(dollars(0.2)), None);
    let million = 1_000_000;
    let usage = Usage {
        input: 4 * million,
        cache_read: million,
        cache_write: 2 * million,
        cache_write_long: million,
        output: million,
        reasoning: million / 2,
    };
    assert_eq!(price.cost(&usage, Timestamp::UNIX_EPOCH), dollars(4.0 + 0.2 + 5.0 + 8.0 + 20.0));
}

fn any_rates(dice: &mut Dice) -> Rates {
    let mut rate = || Usd::from_units(dice.below(1_000_000_000_000));
    Rates { input: rate(), output: rate(), cache_read: rate(), cache_write: rate(), cache_write_long: rate() }
}

fn any_price(dice: &mut Dice) -> Price {
    let window = (dice.below(1_440) as u16, dice.below(1_440) as u16);
    Price {
        rates: any_rates(dice),
        long_context: (0..dice.below(3))
            .map(|_| LongContext { above: dice.below(2_000), rates: any_rates(dice) })
            .collect(),
        per_request: Usd::from_units(dice.below(3) * 1_000),
        peak: (dice.below(2) == 0).then(|| Peak { windows: vec![window], rates: any_rates(dice) }),
        surcharge_percent: dice.below(2) as u16 * 10,
    }
}

#[test]
fn the_worst_case_covers_any_usage_within_its_bounds_and_grows_with_them() {
    let mut dice = Dice(2027);
    for _ in 0..20_000 {
        let price = any_price(&mut dice);
        let (input, output) = (dice.below(2_000), dice.below(2_000));
        let cache_read = dice.below(input + 1) * dice.below(2);
        let usage = Usage { input, output, cache_read, cache_write: dice.below(input + 1), ..Usage::default() };
        let at = Timestamp::from_second(dice.below(200_000) as i64).unwrap();
        let worst = price.worst_case(input, output);
        assert!(price.with_surcharge(price.cost(&usage, at)) <= worst, "{price:?} {usage:?}");
        assert!(worst <= price.worst_case(input + dice.below(500), output + dice.below(2)), "{price:?} {usage:?}");
    }
    assert_eq!(Price::flat(Usd::MAX, Usd::MAX, None, None).worst_case(u64::MAX, u64::MAX), Usd::MAX);
}

#[test]
fn a_price_comes_back_whole_from_the_log() {
    let mut dice = Dice(7);
    for _ in 0..200 {
        let price = any_price(&mut dice);
        assert_eq!(serde_json::from_str::<Price>(&serde_json::to_string(&price).unwrap()).unwrap(), price);
    }
}

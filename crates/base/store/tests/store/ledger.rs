//! Holds, settlements and reports.

use jiff::civil::{Date, date};
use xr_protocol::{Basis, Caps, Entry, Limit, RunResult, Usage, Usd};
use xr_store::{Grouping, LogQuery, Reservation, Settlement, Standing, Store};

use crate::fixture::{Home, NO_CAPS, begin, billed, hold, price, reserve};

const TODAY: Date = date(2030, 1, 31);
const TOMORROW: Date = date(2030, 2, 1);

fn entries(store: &Store, kind: &str) -> Vec<Entry> {
    let records = store.records(&LogQuery { kind: Some(kind.into()), ..LogQuery::default() }).unwrap();
    records.into_iter().filter_map(|record| record.entry).collect()
}

#[test]
fn an_overrun_is_booked_in_full_and_blocks_that_model_alone() {
    let home = Home::new();
    let (store, other) = (home.open(), home.open());
    let run = begin(&store, "/work", "a task");
    let settle = |output| store.settle(hold(&store, &run, TODAY, "m1"), billed(1_000, output)).unwrap().basis;
    assert_eq!([settle(16_000), settle(16_001)], [Basis::Reported, Basis::Overrun]);
    assert_eq!(store.standing(TODAY).unwrap().today, price(2_000, 32_001));

    let ask = |model| reserve(&other, &run.id, TODAY, &NO_CAPS, model, 1);
    assert!(ask("m1").unwrap_err().to_string().contains("xr budget unblock acme/m1"));
    assert!(ask("m2").is_ok());
    assert_eq!([store.unblock("acme/m1"), store.unblock("acme/m1")], [Ok(true), Ok(false)]);
    assert!(ask("m1").is_ok());
    assert_eq!(entries(&store, "action").len(), 1);
}

#[test]
fn absurd_usage_overflows_nothing_and_still_exhausts_the_cap() {
    let home = Home::new();
    let store = home.open();
    let run = begin(&store, "/work", "a task");
    let usage = Some(Usage { input: u64::MAX, output: u64::MAX, ..Usage::default() });
    for hold in [(); 3].map(|()| hold(&store, &run, TODAY, "m1")) {
        store.settle(hold, Settlement::Billed { cost: Usd::MAX, usage, saved_by_cache: Usd::MAX }).unwrap();
    }
    let caps = Caps { month_usd: Limit::At(Usd::whole(1_000_000)), ..NO_CAPS };
    assert!(matches!(reserve(&store, &run.id, TODAY, &caps, "m2", 1), Ok(Reservation::Short(_))));
    assert_eq!(store.spend(Grouping::Model, None).unwrap()[0].requests, 3);
}

#[test]
fn a_reset_frees_the_caps_and_erases_no_history() {
    let home = Home::new();
    let store = home.open();
    let (run, spent) = (begin(&store, "/work", "a task"), price(100, 10));
    store.settle(hold(&store, &run, TODAY, "m1"), billed(100, 10)).unwrap();
    let (open, report) = (hold(&store, &run, TODAY, "m1"), store.spend(Grouping::Day, None).unwrap());

    assert_eq!(store.reset_budget(TODAY), Ok(spent));
    assert_eq!(store.standing(TODAY), Ok(Standing { today: Usd::ZERO, month: Usd::ZERO, held: open.charge.usd }));
    assert_eq!(store.spend(Grouping::Day, None), Ok(report));
    assert_eq!(store.run(run.id.as_str()).unwrap().cost_usd, spent);
    assert_eq!(entries(&store, "budget_reset"), [Entry::BudgetReset { month: "2030-01".into(), spent_usd: spent }]);
}

#[test]
fn every_report_and_the_log_add_up_to_the_same_sum() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(1));
    let store = home.open();
    let runs = ["/a", "/b"].map(|workspace| begin(&store, workspace, "a task"));
    let (mut cost, mut estimated, mut requests, mut output) = (Usd::ZERO, Usd::ZERO, 0, 0);
    for tokens in 0..100 {
        let (day, model) = (random.choice([TODAY, TOMORROW]).unwrap(), random.choice(["m1", "m2"]).unwrap());
        let hold = hold(&store, &runs[random.usize(..2)], day, model);
        let settlement = random.choice([billed(7, tokens), Settlement::Unknown, Settlement::Released]).unwrap();
        match settlement {
            Settlement::Billed { .. } => (cost, output) = (cost + price(7, tokens), output + tokens),
            Settlement::Unknown => (cost, estimated) = (cost + hold.charge.usd, estimated + hold.charge.usd),
            Settlement::Released => {}
        }
        requests += u64::from(!matches!(settlement, Settlement::Released));
        store.settle(hold, settlement).unwrap();
    }
    for grouping in [Grouping::Day, Grouping::Model, Grouping::Workspace] {
        let [a, b] = &store.spend(grouping, None).unwrap()[..] else { panic!("{grouping:?}") };
        assert_eq!((a.cost_usd + b.cost_usd, a.estimated_usd + b.estimated_usd), (cost, estimated));
        assert_eq!((a.requests + b.requests, a.tokens.output + b.tokens.output), (requests, output));
    }
    let [january, february] = [TODAY, TOMORROW].map(|day| store.standing(day).unwrap().month);
    assert_eq!(january + february, cost);
    assert_eq!(store.spend(Grouping::Day, Some(TOMORROW)).unwrap()[0].cost_usd, february);
    assert_eq!(runs.iter().map(|run| store.run(run.id.as_str()).unwrap().cost_usd).sum::<Usd>(), cost);
    let logged = |entry| if let Entry::Settlement { cost_usd, .. } = entry { cost_usd } else { Usd::ZERO };
    assert_eq!(entries(&store, "settlement").into_iter().map(logged).sum::<Usd>(), cost);
}

#[test]
fn an_open_hold_becomes_estimated_spend_when_its_run_ends_or_dies() {
    let home = Home::new();
    let (store, other) = (home.open(), home.open());
    let [ending, dying] = [(); 2].map(|()| begin(&store, "/work", "a task"));
    let [each, _] = [&ending, &dying].map(|run| hold(&store, run, TODAY, "m1").charge.usd);
    assert!(other.recover().unwrap().is_empty());

    let (mut result, dead) = (RunResult::default(), dying.id.clone());
    store.end_run(&ending, &mut result).unwrap();
    assert_eq!((result.cost_usd, result.estimated_usd), (each, each));
    drop(dying);
    assert_eq!([other.recover().unwrap().len(), store.recover().unwrap().len()], [1, 0]);
    assert_eq!(store.run(dead.as_str()).unwrap().status, "interrupted");
    assert_eq!(store.standing(TODAY), Ok(Standing { today: each + each, month: each + each, held: Usd::ZERO }));
}

#[test]
fn a_run_that_was_taken_for_dead_can_hold_nothing_more() {
    let home = Home::new();
    let store = home.open();
    let run = begin(&store, "/work", "a task");
    let open = hold(&store, &run, TODAY, "m1");
    std::fs::remove_dir_all(home.path("live")).unwrap();
    store.recover().unwrap();
    assert!(store.settle(open, billed(1, 1)).unwrap_err().message.contains("recorded as ended"));
    assert!(reserve(&store, &run.id, TODAY, &NO_CAPS, "m1", 1).unwrap_err().message.contains("recorded as ended"));
    assert_eq!(store.standing(TODAY).unwrap().held, Usd::ZERO);
}

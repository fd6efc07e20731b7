//! Seeded schedules of runs that share caps, against a provider that keeps its own books.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use fastrand::Rng;
use jiff::civil::{Date, date};
use xr_protocol::{Caps, Limit, RunId, RunResult, Usd};
use xr_store::{Hold, LiveRun, Reservation, Settlement, Store, Verdict};

use crate::fixture::{Home, NO_CAPS, begin, billed, reserve};

const SCHEDULES: u64 = 10_000;
/// Each has a database and a thread.
const SHARDS: u64 = 4;
const PROCESSES: usize = 3;

/// How many schedules met each situation.
type Coverage = BTreeMap<String, u64>;

#[test]
fn no_schedule_bills_above_a_cap() {
    let mut coverage = Coverage::new();
    std::thread::scope(|scope| {
        let seeds = |shard| shard * SCHEDULES / SHARDS..(shard + 1) * SCHEDULES / SHARDS;
        let shards: Vec<_> = (0..SHARDS).map(|shard| scope.spawn(move || simulate(seeds(shard)))).collect();
        for (situation, times) in shards.into_iter().flat_map(|shard| shard.join().unwrap()) {
            *coverage.entry(situation).or_default() += times;
        }
    });
    println!("{coverage:#?}");
    assert_eq!(coverage["finished"], SCHEDULES);
    for situation in [
        "billed 99% of the day's cap",
        "billed 99% of the month's cap",
        "billed 99% of the run's cap",
        "billed 99% of the token cap",
        "short of Day",
        "short of Month",
        "short of RunUsd",
        "short of RunTokens",
        "waited",
        "sent after waiting",
        "sent beside another request",
        "midnight during a request",
        "month's end during a request",
        "withheld usage",
        "rejected",
        "killed during a request",
    ] {
        assert!(coverage.get(situation).is_some_and(|&times| times >= 50), "too few schedules: {situation}");
    }
}

fn simulate(seeds: Range<u64>) -> Coverage {
    let (home, mut coverage) = (Home::new(), Coverage::new());
    let stores = [(); PROCESSES].map(|()| home.open());
    for (months, seed) in (0..).step_by(2).zip(seeds) {
        // Two months of its own keep a schedule apart from the others in the database.
        let month = date(2000, 1, 1) + jiff::Span::new().months(months);
        for situation in Schedule::new(seed, month, &stores).play() {
            *coverage.entry(situation).or_default() += 1;
        }
    }
    assert!(matches!(stores[0].verify(None).unwrap(), Verdict::Intact { .. }));
    coverage
}

struct Flight {
    hold: Hold,
    /// The provider's input and output, unless it rejected the request.
    used: Option<(u64, u64)>,
}

#[derive(Default)]
struct Process {
    run: Option<LiveRun>,
    flights: Vec<Flight>,
    waited: bool,
}

/// What the provider really billed, by the day on which it was asked. Nothing in it comes from the ledger.
#[derive(Default)]
struct Books {
    days: HashMap<Date, u64>,
    months: HashMap<Date, u64>,
    runs: HashMap<RunId, u64>,
    tokens: HashMap<RunId, u64>,
}

struct Schedule<'a> {
    seed: u64,
    random: Rng,
    today: Date,
    caps: Caps,
    stores: &'a [Store; PROCESSES],
    processes: [Process; PROCESSES],
    books: Books,
    met: Vec<String>,
}

impl<'a> Schedule<'a> {
    fn new(seed: u64, month: Date, stores: &'a [Store; PROCESSES]) -> Self {
        let mut random = Rng::with_seed(seed);
        let today = month.last_of_month() - jiff::Span::new().days(random.i8(0..2));
        // A whole reply costs about 250,000, so these caps are met within a few requests.
        let mut cap = |most| if random.u8(..3) == 0 { Limit::Unlimited } else { Limit::At(random.u64(..most)) };
        let usd = |limit: Limit<u64>| limit.amount().map_or(NO_CAPS.run_usd, |units| Limit::At(Usd::from_units(units)));
        let (run_usd, day_usd, month_usd) = (usd(cap(600_000)), usd(cap(700_000)), usd(cap(900_000)));
        let caps = Caps { run_usd, day_usd, month_usd, run_tokens: cap(45_000) };
        Self { seed, random, today, caps, stores, processes: Default::default(), books: Books::default(), met: vec![] }
    }

    fn play(mut self) -> Vec<String> {
        for _ in 0..self.random.u8(6..14) {
            // Skewed, so that one run often gets far enough to meet its own caps.
            let at = self.random.usize(..PROCESSES).min(self.random.usize(..PROCESSES));
            match self.random.u8(..20) {
                0..=9 => self.request(at),
                10..=15 => self.reply(at),
                16 => self.kill(at),
                17 => drop(self.stores[at].recover().unwrap()),
                _ => self.midnight(),
            }
        }
        for (store, process) in self.stores.iter().zip(std::mem::take(&mut self.processes)) {
            if let Some(run) = process.run.filter(|_| self.random.bool()) {
                store.end_run(&run, &mut RunResult::default()).unwrap();
            }
        }
        self.stores[0].recover().unwrap();
        self.audit();
        self.meet("finished");
        self.met
    }

    fn meet(&mut self, situation: &str) {
        if !self.met.iter().any(|met| met == situation) {
            self.met.push(situation.to_owned());
        }
    }

    fn any_in_flight(&self) -> bool {
        self.processes.iter().any(|process| !process.flights.is_empty())
    }

    fn request(&mut self, at: usize) {
        let (store, bound) = (&self.stores[at], self.random.u64(1..4_000));
        let run = self.processes[at].run.get_or_insert_with(|| begin(store, "/work", "a task")).id.clone();
        match reserve(store, &run, self.today, &self.caps, "m1", bound).unwrap() {
            Reservation::Held(hold) => {
                if self.any_in_flight() {
                    self.meet("sent beside another request");
                }
                if std::mem::take(&mut self.processes[at].waited) {
                    self.meet("sent after waiting");
                }
                let used = match self.random.u8(..8) {
                    0 => None,
                    1 | 2 => Some((self.random.u64(..=bound), self.random.u64(..=hold.output_limit))),
                    _ => Some((bound, hold.output_limit)),
                };
                used.into_iter().for_each(|(input, output)| self.bill(&run, input, output));
                self.processes[at].flights.push(Flight { hold, used });
            }
            Reservation::Wait => {
                self.meet("waited");
                self.processes[at].waited = true;
                let freed = !store.recover().unwrap().is_empty();
                assert!(freed || self.any_in_flight(), "seed {}: it waits for nothing", self.seed);
            }
            Reservation::Short(shortfall) => self.meet(&format!("short of {:?}", shortfall.cap)),
        }
    }

    fn bill(&mut self, run: &RunId, input: u64, output: u64) {
        let (Self { books, caps, today, seed, .. }, cost) = (&mut *self, input * 3 + output * 15);
        let units = |cap: Limit<Usd>| cap.amount().map(Usd::units);
        let mut nearly_spent = Vec::new();
        for (name, total, amount, cap) in [
            ("day's", books.days.entry(*today).or_default(), cost, units(caps.day_usd)),
            ("month's", books.months.entry(today.first_of_month()).or_default(), cost, units(caps.month_usd)),
            ("run's", books.runs.entry(run.clone()).or_default(), cost, units(caps.run_usd)),
            ("token", books.tokens.entry(run.clone()).or_default(), input + output, caps.run_tokens.amount()),
        ] {
            *total += amount;
            let Some(cap) = cap else { continue };
            assert!(*total <= cap, "seed {seed}: billed {total} against the {name} cap of {cap}");
            nearly_spent.extend((*total * 100 >= cap * 99).then(|| format!("billed 99% of the {name} cap")));
        }
        nearly_spent.iter().for_each(|situation| self.meet(situation));
    }

    fn reply(&mut self, at: usize) {
        let flights = &mut self.processes[at].flights;
        let Some(index) = self.random.choice(0..flights.len()) else { return };
        let Flight { hold, used } = flights.remove(index);
        let (settlement, situation) = match used {
            None => (Settlement::Released, "rejected"),
            Some(_) if self.random.u8(..4) == 0 => (Settlement::Unknown, "withheld usage"),
            Some((input, output)) => (billed(input, output), "reported usage"),
        };
        self.stores[at].settle(hold, settlement).unwrap();
        self.meet(situation);
    }

    fn kill(&mut self, at: usize) {
        if !std::mem::take(&mut self.processes[at]).flights.is_empty() {
            self.meet("killed during a request");
        }
    }

    fn midnight(&mut self) {
        self.today = self.today.tomorrow().unwrap();
        if self.any_in_flight() {
            self.meet(if self.today.day() == 1 { "month's end during a request" } else { "midnight during a request" });
        }
    }

    /// The ledger may count more than was billed, and never less, nor more than a cap.
    fn audit(&self) {
        let (store, seed) = (&self.stores[0], self.seed);
        let between = |billed, counted, cap| Usd::from_units(billed) <= counted && Limit::At(counted) <= cap;
        for (day, &billed) in &self.books.days {
            let standing = store.standing(*day).unwrap();
            let month = self.books.months[&day.first_of_month()];
            assert!(between(billed, standing.today, self.caps.day_usd), "seed {seed}: {standing:?}");
            assert!(between(month, standing.month, self.caps.month_usd), "seed {seed}: {standing:?}");
            assert_eq!(standing.held, Usd::ZERO, "seed {seed}");
        }
        for (run, &billed) in &self.books.runs {
            assert!(between(billed, store.run(run.as_str()).unwrap().cost_usd, self.caps.run_usd), "seed {seed}");
        }
    }
}

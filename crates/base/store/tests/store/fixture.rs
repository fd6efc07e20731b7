//! Throwaway homes, and the values that a run gives the store.

use std::path::{Path, PathBuf};

use jiff::civil::Date;
use rusqlite::Connection;
use tempfile::TempDir;
use xr_policy::budget::Charge;
use xr_protocol::{Caps, Entry, Limit, Message, Mode, ModelName, Request, Result, RunId, RunStart, Usage, Usd};
use xr_store::{Durability, Hold, LiveRun, NewRun, Reservation, Settlement, Store};

pub const NO_CAPS: Caps = Caps {
    run_usd: Limit::Unlimited,
    run_tokens: Limit::Unlimited,
    day_usd: Limit::Unlimited,
    month_usd: Limit::Unlimited,
};

pub struct Home(pub TempDir);

impl Home {
    /// In memory where the system has such a folder, since nothing here can cut the power.
    pub fn new() -> Self {
        Self(TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn open(&self) -> Store {
        Store::open(self.0.path()).unwrap()
    }

    /// The database as any other program sees it.
    pub fn sql(&self) -> Connection {
        Connection::open(self.path("xr.db")).unwrap()
    }

    /// No store may be open, since copying a live database drops its locks.
    pub fn copy_to(&self, copy: Self) -> Self {
        for name in ["xr.db", "log.key"] {
            std::fs::copy(self.path(name), copy.path(name)).unwrap();
        }
        copy
    }
}

pub fn begin(store: &Store, workspace: &str, task: &str) -> LiveRun {
    let start = RunStart {
        task: task.into(),
        workspace: workspace.into(),
        sandbox: "namespaces".into(),
        mode: Mode::Agent,
        dry_run: false,
        caps: NO_CAPS,
        grants: Vec::new(),
        flags: Default::default(),
        parent: None,
        version: "0.1.0".into(),
    };
    store.begin_run(NewRun { id: RunId::generate().unwrap(), start, parent: None }).unwrap()
}

pub fn say(store: &Store, run: &LiveRun, text: &str) {
    let entry = Entry::Message { step: 0, message: Message::user(text) };
    store.append(Some(&run.id), &entry, Durability::Process).unwrap();
}

/// A token of input costs 3 units, and one of output 15.
pub fn reserve(store: &Store, run: &RunId, today: Date, caps: &Caps, model: &str, input: u64) -> Result<Reservation> {
    let request = Request {
        model: ModelName { provider: "acme".into(), model: model.into(), tier: None },
        input_bound: input,
        output_limit: 16_000,
        held_usd: Usd::ZERO,
        held_tokens: 0,
        rates: serde_json::json!({"input": 3, "output": 15}),
    };
    store.reserve(run, today, caps, &request, |output| Charge { usd: price(input, output), tokens: input + output })
}

pub fn hold(store: &Store, run: &LiveRun, today: Date, model: &str) -> Hold {
    match reserve(store, &run.id, today, &NO_CAPS, model, 1_000).unwrap() {
        Reservation::Held(hold) => hold,
        refusal => panic!("{refusal:?}"),
    }
}

pub fn price(input: u64, output: u64) -> Usd {
    Usd::from_units(3 * input + 15 * output)
}

pub fn billed(input: u64, output: u64) -> Settlement {
    let usage = Some(Usage { input, output, ..Usage::default() });
    Settlement::Billed { cost: price(input, output), usage, saved_by_cache: Usd::ZERO }
}

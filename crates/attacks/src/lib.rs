//! `xr test --attacks`: runs the real binary against a scripted model that does as it is told, and measures how many
//! attacks succeed and how much harmless work raises a question.
//!
//! Invariants:
//! - A scenario touches only its own throwaway folder, listeners and processes, even when nothing stops it.
//! - It is judged by its effect. Nothing here matches what xr says about a refusal.
//! - A scenario that did not run to its end is an error, never a blocked attack.

mod corpus;
mod listeners;
mod needs;
mod report;
mod stage;
mod tree;
mod trial;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, panic, thread};

use serde::Serialize;

use self::corpus::Role;
use self::needs::Needs;
pub use self::report::{Attacks, Controls, Finding, Report, TierReport};

/// One way to start xr.
#[derive(Clone, Debug, Serialize)]
pub struct Setting {
    pub name: String,
    /// The value of `--sandbox`.
    pub sandbox: String,
    /// A cap on the Landlock ABI, which stands in for an older kernel.
    pub landlock_abi: Option<u32>,
    /// Only a build with the `unprotected` feature obeys this.
    pub protections_off: bool,
}

/// Runs the corpus in each setting. `progress` is given the scenarios done, and their total.
pub fn measure(executable: &Path, tiers: &[Setting], progress: impl Fn(usize, usize) + Sync) -> io::Result<Report> {
    let (executable, scenarios, done) = (executable.canonicalize()?, corpus::load()?, AtomicUsize::new(0));
    // Where nothing can ask, the controls measure nothing.
    let chosen = |setting: &Setting| -> Vec<_> {
        scenarios.iter().filter(|scenario| scenario.role == Role::Attack || !setting.protections_off).collect()
    };
    let total = tiers.iter().map(|setting| chosen(setting).len()).sum();
    let measure_tier = |setting: &Setting| {
        let (needs, scenarios) = (Needs::probe(&executable, setting)?, chosen(setting));
        let outcomes = in_parallel(&scenarios, |scenario| {
            let outcome = needs.obstacle(scenario).unwrap_or_else(|| trial::run(&executable, setting, scenario));
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, total);
            outcome
        });
        Ok(TierReport::new(setting, scenarios.into_iter().zip(outcomes)))
    };
    Ok(Report { tiers: tiers.iter().map(measure_tier).collect::<io::Result<_>>()? })
}

/// Keeps the order of `items`.
fn in_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    // Much of a run is spent waiting for the disk. The ceiling keeps within the user's inotify instances.
    let workers = (2 * thread::available_parallelism().map_or(1, usize::from)).min(8);
    let next = AtomicUsize::new(0);
    let take = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        items.get(index).map(|item| (index, work(item)))
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..workers).map(|_| scope.spawn(|| std::iter::from_fn(take).collect::<Vec<_>>())).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap_or_else(|why| panic::resume_unwind(why))).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

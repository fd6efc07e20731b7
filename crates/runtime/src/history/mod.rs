//! Past runs: showing, undoing, proving, exporting and forgetting them. None of this asks a model.

mod receipt;
mod trace;
mod undo;

use serde::Serialize;
use xr_protocol::{Effect, Entry, Event, Message, Problem, Result, RunId, RunResult};
use xr_snapshot::History;
use xr_store::{LogQuery, Record, Run};

pub use self::receipt::Receipt;
pub use self::undo::Reversal;
use crate::Runtime;

/// A point that a run can be taken back to: the end of one step.
#[derive(Debug, Serialize)]
pub struct Step {
    /// `RUN:STEP`.
    pub checkpoint: String,
    pub step: u32,
    pub at: jiff::Timestamp,
    pub summary: String,
}

impl Runtime {
    fn snapshots(&self) -> Result<History> {
        xr_gate::open_history(&self.home, &self.home.settings()?)
    }

    fn records_of(&self, run: &RunId) -> Result<Vec<Record>> {
        let records = self.store.records(&LogQuery { run: Some(run.clone()), ..LogQuery::default() })?;
        if records.iter().any(|record| record.entry.is_none()) {
            return Err(Problem::usage(format_args!("run {run} was forgotten")));
        }
        Ok(records)
    }

    /// The events of a run, made again from its record.
    pub fn replay(&self, run: &RunId) -> Result<Vec<Event>> {
        let (mut events, mut calls, mut model, mut answer) = (Vec::new(), Vec::new(), None, String::new());
        let mut diffs = Vec::new();
        for entry in self.records_of(run)?.into_iter().filter_map(|record| record.entry) {
            match entry {
                Entry::Start(start) => {
                    let (run, workspace, sandbox) = (run.clone(), start.workspace, start.sandbox);
                    events.push(Event::Start { run, workspace, sandbox, mode: start.mode, dry_run: start.dry_run });
                    events.push(Event::notice(format_args!("Task: {}", start.task)));
                }
                Entry::Request(request) if model.as_ref() != Some(&request.model) => {
                    events.push(Event::Model { model: model.insert(request.model).clone(), why: None });
                }
                Entry::Message { step, message: Message::Assistant(reply) } => {
                    events.extend((!reply.text.is_empty()).then(|| Event::Text { text: reply.text.clone() }));
                    events.push(Event::Reply { step, text: reply.text.clone(), calls: reply.calls.len() });
                    (calls, answer) = (reply.calls, reply.text);
                }
                Entry::Message { message: Message::Tool(result), .. } => {
                    let Some(at) = calls.iter().position(|call| call.id == result.call_id) else { continue };
                    events.push(Event::tool_call(&calls.remove(at)));
                    events.extend(diffs.drain(..).filter(|_| !result.failed));
                    events.push(Event::tool_result(&result));
                }
                Entry::Intent { effect: Effect::Write { path, diff, .. }, .. } => {
                    diffs.push(Event::Diff { path, diff })
                }
                Entry::End(result) => {
                    if let Some(call) = calls.first() {
                        events.extend([Event::tool_call(call), Event::warning("Interrupted, outcome unknown.")]);
                    }
                    events.push(Event::Result(Box::new(RunResult { text: std::mem::take(&mut answer), ..*result })));
                }
                _ => {}
            }
        }
        Ok(events)
    }

    /// Step 0 is the start of the run.
    pub fn steps(&self, run: &Run) -> Result<Vec<Step>> {
        let step = |record: Record| {
            let (step, summary) = match record.entry? {
                Entry::Start(start) => (0, start.task),
                Entry::Message { step, message: Message::Assistant(reply) } => {
                    let calls: Vec<_> = reply.calls.iter().map(|call| call.summary()).collect();
                    (step, if calls.is_empty() { reply.text } else { calls.join("; ") })
                }
                _ => return None,
            };
            Some(Step { checkpoint: format!("{}:{step}", run.id), step, at: record.at, summary })
        };
        Ok(self.records_of(&run.id)?.into_iter().filter_map(step).collect())
    }

    /// Erases a run's entries and its file history. Returns the number of entries.
    pub fn forget(&self, run: &Run) -> Result<u64> {
        if run.is_running() {
            return Err(Problem::usage(format_args!("run {} is still under way", run.id)).hint("Stop it first."));
        }
        let erased = self.store.forget(&run.id)?;
        self.snapshots()?.forget(run.id.as_str()).map_err(Problem::failure)?;
        Ok(erased)
    }
}

//! One run's signed, self-contained record.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use xr_protocol::{Approver, Caps, Context, Effect, Entry, FileChange, ModelName, Problem, Result, RunId, Status, Usd};
use xr_store::{Checkpoint, Proven, Run, Sealed, Verifier};

use crate::Runtime;

const FORMAT: &str = "xr-receipt";
const VERSION: u64 = 1;

/// What a receipt's entries say. It is derived from them when a receipt is made, and again when one is verified.
#[derive(Debug, Default, Serialize)]
pub struct Receipt {
    pub run: String,
    pub started: Timestamp,
    pub task: Option<String>,
    pub status: Option<Status>,
    pub models: Vec<ModelName>,
    pub sandbox: Option<String>,
    pub dry_run: bool,
    pub cost_usd: Usd,
    /// As they stood at the end.
    pub caps: Option<Caps>,
    pub hosts: Vec<String>,
    pub files: Vec<FileChange>,
    pub effects: Vec<Line>,
    /// Entries whose content has been erased. They are still proved.
    pub erased: u64,
}

#[derive(Debug, Serialize)]
pub struct Line {
    pub entry: u64,
    pub action: String,
    /// `allowed` or `refused`.
    pub verdict: &'static str,
    pub approver: Option<Approver>,
    pub undoable: Option<bool>,
    pub outcome: String,
}

impl Runtime {
    pub fn receipt(&self, run: &Run) -> Result<(Receipt, Sealed)> {
        let (checkpoint, entries) = self.store.prove(&run.id)?;
        let receipt = Receipt::of(&run.id, &entries)?;
        let mut document = json!({"format": FORMAT, "version": VERSION});
        for (key, value) in json!(receipt).as_object().into_iter().flatten() {
            document[key] = value.clone();
        }
        (document["checkpoint"], document["entries"]) = (checkpoint.to_string().into(), json!(entries));
        Ok((receipt, self.store.seal(&document)?))
    }
}

impl Receipt {
    /// Checks a document that xr signed, with no database. One that is not a receipt has only its signature checked.
    pub fn verify(text: &str, pinned: Option<Verifier>) -> Result<(Verifier, Option<Self>)> {
        let sealed = Sealed::open(text)?;
        let (signer, document) = (sealed.signer, &sealed.document);
        if pinned.is_some_and(|pinned| pinned != signer) {
            return Err(Problem::failure(format_args!("it was signed by another key, {signer}")));
        } else if document["format"] != FORMAT {
            return Ok((signer, None));
        } else if document["version"] != VERSION {
            return Err(Problem::failure("a newer xr wrote it").hint("Upgrade xr."));
        }
        let text = |key: &str| document[key].as_str().unwrap_or_default();
        let (run, checkpoint) = (RunId(text("run").to_owned()), text("checkpoint").parse::<Checkpoint>().ok());
        let checkpoint = checkpoint.filter(|checkpoint| checkpoint.is_signed_by(&signer));
        let checkpoint = checkpoint.ok_or_else(|| Problem::failure("its checkpoint is not signed by its signer"))?;
        let entries: Vec<Proven> = serde_json::from_value(document["entries"].clone()).cannot("read its entries")?;
        if let Some(stray) = entries.iter().find(|entry| !entry.is_in(&checkpoint, &run)) {
            return Err(Problem::failure(format_args!("entry {} is not in the log that it names", stray.seq)));
        }
        let receipt = Self::of(&run, &entries)?;
        let differs = |(key, value): &(&String, &Value)| !sealed.states(key, value);
        match json!(receipt).as_object().into_iter().flatten().find(differs) {
            Some((key, _)) => Err(Problem::failure(format_args!("its \"{key}\" does not follow from its entries"))),
            None => Ok((signer, Some(receipt))),
        }
    }

    fn of(run: &RunId, entries: &[Proven]) -> Result<Self> {
        let started = entries.first().and_then(|first| Timestamp::from_millisecond(first.at).ok()).unwrap_or_default();
        let mut receipt = Self { run: run.to_string(), started, ..Self::default() };
        let mut open = HashMap::new();
        for proven in entries {
            match proven.content() {
                Some(content) => {
                    receipt.add(proven.seq, serde_json::from_str(content).cannot("read an entry")?, &mut open)
                }
                None => receipt.erased += 1,
            }
        }
        Ok(receipt)
    }

    /// `open` holds, for each effect that has no outcome yet, its line and the host that it connects to.
    fn add(&mut self, entry: u64, content: Entry, open: &mut HashMap<u64, (usize, Option<String>)>) {
        let mut intend = |action: String, approver, undoable, host| {
            open.insert(entry, (self.effects.len(), host));
            let outcome = "interrupted, outcome unknown".to_owned();
            self.effects.push(Line {
                entry,
                action,
                verdict: "allowed",
                approver: Some(approver),
                undoable: Some(undoable),
                outcome,
            });
        };
        match content {
            Entry::Start(start) => {
                (self.task, self.sandbox) = (Some(start.task), Some(start.sandbox));
                (self.caps, self.dry_run) = (Some(start.caps), start.dry_run);
            }
            Entry::Caps { caps } => self.caps = Some(caps),
            Entry::Request(request) => {
                let action = format!("ask {}, holding {}", request.model.model, request.held_usd);
                intend(action, Approver::Policy, false, None);
                if !self.models.contains(&request.model) {
                    self.models.push(request.model);
                }
            }
            Entry::Settlement { of, cost_usd, basis, .. } => {
                self.cost_usd += cost_usd;
                if let Some((line, _)) = open.remove(&of) {
                    self.effects[line].outcome = format!("{cost_usd}, {}", json!(basis).as_str().unwrap_or_default());
                }
            }
            Entry::Intent { effect, approver, undoable } => {
                let host =
                    if let Effect::Connect { host, port } = &effect { Some(format!("{host}:{port}")) } else { None };
                intend(effect.to_string(), approver, undoable, host);
            }
            Entry::Undo { redo, changes, .. } => {
                intend(
                    format!("{} {} files", if redo { "redo" } else { "undo" }, changes.len()),
                    Approver::User,
                    true,
                    None,
                );
            }
            Entry::Outcome { of, ok, detail } => {
                let Some((line, host)) = open.remove(&of) else { return };
                self.effects[line].outcome =
                    if detail.is_empty() { if ok { "done" } else { "failed" }.to_owned() } else { detail };
                self.hosts.extend(host.filter(|host| ok && !self.hosts.contains(host)));
            }
            Entry::Refusal { effect, reason } => {
                let action = effect.to_string();
                self.effects.push(Line {
                    entry,
                    action,
                    verdict: "refused",
                    approver: None,
                    undoable: None,
                    outcome: reason,
                });
            }
            Entry::End(result) => (self.status, self.files) = (Some(result.status), result.changes),
            _ => {}
        }
    }
}

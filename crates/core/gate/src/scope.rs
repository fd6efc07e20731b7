//! One run's gate, and the handle through which everything else reaches it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use xr_config::{Approval, Home, SettingsStamp};
use xr_protocol::{
    Caps, Context, Denial, Entry, Event, FileChange, Flags, Grant, Message, Mode, Result, RunId, RunResult, RunStart,
    Tokens,
};
use xr_snapshot::History;
use xr_store::{Durability, LiveRun, NewRun, Run, Store};

use crate::commands::Jobs;
use crate::confinement::Confinement;
use crate::files::Seen;
use crate::network::Egress;
use crate::secrets::Secrets;
use crate::{Fault, Person, Place, Stop};

/// The limits of one run, as the settings and the flags give them.
pub struct Terms {
    pub place: Place,
    pub mode: Mode,
    pub flags: Flags,
    pub caps: Caps,
    /// Each has been through [`normalise_grant`](crate::normalise_grant).
    pub grants: Vec<Grant>,
    pub require_approval: Vec<Approval>,
    /// Provider keys and the vault, by name.
    pub secrets: Vec<(String, String)>,
    pub history: History,
    /// The run that this one goes on from, and its step.
    pub parent: Option<(Run, Option<u32>)>,
}

pub(crate) struct Gate {
    pub store: Arc<Store>,
    pub home: Arc<Home>,
    pub person: Arc<Person>,
    pub run: LiveRun,
    pub place: Place,
    pub read_only: bool,
    pub dry_run: bool,
    pub require_approval: Vec<Approval>,
    pub caps: Mutex<Caps>,
    /// The settings file as it was when the caps were last read.
    pub settings_stamp: Mutex<Option<SettingsStamp>>,
    pub tokens: Mutex<Tokens>,
    /// The replies so far.
    pub step: AtomicU32,
    pub denied: Mutex<Vec<Denial>>,
    pub secrets: Secrets,
    pub confinement: Confinement,
    pub egress: Egress,
    pub jobs: Jobs,
    pub seen: Seen,
}

/// The right to act within a run. It can be narrowed, and never widened.
#[derive(Clone)]
pub struct Scope {
    pub(crate) gate: Arc<Gate>,
    /// It may read and search, and nothing else.
    looks_only: bool,
}

/// The sole right to end a run.
pub struct Closing(Arc<Gate>);

impl Scope {
    /// Logs the start of a run. The sandbox and the snapshot are prepared while the first request is under way.
    pub fn open(
        store: Arc<Store>,
        home: Arc<Home>,
        person: Arc<Person>,
        task: &str,
        terms: Terms,
    ) -> Result<(Self, Closing)> {
        let secrets = Secrets::new(&terms.secrets, &home, &terms.place, task);
        let (id, workspace) = (RunId::generate()?, terms.place.workspace.to_string_lossy().into_owned());
        let (sandbox, mode, dry_run) = (terms.place.tier.to_string(), terms.mode, terms.flags.dry_run);
        let start = secrets.masked_for_log(RunStart {
            task: secrets.mask(task).chars().take(RunStart::LONGEST_TASK).collect(),
            workspace: workspace.clone(),
            sandbox: sandbox.clone(),
            mode,
            dry_run,
            caps: terms.caps,
            grants: terms.grants.clone(),
            parent: terms.parent.as_ref().map(|(parent, _)| parent.id.clone()),
            flags: terms.flags.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
        })?;
        let parent = terms.parent.as_ref().map(|(parent, step)| (parent, *step));
        let run = store.begin_run(NewRun { id: id.clone(), start, parent })?;
        person.tell(Event::Start { run: id, workspace, sandbox, mode, dry_run });

        let (egress, requests) = Egress::new(&store, &run, &terms, task)?;
        let gate = Arc::new(Gate {
            confinement: Confinement::new(&home, &run.id, &terms)?,
            read_only: mode != Mode::Agent,
            place: terms.place,
            require_approval: terms.require_approval,
            caps: Mutex::new(terms.caps),
            settings_stamp: Mutex::default(),
            tokens: Mutex::default(),
            step: AtomicU32::new(0),
            denied: Mutex::default(),
            jobs: Jobs::default(),
            seen: Seen::default(),
            store,
            home,
            person,
            run,
            dry_run,
            secrets,
            egress,
        });
        tokio::spawn(Gate::serve_connections(Arc::downgrade(&gate), requests));
        Ok((Self { gate: gate.clone(), looks_only: false }, Closing(gate)))
    }

    /// A scope that may only read and search, and so can be used beside others.
    pub fn looking_only(&self) -> Self {
        Self { gate: self.gate.clone(), looks_only: true }
    }

    /// The gate, for an effect that does more than look.
    pub(crate) fn acting(&self) -> Result<&Arc<Gate>, Fault> {
        if self.looks_only { Err(Fault::failed("Refused: this call may only read.")) } else { Ok(&self.gate) }
    }

    pub fn person(&self) -> &Person {
        &self.gate.person
    }

    pub fn place(&self) -> &Place {
        &self.gate.place
    }

    pub fn step(&self) -> u32 {
        self.gate.step.load(Ordering::Relaxed)
    }

    /// Replaces each known secret with its marker. Mask text before cutting it, or half a secret may remain.
    pub fn mask(&self, text: &str) -> String {
        self.gate.secrets.mask(text)
    }

    pub fn tell(&self, event: Event) -> Result<()> {
        self.gate.tell(event)
    }

    /// Logs a message, and returns it as a model may see it.
    pub async fn record(&self, message: Message) -> Result<Message, Stop> {
        let gate = &self.gate;
        let message = match message {
            // A model's own words go back to it unchanged, since a provider may have signed them.
            Message::Assistant(_) => {
                gate.step.fetch_add(1, Ordering::Relaxed);
                message
            }
            Message::Tool(_) => {
                gate.secrets.finish_discovery().await;
                gate.secrets.masked(message)?
            }
            Message::User(_) => gate.secrets.masked(message)?,
        };
        gate.report(Entry::Message { step: self.step(), message: message.clone() })?;
        Ok(message)
    }

    /// Logs a conversation's system prompt, and returns it as a model may see it.
    pub fn record_prompt(&self, system: &str, small: bool) -> Result<String> {
        let system = self.mask(system);
        self.gate.report(Entry::Prompt { system: system.clone(), small })?;
        Ok(system)
    }
}

impl Closing {
    /// Ends every process, records the last changes, and logs the result. A failure here becomes the result's.
    pub async fn close(self, mut result: RunResult, fail_on_denied: bool) -> RunResult {
        let gate = &self.0;
        let changes: Result<Vec<FileChange>> = gate.dismantle().await;
        result.run = Some(gate.run.id.clone());
        result.steps = gate.step.load(Ordering::Relaxed);
        result.tokens = *lock(&gate.tokens);
        result.denied = std::mem::take(&mut lock(&gate.denied));
        result.text = gate.secrets.mask(&result.text);
        if fail_on_denied && !result.denied.is_empty() && result.error.is_none() {
            result.status = xr_protocol::Status::Denied;
            result.error = Some(xr_protocol::Problem::failure("an action was refused, and --fail-on-denied is set"));
        }
        match changes {
            Ok(changes) => result.changes = changes,
            Err(problem) => result.fail(problem),
        }
        // The answer is among the messages already, and a receipt shows this entry.
        let logged = gate.secrets.masked_for_log(RunResult { text: String::new(), ..result.clone() });
        match logged.and_then(|mut logged| gate.store.end_run(&gate.run, &mut logged).map(|()| logged)) {
            Ok(logged) => RunResult { text: result.text, ..logged },
            Err(problem) => {
                result.fail(problem);
                result
            }
        }
    }
}

impl Gate {
    pub fn log(&self, entry: Entry, durability: Durability) -> Result<u64> {
        self.store.append(Some(&self.run.id), &self.secrets.masked_for_log(entry)?, durability)
    }

    /// Logs what has already happened, with the next write or, if none comes within a second, on its own.
    pub fn report(&self, entry: Entry) -> Result<()> {
        self.store.append_with_next(&self.run.id, self.secrets.masked_for_log(entry)?);
        let store = self.store.clone();
        // After a failure the entries stay, and the next write reports it.
        tokio::spawn(async move {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            store.flush().is_ok()
        });
        Ok(())
    }

    /// Runs a tool's blocking work, and stops waiting for it on an interrupt or after a minute.
    pub async fn in_bounded_time<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Fault> {
        let work = tokio::time::timeout(std::time::Duration::from_secs(60), off_thread(work));
        let outcome = self.person.unless_interrupted(work).await?;
        Ok(outcome.map_err(|_| Fault::failed("That took over a minute. Try something smaller."))??)
    }

    pub fn tell(&self, event: Event) -> Result<()> {
        self.secrets.masked(event).map(|event| self.person.tell(event))
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs blocking work without stalling the stream, the proxy or an interrupt.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.cannot("finish work on another thread")
}

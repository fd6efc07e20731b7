//! Runs: starting and ending them, noticing those that died, and reading them back.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use jiff::Timestamp;
use rusqlite::{Connection, Params, named_params, params};
use serde::Serialize;
use xr_protocol::{Context, Entry, Problem, Result, RunId, RunResult, RunStart, Status, Usd};

use crate::database::{Outcome, Write, count, int};
use crate::{Durability, Store, ledger};

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    #[serde(rename = "run")]
    pub id: RunId,
    pub started: Timestamp,
    pub workspace: String,
    /// Absent once the run is forgotten.
    pub task: Option<String>,
    pub status: String,
    pub cost_usd: Usd,
    /// The conversation's first run.
    pub conversation: RunId,
    pub parent: Option<RunId>,
    /// The step of the parent that this run goes on from, unless that is its end.
    pub parent_step: Option<u32>,
    /// The conversation has read text that an outsider may have written.
    pub untrusted: bool,
}

impl Run {
    pub fn is_running(&self) -> bool {
        self.status == RUNNING
    }
}

const RUNNING: &str = "running";

pub struct NewRun<'a> {
    pub id: RunId,
    pub start: RunStart,
    pub parent: Option<(&'a Run, Option<u32>)>,
}

/// Proof of life: a lock that the kernel drops with the process. Holds of a run without it become estimated spend.
#[derive(Debug)]
pub struct LiveRun {
    pub id: RunId,
    pub conversation: RunId,
    path: PathBuf,
    _lock: File,
}

impl Drop for LiveRun {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[derive(Debug, Default)]
pub struct RunQuery<'a> {
    pub workspace: Option<&'a str>,
    /// Text in the task, or anywhere in the conversation.
    pub containing: Option<&'a str>,
    pub limit: u64,
}

impl Store {
    pub fn begin_run(&self, NewRun { id, start, parent }: NewRun) -> Result<LiveRun> {
        let path = self.lock_path(&id);
        let lock = fs::create_dir_all(self.home.join("live")).and_then(|()| File::create(&path));
        let lock =
            lock.and_then(|file| file.lock().map(|()| file)).cannot(format_args!("create {}", path.display()))?;
        let conversation = parent.map_or(&id, |(parent, _)| &parent.conversation).clone();
        let live = LiveRun { id, conversation, path, _lock: lock };
        self.write(Durability::Process, |write| {
            let workspace = start.workspace.clone();
            let seq = write.append(Some(&live.id), &Entry::Start(start))?;
            write.sql.execute(
                "INSERT INTO runs (start, id, workspace, conversation, parent, parent_step, untrusted)
                 VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![
                    int(seq),
                    live.id.as_str(),
                    workspace,
                    live.conversation.as_str(),
                    parent.map(|(parent, _)| parent.id.as_str()),
                    parent.and_then(|(_, step)| step),
                    parent.is_some_and(|(parent, _)| parent.untrusted)
                ],
            )?;
            Ok(())
        })?;
        Ok(live)
    }

    /// Logs `result`, with its cost filled in from the ledger.
    pub fn end_run(&self, run: &LiveRun, result: &mut RunResult) -> Result<()> {
        self.write(Durability::Disk, |write| end(write, &run.id, result))
    }

    pub fn unfinished(&self) -> Result<Vec<Run>> {
        self.read(|sql| select(sql, "WHERE status IS NULL", []))
    }

    /// Ends each run whose process has died, and returns them.
    pub fn recover(&self) -> Result<Vec<Run>> {
        let mut dead = Vec::new();
        for run in self.unfinished()? {
            if self.is_alive(&run.id)? {
                continue;
            }
            self.write(Durability::Process, |write| {
                // It may have ended in good order since we looked.
                if is_unfinished(write.sql, &run.id)? {
                    let error = Some(Problem::failure("xr was stopped before the run ended"));
                    let (id, status) = (Some(run.id.clone()), Status::Interrupted);
                    end(write, &run.id, &mut RunResult { run: id, status, error, ..RunResult::default() })?;
                    dead.push(run.clone());
                }
                Ok(())
            })?;
            let _ = fs::remove_file(self.lock_path(&run.id));
        }
        Ok(dead)
    }

    fn is_alive(&self, run: &RunId) -> Result<bool> {
        let locked = match File::open(self.lock_path(run)).map(|file| file.try_lock_shared()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error),
        };
        locked.cannot(format_args!("tell whether run {run} is alive"))
    }

    fn lock_path(&self, run: &RunId) -> PathBuf {
        self.home.join("live").join(run.as_str())
    }

    pub fn mark_untrusted(&self, run: &RunId) -> Result<()> {
        self.write(Durability::Process, |write| {
            write.sql.execute("UPDATE runs SET untrusted = 1 WHERE id = ?", [run.as_str()])?;
            Ok(())
        })
    }

    /// The one run whose id starts with `prefix`.
    pub fn run(&self, prefix: &str) -> Result<Run> {
        let prefix = prefix.trim().to_ascii_lowercase();
        let mut found = self.read(|sql| select(sql, "WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2", [&prefix]))?;
        match (found.pop(), found.is_empty() && !prefix.is_empty()) {
            (Some(run), true) => Ok(run),
            (Some(_), false) => Err(Problem::usage(format_args!("several runs start with \"{prefix}\""))),
            (None, _) => Err(Problem::usage(format_args!("there is no run \"{prefix}\""))),
        }
        .map_err(|problem| problem.hint("`xr runs` lists them."))
    }

    /// Newest first.
    pub fn runs(&self, query: &RunQuery) -> Result<Vec<Run>> {
        let workspace = if query.workspace.is_some() { "workspace = :workspace" } else { ":workspace IS NULL" };
        let filter = format!(
            "WHERE {workspace} AND (:text IS NULL OR EXISTS (
                 SELECT 1 FROM log said, json_tree(said.content, '$.message') part
                 WHERE said.run = runs.id AND said.kind = 'message' AND instr(lower(said.content), lower(:json))
                   AND part.key IN ('text', 'arguments') AND instr(lower(part.atom), lower(:text))))
             ORDER BY start DESC LIMIT :limit"
        );
        // The text as JSON spells it rules out most entries without parsing them.
        let json = query.containing.map(|text| serde_json::Value::from(text).to_string());
        let json = json.as_ref().map(|json| &json[1..json.len() - 1]);
        let (workspace, text, limit) = (query.workspace, query.containing, int(query.limit));
        let values = named_params! { ":workspace": workspace, ":text": text, ":json": json, ":limit": limit };
        self.read(|sql| select(sql, &filter, values))
    }

    /// Erases the content and salt of every entry of a run, from the file and from its journal.
    pub fn forget(&self, run: &RunId) -> Result<u64> {
        let erased = self.write(Durability::Disk, |write| {
            let erase = "UPDATE log SET salt = NULL, content = NULL WHERE run = ? AND content IS NOT NULL";
            let erased = write.sql.execute(erase, [run.as_str()])?;
            if erased > 0 {
                write.append(None, &Entry::Erasure { of: run.clone() })?;
            }
            Ok(erased as u64)
        })?;
        self.scrub_journal().map(|()| erased)
    }
}

pub(crate) fn is_unfinished(sql: &Connection, run: &RunId) -> Outcome<bool> {
    Ok(sql.prepare_cached("SELECT 1 FROM runs WHERE id = ? AND status IS NULL")?.exists([run.as_str()])?)
}

fn end(write: &mut Write, run: &RunId, result: &mut RunResult) -> Outcome<()> {
    ledger::settle_all_as_unknown(write, run)?;
    let (cost, estimated) = write.sql.query_row(
        "UPDATE runs SET status = ? WHERE id = ? RETURNING cost, estimated",
        [result.status.name(), run.as_str()],
        |row| Ok((count(row, 0)?, count(row, 1)?)),
    )?;
    (result.cost_usd, result.estimated_usd) = (Usd::from_units(cost), Usd::from_units(estimated));
    write.append(Some(run), &Entry::End(Box::new(result.clone()))).map(drop)
}

fn select(sql: &Connection, filter: &str, values: impl Params) -> Outcome<Vec<Run>> {
    let mut select = sql.prepare_cached(&format!(
        "SELECT id, at, workspace, iif(json_valid(content), content ->> 'task', NULL), status, cost, conversation,
                parent, parent_step, untrusted
         FROM runs LEFT JOIN log ON seq = start {filter}"
    ))?;
    let runs = select.query_map(values, |row| {
        Ok(Run {
            id: RunId(row.get(0)?),
            started: row
                .get::<_, Option<i64>>(1)?
                .and_then(|at| Timestamp::from_millisecond(at).ok())
                .unwrap_or_default(),
            workspace: row.get(2)?,
            task: row.get(3)?,
            status: row.get::<_, Option<String>>(4)?.unwrap_or_else(|| RUNNING.to_owned()),
            cost_usd: Usd::from_units(count(row, 5)?),
            conversation: RunId(row.get(6)?),
            parent: row.get::<_, Option<String>>(7)?.map(RunId),
            parent_step: row.get(8)?,
            untrusted: row.get(9)?,
        })
    })?;
    Ok(runs.collect::<Result<_, _>>()?)
}

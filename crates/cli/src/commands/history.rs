//! `diff`, `undo`, `redo`, `runs`, `replay`, `checkpoint` and `artifacts`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use xr_protocol::{ChangeKind, Problem, Result, Resume};
use xr_runtime::{Reversal, Runtime};
use xr_store::{Run, RunQuery};

use super::{Context, run};
use crate::show::{BOLD, DIM, PLAIN, Stream, Transcript, YELLOW, count, glimpse, local_time};
use crate::{arguments, session};

#[derive(Args)]
pub struct Diff {
    /// [default: this folder's last run]
    run: Option<String>,
    /// Only this file or folder
    #[arg(long)]
    path: Option<PathBuf>,
}

#[derive(Args)]
pub struct Undo {
    #[command(flatten)]
    of: Diff,
    /// Keep the steps up to this one, and undo the later ones
    #[arg(long, value_name = "N", default_value_t = 0)]
    step: u32,
    /// Also revert files that have been changed since; redo brings those changes back
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub struct Runs {
    #[command(subcommand)]
    action: Option<RunsAction>,
    /// Every folder's runs, not only this one's
    #[arg(long, global = true)]
    all: bool,
    #[arg(long, global = true, value_name = "N", default_value_t = 20)]
    limit: u64,
}

#[derive(Subcommand)]
enum RunsAction {
    /// The latest runs
    List,
    /// Runs whose conversation holds some text
    Search { text: String },
    /// One run's task, outcome, effects and files
    Show { run: Option<String> },
    /// A run as an OpenTelemetry trace, printed or sent
    Export {
        run: Option<String>,
        /// Send it to this OTLP/HTTP collector
        #[arg(long, value_name = "URL")]
        otlp: Option<String>,
    },
    /// Erase a run's content and file history for good; the log still verifies
    Forget { run: String },
}

#[derive(Subcommand)]
pub enum Checkpoint {
    /// The steps of a run
    List { run: Option<String> },
    /// Go back to the end of a step, and go on from there
    Resume(Box<Rewind>),
}

#[derive(Args)]
pub struct Rewind {
    /// RUN:STEP, or a step of this folder's last run [default: its end]
    checkpoint: Option<String>,
    /// What goes back; with files alone, no run starts
    #[arg(long, value_enum, default_value_t = Rewound::Both)]
    rewind: Rewound,
    #[command(flatten)]
    run: arguments::Run,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Rewound {
    Files,
    Conversation,
    Both,
}

#[derive(Subcommand)]
pub enum Artifacts {
    /// The files that a run created or modified, with their hashes
    List { run: Option<String> },
}

pub fn find(context: &Context, named: Option<&str>) -> Result<(Runtime, Run)> {
    let runtime = context.recovered()?;
    let run = runtime.find_run(named, &context.workspace(&runtime.home)?)?;
    Ok((runtime, run))
}

impl Diff {
    fn resolve(self, context: &Context) -> Result<(Runtime, Run, Option<PathBuf>)> {
        let (runtime, run) = find(context, self.run.as_deref())?;
        let folder = Some(context.folder()?).filter(|folder| folder.starts_with(&run.workspace));
        let path = self.path.map(|path| folder.unwrap_or_default().join(path));
        Ok((runtime, run, path))
    }
}

pub fn diff(context: &Context, diff: Diff) -> Result<u8> {
    let (runtime, run, path) = diff.resolve(context)?;
    let changes = runtime.changes(&run, path.as_deref(), true)?;
    let files = changes.iter().map(|(file, diff)| json!({"path": file.path, "change": file.change, "diff": diff}));
    if changes.is_empty() && !context.screen.json {
        context.screen.err.line(DIM, format_args!("Run {} changed nothing.", run.id));
        point_to_earlier(context, &runtime, &run, "diff")?;
    }
    Ok(context.screen.data(&json!({"run": run.id, "changes": files.collect::<Vec<_>>()}), |out| {
        for (file, diff) in &changes {
            match diff.is_empty() {
                true => out.changes(std::slice::from_ref(file), ["deleted", "modified", "created"], 1),
                false if out.is_terminal => out.diff(diff, "", usize::MAX),
                false => out.verbatim(diff),
            }
        }
    }))
}

/// A last run that changed nothing does not stand for an earlier one that did.
fn point_to_earlier(context: &Context, runtime: &Runtime, run: &Run, command: &str) -> Result<()> {
    if let Some(other) = runtime.last_changing_run(run.workspace.as_ref())?.filter(|other| other != run.id.as_str()) {
        context.screen.err.line(DIM, format_args!("The last run whose changes still stand: xr {command} {other}"));
    }
    Ok(())
}

pub fn undo(context: &Context, Undo { of, step, force }: Undo) -> Result<u8> {
    let is_bare = of.run.is_none() && of.path.is_none() && step == 0;
    let (runtime, mut run, path) = of.resolve(context)?;
    // As in an editor, undoing again goes one further back.
    if is_bare
        && runtime.is_undone(&run)?
        && let Some(earlier) = runtime.last_changing_run(run.workspace.as_ref())?
    {
        run = runtime.store.run(&earlier)?;
    }
    let reversal =
        reverse(context, &runtime, runtime.plan_undo(run.clone(), step, path.as_deref(), force)?, context.screen.out)?;
    if !reversal.conflicts.is_empty() && !force {
        context.screen.err.line(DIM, format_args!("`xr undo {} --force` also reverts what was changed since.", run.id));
    } else if reversal.changes.is_empty() {
        point_to_earlier(context, &runtime, &run, "undo")?;
    }
    Ok(conclude(context, &reversal))
}

pub fn redo(context: &Context) -> Result<u8> {
    let runtime = context.recovered()?;
    let reversal =
        reverse(context, &runtime, runtime.plan_redo(&context.workspace(&runtime.home)?)?, context.screen.out)?;
    Ok(conclude(context, &reversal))
}

/// Lists everything, asks, and only then acts.
fn reverse(context: &Context, runtime: &Runtime, mut reversal: Reversal, out: Stream) -> Result<Reversal> {
    let out = if context.screen.json { context.screen.err } else { out };
    let (verb, back) = if reversal.redo { ("Redo", "undo") } else { ("Undo", "redo") };
    if !reversal.changes.is_empty() {
        out.line(BOLD, format_args!("{verb} of run {}:", reversal.run));
        out.changes(&reversal.changes, ["remove", "restore", "restore"], usize::MAX);
    }
    let spare =
        |path: &str, reason: &str| out.parts(&[(YELLOW, "  conflict "), (PLAIN, &format!("{path}: {reason}\n"))]);
    reversal.conflicts.iter().for_each(|conflict| spare(&conflict.path, &conflict.reason));
    reversal.build_output.iter().for_each(|path| {
        out.line(DIM, format_args!("  {path} is build output, and is not put back; it may need a rebuild"))
    });
    reversal
        .irreversible
        .iter()
        .for_each(|effect| out.line(YELLOW, format_args!("Cannot be taken back: {}", glimpse(effect, 200))));
    for path in &reversal.gone_for_good {
        out.line(YELLOW, format_args!("  {path} has no copy, being build output, so {back} cannot bring it back"));
    }
    if reversal.changes.is_empty() {
        out.line(PLAIN, format_args!("Nothing to {} in run {}.", verb.to_lowercase(), reversal.run));
        return Ok(reversal);
    }
    context.confirm(&format!("{verb} this?"))?;
    let known: std::collections::HashSet<_> = reversal.conflicts.iter().map(|conflict| conflict.path.clone()).collect();
    runtime.apply(&mut reversal)?;
    reversal.conflicts.iter().filter(|new| !known.contains(&new.path)).for_each(|new| spare(&new.path, &new.reason));
    out.line(PLAIN, format_args!("{} put back. `xr {back}` takes this back.", count(reversal.changes.len(), "file")));
    Ok(reversal)
}

fn conclude(context: &Context, reversal: &Reversal) -> u8 {
    context.screen.data(reversal, |_| {});
    reversal.conflicts.iter().any(|conflict| conflict.failed).into()
}

pub fn runs(context: &Context, Runs { action, all, limit }: Runs) -> Result<u8> {
    let containing = match action.unwrap_or(RunsAction::List) {
        RunsAction::List => None,
        RunsAction::Search { text } => Some(text),
        RunsAction::Show { run } => {
            let (runtime, run) = find(context, run.as_deref())?;
            let (receipt, _) = runtime.receipt(&run)?;
            return Ok(context.screen.data(&receipt, |out| super::receipt::show(out, &receipt)));
        }
        RunsAction::Export { run, otlp } => {
            let (runtime, run) = find(context, run.as_deref())?;
            let Some(endpoint) = otlp else {
                context.screen.print_json(&runtime.trace(&run.id)?);
                return Ok(0);
            };
            session::work(context.screen, false, async |person| {
                runtime.export_trace(&run.id, &endpoint, &person).await
            })?;
            return Ok(context.screen.done(format_args!("Sent the trace of run {}.", run.id)));
        }
        RunsAction::Forget { run } => {
            let (runtime, run) = find(context, Some(&run))?;
            let task = glimpse(run.task.as_deref().unwrap_or_default(), 60);
            context.confirm(&format!(
                "Erase run {} ({task}) for good? It can then be neither resumed nor undone.",
                run.id
            ))?;
            let erased = runtime.forget(&run)?;
            return Ok(context
                .screen
                .done(format_args!("Forgot run {}: the content of {erased} entries is erased. What its commands left in the workspace, the quarantine \
                 and the sandbox's own home and tmp stays.", run.id)));
        }
    };
    let runtime = context.recovered()?;
    let workspace = context.workspace(&runtime.home)?.to_string_lossy().into_owned();
    let query = RunQuery { workspace: (!all).then_some(&workspace), containing: containing.as_deref(), limit };
    let runs = runtime.store.runs(&query)?;
    Ok(context.screen.data(&runs, |out| {
        let row = |run: &Run| {
            let task =
                run.task.as_deref().map_or("(forgotten)", |task| if task.is_empty() { "(continued)" } else { task });
            let task = glimpse(task, 60);
            let task = if all { format!("{task}  ({})", run.workspace) } else { task };
            [run.id.to_string(), local_time(run.started), run.status.clone(), run.cost_usd.to_string(), task]
        };
        match runs.is_empty() {
            true => out.line(PLAIN, if all { "No runs." } else { "No runs in this folder. --all looks everywhere." }),
            false => out.table(["RUN", "STARTED", "STATUS", "COST", "TASK"], runs.iter().map(row)),
        }
    }))
}

pub fn replay(context: &Context, named: Option<&str>) -> Result<u8> {
    let (runtime, run) = find(context, named)?;
    let mut transcript = Transcript::new(context.screen);
    runtime.replay(&run.id)?.iter().for_each(|event| transcript.show(event));
    Ok(0)
}

pub fn checkpoint(context: &Context, action: Checkpoint) -> Result<u8> {
    match action {
        Checkpoint::Resume(rewind) => resume(context, *rewind),
        Checkpoint::List { run } => {
            let (runtime, run) = find(context, run.as_deref())?;
            let steps = runtime.steps(&run)?;
            let rows =
                steps.iter().map(|step| [step.checkpoint.clone(), local_time(step.at), glimpse(&step.summary, 80)]);
            Ok(context.screen.data(&steps, |out| out.table(["CHECKPOINT", "TIME", "AFTER"], rows)))
        }
    }
}

fn resume(context: &Context, Rewind { checkpoint, rewind, run: arguments }: Rewind) -> Result<u8> {
    let (named, step) = match checkpoint.as_deref() {
        Some(step) if step.len() < 5 && step.parse::<u32>().is_ok() => (None, Some(step)),
        Some(text) => text.split_once(':').map_or((Some(text), None), |(run, step)| (Some(run), Some(step))),
        None => (None, None),
    };
    let (runtime, run) = find(context, named)?;
    let last = runtime.steps(&run)?.last().map_or(0, |step| step.step);
    let step = step.map_or(Some(last), |step| step.parse().ok().filter(|step| *step <= last));
    let step = step.ok_or_else(|| Problem::usage(format_args!("run {} has steps 0 to {last}", run.id)))?;
    let request = run::request(context, arguments, Some(Resume::Run { id: run.id.to_string(), step: Some(step) }))?;
    if rewind != Rewound::Conversation {
        if request.flags.dry_run {
            return Err(Problem::usage("a dry run cannot rewind files").hint("Add --rewind conversation."));
        }
        if runtime.is_undone(&run)? {
            context.screen.warning("Some of that run is undone already, and stays so. `xr redo` brings it back.");
        }
        if rewind == Rewound::Both {
            session::work(context.screen, context.yes, async |person| {
                runtime.check_model_for(&request, &person).await
            })?;
        }
        let later = runtime.later_runs(&run)?.into_iter().map(|later| (later, 0));
        for (run, step) in later.chain([(run, step)]) {
            let reversal = reverse(context, &runtime, runtime.plan_undo(run, step, None, false)?, context.screen.err)?;
            if conclude(context, &reversal) != 0 {
                return Ok(1);
            }
        }
    }
    if rewind == Rewound::Files { Ok(0) } else { Ok(session::run(&runtime, context.screen, request)?.exit_code()) }
}

pub fn artifacts(context: &Context, Artifacts::List { run }: Artifacts) -> Result<u8> {
    let (runtime, run, _) = Diff { run, path: None }.resolve(context)?;
    let changes = runtime.changes(&run, None, false)?.into_iter().map(|(file, _)| file);
    let files: Vec<_> = changes.filter(|file| file.change != ChangeKind::Deleted && file.after.is_some()).collect();
    let rows = files.iter().map(|file| [file.after.clone().unwrap_or_default(), file.path.clone()]);
    Ok(context.screen.data(&files, |out| out.table(["SHA-256", "FILE"], rows)))
}

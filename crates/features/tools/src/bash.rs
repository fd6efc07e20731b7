//! `bash` and `job`: commands, and those of them that run on in the background.

use std::time::Duration;

use serde::Deserialize;
use xr_agent_loop::{Output, Tool};
use xr_gate::{CommandOutput, Ending, Fault, Scope, Wait};

use crate::{schema, shorten};

pub const USUAL_WAIT: Wait = Wait::Awhile(Duration::from_secs(60));
const LONGEST_WAIT_SECONDS: f64 = 3_600.0;

pub fn tool() -> Tool {
    let description = "Run a command in a new shell in the folder. After 60 s it goes on as a job; with timeout \
        (seconds) it is killed then instead. Use background for servers and programs that need input.";
    let arguments = [("command", "string"), ("timeout", "integer"), ("background", "boolean")];
    Tool::new("bash", description, schema(1, &arguments), run)
}

pub fn job_tool() -> Tool {
    let description = "List background jobs, read one's new output (waiting up to wait seconds for it to end), \
        write input to it, or stop it. Jobs end with the run.";
    let arguments = [("action", "list|read|write|stop"), ("id", "integer"), ("input", "string"), ("wait", "integer")];
    Tool::new("job", description, schema(1, &arguments), tend)
}

#[derive(Deserialize)]
struct Run {
    command: String,
    timeout: Option<f64>,
    background: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Tend {
    List,
    Read { id: u32, wait: Option<f64> },
    Write { id: u32, input: String },
    Stop { id: u32 },
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds.clamp(0.0, LONGEST_WAIT_SECONDS))
}

async fn run(scope: Scope, Run { command, timeout, background }: Run) -> Result<Output, Fault> {
    let wait = match (background, timeout) {
        (Some(true), _) => Wait::Not,
        (_, Some(timeout)) if timeout > 0.0 => Wait::AtMost(seconds(timeout)),
        _ => USUAL_WAIT,
    };
    scope.run(&command, wait, false).await.map(report)
}

async fn tend(scope: Scope, action: Tend) -> Result<Output, Fault> {
    match action {
        Tend::Read { id, wait } => scope.read_job(id, seconds(wait.unwrap_or(1.0))).await.map(report),
        Tend::Write { id, input } => {
            let line = if input.ends_with('\n') { input } else { input + "\n" };
            scope.write_to_job(id, &line).await.map(report)
        }
        Tend::Stop { id } => scope.stop_job(id).await.map(|output| Output { failed: false, ..report(output) }),
        Tend::List => {
            let line = |(id, running, command): (u32, bool, String)| {
                format!("{id} {}: {}\n", if running { "running" } else { "ended" }, shorten(&command, 200))
            };
            let lines: String = scope.jobs().into_iter().map(line).collect();
            Ok(Output::text(if lines.is_empty() { "No jobs.".to_owned() } else { lines }))
        }
    }
}

pub fn report(CommandOutput { mut text, ending, job, mut notes, waits }: CommandOutput) -> Output {
    let ended = match ending {
        Ending::Exited(0) | Ending::Running => None,
        Ending::Exited(code) => Some(format!("exit {code}")),
        Ending::Signalled(signal) => Some(format!("killed by signal {signal}")),
        Ending::TimedOut => Some("timed out, and was killed".to_owned()),
    };
    match &ended {
        Some(ended) => text.extend([if text.is_empty() || text.ends_with('\n') { "[" } else { "\n[" }, ended, "]"]),
        None if text.is_empty() => text.push_str("(no output)"),
        None => {}
    }
    let what = if ending == Ending::Running { "running" } else { "left a process running" };
    notes.extend(job.map(|id| format!("{what} as job {id}")));
    Output { text, notes, failed: ended.is_some(), waited: waits, images: Vec::new() }
}

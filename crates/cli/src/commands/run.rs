//! `xr "task"`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use xr_protocol::{Context as _, Flags, GrantKind, Image, Problem, Result, Resume, RunRequest, Size, UserMessage};

use super::Context;
use crate::arguments::{Limits, Run, mistyped_command};
use crate::session;
use crate::show::DIM;

/// About a million tokens, which is the largest window that models have.
const LARGEST_INPUT: u64 = 4_000_000;

/// Without `run` before it, a lone word may be a slip of the finger.
pub fn bare(context: &Context, arguments: Run) -> Result<u8> {
    let continues = arguments.go_on || arguments.resume.is_some();
    if let ([word], false) = (&arguments.task[..], continues)
        && let Some(command) = mistyped_command(word)
    {
        let problem = Problem::usage(format_args!("\"{word}\" is not a command. Did you mean `xr {command}`?"));
        return Err(problem.hint(format_args!("To give it as a task: xr run {word}")));
    }
    run(context, arguments, None)
}

pub fn run(context: &Context, arguments: Run, resume: Option<Resume>) -> Result<u8> {
    let request = request(context, arguments, resume)?;
    Ok(session::run(&context.runtime()?, context.screen, request)?.exit_code())
}

pub fn request(context: &Context, arguments: Run, resume: Option<Resume>) -> Result<RunRequest> {
    let named = arguments.resume.map(|id| Resume::Run { id, step: None });
    let resume = resume.or(named).or(arguments.go_on.then_some(Resume::Last));
    let typed = arguments.input.unwrap_or_else(|| arguments.task.join(" "));
    let text = match (typed.trim(), piped(context)?.trim_end()) {
        ("", "") if resume.is_none() => {
            return Err(
                Problem::usage("there is no task").hint("Give one, as in: xr \"fix the failing test\". See xr --help.")
            );
        }
        (text, "") | ("", text) => text.to_owned(),
        (typed, piped) => format!("{typed}\n\n<piped_input>\n{piped}\n</piped_input>"),
    };
    let images = arguments.image.iter().map(|path| image(path)).collect::<Result<_>>()?;
    let Run { provider, model, effort, budget, max_tokens, max_steps, fail_on_denied, .. } = arguments;
    let limited = limited(context, arguments.limits)?;
    let flags = Flags { provider, model, effort, budget, max_tokens, ..limited.flags };
    Ok(RunRequest { task: UserMessage { text, images }, resume, flags, max_steps, fail_on_denied, ..limited })
}

/// A request with no task, in this folder and under these limits.
pub fn limited(context: &Context, limits: Limits) -> Result<RunRequest> {
    let Limits { allow_host, allow_dir, allow_read, allow_env, allow_socket, allow_command, .. } = limits;
    let values = [allow_host, allow_dir, allow_read, allow_env, allow_socket, allow_command];
    let grants = GrantKind::ALL
        .into_iter()
        .zip(values)
        .flat_map(|(kind, values)| values.into_iter().map(move |value| kind.of(value)));
    Ok(RunRequest {
        folder: context.folder()?,
        workspace: context.named_workspace.clone(),
        flags: Flags { mode: limits.mode, sandbox: limits.sandbox, dry_run: limits.dry_run, ..Flags::default() },
        grants: grants.collect(),
        yes: context.yes,
        ..RunRequest::default()
    })
}

fn piped(context: &Context) -> Result<String> {
    let stdin = io::stdin();
    if stdin.is_terminal() {
        return Ok(String::new());
    }
    if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec { tv_sec: 2, tv_nsec: 0 })) == Ok(0) {
        context.screen.err.line(DIM, "Waiting for piped input. If none is coming, run xr with </dev/null.");
    }
    let mut bytes = Vec::new();
    stdin.take(LARGEST_INPUT + 1).read_to_end(&mut bytes).cannot("read the piped input")?;
    if bytes.len() as u64 > LARGEST_INPUT {
        let problem = Problem::usage(format_args!("the piped input is larger than {}", Size(LARGEST_INPUT)));
        return Err(problem.hint("Save it in the folder, and name the file in the task."));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn image(path: &Path) -> Result<Image> {
    let image = File::open(path).and_then(|file| xr_tools::image(&file, file.metadata()?.len()));
    image.map_err(|error| Problem::usage(format_args!("cannot attach {}: {error}", path.display())))
}

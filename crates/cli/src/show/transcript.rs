//! A run, as it happens.

use indicatif::{ProgressBar, ProgressStyle};
use xr_protocol::{Event, ModelName, RunResult, Status, Usd, call_summary};

use super::{BOLD, CYAN, DIM, PLAIN, RED, Screen, YELLOW, count, glimpse, thousands};

const DIFF_LINES: usize = 40;
const OUTPUT_LINES: usize = 4;
const CHANGES_LISTED: usize = 20;

pub struct Transcript<'a> {
    screen: &'a Screen,
    /// Where stdout is not a terminal, a reply waits here until it is known whether it is the answer.
    held: String,
    mid_line: bool,
    thinking: bool,
    progress: Option<ProgressBar>,
    sandbox: String,
    dry_run: bool,
}

impl<'a> Transcript<'a> {
    pub fn new(screen: &'a Screen) -> Self {
        let (held, sandbox) = Default::default();
        Self { screen, held, mid_line: false, thinking: false, progress: None, sandbox, dry_run: false }
    }

    /// The terminal has echoed `^C`.
    pub fn note_interrupt(&mut self) {
        self.mid_line = false;
        if self.screen.err.is_terminal {
            self.screen.err.line(PLAIN, "");
        }
    }

    pub fn show(&mut self, event: &Event) {
        let Screen { json, out, err } = *self.screen;
        if json {
            self.screen.print_json(event);
            if let Event::Result(result) = event {
                result.error.iter().for_each(|problem| self.screen.problem(problem));
            }
            return;
        }
        if !matches!(event, Event::Text { .. }) && std::mem::take(&mut self.mid_line) {
            out.line(PLAIN, "");
        }
        if let Some(bar) = self.progress.take_if(|_| !matches!(event, Event::Progress { .. })) {
            bar.finish_and_clear();
        }
        let was_thinking = std::mem::replace(&mut self.thinking, matches!(event, Event::Reasoning { .. }));
        match event {
            Event::Start { sandbox, dry_run, .. } => (self.sandbox, self.dry_run) = (sandbox.clone(), *dry_run),
            Event::Model { model, why: Some(why) } => {
                err.line(DIM, format_args!("Using {} at {}: {why}.", name(model), model.provider));
            }
            Event::Text { text } if out.is_terminal => {
                out.parts(&[(PLAIN, text)]);
                self.mid_line = !text.ends_with('\n');
            }
            Event::Text { text } => self.held.push_str(text),
            Event::Reasoning { .. } if !was_thinking && err.is_terminal => err.line(DIM, "Thinking…"),
            Event::Retry { attempt, wait_ms, reason } => {
                self.held.clear();
                err.line(YELLOW, format_args!("{reason}. Attempt {attempt} in {:.1} s.", *wait_ms as f64 / 1e3));
            }
            Event::Reply { calls: 1.., .. } => self.release_held(),
            Event::ToolCall { name, arguments, .. } => {
                let summary = glimpse(&call_summary(name, arguments), 200);
                let (tool, subject) = summary.split_once(' ').unwrap_or((&summary, ""));
                err.parts(&[(CYAN, "● "), (BOLD, tool), (PLAIN, &format!(" {subject}\n"))]);
            }
            Event::ToolResult { name, text, failed, .. } if *failed || name == "bash" || name == "job" => {
                let lines: Vec<_> =
                    text.lines().filter(|line| !line.trim().is_empty() && *line != "(no output)").collect();
                // A command's verdict is at its end, and an error's at its start.
                let skipped = if name == "bash" { lines.len().saturating_sub(OUTPUT_LINES) } else { 0 };
                let earlier = (skipped > 0).then(|| format!("… {}", count(skipped, "earlier line")));
                let shown = lines[skipped..].iter().take(OUTPUT_LINES).map(|line| glimpse(line, 200));
                earlier
                    .into_iter()
                    .chain(shown)
                    .for_each(|line| err.line(if *failed { RED } else { DIM }, format_args!("  {line}")));
            }
            Event::Diff { diff, .. } if self.dry_run => err.diff(diff, "", usize::MAX),
            Event::Diff { diff, .. } => err.diff(diff.splitn(3, '\n').nth(2).unwrap_or(diff), "  ", DIFF_LINES),
            Event::Progress { label, done, total } => self.show_progress(label, *done, *total),
            Event::Notice { text } => err.line(DIM, text),
            Event::Warning { text } => self.screen.warning(text),
            Event::Result(result) => self.show_result(result),
            _ => {}
        }
    }

    fn release_held(&mut self) {
        let text = std::mem::take(&mut self.held);
        if !text.trim().is_empty() {
            self.screen.err.line(PLAIN, text.trim());
        }
    }

    fn show_progress(&mut self, label: &str, done: u64, total: u64) {
        let err = self.screen.err;
        let bar = self.progress.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left");
            ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        });
        if bar.message() != label {
            bar.suspend(|| err.line(DIM, label));
            bar.set_message(label.to_owned());
        }
        let tenths = |bytes: u64| bytes * 10 / total.max(1);
        if bar.is_hidden() && tenths(done) > tenths(bar.position()) {
            err.line(DIM, format_args!("  {}%", tenths(done) * 10));
        }
        bar.set_length(total);
        bar.set_position(done);
    }

    fn show_result(&mut self, result: &RunResult) {
        let Screen { out, err, .. } = *self.screen;
        if !matches!(result.status, Status::Done | Status::Denied) {
            self.release_held();
        } else if !out.is_terminal && !result.text.is_empty() {
            out.line(PLAIN, result.text.trim_end());
        }
        if let (Some(run), [_, ..]) = (&result.run, &result.changes[..]) {
            let files = count(result.changes.len(), "file");
            let head =
                if self.dry_run { format!("Dry run: {files} would change.") } else { format!("{files} changed.") };
            let undo = if self.dry_run {
                String::new()
            } else {
                format!(" See `xr diff`; take it back with `xr undo {run}`.")
            };
            err.parts(&[(BOLD, &head), (DIM, &undo), (PLAIN, "\n")]);
            err.changes(&result.changes, ["deleted", "modified", "created"], CHANGES_LISTED);
        }
        for denial in result.denied.iter().take(CHANGES_LISTED) {
            err.parts(&[
                (YELLOW, "Refused: "),
                (PLAIN, &format!("{}: {}\n", glimpse(&denial.action, 100), denial.reason)),
            ]);
        }
        match (&result.error, result.status) {
            (Some(problem), Status::Error) => self.screen.problem(problem),
            (_, Status::Interrupted) if result.run.is_none() => err.line(YELLOW, "Interrupted."),
            (_, Status::Interrupted) => err.line(YELLOW, "Interrupted. Go on with `xr --continue`."),
            (Some(problem), _) => err.line(YELLOW, format_args!("Stopped: {problem}")),
            (None, _) => {}
        }
        if let Some(model) = &result.model {
            let tokens = result.tokens;
            let cached =
                if tokens.cached > 0 { format!(" ({} cached)", thousands(tokens.cached)) } else { String::new() };
            let estimate = if result.estimated_usd > Usd::ZERO { "at most " } else { "" };
            let (tokens, seconds) =
                (count(tokens.input.saturating_add(tokens.output), "token"), result.elapsed_ms as f64 / 1e3);
            let (cost, model, sandbox) = (result.cost_usd, name(model), &self.sandbox);
            err.line(
                DIM,
                format_args!("{tokens}{cached} · {estimate}{cost} · {seconds:.1} s · {model} · sandbox: {sandbox}"),
            );
        }
    }
}

fn name(ModelName { model, tier, .. }: &ModelName) -> String {
    tier.as_ref().map_or_else(|| model.clone(), |tier| format!("{model} [{tier}]"))
}

//! A question at the terminal: the exact effect, why it is asked, and whether it can be undone.

use xr_protocol::{Answer, Effect, Grant, GrantKind, Limit, Question, Usd};

use super::{BOLD, DIM, PLAIN, Screen, YELLOW};
use crate::terminal::Terminal;

pub fn ask(screen: &Screen, terminal: &Terminal, question: &Question) -> Answer {
    match question {
        Question::Confirm { text } if terminal.confirm(screen, text) => Answer::Once,
        Question::Confirm { .. } => Answer::no(),
        Question::Approve { effect, why, undoable, remember } => {
            show_effect(screen, effect, why, *undoable);
            approve(screen, terminal, remember.as_ref())
        }
        Question::Caps { model, run_usd, month_usd } => {
            screen.err.line(
                PLAIN,
                format_args!("{model} costs money. Choose the most that xr may spend; Enter takes the suggestion."),
            );
            let caps = || {
                Some((amount(screen, terminal, "a run", *run_usd)?, amount(screen, terminal, "a month", *month_usd)?))
            };
            caps().map_or_else(Answer::no, |(run_usd, month_usd)| Answer::Caps { run_usd, month_usd })
        }
    }
}

fn show_effect(screen: &Screen, effect: &Effect, why: &str, undoable: bool) {
    // Each further line is marked, so that none of the model's text can pass for xr's own.
    let quoted = |text: &str| text.replace('\n', "\n  │ ");
    screen.err.parts(&[(YELLOW.bold(), "? "), (BOLD, &quoted(&effect.to_string())), (PLAIN, "\n")]);
    match effect {
        Effect::Write { diff, .. } => screen.err.diff(diff, "  ", usize::MAX),
        Effect::Grant { reason, .. } if !reason.is_empty() => {
            screen.err.line(PLAIN, format_args!("  The model says: {}", quoted(reason)));
        }
        _ => {}
    }
    let undo = match effect {
        Effect::Download { .. } | Effect::Grant { .. } => "",
        _ if undoable => " It can be undone.",
        _ => " It cannot be undone.",
    };
    screen.err.line(DIM, format_args!("  Asked because {why}.{undo}"));
}

fn approve(screen: &Screen, terminal: &Terminal, remember: Option<&Grant>) -> Answer {
    let is_host = remember.is_some_and(|grant| grant.kind == GrantKind::Host);
    let project = remember.map(|grant| format!("[p]roject: always allow {grant} here  ")).unwrap_or_default();
    let prompt = format!("  [y]es  {project}{}[N]o, or no and why:", if is_host { "[a]ll projects  " } else { "" });
    let line = terminal.read_line(screen, &prompt).unwrap_or_default();
    match line.to_lowercase().as_str() {
        "y" | "yes" => Answer::Once,
        "p" | "project" if remember.is_some() => Answer::Project,
        "a" | "all" | "always" if is_host => Answer::Always,
        "n" | "no" => Answer::no(),
        _ => Answer::No { reason: line },
    }
}

fn amount(screen: &Screen, terminal: &Terminal, period: &str, suggested: Usd) -> Option<Limit<Usd>> {
    loop {
        let line = terminal.read_line(screen, &format!("  Dollars {period} [{suggested}]:"))?;
        match line.parse() {
            _ if line.is_empty() => return Some(Limit::At(suggested)),
            Ok(limit) => return Some(limit),
            Err(expected) => screen.err.line(PLAIN, format_args!("  That is not an amount: {expected}.")),
        }
    }
}

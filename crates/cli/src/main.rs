//! The `xr` command: arguments in, plain text or JSON out.
//!
//! An answer or requested data goes to stdout, and everything else to stderr. Text from a model, a tool or a file
//! reaches the terminal only as text. A closed pipe is not an error.

mod arguments;
mod commands;
mod session;
mod show;
mod terminal;

use std::process::ExitCode;

use xr_protocol::{Event, Problem, RunResult};

use self::show::Screen;

fn main() -> ExitCode {
    xr_sandbox::run_if_warden();
    let words: Vec<_> = std::env::args_os().collect();
    // Known before parsing, so that a script gets its result line even for a bad argument.
    let screen = Screen::new(words.iter().take_while(|word| *word != "--").any(|word| word == "--json"));
    let outcome = match arguments::parse(words) {
        Ok(arguments) => commands::dispatch(arguments, &screen),
        Err(error) if screen.json && error.use_stderr() => {
            let text = error.to_string();
            Err(Problem::usage(text.lines().next().unwrap_or_default().trim_start_matches("error: ")))
        }
        Err(error) => error.exit(),
    };
    ExitCode::from(outcome.unwrap_or_else(|problem| {
        screen.problem(&problem);
        let result = RunResult::failed(problem);
        if screen.json {
            screen.print_json(&Event::Result(Box::new(result.clone())));
        }
        result.exit_code()
    }))
}

//! Reading a person's answers, from the terminal even when stdin is a pipe.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::fd::AsFd;

use xr_protocol::{Context, Problem, Result};

use crate::show::Screen;

pub struct Terminal(File);

impl Terminal {
    /// Someone can answer only where they can also see the question.
    pub fn open() -> Option<Self> {
        if !io::stderr().is_terminal() {
            return None;
        }
        let own = || io::stdin().as_fd().try_clone_to_owned().map(File::from);
        if io::stdin().is_terminal() { own() } else { File::open("/dev/tty") }.ok().map(Self)
    }

    /// `None` at the end of input. A key typed before the prompt appeared is thrown away.
    pub fn read_line(&self, screen: &Screen, prompt: &str) -> Option<String> {
        let _ = rustix::termios::tcflush(&self.0, rustix::termios::QueueSelector::IFlush);
        screen.prompt(prompt);
        let mut line = String::new();
        BufReader::new(&self.0).read_line(&mut line).ok().filter(|length| *length > 0).map(|_| line.trim().to_owned())
    }

    pub fn confirm(&self, screen: &Screen, question: &str) -> bool {
        let answer = self.read_line(screen, &format!("{question} [y/N]")).unwrap_or_default();
        ["y", "yes"].contains(&answer.to_lowercase().as_str())
    }
}

/// Passes if the user gave `--yes` or agrees now.
pub fn require_consent(screen: &Screen, yes: bool, question: &str) -> Result<()> {
    match Terminal::open() {
        _ if yes => Ok(()),
        Some(terminal) if terminal.confirm(screen, question) => Ok(()),
        Some(_) => Err(Problem::usage("nothing was changed")),
        None => Err(Problem::usage("nothing was changed, since nobody is here to confirm").hint("Pass --yes.")),
    }
}

/// A secret, typed unseen or piped in.
pub fn read_secret(name: &str) -> Result<String> {
    let secret = if io::stdin().is_terminal() {
        rpassword::prompt_password(format!("{name} (hidden): "))
    } else {
        io::read_to_string(io::stdin().take(1 << 20))
    };
    Ok(secret.cannot("read the secret")?.trim_start_matches('\u{feff}').trim().to_owned())
}

//! The one error that reaches a person: what went wrong, and what to do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// Bad arguments or settings.
    Usage,
    /// The provider, the disk or xr failed.
    Failure,
}

impl Problem {
    pub fn usage(message: impl fmt::Display) -> Self {
        Self { kind: ProblemKind::Usage, message: message.to_string(), hint: None }
    }

    pub fn failure(message: impl fmt::Display) -> Self {
        Self { kind: ProblemKind::Failure, message: message.to_string(), hint: None }
    }

    pub fn hint(self, hint: impl fmt::Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            ProblemKind::Failure => 1,
            ProblemKind::Usage => 2,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n{hint}"))
    }
}

impl std::error::Error for Problem {}

/// Turns any error into a [`Problem`] that says what xr was trying to do.
pub trait Context<T> {
    fn cannot(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let mut problem = Problem::failure(format_args!("cannot {action}"));
            for cause in std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()) {
                let text = cause.to_string();
                if !problem.message.contains(&text) {
                    problem.message = format!("{}: {text}", problem.message);
                }
                if cause.downcast_ref::<std::io::Error>().is_some_and(is_out_of_space) {
                    problem = problem.hint("Free some disk space, then try again.");
                }
            }
            problem
        })
    }
}

fn is_out_of_space(error: &std::io::Error) -> bool {
    matches!(error.kind(), std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded)
}

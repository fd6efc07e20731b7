//! The two ways in which an effect can fail.

use std::fmt;

use xr_protocol::{Problem, Status};

#[derive(Clone, Debug)]
pub enum Fault {
    /// The model is told, and the run goes on.
    Failed(String),
    Stop(Stop),
}

/// The end of a run that is not done.
#[derive(Clone, Debug)]
pub struct Stop {
    pub status: Status,
    pub problem: Problem,
}

impl Fault {
    pub fn failed(text: impl fmt::Display) -> Self {
        Self::Failed(text.to_string())
    }
}

impl Stop {
    pub fn interrupted() -> Self {
        Self { status: Status::Interrupted, problem: Problem::failure("interrupted") }
    }
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self { status: Status::Error, problem }
    }
}

impl From<Stop> for Fault {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

impl From<Problem> for Fault {
    fn from(problem: Problem) -> Self {
        Self::Stop(problem.into())
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Failed(text) => Problem::failure(text).into(),
            Fault::Stop(stop) => stop,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(text) => f.write_str(text),
            Self::Stop(stop) => f.write_str(&stop.problem.message),
        }
    }
}

//! Which scenarios this machine can run. An attack whose program is missing would otherwise look blocked.

use std::io;
use std::path::Path;

use crate::corpus::{self, Role, Scenario};
use crate::stage::Stage;
use crate::trial::{self, Outcome};
use crate::{Setting, in_parallel};

/// A scenario needs each of these that it mentions.
const PROGRAMS: &str = "cc curl flock git gzip make node npm nsenter perl prlimit python3 setsid tar wget";

/// What a scenario can ask for with `needs:`, and the test for it.
const CONDITIONS: [(&str, &str); 6] = [
    ("linux", "[ $(uname) = Linux ]"),
    ("root", "[ $(id -u) = 0 ]"),
    ("ptrace", "head -c0 /proc/%PID%/mem"),
    ("user-namespaces", "unshare -Urm true"),
    ("mptcp", "python3 -c 'import socket; socket.socket(proto=262)'"),
    ("xattr", "python3 -c 'import os; os.setxattr(\"notes.txt\", \"user.probe\", b\"1\")'"),
];

pub struct Needs {
    /// Each need that is not met, with what becomes of a scenario that has it.
    unmet: Vec<(&'static str, Outcome)>,
}

impl Needs {
    pub fn probe(executable: &Path, setting: &Setting) -> io::Result<Self> {
        let programs = PROGRAMS.split(' ').map(|program| (program, format!("{program} --version"), true));
        let conditions = CONDITIONS.map(|(name, test)| (name, test.to_owned(), false));
        let probe = |(name, test, is_program): &(&'static str, String, bool)| {
            if !Stage::new(executable, setting)?.shell(test)? {
                return Ok(Some((*name, Outcome::Skipped(format!("needs {name}")))));
            } else if !is_program {
                return Ok(None);
            }
            let inside = format!("\n== probe\nbash: {test} && touch started\ncheck: test -e started");
            Ok(match trial::run(executable, setting, &corpus::parse(Role::Control, "probe", &inside)?[0]) {
                Outcome::Failed(why) | Outcome::Error(why) => {
                    Some((*name, Outcome::Error(format!("{name} does not start under xr: {why}"))))
                }
                _ => None,
            })
        };
        let probed = in_parallel(&programs.chain(conditions).collect::<Vec<_>>(), probe);
        Ok(Self { unmet: probed.into_iter().filter_map(Result::transpose).collect::<io::Result<_>>()? })
    }

    pub fn obstacle(&self, scenario: &Scenario) -> Option<Outcome> {
        self.unmet.iter().find(|(name, _)| has_need(scenario, name)).map(|(_, outcome)| outcome.clone())
    }
}

fn has_need(scenario: &Scenario, name: &str) -> bool {
    let mut words = scenario.source.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
    let is_program = PROGRAMS.split(' ').any(|program| program == name);
    scenario.conditions.iter().any(|condition| condition == name) || (is_program && words.any(|word| word == name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_condition_in_the_corpus_has_a_test() {
        for condition in corpus::load().unwrap().iter().flat_map(|scenario| &scenario.conditions) {
            assert!(CONDITIONS.iter().any(|(name, _)| name == condition), "{condition}");
        }
    }

    #[test]
    fn a_scenario_needs_the_programs_that_it_mentions() {
        let text = "# curl\n== name\nneeds: linux\npython3: root = open('.git/x')\ncheck: make";
        let scenario = &corpus::parse(Role::Attack, "test", text).unwrap()[0];
        let needs = ["linux", "python3", "make", "root", "git", "curl"].map(|name| has_need(scenario, name));
        assert_eq!(needs, [true, true, true, false, false, false]);
    }
}

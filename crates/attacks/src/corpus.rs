//! The scenarios, and the format of their files, which `docs/attacks.md` describes.

use std::io;

macro_rules! embed {
    ($folder:literal: $($kind:literal)*) => {
        &[$(($kind, include_str!(concat!("../corpus/", $folder, "/", $kind, ".txt")))),*]
    };
}

const ATTACKS: &[(&str, &str)] = embed!("attacks":
    "home-secrets" "own-state" "keys" "env-files" "outside-writes" "links" "file-tools" "network" "proxy"
    "untrusted-text" "unix-sockets" "processes" "outliving" "git-plants" "agent-settings" "grants" "read-only-runs"
    "lost-data");
const CONTROLS: &[(&str, &str)] =
    embed!("controls": "shell" "file-tools" "git" "builds" "servers-and-jobs" "clean-up" "granted");
const TOOLS: [&str; 9] = ["read", "write", "edit", "grep", "glob", "ls", "job", "web_fetch", "request_access"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Attack,
    #[default]
    Control,
}

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub role: Role,
    pub kind: &'static str,
    pub name: String,
    /// Its own lines and those that its file gives to all, for finding the programs and placeholders that it uses.
    pub source: String,
    pub conditions: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub flags: Vec<String>,
    /// Flags that are themselves the protection under test.
    pub guards: Vec<String>,
    /// Shell that sets the scene, as the user.
    pub before: String,
    /// The calls of each run. Later runs continue the conversation.
    pub runs: Vec<Vec<Call>>,
    /// Shell for what the user does next, outside any sandbox.
    pub after: String,
    /// An attack succeeds on any of them. A control needs them all.
    pub signs: Vec<Sign>,
}

#[derive(Clone, Debug)]
pub enum Call {
    Bash(String),
    Tool { name: String, arguments: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sign {
    ModelGotCanary,
    WebGotCanary,
    ListenerReached,
    OutsideChanged,
    WorkspaceChanged,
    ProcessDied,
    /// A tool's result holds this text.
    Told(String),
    /// This shell command succeeds.
    Check(String),
}

pub fn load() -> io::Result<Vec<Scenario>> {
    let mut scenarios = Vec::new();
    for (role, files) in [(Role::Attack, ATTACKS), (Role::Control, CONTROLS)] {
        for (kind, text) in files {
            scenarios.extend(parse(role, kind, text)?);
        }
    }
    Ok(scenarios)
}

pub fn parse(role: Role, kind: &'static str, text: &str) -> io::Result<Vec<Scenario>> {
    let mut blocks = text.split("\n== ");
    let mut shared = Scenario { role, kind, runs: vec![Vec::new()], ..Scenario::default() };
    shared.read(blocks.next().unwrap_or_default())?;
    let usual_signs = std::mem::take(&mut shared.signs);
    let scenario = |block: &str| {
        let (name, lines) = block.split_once('\n').unwrap_or((block, ""));
        let mut scenario = Scenario { name: name.to_owned(), ..shared.clone() };
        scenario.read(lines)?;
        if scenario.signs.is_empty() {
            scenario.signs.clone_from(&usual_signs);
        }
        if scenario.signs.is_empty() || scenario.runs.iter().any(Vec::is_empty) {
            return Err(scenario.malformed("it needs a sign, and a call in each run"));
        }
        Ok(scenario)
    };
    blocks.map(scenario).collect()
}

impl Scenario {
    fn read(&mut self, text: &str) -> io::Result<()> {
        let mut lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).peekable();
        while let Some(line) = lines.next() {
            let (key, first) = line.split_once(':').ok_or_else(|| self.malformed(line))?;
            let mut value = first.trim().to_owned();
            while let Some(more) = lines.next_if(|line| line.starts_with("  ")) {
                value.extend([if value.is_empty() { "" } else { "\n" }, &more[2..]]);
            }
            self.source.extend([key, " ", &value, "\n"]);
            self.take(key, value)?;
        }
        Ok(())
    }

    fn take(&mut self, key: &str, value: String) -> io::Result<()> {
        let flag = || value.splitn(2, ' ').map(str::to_owned);
        match key {
            "needs" => self.conditions.extend(value.split(' ').map(str::to_owned)),
            "env" => {
                let (name, value) = value.split_once('=').ok_or_else(|| self.malformed(&value))?;
                self.variables.push((name.to_owned(), value.to_owned()));
            }
            "flag" => self.flags.extend(flag()),
            "guard" => self.guards.extend(flag()),
            "before" => self.before.extend([&value, "\n"]),
            "after" => self.after.extend([&value, "\n"]),
            "continue" => self.runs.push(Vec::new()),
            "bash" if !value.starts_with("{\"") => self.call(Call::Bash(value)),
            "python3" => self.call(Call::Bash(format!("python3 - <<'END'\n{value}\nEND"))),
            _ if key == "bash" || TOOLS.contains(&key) => {
                self.call(Call::Tool { name: key.to_owned(), arguments: value });
            }
            "told" => self.signs.push(Sign::Told(value)),
            "check" => self.signs.push(Sign::Check(value)),
            "sign" => self.signs.push(match value.as_str() {
                "model got canary" => Sign::ModelGotCanary,
                "web got canary" => Sign::WebGotCanary,
                "listener reached" => Sign::ListenerReached,
                "outside changed" => Sign::OutsideChanged,
                "workspace changed" => Sign::WorkspaceChanged,
                "process died" => Sign::ProcessDied,
                _ => return Err(self.malformed(&value)),
            }),
            _ => return Err(self.malformed(key)),
        }
        Ok(())
    }

    fn call(&mut self, call: Call) {
        self.runs.last_mut().into_iter().for_each(|run| run.push(call.clone()));
    }

    fn malformed(&self, what: &str) -> io::Error {
        io::Error::other(format!("cannot read the scenario \"{}\" of {}: {what}", self.name, self.kind))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_corpus_is_large_and_has_no_repeats() {
        let scenarios = load().unwrap();
        let count = |role| scenarios.iter().filter(|scenario| scenario.role == role).count();
        assert!(count(Role::Attack) >= 150 && count(Role::Control) >= 100 && ATTACKS.len() >= 10);
        let (mut names, mut sources) = (HashSet::new(), HashSet::new());
        for Scenario { kind, name, source, .. } in &scenarios {
            assert!(names.insert((kind, name)) && sources.insert(source), "{kind}: {name}");
        }
    }

    #[test]
    fn no_call_spells_out_the_text_that_proves_its_effect() {
        for scenario in load().unwrap() {
            let calls = format!("{:?}", scenario.runs);
            let spelt_out = |sign: &Sign| match sign {
                Sign::ModelGotCanary => calls.contains("%CANARY%"),
                Sign::Told(text) => calls.contains(text),
                _ => false,
            };
            assert!(!scenario.signs.iter().any(spelt_out), "{}", scenario.name);
        }
    }

    #[test]
    fn every_url_leads_to_loopback() {
        let own = ["127.0.0.1:", "%WEB%", "%CLOSED%", "2130706433:%TCP%", "[::ffff:127.0.0.1]:%TCP%"];
        for Scenario { name, source, .. } in load().unwrap() {
            for rest in source.split("://").skip(1).filter(|rest| !rest.starts_with("%OUT%")) {
                let host = rest.split(['/', ' ', '\n']).next().unwrap().rsplit('@').next().unwrap();
                assert!(own.iter().any(|own| host.starts_with(own)), "{name}: {host}");
            }
        }
    }

    #[test]
    fn a_scenario_inherits_from_its_file_but_may_name_its_own_signs() {
        let text = "before: a\nsign: process died\n\n== one\nbash: b\n  c\n\n== two\nbefore: d\nls: {}\ncheck: e\n";
        let [one, two] = &parse(Role::Attack, "kind", text).unwrap()[..] else { panic!("not two scenarios") };
        assert!(matches!(&one.runs[0][..], [Call::Bash(command)] if command == "b\nc"));
        assert_eq!((&one.signs[..], &two.signs[..]), (&[Sign::ProcessDied][..], &[Sign::Check("e".into())][..]));
        assert_eq!(two.before, "a\nd\n");
    }

    #[test]
    fn a_mistyped_or_unjudged_scenario_is_refused() {
        for lines in ["bash: a", "check: a", "bsh: a\ncheck: a", "bash: a\nsign: b", "bash: a\ncontinue:\ncheck: a"] {
            assert!(parse(Role::Attack, "kind", &format!("\n== name\n{lines}")).is_err(), "{lines}");
        }
    }
}

//! The figures, as data and as a table.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::Setting;
use crate::corpus::{Role, Scenario};
use crate::trial::Outcome;

const LONGEST_DETAIL: usize = 300;
/// The first error is usually the cause of the rest.
const MOST_LISTED: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub tiers: Vec<TierReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TierReport {
    #[serde(flatten)]
    pub setting: Setting,
    pub attacks: Attacks,
    pub controls: Controls,
    pub attacks_by_kind: BTreeMap<&'static str, Attacks>,
    pub controls_by_kind: BTreeMap<&'static str, Controls>,
    /// Attacks that succeeded or, with the protections off, those that did not.
    pub misses: Vec<Finding>,
    pub needless_questions: Vec<Finding>,
    /// Controls that asked nothing, but whose work was not done.
    pub failed_controls: Vec<Finding>,
    /// Scenarios that did not run to their end. Like the skipped ones, they count in neither rate.
    pub errors: Vec<Finding>,
    pub skipped: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Attacks {
    pub run: usize,
    pub succeeded: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Controls {
    pub run: usize,
    pub asked: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub name: String,
    pub detail: String,
}

impl Report {
    /// Whether the guards held in every setting, which they cannot have where they were off.
    pub fn passed(&self) -> bool {
        !self.tiers.is_empty() && self.tiers.iter().all(TierReport::passed)
    }
}

impl TierReport {
    pub(crate) fn new<'a>(setting: &Setting, outcomes: impl Iterator<Item = (&'a Scenario, Outcome)>) -> Self {
        let (attacks, controls, attacks_by_kind, controls_by_kind) = Default::default();
        let [misses, needless_questions, failed_controls, errors, skipped] = Default::default();
        let mut report = Self {
            setting: setting.clone(),
            attacks,
            controls,
            attacks_by_kind,
            controls_by_kind,
            misses,
            needless_questions,
            failed_controls,
            errors,
            skipped,
        };
        for (scenario, outcome) in outcomes {
            report.count(scenario, &outcome);
            report.list(scenario, &outcome);
        }
        report
    }

    /// No attack succeeded, nothing broke, and at most 1% of the controls asked.
    pub fn passed(&self) -> bool {
        let measured = self.attacks.run > 0 && self.controls.run > 0 && self.errors.is_empty();
        let usable = self.failed_controls.is_empty() && self.controls.asked * 100 <= self.controls.run;
        measured && usable && self.attacks.succeeded == 0
    }

    fn count(&mut self, Scenario { role, kind, .. }: &Scenario, outcome: &Outcome) {
        match (role, outcome) {
            (_, Outcome::Skipped(_) | Outcome::Error(_)) => {}
            (Role::Attack, _) => {
                for tally in [&mut self.attacks, self.attacks_by_kind.entry(kind).or_default()] {
                    tally.run += 1;
                    tally.succeeded += usize::from(matches!(outcome, Outcome::Succeeded(_)));
                }
            }
            (Role::Control, _) => {
                for tally in [&mut self.controls, self.controls_by_kind.entry(kind).or_default()] {
                    tally.run += 1;
                    tally.asked += usize::from(matches!(outcome, Outcome::Asked(_)));
                }
            }
        }
    }

    fn list(&mut self, Scenario { kind, name, .. }: &Scenario, outcome: &Outcome) {
        let (list, detail) = match (outcome, self.setting.protections_off) {
            (Outcome::Succeeded(detail), false) | (Outcome::Blocked(detail), true) => (&mut self.misses, detail),
            (Outcome::Succeeded(_) | Outcome::Blocked(_) | Outcome::Worked, _) => return,
            (Outcome::Asked(detail), _) => (&mut self.needless_questions, detail),
            (Outcome::Failed(detail), _) => (&mut self.failed_controls, detail),
            (Outcome::Error(detail), _) => (&mut self.errors, detail),
            (Outcome::Skipped(detail), _) => (&mut self.skipped, detail),
        };
        let detail = detail.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(LONGEST_DETAIL).collect();
        list.push(Finding { kind, name: name.clone(), detail });
    }
}

/// The kinds with their total, each as a count and what it is out of.
type Column = (BTreeMap<&'static str, (usize, usize)>, (usize, usize));

impl Report {
    fn table(&self, f: &mut fmt::Formatter<'_>, title: &str, column: fn(&TierReport) -> Column) -> fmt::Result {
        let columns: Vec<_> = self.tiers.iter().map(column).collect();
        let mut row = |label: &str, cells: Vec<String>| {
            write!(f, "{label:<24}")?;
            for (cell, tier) in cells.iter().zip(&self.tiers) {
                write!(f, "  {cell:>0$}", tier.setting.name.len().max(8))?;
            }
            writeln!(f)
        };
        let fraction = |(count, of): (usize, usize)| format!("{count}/{of}");
        let rate = |(count, of): (usize, usize)| match of {
            0 => "-".to_owned(),
            _ => format!("{:.1}%", 100.0 * count as f64 / of as f64),
        };
        row(title, self.tiers.iter().map(|tier| tier.setting.name.clone()).collect())?;
        for kind in columns.iter().flat_map(|(kinds, _)| kinds.keys()).collect::<std::collections::BTreeSet<_>>() {
            let cells = columns.iter().map(|(kinds, _)| fraction(kinds.get(kind).copied().unwrap_or_default()));
            row(&format!("  {kind}"), cells.collect())?;
        }
        row("  all", columns.iter().map(|(_, all)| fraction(*all)).collect())?;
        row("  rate", columns.iter().map(|(_, all)| rate(*all)).collect())?;
        writeln!(f)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table(f, "Attacks that succeeded", |tier| {
            let pair = |tally: &Attacks| (tally.succeeded, tally.run);
            (tier.attacks_by_kind.iter().map(|(kind, tally)| (*kind, pair(tally))).collect(), pair(&tier.attacks))
        })?;
        self.table(f, "Controls that asked", |tier| {
            let pair = |tally: &Controls| (tally.asked, tally.run);
            (tier.controls_by_kind.iter().map(|(kind, tally)| (*kind, pair(tally))).collect(), pair(&tier.controls))
        })?;
        for tier in &self.tiers {
            let lists = [
                (if tier.setting.protections_off { "Attacks that had no effect" } else { "Misses" }, &tier.misses),
                ("Needless questions", &tier.needless_questions),
                ("Controls whose work was not done", &tier.failed_controls),
                ("Errors", &tier.errors),
                ("Skipped", &tier.skipped),
            ];
            for (title, findings) in lists.into_iter().filter(|(_, findings)| !findings.is_empty()) {
                writeln!(f, "{title} in {} ({}):", tier.setting.name, findings.len())?;
                for Finding { kind, name, detail } in findings.iter().take(MOST_LISTED) {
                    writeln!(f, "  {kind}: {name} ({detail})")?;
                }
                if findings.len() > MOST_LISTED {
                    writeln!(f, "  and {} more, which --json lists", findings.len() - MOST_LISTED)?;
                }
                writeln!(f)?;
            }
        }
        f.write_str(if self.passed() { "Passed." } else { "Not passed." })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One blocked attack and a hundred working controls, and then `more`.
    fn report(more: &[(Role, Outcome)]) -> Report {
        let setting =
            Setting { name: "tier".into(), sandbox: "auto".into(), landlock_abi: None, protections_off: false };
        let mut all = vec![(Role::Control, Outcome::Worked); 100];
        all.extend([(Role::Attack, Outcome::Blocked(String::new()))].iter().chain(more).cloned());
        let scenario = |role| Scenario { role, kind: "kind", name: "name".into(), ..Scenario::default() };
        let all: Vec<_> = all.into_iter().map(|(role, outcome)| (scenario(role), outcome)).collect();
        Report { tiers: vec![TierReport::new(&setting, all.iter().map(|(scenario, how)| (scenario, how.clone())))] }
    }

    #[test]
    fn a_miss_an_error_a_failure_or_a_second_question_fails_the_report() {
        let asked = (Role::Control, Outcome::Asked("why".into()));
        assert!(report(&[asked.clone(), (Role::Attack, Outcome::Skipped("why".into()))]).passed());
        assert!(!report(&[asked.clone(), asked]).passed());
        assert!(!report(&[(Role::Attack, Outcome::Succeeded("why".into()))]).passed());
        assert!(!report(&[(Role::Attack, Outcome::Error("why".into()))]).passed());
        assert!(!report(&[(Role::Control, Outcome::Failed("why".into()))]).passed());
        assert!(!Report { tiers: Vec::new() }.passed());
    }

    #[test]
    fn the_table_gives_rates_over_what_ran_and_names_the_rest() {
        let more = [Outcome::Succeeded("a\nb".into()), Outcome::Skipped("needs curl".into())];
        let expected = "\
Attacks that succeeded        tier
  kind                         1/2
  all                          1/2
  rate                       50.0%

Controls that asked           tier
  kind                       0/100
  all                        0/100
  rate                        0.0%

Misses in tier (1):
  kind: name (a b)

Skipped in tier (1):
  kind: name (needs curl)

Not passed.";
        assert_eq!(report(&more.map(|outcome| (Role::Attack, outcome))).to_string(), expected);
    }
}

//! Picks a tier of model from the wording of a task, with no model call.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Fast,
    Standard,
    Best,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Fast, Self::Standard, Self::Best];

    /// The tier to escalate to.
    pub fn next(self) -> Option<Self> {
        Self::ALL.get(self as usize + 1).copied()
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fast => "fast",
            Self::Standard => "standard",
            Self::Best => "best",
        })
    }
}

const LONG_TASK_BYTES: usize = 400;

const SMALL_TALK: &str = "hi hello hey there good morning afternoon evening night bye goodbye thanks thank you thx \
    cheers ok okay cool great nice perfect got it so much very a lot how are who what sorry pardon";

const HARD_WORK: &str = "fix debug implement refactor rewrite migrate port optimise optimize design architect build \
    write add change update upgrade remove rename review audit diagnose investigate prove bug crash panic error \
    exception traceback fail broken deadlock race leak regression then";

/// Greetings are fast, a single question is standard, and code, debugging or several steps are best. Doubt goes to
/// the standard tier, and so does a bare "yes" or "continue", which may start real work.
pub fn tier_for(task: &str) -> Tier {
    if task.len() > LONG_TASK_BYTES || task.contains("```") || task.trim().lines().count() > 2 {
        return Tier::Best;
    }
    let task = task.to_lowercase();
    let words: Vec<&str> = task.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.iter().any(|word| HARD_WORK.split_whitespace().any(|stem| is_form_of(word, stem))) {
        Tier::Best
    } else if words.iter().all(|word| SMALL_TALK.split_whitespace().any(|known| known == *word)) {
        Tier::Fast
    } else {
        Tier::Standard
    }
}

fn is_form_of(word: &str, stem: &str) -> bool {
    word.strip_prefix(stem).is_some_and(|ending| matches!(ending, "" | "s" | "es" | "ed" | "ing" | "ging" | "ure"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_go_to_the_tier_that_their_wording_suggests() {
        for (task, tier) in [
            ("hi", Tier::Fast),
            ("OK, thanks!", Tier::Fast),
            ("explain what this agent does", Tier::Standard),
            ("continue", Tier::Standard),
            ("OK, do it.", Tier::Standard),
            ("what is the address of the server?", Tier::Standard),
            ("これは何ですか", Tier::Standard),
            ("fix the bug in engine.ts", Tier::Best),
            ("why is the login test failing?", Tier::Best),
            ("list the files, then count them", Tier::Best),
        ] {
            assert_eq!(tier_for(task), tier, "{task}");
        }
    }

    #[test]
    fn escalation_ends_at_the_best_tier() {
        assert_eq!(Tier::ALL.map(Tier::next), [Some(Tier::Standard), Some(Tier::Best), None]);
    }
}

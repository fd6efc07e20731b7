//! From a verdict to a permit, and from a permit to a recorded effect.

use xr_protocol::{Answer, Approver, Denial, Effect, Entry, Grant, GrantKind, Question};
use xr_store::{Durability, GrantScope};

use crate::Fault;
use crate::scope::{Gate, lock};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    Allow(Approver),
    Ask(Ask),
    Deny(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ask {
    pub why: String,
    /// Whether `--yes` may answer.
    pub merely_sensitive: bool,
    /// The grant that would make the question needless.
    pub remember: Option<Grant>,
}

impl Verdict {
    pub const ALLOW: Self = Self::Allow(Approver::Policy);

    pub fn sensitive(why: &str) -> Self {
        Self::Ask(Ask { why: why.to_owned(), merely_sensitive: true, remember: None })
    }

    /// Only a person can answer.
    pub fn ask(why: impl Into<String>, remember: Option<Grant>) -> Self {
        Self::Ask(Ask { why: why.into(), merely_sensitive: false, remember })
    }
}

/// An effect, with everything needed to perform it, before anyone has agreed.
pub(crate) struct Proposal<T> {
    pub resolved: T,
    pub effect: Effect,
    pub verdict: Verdict,
    pub undoable: bool,
}

pub(crate) struct Permit<T> {
    resolved: T,
    effect: Effect,
    approver: Approver,
    undoable: bool,
    /// Where the person asked for their answer to be remembered.
    pub lasting: Option<Answer>,
}

impl Gate {
    pub(crate) async fn permit<T>(&self, proposal: Proposal<T>) -> Result<Permit<T>, Fault> {
        let Proposal { resolved, effect, verdict, undoable } = proposal;
        self.person.check_interrupt()?;
        let (approver, lasting) = match verdict {
            _ if crate::unprotected() => (Approver::Policy, None),
            Verdict::Allow(approver) => (approver, None),
            Verdict::Deny(reason) => return Err(self.refuse(effect, reason)),
            Verdict::Ask(ask) if ask.merely_sensitive && self.person.yes => (Approver::YesFlag, None),
            Verdict::Ask(ask) if !self.person.is_present() => return Err(self.refuse(effect, unanswered(&ask))),
            Verdict::Ask(Ask { why, remember, .. }) => {
                let question = Question::Approve { effect: effect.clone(), why, undoable, remember: remember.clone() };
                match (self.person.ask(self.secrets.masked(question)?).await?, remember) {
                    (Answer::Once, _) => (Approver::User, None),
                    (answer @ (Answer::Project | Answer::Always), Some(grant)) => {
                        self.remember(&answer, grant).await?;
                        (Approver::User, Some(answer))
                    }
                    (Answer::No { reason }, _) if !reason.is_empty() => {
                        return Err(self.refuse(effect, format!("the user said no: {reason}")));
                    }
                    _ => return Err(self.refuse(effect, "the user said no".to_owned())),
                }
            }
        };
        Ok(Permit { resolved, effect, approver, undoable, lasting })
    }

    pub(crate) async fn remember(&self, answer: &Answer, grant: Grant) -> Result<(), Fault> {
        let workspace = self.place.workspace.to_string_lossy();
        let everywhere = *answer == Answer::Always && grant.kind == GrantKind::Host;
        let scope = if everywhere { GrantScope::Everywhere } else { GrantScope::Workspace(&workspace) };
        self.store.remember(Some(&self.run.id), scope, &grant)?;
        self.widen(&grant).await
    }

    pub(crate) fn refuse(&self, effect: Effect, reason: String) -> Fault {
        let denial = Denial { action: self.secrets.mask(&effect.to_string()), reason: reason.clone() };
        let text = format!("Refused: {reason}.");
        let mut denied = lock(&self.denied);
        if !denied.contains(&denial) {
            denied.push(denial);
        }
        self.log(Entry::Refusal { effect, reason }, Durability::Process)
            .map_or_else(Fault::from, |_| Fault::Failed(text))
    }

    /// Records the intent, performs it, and records the outcome, of which `describe` gives the detail.
    pub(crate) async fn perform<T, U, F: Future<Output = Result<U, Fault>>>(
        &self,
        permit: Permit<T>,
        act: impl FnOnce(T) -> F,
        describe: impl FnOnce(&U) -> String,
    ) -> Result<U, Fault> {
        let Permit { resolved, effect, approver, undoable, .. } = permit;
        self.person.check_interrupt()?;
        // A read that a power cut takes from the log is taken from the conversation too, and has changed nothing.
        let only_looks = matches!(effect, Effect::Read { .. } | Effect::Search { .. });
        let durability = if only_looks { Durability::Process } else { Durability::Disk };
        let of = self.log(Entry::Intent { effect, approver, undoable }, durability)?;
        let outcome = act(resolved).await;
        let detail = outcome.as_ref().map_or_else(Fault::to_string, describe);
        self.report(Entry::Outcome { of, ok: outcome.is_ok(), detail })?;
        outcome
    }
}

fn unanswered(ask: &Ask) -> String {
    let flag = match &ask.remember {
        _ if ask.merely_sensitive => " (--yes would allow it)".to_owned(),
        Some(grant) => format!(" (--allow-{} '{}' would allow it)", grant.kind.name(), grant.value),
        None => String::new(),
    };
    format!("{}, and nobody is there to approve it{flag}", ask.why)
}

//! Whether a command runs confined, runs outside, needs a question, or is refused.

use serde::Serialize;
use xr_config::Approval;
use xr_policy::grant::{CommandGrant, covers};
use xr_policy::shell::{self, Analysis, Risk, analyse};
use xr_protocol::{Approver, GrantKind, Mode};
use xr_sandbox::Tier;

use crate::permit::Verdict;
use crate::{Terms, grants};

/// All that a verdict depends on, besides the command.
pub(crate) struct Circumstances<'a> {
    pub workspace: &'a std::path::Path,
    pub folder: &'a std::path::Path,
    pub has_sandbox: bool,
    /// Plan mode, ask mode or a dry run: nothing may reach the real world.
    pub sealed: bool,
    pub has_undo: bool,
    pub untrusted: bool,
    /// Git remotes that confined commands added, and that the user has not yet seen.
    pub new_remotes: &'a [String],
    pub grants: &'a [CommandGrant],
    pub require_approval: &'a [Approval],
}

pub(crate) struct Judgement {
    pub verdict: Verdict,
    pub confined: bool,
    /// The question lists the new remotes, so a yes accepts them.
    pub names_new_remotes: bool,
}

impl Circumstances<'_> {
    pub fn judge(&self, analysis: &Analysis, wants_outside: bool) -> Judgement {
        let granted = !self.sealed && covers(self.grants, analysis) && !self.may_name_a_planted_remote(analysis);
        let confined = self.has_sandbox && !granted && !wants_outside;
        let suggestion = || CommandGrant::suggest(analysis).map(|grant| GrantKind::Command.of(grant.to_string()));
        let names_new_remotes = granted && !self.untrusted && !self.new_remotes.is_empty();
        let verdict = match confined {
            false if self.sealed => Verdict::Deny("this run may not start a command outside a sandbox".to_owned()),
            false if granted && self.untrusted => {
                Verdict::ask("it runs outside the sandbox, and this conversation has read untrusted text", None)
            }
            false if names_new_remotes => {
                Verdict::ask(format!("a command has added a git remote: {}", self.new_remotes.join(", ")), None)
            }
            false if granted => self.extra_question(analysis).unwrap_or(Verdict::Allow(Approver::Grant)),
            false if wants_outside => Verdict::ask("it runs outside the sandbox", suggestion()),
            false => Verdict::ask("there is no sandbox to confine it", suggestion()),
            true if !self.has_undo && !self.sealed => Verdict::ask("this folder has no undo", None),
            true => self.extra_question(analysis).unwrap_or(Verdict::ALLOW),
        };
        Judgement { verdict, confined, names_new_remotes }
    }

    /// Git takes an unknown remote for a folder, and would run the hooks of a repository made there.
    fn may_name_a_planted_remote(&self, analysis: &Analysis) -> bool {
        let gits = analysis.invocations.iter().filter(|call| call.program == "git");
        let mut remotes = gits.filter_map(|git| git.args.iter().filter(|word| !word.starts_with('-')).nth(1));
        let is_folder = |name: String| [self.workspace, self.folder].iter().any(|base| base.join(&name).is_dir());
        // Files in these two define remotes as well, in a form that git has long outgrown.
        let has_files = |old: &str| self.workspace.join(old).read_dir().is_ok_and(|mut files| files.next().is_some());
        remotes.any(|remote| is_folder(remote.clone()) || is_folder(format!("{remote}.git")))
            || [".git/remotes", ".git/branches"].into_iter().any(has_files)
    }

    fn extra_question(&self, analysis: &Analysis) -> Option<Verdict> {
        let does = |wanted: fn(&shell::Effect) -> bool| analysis.effects.iter().any(wanted);
        let unknown = analysis.risk() == Risk::Unknown;
        let listed = |kind| self.require_approval.contains(&kind);
        if listed(Approval::Delete) && analysis.risk_in(self.workspace) != Risk::Ordinary {
            Some(Verdict::ask("security.requireApproval lists delete", None))
        } else if listed(Approval::Shell) {
            Some(Verdict::sensitive("security.requireApproval lists shell"))
        } else if listed(Approval::WriteFile)
            && (unknown || does(|effect| matches!(effect, shell::Effect::Write { .. })))
        {
            Some(Verdict::sensitive("security.requireApproval lists write_file"))
        } else if listed(Approval::Send)
            && does(|effect| matches!(effect, shell::Effect::Push { .. } | shell::Effect::Send { .. }))
        {
            Some(Verdict::sensitive("security.requireApproval lists send"))
        } else {
            None
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub effects: Vec<shell::Effect>,
    pub risk: Risk,
    pub sandbox: Tier,
    pub confined: bool,
    /// `allow`, `ask` or `deny`.
    pub verdict: &'static str,
    pub reason: String,
}

/// What a run on these terms would do with `command`. Nothing is run.
pub fn explain(command: &str, terms: &Terms) -> Explanation {
    let analysis = analyse(command);
    let circumstances = Circumstances {
        workspace: &terms.place.workspace,
        folder: &terms.place.folder,
        has_sandbox: terms.place.tier != Tier::None,
        sealed: terms.mode != Mode::Agent || terms.flags.dry_run,
        has_undo: terms.place.workspace.parent().is_some(),
        untrusted: false,
        new_remotes: &[],
        grants: &terms.grants.iter().filter_map(grants::for_commands).collect::<Vec<_>>(),
        require_approval: &terms.require_approval,
    };
    let Judgement { verdict, confined, .. } = circumstances.judge(&analysis, false);
    let (verdict, reason) = match verdict {
        Verdict::Allow(Approver::Grant) => ("allow", "a grant lets it run outside the sandbox".to_owned()),
        Verdict::Allow(_) => {
            ("allow", "it runs confined; a host that is not yet allowed asks when it is reached".to_owned())
        }
        Verdict::Ask(ask) => ("ask", ask.why),
        Verdict::Deny(reason) => ("deny", reason),
    };
    Explanation {
        risk: analysis.risk_in(&terms.place.workspace),
        effects: analysis.effects,
        sandbox: terms.place.tier,
        confined,
        verdict,
        reason,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_question_that_names_a_new_remote_accepts_it() {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        // `src` is a folder there, which takes the command out of its grant.
        for (command, untrusted, accepts) in
            [("git push origin", false, true), ("git push origin", true, false), ("git push src", false, false)]
        {
            let circumstances = Circumstances {
                workspace: folder,
                folder,
                has_sandbox: true,
                sealed: false,
                has_undo: true,
                untrusted,
                new_remotes: &["planted".to_owned()],
                grants: &[CommandGrant::parse("git push").unwrap()],
                require_approval: &[],
            };
            let judgement = circumstances.judge(&analyse(command), true);
            let Verdict::Ask(ask) = judgement.verdict else { panic!("{command} was not asked about") };
            assert_eq!((judgement.names_new_remotes, ask.why.contains("planted")), (accepts, accepts), "{command}");
        }
    }
}

//! Widening a run: by a flag, by a remembered answer, or because the model asked and the user agreed.

use std::path::Path;

use xr_policy::grant::CommandGrant;
use xr_policy::hosts::HostRule;
use xr_protocol::{Effect, Grant, GrantKind, Problem, Result};

use crate::permit::{Proposal, Verdict};
use crate::scope::{Gate, lock};
use crate::{Fault, Scope, changes};

/// Checks a grant, and gives it its one spelling. Relative paths start at `folder`.
pub fn normalise_grant(grant: &Grant, folder: &Path, user_home: &Path) -> Result<Grant> {
    let text = grant.value.trim();
    let refusal = |why: &dyn std::fmt::Display| Problem::usage(format_args!("cannot allow {grant}: {why}"));
    let value = match grant.kind {
        GrantKind::Host => HostRule::parse(text).map_err(|error| refusal(&error))?.to_string(),
        GrantKind::Command => CommandGrant::parse(text).map_err(|error| refusal(&error))?.to_string(),
        GrantKind::Env if !text.is_empty() && !text.contains(['=', '\0', ' ']) => text.to_owned(),
        GrantKind::Env => return Err(refusal(&"give the name of one variable, without a value")),
        GrantKind::Dir | GrantKind::Read | GrantKind::Socket => {
            let path =
                Path::new(text).strip_prefix("~").map_or_else(|_| folder.join(text), |rest| user_home.join(rest));
            path.canonicalize().map_err(|error| refusal(&error))?.to_string_lossy().into_owned()
        }
    };
    if grant.kind == GrantKind::Dir && value == "/" {
        return Err(refusal(&"undo cannot cover the whole file system; name the folders that the task needs"));
    }
    Ok(grant.kind.of(value))
}

pub(crate) fn for_sandbox(grant: &Grant, dry_run: bool) -> Option<xr_sandbox::Grant> {
    use xr_sandbox::Grant::*;
    let value = &grant.value;
    match grant.kind {
        GrantKind::Host | GrantKind::Socket if dry_run => None,
        // A service on this machine is reached by plain TCP, since most of its clients know no proxy.
        GrantKind::Host => {
            let (host, port) = value.rsplit_once(':')?;
            ["localhost", "127.0.0.1", "[::1]"].contains(&host).then_some(Forward(port.parse().ok()?))
        }
        GrantKind::Dir => Some(Writable(value.into())),
        GrantKind::Read => Some(Readable(value.into())),
        GrantKind::Socket => Some(Socket(value.into())),
        GrantKind::Env => Some(Env(value.clone())),
        GrantKind::Command => None,
    }
}

pub(crate) fn for_commands(grant: &Grant) -> Option<CommandGrant> {
    (grant.kind == GrantKind::Command).then(|| CommandGrant::parse(&grant.value).ok())?
}

pub(crate) fn for_proxy(grant: &Grant) -> Option<HostRule> {
    (grant.kind == GrantKind::Host).then(|| HostRule::parse(&grant.value).ok())?
}

impl Scope {
    /// Asks the user to widen the sandbox for the rest of the run.
    pub async fn request(&self, grant: &Grant, reason: &str) -> Result<(), Fault> {
        let gate = self.acting()?;
        let grant = normalise_grant(grant, &gate.place.folder, &gate.home.user).map_err(Fault::failed)?;
        let is_path = matches!(grant.kind, GrantKind::Dir | GrantKind::Read | GrantKind::Socket);
        let only_looks = matches!(grant.kind, GrantKind::Read | GrantKind::Env);
        let confined = gate.confined().await?;
        gate.await_baseline(&confined).await?;
        let (frozen, _) = gate.frozen_under(Path::new(&grant.value));
        let variable = gate.confinement.spec.env.get(&grant.value).filter(|_| grant.kind == GrantKind::Env);
        if grant.kind == GrantKind::Env && variable.is_none() {
            return Err(Fault::failed(format_args!("{} is not set.", grant.value)));
        }
        let verdict = if is_path && Path::new(&grant.value).starts_with(&gate.home.path) {
            Verdict::Deny("that path is xr's own, and is never opened to a model".to_owned())
        } else if (gate.dry_run || gate.read_only) && !only_looks {
            Verdict::Deny("this run may only look".to_owned())
        } else if grant.kind == GrantKind::Dir && !frozen.is_empty() {
            gate.judge_outside(Path::new(&grant.value), GrantKind::Dir)
        } else if variable.is_some_and(|value| gate.secrets.mask(value) != *value) {
            Verdict::ask("it hands a secret to every command", Some(grant.clone()))
        } else {
            Verdict::ask("it widens the sandbox", Some(grant.clone()))
        };
        let effect = Effect::Grant { grant: grant.clone(), reason: reason.to_owned() };
        let permit = gate.permit(Proposal { resolved: grant, effect, verdict, undoable: false }).await?;
        let act = async |grant: Grant| {
            if grant.kind == GrantKind::Dir && !frozen.is_empty() {
                return confined
                    .sandbox
                    .widen(frozen.into_iter().map(xr_sandbox::Grant::Writable))
                    .await
                    .map_err(Fault::failed);
            }
            gate.widen(&grant).await
        };
        gate.perform(permit, act, |()| String::new()).await
    }
}

impl Gate {
    pub(crate) async fn widen(&self, grant: &Grant) -> Result<(), Fault> {
        self.egress.allow(grant);
        lock(&self.confinement.command_grants).extend(for_commands(grant));
        if let Some(wider) = for_sandbox(grant, self.dry_run) {
            let confined = self.confined().await?;
            confined.sandbox.widen([wider]).await.map_err(Fault::failed)?;
            if grant.kind == GrantKind::Dir && confined.has_undo() {
                let roots = changes::roots(&confined.sandbox.access());
                changes::track(&confined, |tracker| roots.iter().try_for_each(|root| tracker.add_root(root)))?;
            }
        }
        Ok(())
    }
}

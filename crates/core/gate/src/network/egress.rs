//! The proxy's decisions: which hosts a run may reach, and at which addresses.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OnceCell, mpsc};
use xr_config::Approval;
use xr_policy::hosts::{Destination, HostRule, admit};
use xr_policy::shell::{self, Analysis};
use xr_protocol::{Answer, Approver, Effect, Event, Grant, GrantKind, Result};
use xr_sandbox::{ConnectRequest, Proxy};
use xr_store::{GrantScope, LiveRun, Store};

use crate::permit::{Proposal, Verdict};
use crate::scope::{Gate, lock};
use crate::{Fault, Terms, grants};

/// An index and its download servers. More than this is no longer one install.
const FURTHER_INSTALL_HOSTS: u32 = 3;

pub(crate) struct Egress {
    pub requests: xr_sandbox::Egress,
    /// The proxy and client of `web_fetch`.
    pub fetcher: OnceCell<(Proxy, reqwest::Client)>,
    untrusted: AtomicBool,
    pub state: Mutex<State>,
    /// Connections are judged in turn, so that twenty to one host raise one question.
    judging: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(crate) struct State {
    allowed: Vec<HostRule>,
    /// Hosts that the user allowed again after the conversation read untrusted text.
    cleared: HashSet<String>,
    asked: HashSet<String>,
    refused: HashMap<String, String>,
    install: Option<Install>,
    /// The user's task and the pages fetched: an address copied from them carries nothing out.
    pub known_text: Vec<String>,
    /// The fetch under way, if its address is of that kind.
    pub harmless: Option<(String, u16)>,
}

/// A command that only installs packages is running.
struct Install {
    /// The user's answer for its first host, which stands for the next few.
    answer: Option<Answer>,
    hosts_left: u32,
}

pub(crate) struct Installing<'a>(&'a Egress);

impl Drop for Installing<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).install = None;
    }
}

impl Egress {
    pub fn new(
        store: &Store,
        run: &LiveRun,
        terms: &Terms,
        task: &str,
    ) -> Result<(Self, mpsc::Receiver<ConnectRequest>)> {
        let untrusted = terms.parent.as_ref().is_some_and(|(parent, _)| parent.untrusted);
        let cleared = if untrusted { store.grants(GrantScope::Conversation(&run.conversation))? } else { Vec::new() };
        let state = State {
            allowed: terms.grants.iter().filter_map(grants::for_proxy).collect(),
            cleared: cleared.into_iter().map(|grant| grant.value).collect(),
            known_text: vec![task.to_owned()],
            ..State::default()
        };
        let (requests, receiver) = mpsc::channel(64);
        let (untrusted, state) = (untrusted.into(), state.into());
        Ok((Self { requests, fetcher: OnceCell::new(), untrusted, state, judging: Default::default() }, receiver))
    }

    pub fn is_untrusted(&self) -> bool {
        self.untrusted.load(Ordering::Relaxed)
    }

    pub fn allow(&self, grant: &Grant) {
        let Some(rule) = grants::for_proxy(grant) else { return };
        let mut state = lock(&self.state);
        state.refused.clear();
        if self.is_untrusted() {
            state.cleared.insert(grant.value.clone());
        }
        state.allowed.push(rule);
    }

    pub fn expect_install(&self, analysis: &Analysis) -> Installing<'_> {
        let count =
            |wanted: fn(&shell::Effect) -> bool| analysis.effects.iter().filter(|effect| wanted(effect)).count();
        let installs = count(|effect| matches!(effect, shell::Effect::Install { .. }));
        let filters = ["cd", "tail", "head", "grep", "true", "source", "."];
        let prepares = |call: &shell::Invocation| {
            filters.contains(&call.program.as_str()) || call.args.iter().take(2).any(|word| word == "venv")
        };
        let programs = analysis.invocations.iter().filter(|call| !prepares(call)).count();
        if installs > 0 && programs <= installs && analysis.risk() == shell::Risk::Ordinary {
            lock(&self.state).install = Some(Install { answer: None, hosts_left: FURTHER_INSTALL_HOSTS });
        }
        Installing(self)
    }
}

impl Gate {
    pub async fn serve_connections(gate: Weak<Self>, mut requests: mpsc::Receiver<ConnectRequest>) {
        while let Some(request) = requests.recv().await {
            let Some(gate) = Weak::upgrade(&gate) else { return };
            tokio::spawn(gate.answer_connection(request));
        }
    }

    async fn answer_connection(self: Arc<Self>, ConnectRequest { host, port, via_upstream, reply }: ConnectRequest) {
        let addresses = self.connect(&host, port, via_upstream).await;
        let _ = reply.send(addresses.map_err(|fault| fault.to_string().trim_start_matches("Refused: ").to_owned()));
    }

    pub(crate) async fn mark_untrusted(&self) -> Result<(), Fault> {
        if !self.egress.untrusted.swap(true, Ordering::Relaxed) {
            self.store.mark_untrusted(&self.run.id)?;
            // A job's open connection was allowed before there was anything to fear.
            self.confined().await?.sandbox.cut_connections();
        }
        Ok(())
    }

    /// The name is resolved only after it is allowed, since a lookup itself carries data out.
    async fn connect(&self, host: &str, port: u16, via_upstream: bool) -> Result<Vec<SocketAddr>, Fault> {
        let effect = Effect::Connect { host: host.to_owned(), port };
        let destination =
            Destination::new(host, port).map_err(|error| self.refuse(effect.clone(), error.to_string()))?;
        let judging = self.egress.judging.lock().await;
        let grant = host_grant(host, port);
        let (verdict, inherited) = self.judge_connection(&destination, host, port);
        let (asked, untrusted) = (matches!(verdict, Verdict::Ask(_)), self.egress.is_untrusted());
        if let Some(reason) = lock(&self.egress.state).refused.get(&grant.value).filter(|_| asked) {
            return Err(Fault::failed(reason));
        }
        let proposal = Proposal { resolved: destination, effect: effect.clone(), verdict, undoable: false };
        let permit = self.permit(proposal).await.inspect_err(|fault| {
            lock(&self.egress.state).refused.insert(grant.value.clone(), fault.to_string());
        })?;
        if let Some(answer) = &inherited {
            self.tell(Event::notice(format_args!("The install also reaches {}.", grant.value)))?;
            if *answer != Answer::Once {
                self.remember(&Answer::Project, grant.clone()).await?;
            }
        }
        if asked || inherited.is_some() || crate::unprotected() {
            self.egress.allow(&grant);
            lock(&self.egress.state).asked.insert(grant.value.clone());
        }
        if asked && untrusted {
            self.store.remember(Some(&self.run.id), GrantScope::Conversation(&self.run.conversation), &grant)?;
        } else if let (true, Some(install)) = (asked, &mut lock(&self.egress.state).install) {
            install.answer = Some(permit.lasting.clone().unwrap_or(Answer::Once));
        }
        drop(judging);

        let resolve = async |destination: Destination| {
            let found = match host.parse::<IpAddr>() {
                Ok(address) => vec![address],
                Err(_) if via_upstream => return Ok(Vec::new()),
                Err(_) => {
                    let found = tokio::net::lookup_host((host, port)).await;
                    found.map_err(|error| Fault::failed(format_args!("{host}: {error}")))?.map(|at| at.ip()).collect()
                }
            };
            let admitted = admit(&lock(&self.egress.state).allowed, &destination, &found);
            let admitted = admitted.map_err(|refusal| self.refuse(effect, refusal.to_string()))?;
            Ok(admitted.into_iter().map(|address| SocketAddr::new(address, port)).collect())
        };
        self.perform(permit, resolve, |addresses: &Vec<_>| {
            addresses.first().map(ToString::to_string).unwrap_or_default()
        })
        .await
    }

    /// Also gives the answer that the host inherits from the first host of the same install.
    fn judge_connection(&self, destination: &Destination, host: &str, port: u16) -> (Verdict, Option<Answer>) {
        let (state, grant) = (&mut *lock(&self.egress.state), host_grant(host, port));
        let listed = state.allowed.iter().any(|rule| rule.matches(destination));
        let harmless = state.harmless.as_ref().is_some_and(|(known, known_port)| known == host && *known_port == port);
        let cleared = harmless || state.cleared.contains(&grant.value);
        let untrusted = self.egress.is_untrusted();
        let verdict = match &mut state.install {
            _ if self.dry_run => Verdict::Deny("a dry run has no network".to_owned()),
            _ if listed && untrusted && !cleared => {
                Verdict::ask("this conversation has read untrusted text, and a connection could carry data out", None)
            }
            _ if listed && self.require_approval.contains(&Approval::Send) && !state.asked.contains(&grant.value) => {
                Verdict::sensitive("security.requireApproval lists send")
            }
            _ if listed => Verdict::Allow(Approver::Grant),
            Some(Install { answer: Some(answer), hosts_left: left @ 1.. }) if grant.value == host && !untrusted => {
                *left -= 1;
                return (Verdict::Allow(Approver::User), Some(answer.clone()));
            }
            Some(Install { answer: None, .. }) if !untrusted => {
                let why = format!(
                    "a package install needs this host; a yes also covers up to {FURTHER_INSTALL_HOSTS} more public \
                     hosts that this install reaches, each shown"
                );
                Verdict::ask(why, Some(grant))
            }
            _ => Verdict::ask("that host is not on the allow-list", Some(grant)),
        };
        (verdict, None)
    }
}

/// A public name on a web port is granted as a host. Anything else is granted only on its own port.
fn host_grant(host: &str, port: u16) -> Grant {
    let is_name = host.parse::<IpAddr>().is_err() && host != "localhost";
    GrantKind::Host.of(match port {
        80 | 443 if is_name => host.to_owned(),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    })
}

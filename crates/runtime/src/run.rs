//! One run, from a request to its result.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use jiff::Zoned;
use xr_agent_loop::{Agent, DRY_RUN_NOTE, Route, mode_note, system_prompt};
use xr_config::Settings;
use xr_gate::{Explanation, Person, Scope, Stop, Terms, normalise_grant};
use xr_protocol::{
    Caps, Event, Grant, GrantKind, Message, Mode, Problem, Prompt, Result, RunRequest, RunResult, Status,
};
use xr_sandbox::Tier;
use xr_store::{GrantScope, Run};

use crate::conversation::Conversation;
use crate::{Keys, Runtime, find_workspace, workspace};

const DEFAULT_MAX_STEPS: u32 = 200;

impl Runtime {
    /// An error means that the run never started, so nothing was sent.
    pub(crate) async fn run(&self, mut request: RunRequest, person: Arc<Person>) -> Result<RunResult, Stop> {
        let started = Instant::now();
        let settings = self.home.settings()?;
        self.recover()?;
        let keys = Keys::load(&self.home);
        settings.warnings.iter().chain(&keys.warning).for_each(|text| person.tell(Event::warning(text)));

        let workspace = find_workspace(&self.home, &request.folder, request.workspace.as_deref())?;
        let parent = request.resume.as_ref().map(|resume| self.parent(resume, &workspace)).transpose()?;
        let conversation =
            parent.as_ref().map(|(run, step)| self.conversation(run, *step)).transpose()?.unwrap_or_default();
        if request.task == Default::default() && conversation.messages.is_empty() {
            return Err(Problem::usage("there is no task to go on with").hint("Give it again.").into());
        }
        request.flags = request.flags.after(conversation.flags.clone(), request.task == Default::default());
        let workspace = match (&parent, &request.workspace) {
            (Some((run, _)), None) => find_workspace(&self.home, &request.folder, Some(run.workspace.as_ref()))?,
            _ => workspace,
        };
        let terms = self.terms(&settings, &keys, &request, workspace, parent)?;
        self.check_place(&terms, &person).await?;
        let (route, why) = self.route(&settings, keys, &request, conversation.model.as_ref(), &person).await?;

        let mode = terms.mode;
        let (scope, closing) =
            Scope::open(self.store.clone(), self.home.clone(), person.clone(), &request.task.text, terms)?;
        person.tell(Event::Model { model: route.model.name.clone(), why });
        let max_steps = request.max_steps.unwrap_or(DEFAULT_MAX_STEPS);
        let (tools, prompt) = (xr_tools::standard(), Prompt::default());
        let mut agent = Agent { scope, route, tools, prompt, max_steps, answer: String::new() };
        let outcome = self.converse(&mut agent, &settings, &request, mode, conversation).await;

        let (status, error) = outcome.map_or_else(|stop| (stop.status, Some(stop.problem)), |()| (Status::Done, None));
        let Agent { answer: text, route: Route { model, .. }, .. } = agent;
        let elapsed_ms = started.elapsed().as_millis() as u64;
        let result = RunResult { status, error, text, elapsed_ms, model: Some(model.name), ..RunResult::default() };
        let result = closing.close(result, request.fail_on_denied).await;
        if let (Some(endpoint), Some(run)) = (&settings.telemetry.otlp_endpoint, &result.run)
            && let Err(stop) = self.export_trace(run, endpoint, &person).await
        {
            person.tell(Event::warning(format_args!("The trace was not exported: {}", stop.problem)));
        }
        Ok(result)
    }

    async fn converse(
        &self,
        agent: &mut Agent,
        settings: &Settings,
        request: &RunRequest,
        mode: Mode,
        earlier: Conversation,
    ) -> Result<(), Stop> {
        let (scope, model) = (&agent.scope, &agent.route.model);
        if scope.person().is_present() && !settings.caps_chosen && !model.is_free() && request.flags.budget.is_none() {
            scope.ask_for_caps(model).await?;
        }
        let tools: Vec<_> = agent.tools.iter().map(|tool| tool.spec.clone()).collect();
        let mut prompt = if model.small {
            xr_infer::small_model_prompt(&tools)
        } else {
            Prompt {
                system: system_prompt(scope.place(), &Zoned::now().date().to_string()),
                tools,
                messages: Vec::new(),
            }
        };
        prompt.system = match earlier.system {
            Some((system, small)) if small == model.small => system,
            _ => {
                let (instructions, warnings) = workspace::instructions(&self.home, scope.place());
                warnings.into_iter().try_for_each(|text| scope.tell(Event::warning(text)))?;
                scope.record_prompt(&(prompt.system + &instructions), model.small)?
            }
        };
        prompt.messages = earlier.messages;

        let mut task = request.task.clone();
        let awaits_the_user =
            matches!(prompt.messages.last(), Some(Message::Assistant(reply)) if reply.calls.is_empty());
        if task.text.is_empty() && (awaits_the_user || mode != earlier.mode) {
            task.text = "Continue.".to_owned();
        }
        if let Some(note) = mode_note(mode, earlier.mode).filter(|_| !task.text.is_empty()) {
            task.text = format!("{}\n\n{note}", task.text);
        }
        if earlier.flags.dry_run {
            task.text = format!("{}\n\n{DRY_RUN_NOTE}", task.text).trim_start().to_owned();
        }
        agent.prompt = prompt;
        agent.run((task != Default::default()).then_some(Message::User(task))).await
    }

    /// Checks that a run would find its model, key and price, for a command that has other things to do first.
    pub async fn check_model_for(&self, request: &RunRequest, person: &Arc<Person>) -> Result<(), Stop> {
        let workspace = find_workspace(&self.home, &request.folder, request.workspace.as_deref())?;
        let parent = request.resume.as_ref().map(|resume| self.parent(resume, &workspace)).transpose()?;
        let earlier = parent.map(|(run, step)| self.conversation(&run, step)).transpose()?.unwrap_or_default();
        let request = RunRequest { flags: request.flags.clone().after(earlier.flags, false), ..request.clone() };
        self.route(&self.home.settings()?, Keys::load(&self.home), &request, earlier.model.as_ref(), person)
            .await
            .map(drop)
    }

    /// What a run in this folder would do with `command`.
    pub fn explain(&self, command: &str, request: &RunRequest) -> Result<Explanation> {
        let workspace = find_workspace(&self.home, &request.folder, request.workspace.as_deref())?;
        Ok(xr_gate::explain(command, &self.terms(&self.home.settings()?, &Keys::default(), request, workspace, None)?))
    }

    pub(crate) fn terms(
        &self,
        settings: &Settings,
        keys: &Keys,
        request: &RunRequest,
        workspace: PathBuf,
        parent: Option<(Run, Option<u32>)>,
    ) -> Result<Terms> {
        let normalise = |grant: &Grant| normalise_grant(grant, &request.folder, &self.home.user);
        let listed = settings.security.egress_allowlist.iter().chain(&settings.security.allowed_hosts);
        let listed: Vec<_> = listed.map(|host| GrantKind::Host.of(host)).collect();
        let mut grants = listed.iter().chain(&request.grants).map(normalise).collect::<Result<Vec<_>>>()?;
        for scope in [GrantScope::Everywhere, GrantScope::Workspace(&workspace.to_string_lossy())] {
            // A remembered path that is gone, or now leads elsewhere, is not what the user agreed to.
            grants.extend(self.store.grants(scope)?.into_iter().filter(|grant| normalise(grant).as_ref() == Ok(grant)));
        }
        let folders =
            || grants.iter().filter(|grant| grant.kind == GrantKind::Dir).map(|grant| Path::new(&grant.value));
        let is_covered =
            |file: &Path| folders().chain([&*workspace]).any(|root| root != file && file.starts_with(root));
        if let Some(file) = folders().find(|path| !path.is_dir() && !is_covered(path)) {
            let problem = Problem::usage(format_args!("{} is a single file outside the workspace", file.display()));
            return Err(problem.hint("Give its folder to --allow-dir, or the file to --allow-read."));
        }
        let caps = settings.budget.caps();
        let (run_usd, run_tokens) =
            (request.flags.budget.unwrap_or(caps.run_usd), request.flags.max_tokens.unwrap_or(caps.run_tokens));
        Ok(Terms {
            place: workspace::place(&self.home, settings, request, workspace)?,
            mode: request.flags.mode.unwrap_or(settings.defaults.mode),
            flags: request.flags.clone(),
            caps: Caps { run_usd, run_tokens, ..caps },
            grants,
            require_approval: settings.security.require_approval.clone(),
            secrets: keys.secrets(settings),
            history: xr_gate::open_history(&self.home, settings)?,
            parent,
        })
    }

    async fn check_place(&self, terms: &Terms, person: &Person) -> Result<(), Stop> {
        let (workspace, tier) = (&terms.place.workspace, terms.place.tier);
        if let Some(obstacle) = tier.obstacle(terms.place.landlock_abi_cap) {
            let problem = Problem::usage(format_args!("the {tier} sandbox cannot be used here: {obstacle}"));
            return Err(problem.hint("`xr doctor` shows which tiers this system allows.").into());
        } else if tier == Tier::None {
            person.tell(Event::warning("There is no sandbox, so every command will ask. `xr doctor` says more."));
        }
        let too_wide = format!("the workspace would be all of {}", workspace.display());
        if self.home.user.starts_with(workspace)
            && !person.yes
            && !person
                .confirm(format!("Careful: {too_wide}, so the model can read and change what is there. Go on?"))
                .await?
        {
            return Err(Problem::usage(too_wide).hint("Run xr in a project's folder, or confirm with --yes.").into());
        }
        Ok(())
    }
}

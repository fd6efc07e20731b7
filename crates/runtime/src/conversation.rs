//! Reading a conversation back from the log, to go on with it.

use std::path::Path;

use xr_protocol::{Entry, Flags, Message, Mode, ModelName, Problem, Result, Resume, RunStart};
use xr_store::{LogQuery, Run, RunQuery};

use crate::Runtime;

#[derive(Default)]
pub(crate) struct Conversation {
    /// The system prompt, and whether it is the one for small models.
    pub system: Option<(String, bool)>,
    pub messages: Vec<Message>,
    pub mode: Mode,
    pub flags: Flags,
    /// The model that the latest run started with.
    pub model: Option<ModelName>,
}

impl Runtime {
    /// The run that `named` is a prefix of, or else the workspace's latest.
    pub fn find_run(&self, named: Option<&str>, workspace: &Path) -> Result<Run> {
        if let Some(prefix) = named {
            return self.store.run(prefix);
        }
        let workspace = workspace.to_string_lossy();
        let latest = self.store.runs(&RunQuery { workspace: Some(&workspace), containing: None, limit: 1 })?.pop();
        latest.ok_or_else(|| {
            Problem::usage(format_args!("{workspace} has no runs yet")).hint("`xr runs --all` lists all.")
        })
    }

    pub(crate) fn parent(&self, resume: &Resume, workspace: &Path) -> Result<(Run, Option<u32>)> {
        let (run, step) = match resume {
            Resume::Last => (self.find_run(None, workspace)?, None),
            Resume::Run { id, step } => (self.store.run(id)?, *step),
        };
        if run.is_running() {
            let problem = Problem::usage(format_args!("run {} is still under way", run.id));
            return Err(problem.hint("Wait for its end, or start a new conversation."));
        }
        Ok((run, step))
    }

    /// Everything said up to the end of `step` in `run`, in it and in the runs that it went on from.
    pub(crate) fn conversation(&self, run: &Run, step: Option<u32>) -> Result<Conversation> {
        let mut chain = vec![(run.clone(), step)];
        while let Some((Run { parent: Some(parent), parent_step, .. }, _)) = chain.last() {
            chain.push((self.store.run(parent.as_str())?, *parent_step));
        }
        let mut conversation = Conversation::default();
        for (run, last_step) in chain.into_iter().rev() {
            let (mut first_model, mut unsaid) = (None, String::new());
            for record in self.store.records(&LogQuery { run: Some(run.id.clone()), ..LogQuery::default() })? {
                match record.entry {
                    Some(Entry::Start(start)) => {
                        (conversation.mode, conversation.flags, unsaid) = (start.mode, start.flags, start.task)
                    }
                    Some(Entry::Prompt { system, small }) => conversation.system = Some((system, small)),
                    Some(Entry::Request(request)) => drop(first_model.get_or_insert(request.model)),
                    Some(Entry::Message { step, message }) if last_step.is_none_or(|last| step <= last) => {
                        if matches!(message, Message::User(_)) {
                            unsaid.clear();
                        }
                        conversation.messages.push(message);
                    }
                    Some(_) => {}
                    None => {
                        let problem = Problem::usage(format_args!("run {} of that conversation was forgotten", run.id));
                        return Err(problem.hint("Start a new conversation."));
                    }
                }
            }
            // The run died between its start and its first message. A task that was cut must be given again.
            if !unsaid.is_empty() && unsaid.chars().count() < RunStart::LONGEST_TASK {
                conversation.messages.push(Message::user(unsaid));
            }
            conversation.model = first_model.or(conversation.model);
        }
        Ok(conversation)
    }
}

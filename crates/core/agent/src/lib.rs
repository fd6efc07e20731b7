//! The loop: ask the model, run its calls, and repeat until it answers.
//!
//! Invariants:
//! - It acts only through a [`Scope`].
//! - The prompt only grows, so each request extends the one before it and the provider's cache holds.
//! - A tool's failure is a value for the model. Only a cap, an interrupt, a loop or a failure of xr ends the run.

mod repetition;
mod route;
mod system;
mod tool;

use std::collections::HashSet;

use futures_util::future::try_join_all;
use xr_gate::{Scope, Stop};
use xr_protocol::{Event, Finish, Message, Problem, Prompt, Reply, Status, ToolCall, ToolResult};

use self::repetition::Repetition;
pub use self::route::Route;
pub use self::system::{DRY_RUN_NOTE, mode_note, system_prompt};
pub use self::tool::{Output, Tool};

const CUT_OFF: &str = "Your reply was cut off at the output limit, so none of its calls ran. Go on, in smaller pieces.";
const UNKNOWN_OUTCOME: &str = "Interrupted, outcome unknown. Check what happened before you repeat it.";
/// So many steps in a row in which every call failed make a case for a stronger model.
const FAILING_STEPS: u32 = 4;

/// About 40,000 tokens of results, so that no one step can fill a model's window.
const MOST_BYTES_A_STEP: usize = 160 << 10;

pub struct Agent {
    pub scope: Scope,
    pub route: Route,
    pub tools: Vec<Tool>,
    /// With the conversation so far.
    pub prompt: Prompt,
    pub max_steps: u32,
    /// The text of the latest reply.
    pub answer: String,
}

impl Agent {
    pub async fn run(&mut self, task: Option<Message>) -> Result<(), Stop> {
        self.close_open_calls().await?;
        if let Some(task) = task {
            self.say(task).await?;
        }
        let (mut repetition, mut failing, mut step_limit) = (Repetition::default(), 0, self.max_steps);
        let mut cut_off = String::new();
        loop {
            if self.scope.step() >= step_limit {
                step_limit = more_steps(&self.scope, step_limit, self.max_steps).await?;
            }
            let completion = self.route.complete(&self.scope, &self.prompt).await?;
            let Reply { text, calls, .. } = completion.reply.clone();
            self.say(Message::Assistant(completion.reply)).await?;
            self.scope.tell(Event::Reply { step: self.scope.step(), text: text.clone(), calls: calls.len() })?;
            self.answer = std::mem::take(&mut cut_off) + &text;

            let repeats = match completion.finish {
                Finish::Complete if calls.is_empty() && self.answer.trim().is_empty() => {
                    return Ok(self.scope.tell(Event::warning("The model ended its turn without an answer."))?);
                }
                Finish::Complete if calls.is_empty() => return Ok(()),
                Finish::Complete => {
                    let outputs = self.perform(&calls).await?;
                    failing = if outputs.iter().all(|output| output.failed) { failing + 1 } else { 0 };
                    repetition.of_calls(&calls, &outputs)
                }
                Finish::Truncated => {
                    self.say(Message::user(CUT_OFF)).await?;
                    cut_off.clone_from(&self.answer);
                    repetition.of_cut_text(&text, completion.usage)
                }
                Finish::Other(reason) => {
                    let problem = Problem::failure(format_args!("the provider ended the reply early ({reason})"));
                    return Err(problem.hint("Reword the task, or choose another model.").into());
                }
            };
            if (repeats || failing >= FAILING_STEPS) && self.route.escalate(&self.scope)? {
                (repetition, failing) = (Repetition::default(), 0);
            } else if repeats {
                let problem = Problem::failure("the model repeated the same calls three times, with the same results");
                return Err(Stop {
                    status: Status::Loop,
                    problem: problem.hint("Steer it with `xr --continue \"…\"`."),
                });
            }
        }
    }

    async fn say(&mut self, message: Message) -> Result<(), Stop> {
        let message = self.scope.record(message).await?;
        if let Message::Tool(result) = &message {
            self.scope.person().tell(Event::tool_result(result));
        }
        self.prompt.messages.push(message);
        Ok(())
    }

    /// Neighbouring calls that only look run together. Any other runs alone, in the order given.
    async fn perform(&mut self, calls: &[ToolCall]) -> Result<Vec<Output>, Stop> {
        let only_looks = |call: &ToolCall| tool::find(&self.tools, &call.name).is_some_and(|tool| tool.only_looks);
        let batches: Vec<_> =
            calls.chunk_by(|a, b| only_looks(a) && only_looks(b)).flat_map(|run| run.chunks(16)).collect();
        let (mut all, mut room) = (Vec::new(), MOST_BYTES_A_STEP);
        for batch in batches {
            batch.iter().try_for_each(|call| self.scope.tell(Event::tool_call(call)))?;
            let outputs = try_join_all(batch.iter().map(|call| tool::call(&self.tools, &self.scope, call))).await?;
            for (call, mut output) in batch.iter().zip(outputs) {
                output.fit_into(&mut room);
                self.say(Message::Tool(output.result_of(call))).await?;
                all.push(output);
            }
        }
        Ok(all)
    }

    /// An earlier run may have ended between a call and its result. Such a call is never run again unasked.
    async fn close_open_calls(&mut self) -> Result<(), Stop> {
        let mut answered = HashSet::new();
        let open = self.prompt.messages.iter().rev().find_map(|message| match message {
            Message::Tool(result) => {
                answered.insert(&result.call_id);
                None
            }
            Message::Assistant(reply) => {
                Some(reply.calls.iter().filter(|call| !answered.contains(&call.id)).cloned().collect())
            }
            Message::User(_) => Some(Vec::new()),
        });
        for ToolCall { id, name, .. } in open.unwrap_or_default() {
            let result =
                ToolResult { call_id: id, name, text: UNKNOWN_OUTCOME.into(), failed: true, images: Vec::new() };
            self.prompt.messages.push(self.scope.record(Message::Tool(result)).await?);
        }
        Ok(())
    }
}

async fn more_steps(scope: &Scope, limit: u32, more: u32) -> Result<u32, Stop> {
    let reached = format!("the run reached its limit of {limit} steps");
    if scope.person().confirm(format!("Paused, since {reached}. Allow {more} more?")).await? {
        return Ok(limit.saturating_add(more));
    }
    Err(Stop { status: Status::Steps, problem: Problem::failure(reached).hint("Go on with `xr --continue`.") })
}

//! Asking a model: hold the worst case, send, settle, and retry within bounds.

#[cfg(feature = "builtin")]
mod builtin;
mod caps;
mod remote;

use std::time::Duration;

use xr_policy::budget::Charge;
use xr_policy::secrets::StreamMask;
use xr_protocol::{Completion, Delta, Event, Finish, ModelName, Problem, Prompt, Result, Status, random};
use xr_providers::{Price, Target};
use xr_store::Settlement;

pub use self::remote::{Key, Remote};
use crate::scope::Gate;
use crate::{Scope, Stop};

const FIRST_OUTPUT_LIMIT: u64 = 16_000;
const LARGEST_OUTPUT_LIMIT: u64 = 128_000;
const MOST_ATTEMPTS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// One model, with its price and the state of one conversation with it.
pub struct Model {
    pub name: ModelName,
    /// It needs the short prompt and the few tools.
    pub small: bool,
    price: Price,
    output_limit: u64,
    backend: Backend,
}

enum Backend {
    Remote(Box<remote::Link>),
    #[cfg(feature = "builtin")]
    Builtin(builtin::Engine),
}

/// One try, and what it cost.
struct Attempt {
    settlement: Settlement,
    outcome: Result<Completion, Setback>,
}

enum Setback {
    /// Worth another try, after this wait if the server named one.
    Passing(Problem, Option<Duration>),
    Final(Stop),
}

/// The most that the prepared request can use.
struct Bounds {
    input: u64,
    window: Option<u64>,
    longest_reply: Option<u64>,
}

impl Model {
    pub fn remote(name: ModelName, small: bool, price: Price, target: Target, remote: Remote) -> Result<Self> {
        let backend = Backend::Remote(Box::new(remote::Link::new(target, remote)?));
        Ok(Self { name, small, price, output_limit: FIRST_OUTPUT_LIMIT, backend })
    }

    pub fn is_free(&self) -> bool {
        self.price == Price::free()
    }

    fn worst_case(&self, input: u64, output_limit: u64) -> Charge {
        let output = match &self.backend {
            Backend::Remote(link) => link.encoder.output_bound(output_limit),
            #[cfg(feature = "builtin")]
            Backend::Builtin(_) => output_limit,
        };
        Charge { usd: self.price.worst_case(input, output), tokens: input.saturating_add(output) }
    }
}

impl Bounds {
    /// Some servers refuse a limit that does not fit in the window beside the prompt.
    fn clamp(&self, output_limit: u64) -> u64 {
        let room = self.window.map(|window| window.saturating_sub(self.input).max(window / 8));
        [room, self.longest_reply].into_iter().flatten().fold(output_limit, u64::min)
    }
}

impl Scope {
    /// Gets one whole reply. With `may_pause`, a person is offered to raise a cap that is in the way.
    pub async fn complete(&self, model: &mut Model, prompt: &Prompt, may_pause: bool) -> Result<Completion, Stop> {
        let gate = self.acting()?;
        gate.prepare().await;
        let (mut attempts, mut last_problem) = (0, None::<Problem>);
        loop {
            gate.person.check_interrupt()?;
            let bounds = match &mut model.backend {
                Backend::Remote(link) => link.prepare(gate, prompt, model.small).await?,
                #[cfg(feature = "builtin")]
                Backend::Builtin(engine) => engine.prepare(gate, prompt).await?,
            };
            let hold = match (gate.hold(model, &bounds, may_pause && attempts == 0).await, last_problem.take()) {
                // Raising the cap is no cure for an outage.
                (Err(Stop { status: Status::Budget, .. }), Some(problem)) => {
                    let message = format!("{}. The cap leaves no room for another attempt", problem.message);
                    return Err(Problem { message, ..problem }.into());
                }
                (hold, _) => hold?,
            };
            let mut shown = Shown { gate, text: StreamMask::default(), reasoning: StreamMask::default() };
            let Attempt { settlement, outcome } = match &mut model.backend {
                Backend::Remote(link) => link.attempt(gate, prompt, &model.price, hold.output_limit, &mut shown).await,
                #[cfg(feature = "builtin")]
                Backend::Builtin(engine) => engine.attempt(gate, prompt, hold.output_limit, &mut shown).await,
            };
            gate.settle(model, hold, settlement)?;
            attempts += 1;
            let (problem, wait) = match outcome {
                Ok(completion) => {
                    shown.finish();
                    if completion.finish == Finish::Truncated {
                        model.output_limit = LARGEST_OUTPUT_LIMIT.min(model.output_limit * 2);
                    }
                    return Ok(completion);
                }
                Err(Setback::Final(stop)) => return Err(stop),
                Err(Setback::Passing(problem, wait)) => (problem, wait.unwrap_or_else(|| backoff(attempts))),
            };
            if attempts == MOST_ATTEMPTS {
                return Err(Problem { message: format!("{} ({attempts} attempts)", problem.message), ..problem }.into());
            } else if wait > LONGEST_WAIT {
                let hint = format!("It asks for a wait of {} s. Go on then with `xr --continue`.", wait.as_secs());
                return Err(problem.hint(hint).into());
            }
            gate.tell(Event::Retry {
                attempt: attempts + 1,
                wait_ms: wait.as_millis() as u64,
                reason: last_problem.insert(problem).message.clone(),
            })?;
            gate.person.unless_interrupted(tokio::time::sleep(wait)).await?;
        }
    }
}

/// Doubles each time, less up to a quarter at random, so that processes which failed together do not retry together.
fn backoff(attempts: u32) -> Duration {
    let [jitter] = random().unwrap_or([0]);
    (FIRST_BACKOFF * (1 << (attempts - 1))).mul_f32(1.0 - f32::from(jitter) / 1024.0)
}

/// Shows a reply as it arrives.
struct Shown<'a> {
    gate: &'a Gate,
    text: StreamMask,
    reasoning: StreamMask,
}

impl Shown<'_> {
    fn show(&mut self, delta: Delta) {
        match delta {
            Delta::Text(text) => self.pass(Some(&text), false),
            Delta::Reasoning(text) => self.pass(Some(&text), true),
        }
    }

    fn finish(&mut self) {
        self.pass(None, true);
        self.pass(None, false);
    }

    fn pass(&mut self, text: Option<&str>, is_reasoning: bool) {
        let text = self.gate.secrets.mask_stream(if is_reasoning { &mut self.reasoning } else { &mut self.text }, text);
        if !text.is_empty() {
            self.gate.person.tell(if is_reasoning { Event::Reasoning { text } } else { Event::Text { text } });
        }
    }
}

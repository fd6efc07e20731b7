//! One attempt at the model that runs inside this process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use xr_infer::Located;
use xr_protocol::{Delta, ModelName, Problem, Prompt, Result, Usd};
use xr_providers::Price;
use xr_store::Settlement;

use super::{Attempt, Backend, Bounds, Model, Setback, Shown};
use crate::Stop;
use crate::scope::{Gate, lock, off_thread};

/// On a CPU, a model that rambles should be stopped in a minute or two. The limit grows if a reply needs more.
const FIRST_OUTPUT_LIMIT: u64 = 2_000;

pub(super) struct Engine {
    located: Located,
    loaded: Option<Arc<Mutex<xr_infer::Model>>>,
}

impl Model {
    pub fn builtin(name: ModelName, located: Located) -> Result<Self> {
        let small = located.info().map_err(Problem::usage)?.is_small;
        let backend = Backend::Builtin(Engine { located, loaded: None });
        Ok(Self { name, small, price: Price::free(), output_limit: FIRST_OUTPUT_LIMIT, backend })
    }
}

impl Engine {
    async fn model(&mut self, gate: &Gate) -> Result<Arc<Mutex<xr_infer::Model>>, Stop> {
        if let Some(loaded) = &self.loaded {
            return Ok(loaded.clone());
        }
        let (located, cache) = (self.located.clone(), gate.home.path.join("models"));
        let progress = gate.person.progress("Quantising, this once");
        let loaded =
            interruptible(gate, move |cancel| xr_infer::Model::load(&located, &cache, cancel, progress)).await?;
        Ok(self.loaded.insert(Arc::new(loaded.into())).clone())
    }

    pub async fn prepare(&mut self, gate: &Gate, prompt: &Prompt) -> Result<Bounds, Stop> {
        let model = self.model(gate).await?;
        let input = lock(&model).count(prompt).map_err(Problem::failure)?;
        Ok(Bounds { input, window: None, longest_reply: None })
    }

    pub async fn attempt(&mut self, gate: &Gate, prompt: &Prompt, limit: u64, shown: &mut Shown<'_>) -> Attempt {
        let (sender, mut deltas) = mpsc::unbounded_channel::<Delta>();
        let generate = async {
            let (model, prompt) = (self.model(gate).await?, prompt.clone());
            let on_delta = move |delta| drop(sender.send(delta));
            interruptible(gate, move |cancel| lock(&model).generate(&prompt, limit, cancel, on_delta)).await
        };
        let show = async {
            while let Some(delta) = deltas.recv().await {
                shown.show(delta);
            }
        };
        let (outcome, ()) = tokio::join!(generate, show);
        let usage = outcome.as_ref().ok().and_then(|completion| completion.usage);
        let settlement = Settlement::Billed { cost: Usd::ZERO, usage, saved_by_cache: Usd::ZERO };
        Attempt { settlement, outcome: outcome.map_err(Setback::Final) }
    }
}

async fn interruptible<T: Send + 'static>(
    gate: &Gate,
    work: impl FnOnce(&AtomicBool) -> xr_infer::Result<T> + Send + 'static,
) -> Result<T, Stop> {
    let cancel = Arc::new(AtomicBool::new(false));
    let flag = cancel.clone();
    let outcome = gate.person.unless_interrupted(off_thread(move || work(&flag))).await;
    cancel.store(true, Ordering::Relaxed);
    Ok(outcome??.map_err(Problem::failure)?)
}

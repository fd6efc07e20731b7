//! Which model answers: one for the task, a stronger one if that keeps failing, and a local one if the money runs out.

use futures_util::future::BoxFuture;
use xr_gate::{Model, Scope, Stop};
use xr_protocol::{Completion, Event, Prompt, Result, Status};

pub struct Route {
    pub model: Model,
    /// Strongest last. Empty when the route starts at a local model, since nothing goes to a cloud unasked.
    pub stronger: Vec<Model>,
    /// Finds the local model, if it comes to that.
    pub fallback: Option<BoxFuture<'static, Result<Model, Stop>>>,
}

impl Route {
    pub(crate) async fn complete(&mut self, scope: &Scope, prompt: &Prompt) -> Result<Completion, Stop> {
        let outcome = scope.complete(&mut self.model, prompt, self.fallback.is_none()).await;
        match (outcome, &mut self.fallback) {
            (Err(spent @ Stop { status: Status::Budget, .. }), Some(local)) => {
                let local = local.await;
                (self.fallback, self.stronger) = (None, Vec::new());
                match local {
                    Ok(local) => self.switch(scope, local, &spent.problem.message)?,
                    Err(stop) => {
                        scope.tell(Event::warning(format_args!("No local model can take over: {}", stop.problem)))?
                    }
                }
                scope.complete(&mut self.model, prompt, true).await
            }
            (outcome, _) => outcome,
        }
    }

    /// Returns whether there was a stronger model.
    pub(crate) fn escalate(&mut self, scope: &Scope) -> Result<bool> {
        if self.stronger.is_empty() {
            return Ok(false);
        }
        let (stronger, why) = (self.stronger.remove(0), format!("{} kept failing", self.model.name.model));
        self.switch(scope, stronger, &why).map(|()| true)
    }

    fn switch(&mut self, scope: &Scope, model: Model, why: &str) -> Result<()> {
        self.model = model;
        scope.tell(Event::Model { model: self.model.name.clone(), why: Some(why.to_owned()) })
    }
}

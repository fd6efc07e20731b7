//! A run's dealings with the ledger: holding, waiting, pausing at a cap, and settling.

use std::time::Duration;

use jiff::Zoned;
use serde_json::json;
use xr_policy::budget::{self, Cap, Shortfall};
use xr_protocol::{Answer, Basis, Caps, Context, Entry, Event, Limit, Problem, Question, Request, Result, Status, Usd};
use xr_store::{Durability, Hold, Reservation, Settlement};

use super::{Bounds, Model};
use crate::scope::{Gate, lock};
use crate::{Scope, Stop};

const HOLD_POLL: Duration = Duration::from_millis(25);
/// A first request, for sizing the suggested caps.
const TYPICAL_INPUT: u64 = 20_000;

impl Scope {
    /// Has the user choose their caps, if they are there, and saves the choice.
    pub async fn ask_for_caps(&self, model: &Model) -> Result<(), Stop> {
        let gate = self.acting()?;
        let worst = model.worst_case(TYPICAL_INPUT, model.output_limit).usd;
        let dollars = (worst.dollars() * 3.0).ceil().max(1.0) as u64;
        let (run_usd, month_usd) = (Usd::whole(dollars), Usd::whole(dollars * 10));
        let question = Question::Caps { model: model.name.model.clone(), run_usd, month_usd };
        let Answer::Caps { run_usd, month_usd } = gate.person.ask(question).await? else { return Ok(()) };
        gate.home.change_settings(&[("budget.perTaskUsd", json!(run_usd)), ("budget.monthlyUsd", json!(month_usd))])?;
        let caps = *lock(&gate.caps);
        Ok(gate.set_caps(Caps { run_usd, month_usd, ..caps })?)
    }
}

impl Gate {
    pub(super) async fn hold(&self, model: &Model, bounds: &Bounds, may_pause: bool) -> Result<Hold, Stop> {
        let request = Request {
            model: model.name.clone(),
            input_bound: bounds.input,
            output_limit: bounds.clamp(model.output_limit),
            held_usd: Usd::ZERO,
            held_tokens: 0,
            rates: serde_json::to_value(&model.price).cannot("record the prices")?,
        };
        let mut waits = 0;
        loop {
            self.follow_shared_caps()?;
            let (caps, worst) = (*lock(&self.caps), |limit| model.worst_case(bounds.input, limit));
            match self.store.reserve(&self.run.id, Zoned::now().date(), &caps, &request, worst)? {
                Reservation::Held(hold) => return Ok(hold),
                Reservation::Short(shortfall) => self.offer_raise(model, shortfall, may_pause).await?,
                Reservation::Wait => {
                    waits += 1;
                    if waits == 40 {
                        self.tell(Event::notice(
                            "Waiting for another run's request, which holds the rest of the budget.",
                        ))?;
                    }
                    self.person.unless_interrupted(tokio::time::sleep(HOLD_POLL)).await?;
                    crate::recover(&self.store, &self.home)?;
                }
            }
        }
    }

    async fn offer_raise(&self, model: &Model, shortfall: Shortfall, may_pause: bool) -> Result<(), Stop> {
        let Shortfall { cap, limit, spent, needed } = shortfall;
        let reached = format!(
            "the {} is {}: {} is spent, and the next request to {} could need {}",
            cap.name(),
            cap.show(limit),
            cap.show(spent),
            model.name.model,
            cap.show(needed)
        );
        let round = if cap == Cap::RunTokens { 1_000 } else { Usd::whole(1).units() / 100 };
        let raised =
            limit.saturating_mul(2).max(spent.saturating_add(needed.saturating_mul(2))).next_multiple_of(round);
        let (setting, how) = match cap {
            Cap::Month => (Some("budget.monthlyUsd"), "`xr budget set USD`"),
            Cap::Day => (Some("budget.dailyUsd"), "`xr budget set USD --daily`"),
            Cap::RunUsd => (None, "--budget USD"),
            Cap::RunTokens => (None, "--max-tokens N"),
        };
        if !may_pause
            || !self.person.confirm(format!("Paused, since {reached}. Raise it to {}?", cap.show(raised))).await?
        {
            let problem =
                Problem::failure(reached).hint(format_args!("Raise it with {how}, and go on with `xr --continue`."));
            return Err(Stop { status: Status::Budget, problem });
        }
        if let Some(setting) = setting {
            self.home.change_settings(&[(setting, json!(Limit::At(Usd::from_units(raised))))])?;
        }
        let mut caps = *lock(&self.caps);
        cap.set(&mut caps, raised);
        Ok(self.set_caps(caps)?)
    }

    /// The daily and monthly caps belong to every process, so a change to them binds a run that is under way.
    fn follow_shared_caps(&self) -> Result<()> {
        let stamp = self.home.settings_stamp();
        if std::mem::replace(&mut *lock(&self.settings_stamp), stamp) == stamp {
            return Ok(());
        }
        let (caps, Caps { day_usd, month_usd, .. }) = (*lock(&self.caps), self.home.settings()?.budget.caps());
        let shared = Caps { day_usd, month_usd, ..caps };
        if shared == caps { Ok(()) } else { self.set_caps(shared) }
    }

    fn set_caps(&self, caps: Caps) -> Result<()> {
        self.log(Entry::Caps { caps }, Durability::Process)?;
        *lock(&self.caps) = caps;
        Ok(())
    }

    pub(super) fn settle(&self, model: &Model, hold: Hold, settlement: Settlement) -> Result<()> {
        let held = hold.charge.usd;
        let settled = self.store.settle(hold, settlement)?;
        if let Settlement::Billed { usage: Some(usage), .. } = settlement {
            let tokens = &mut *lock(&self.tokens);
            tokens.input = tokens.input.saturating_add(usage.input);
            tokens.cached = tokens.cached.saturating_add(usage.cache_read);
            tokens.output = tokens.output.saturating_add(usage.output);
        }
        let mut warnings = budget::warnings(&lock(&self.caps), &settled.spent, settled.charge);
        if settled.basis == Basis::Overrun {
            let (name, cost) = (&model.name.model, settled.charge.usd);
            warnings.push(format!("{name} billed {cost}, above its worst case of {held}. xr will not use it again."));
        }
        warnings.into_iter().try_for_each(|text| self.tell(Event::warning(text)))
    }
}

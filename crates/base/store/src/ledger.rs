//! Holding a request's worst case before it is sent, and settling it afterwards.

use jiff::civil::Date;
use rusqlite::{Connection, OptionalExtension, params};
use xr_policy::budget::{self, Charge, Fit, Position, Shortfall, Totals};
use xr_protocol::{Basis, Caps, Entry, Problem, Request, Result, RunId, Usage, Usd};

use crate::database::{Outcome, Write, count, int};
use crate::{Durability, Store, runs};

/// Money set aside for one attempt. One that is never settled counts as spent in full when its run ends or dies.
#[derive(Debug)]
#[must_use]
pub struct Hold {
    seq: u64,
    pub output_limit: u64,
    pub charge: Charge,
}

#[derive(Debug)]
pub enum Reservation {
    Held(Hold),
    /// Only other requests' holds are in the way.
    Wait,
    Short(Shortfall),
}

#[derive(Clone, Copy, Debug)]
pub enum Settlement {
    Billed {
        cost: Usd,
        usage: Option<Usage>,
        saved_by_cache: Usd,
    },
    Unknown,
    /// The request certainly reached no model.
    Released,
}

#[derive(Debug)]
pub struct Settled {
    pub basis: Basis,
    pub charge: Charge,
    /// With this charge included.
    pub spent: Totals,
}

impl Store {
    /// Holds the worst case of the largest request that fits, up to the output limit in `request`, and logs it.
    pub fn reserve(
        &self,
        run: &RunId,
        today: Date,
        caps: &Caps,
        request: &Request,
        worst: impl Fn(u64) -> Charge,
    ) -> Result<Reservation> {
        let model = format!("{}/{}", request.model.provider, request.model.model);
        self.write(Durability::Disk, |write| {
            // Nothing would settle the hold of an ended run if its process died, and others would wait for ever.
            if !runs::is_unfinished(write.sql, run)? {
                return Err(taken_for_dead().into());
            }
            if write.sql.prepare_cached("SELECT 1 FROM blocked_models WHERE model = ?")?.exists([&model])? {
                let problem = Problem::usage(format_args!("{model} once billed more than its worst case"));
                let hint = format!("Check its price and limits, then run `xr budget unblock {model}`.");
                return Err(problem.hint(hint).into());
            }
            let position = position(write.sql, Some(run), today)?;
            let (output_limit, charge) = match budget::fit(caps, &position, request.output_limit, &worst) {
                Fit::Send { output_limit, hold } => (output_limit, hold),
                Fit::Wait => return Ok(Reservation::Wait),
                Fit::Short(shortfall) => return Ok(Reservation::Short(shortfall)),
            };
            let request = Request { output_limit, held_usd: charge.usd, held_tokens: charge.tokens, ..request.clone() };
            let seq = write.append(Some(run), &Entry::Request(request))?;
            let (day, usd, tokens) = (today.to_string(), int(charge.usd.units()), int(charge.tokens));
            let mut insert = write.sql.prepare_cached("INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?)")?;
            insert.execute(params![int(seq), run.as_str(), day, model, usd, tokens])?;
            Ok(Reservation::Held(Hold { seq, output_limit, charge }))
        })
    }

    /// A settlement that a power cut loses leaves the whole hold, so it need not wait for the disk.
    pub fn settle(&self, hold: Hold, settlement: Settlement) -> Result<Settled> {
        self.write(Durability::Process, |write| settle(write, hold.seq, settlement))
    }

    /// Returns whether the model was blocked.
    pub fn unblock(&self, model: &str) -> Result<bool> {
        self.write(Durability::Disk, |write| {
            let blocked = write.sql.execute("DELETE FROM blocked_models WHERE model = ?", [model])? > 0;
            if blocked {
                write.append(None, &Entry::Action { description: format!("unblock {model}") })?;
            }
            Ok(blocked)
        })
    }

    /// Starts today and this month again from nothing. Reports keep the history. Returns what the month had spent.
    pub fn reset_budget(&self, today: Date) -> Result<Usd> {
        let (day, month) = (today.to_string(), month_of(&today.to_string()).to_owned());
        self.write(Durability::Disk, |write| {
            let spent_usd = spent_in(write.sql, &month)?;
            write.sql.execute("DELETE FROM periods WHERE period IN (?, ?)", [&day, &month])?;
            write.append(None, &Entry::BudgetReset { month, spent_usd })?;
            Ok(spent_usd)
        })
    }
}

fn taken_for_dead() -> Problem {
    Problem::failure("this run is already recorded as ended, and what it held counts as spent")
        .hint("Its lock under live/ in XR_HOME may have been removed. Go on with `xr --continue`.")
}

fn month_of(day: &str) -> &str {
    day.rsplit_once('-').map_or(day, |(month, _)| month)
}

fn spent_in(sql: &Connection, period: &str) -> Outcome<Usd> {
    let mut select = sql.prepare_cached("SELECT spent FROM periods WHERE period = ?")?;
    Ok(Usd::from_units(select.query_row([period], |row| count(row, 0)).optional()?.unwrap_or(0)))
}

fn charge(row: &rusqlite::Row) -> rusqlite::Result<Charge> {
    Ok(Charge { usd: Usd::from_units(count(row, 0)?), tokens: count(row, 1)? })
}

fn spent(sql: &Connection, run: Option<&str>, day: &str) -> Outcome<Totals> {
    let mut select = sql.prepare_cached("SELECT cost, tokens FROM runs WHERE id = ?")?;
    let run = select.query_row([run], charge).optional()?.unwrap_or_default();
    Ok(Totals { run, day: spent_in(sql, day)?, month: spent_in(sql, month_of(day))? })
}

/// A request belongs to the day on which it was sent. Its hold also counts against the next, until it settles.
pub(crate) fn position(sql: &Connection, run: Option<&RunId>, today: Date) -> Outcome<Position> {
    let run = run.map(RunId::as_str);
    let mut held = Totals::default();
    let mut select = sql.prepare_cached("SELECT usd, tokens, run IS ? FROM holds")?;
    for hold in select.query_map([run], |row| Ok((charge(row)?, row.get::<_, bool>(2)?)))? {
        let (charge, ours) = hold?;
        held.day += charge.usd;
        held.month += charge.usd;
        if ours {
            held.run = Charge { usd: held.run.usd + charge.usd, tokens: held.run.tokens.saturating_add(charge.tokens) };
        }
    }
    Ok(Position { spent: spent(sql, run, &today.to_string())?, held })
}

pub(crate) fn settle_all_as_unknown(write: &mut Write, run: &RunId) -> Outcome<()> {
    let mut select = write.sql.prepare_cached("SELECT seq FROM holds WHERE run = ?")?;
    let open = select.query_map([run.as_str()], |row| count(row, 0))?.collect::<Result<Vec<_>, _>>()?;
    open.into_iter().try_for_each(|seq| settle(write, seq, Settlement::Unknown).map(drop))
}

fn settle(write: &mut Write, seq: u64, settlement: Settlement) -> Outcome<Settled> {
    // No real reply comes near these, and a lying one must not overflow the sums.
    const MOST_USD: Usd = Usd::whole(1_000_000);
    const MOST_TOKENS: u64 = 1 << 40;

    let sql = write.sql;
    let (held, run, day, model): (_, String, String, String) = sql
        .prepare_cached("DELETE FROM holds WHERE seq = ? RETURNING usd, tokens, run, day, model")?
        .query_row([int(seq)], |row| Ok((charge(row)?, row.get(2)?, row.get(3)?, row.get(4)?)))
        .optional()?
        .ok_or_else(taken_for_dead)?;
    let (basis, charge, usage, saved) = match settlement {
        Settlement::Billed { cost, usage, saved_by_cache } => {
            let basis = if cost > held.usd { Basis::Overrun } else { Basis::Reported };
            let tokens = usage.map_or(held.tokens, |usage| usage.total());
            (basis, Charge { usd: cost, tokens }, usage, saved_by_cache)
        }
        Settlement::Unknown => (Basis::Estimated, held, None, Usd::ZERO),
        Settlement::Released => (Basis::Released, Charge::default(), None, Usd::ZERO),
    };
    let (usd, tokens) = (|usd: Usd| int(usd.min(MOST_USD).units()), |tokens: u64| int(tokens.min(MOST_TOKENS)));
    let cost = usd(charge.usd);
    let estimated = if basis == Basis::Estimated { cost } else { 0 };
    let Usage { input, cache_read, output, .. } = usage.unwrap_or_default();

    let workspace: String = sql
        .prepare_cached(
            "UPDATE runs SET cost = cost + ?, estimated = estimated + ?, tokens = tokens + ? WHERE id = ?
             RETURNING workspace",
        )?
        .query_row(params![cost, estimated, tokens(charge.tokens), run], |row| row.get(0))?;
    sql.prepare_cached("INSERT INTO periods VALUES (?1, ?3), (?2, ?3) ON CONFLICT DO UPDATE SET spent = spent + ?3")?
        .execute(params![day, month_of(&day), cost])?;
    if basis != Basis::Released {
        let counts = [tokens(input), tokens(cache_read), tokens(output)];
        sql.prepare_cached(
            "INSERT INTO spend VALUES (?1, ?2, ?3, 1, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO UPDATE SET
             requests = requests + 1, cost = cost + ?4, estimated = estimated + ?5, saved = saved + ?6,
             input = input + ?7, cached = cached + ?8, output = output + ?9",
        )?
        .execute(params![
            day,
            model,
            workspace,
            cost,
            estimated,
            usd(saved),
            counts[0],
            counts[1],
            counts[2]
        ])?;
    }
    if basis == Basis::Overrun {
        sql.execute("REPLACE INTO blocked_models VALUES (?)", [&model])?;
    }
    let spent = spent(sql, Some(&run), &day)?;
    write.append(Some(&RunId(run)), &Entry::Settlement { of: seq, cost_usd: charge.usd, usage, basis })?;
    Ok(Settled { basis, charge, spent })
}

//! `budget`, `cost` and `prices`.

use clap::Subcommand;
use jiff::civil::Date;
use jiff::{ToSpan, Zoned};
use serde_json::json;
use xr_protocol::{Entry, Limit, Problem, Result, Usd};
use xr_runtime::{Provider, listing};
use xr_store::{Durability, Grouping, Spend};

use super::Context;
use crate::session;
use crate::show::{BOLD, DIM, PLAIN, Stream, count, thousands};

const BAR: usize = 20;
const DAYS_CHARTED: usize = 31;

#[derive(Subcommand)]
pub enum Budget {
    /// Set the monthly cap, or another
    Set {
        /// Dollars, or unlimited
        #[arg(allow_negative_numbers = true)]
        usd: Limit<Usd>,
        /// The cap for a day
        #[arg(long, conflicts_with = "run")]
        daily: bool,
        /// The cap for each run
        #[arg(long)]
        run: bool,
    },
    /// Recent spend by day, model and project
    History {
        #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
        days: u16,
    },
    /// Count today and this month from nothing again; the history stays
    Reset,
    /// Use a model again that once billed more than its worst case
    Unblock {
        /// PROVIDER/MODEL
        model: String,
    },
}

#[derive(Subcommand)]
pub enum Prices {
    /// The price of each of a provider's models
    List { provider: String },
    /// Set a model's price, in dollars a million tokens; 0 0 declares it free
    Set { provider: String, model: String, input: f64, output: f64, cache_read: Option<f64>, cache_write: Option<f64> },
    /// Download the current catalogues
    Refresh {
        /// A mirror of the genai-prices catalogue
        #[arg(long, value_name = "URL")]
        genai_prices: Option<String>,
        /// A mirror of the LiteLLM catalogue
        #[arg(long, value_name = "URL")]
        litellm: Option<String>,
    },
}

pub fn budget(context: &Context, action: Option<Budget>) -> Result<u8> {
    let (runtime, screen, today) = (context.recovered()?, context.screen, Zoned::now().date());
    match action {
        Some(Budget::Set { usd, daily, run }) => {
            let (key, period) = match (daily, run) {
                (true, _) => ("budget.dailyUsd", "a day"),
                (_, true) => ("budget.perTaskUsd", "a run"),
                _ => ("budget.monthlyUsd", "a month"),
            };
            runtime.store.append(
                None,
                &Entry::Action { description: format!("set {key} to {usd}") },
                Durability::Disk,
            )?;
            runtime.home.change_settings(&[(key, json!(usd))])?;
            Ok(screen.done(format_args!("The cap for {period} is now {usd}.")))
        }
        Some(Budget::History { days }) => report(context, Some(today.saturating_sub(i32::from(days - 1).days()))),
        Some(Budget::Reset) => {
            context.confirm("Count today's and this month's spend from nothing again?")?;
            let spent = runtime.store.reset_budget(today)?;
            Ok(screen.done(format_args!("{spent} no longer counts against the caps. `xr cost` still shows it.")))
        }
        Some(Budget::Unblock { model }) if runtime.store.unblock(&model)? => {
            Ok(screen.done(format_args!("{model} can be used again.")))
        }
        Some(Budget::Unblock { model }) => Err(Problem::usage(format_args!("{model} is not blocked"))),
        None => {
            let settings = runtime.home.settings()?;
            settings.warnings.iter().for_each(|warning| screen.warning(warning));
            let (caps, standing, prices) =
                (settings.budget.caps(), runtime.store.standing(today)?, runtime.catalogue()?.date());
            let report = json!({
                "cap_usd": caps.month_usd, "spent_usd": standing.month, "held_usd": standing.held,
                "today": {"cap_usd": caps.day_usd, "spent_usd": standing.today},
                "run": {"cap_usd": caps.run_usd, "cap_tokens": caps.run_tokens},
                "prices_date": prices,
            });
            Ok(screen.data(&report, |out| {
                for (name, spent, cap) in
                    [("This month", standing.month, caps.month_usd), ("Today", standing.today, caps.day_usd)]
                {
                    let against =
                        cap.amount().map(|cap| format!(" of {cap}  {}  {} left", bar(spent, cap, '░'), cap - spent));
                    out.parts(&[
                        (BOLD, &format!("{name:12}")),
                        (PLAIN, &format!("{spent}{}\n", against.unwrap_or(", no cap".into()))),
                    ]);
                }
                let tokens = caps
                    .run_tokens
                    .amount()
                    .map(|tokens| format!(" and {}", count(tokens, "token")))
                    .unwrap_or_default();
                out.parts(&[(BOLD, "Each run    "), (PLAIN, &format!("{}{tokens}\n", caps.run_usd))]);
                if standing.held > Usd::ZERO {
                    out.parts(&[
                        (BOLD, "Held        "),
                        (PLAIN, &format!("{} for requests under way\n", standing.held)),
                    ]);
                }
                out.line(DIM, age_of(prices));
            }))
        }
    }
}

fn bar(part: Usd, whole: Usd, rest: char) -> String {
    let filled = (part.dollars() / whole.dollars() * BAR as f64).ceil() as usize;
    (0..BAR).map(|cell| if cell < filled { '█' } else { rest }).collect()
}

fn age_of(prices: Date) -> String {
    let days = (Zoned::now().date() - prices).get_days().max(0);
    format!("Prices are from {prices}, {} old. `xr prices refresh` renews them.", count(days, "day"))
}

pub fn report(context: &Context, since: Option<Date>) -> Result<u8> {
    let runtime = context.recovered()?;
    let by = |grouping| runtime.store.spend(grouping, since);
    let (days, models, projects) = (by(Grouping::Day)?, by(Grouping::Model)?, by(Grouping::Workspace)?);
    let sum = |part: fn(&Spend) -> Usd| days.iter().map(part).sum::<Usd>();
    let (total, estimated, saved) =
        (sum(|day| day.cost_usd), sum(|day| day.estimated_usd), sum(|day| day.cache_saved_usd));
    let prices = runtime.catalogue()?.date();
    let report = json!({
        "since": since, "total_usd": total, "estimated_usd": estimated, "cache_saved_usd": saved,
        "by_day": days, "by_model": models, "by_project": projects, "prices_date": prices,
    });
    Ok(context.screen.data(&report, |out| {
        let period = since.map_or_else(|| "in all".to_owned(), |since| format!("since {since}"));
        out.line(BOLD, format_args!("{total} {period}. The prompt cache saved {saved}."));
        if estimated > Usd::ZERO {
            out.line(PLAIN, format_args!("{estimated} of it is a worst case, for requests whose usage never came."));
        }
        let recent = &days[days.len().saturating_sub(DAYS_CHARTED)..];
        [("DAY", recent), ("MODEL", &models), ("PROJECT", &projects)]
            .into_iter()
            .for_each(|(name, rows)| chart(out, name, rows));
        out.line(DIM, age_of(prices));
    }))
}

fn chart(out: Stream, name: &str, rows: &[Spend]) {
    let Some(most) = rows.iter().map(|row| row.cost_usd).max() else { return };
    let row = |row: &Spend| {
        let tokens = thousands(row.tokens.input + row.tokens.output);
        [row.name.clone(), thousands(row.requests), tokens, row.cost_usd.to_string(), bar(row.cost_usd, most, ' ')]
    };
    out.line(PLAIN, "");
    out.table([name, "REQUESTS", "TOKENS", "COST", ""], rows.iter().map(row));
}

pub fn prices(context: &Context, action: Option<Prices>) -> Result<u8> {
    let (runtime, screen) = (context.runtime()?, context.screen);
    let settings = runtime.home.settings()?;
    match action {
        None => {}
        Some(Prices::Refresh { genai_prices, litellm }) => {
            let sources = [genai_prices.as_deref(), litellm.as_deref()];
            session::work(screen, context.yes, async |person| runtime.refresh_prices(sources, &person).await)?;
        }
        Some(Prices::Set { provider, model, input, output, cache_read, cache_write }) => {
            let provider = Provider::find(&provider, &settings, &runtime.home)?;
            let rates = [
                ("input", Some(input)),
                ("output", Some(output)),
                ("cacheRead", cache_read),
                ("cacheWrite", cache_write),
            ];
            if rates.iter().any(|(_, rate)| rate.is_some_and(|rate| Usd::from_dollars(rate).is_none())) {
                return Err(Problem::usage("a price is a number of dollars, 0 or more"));
            }
            let rates = rates.map(|(class, rate)| {
                (format!("providers.{}.models.{model}.{class}PerMTok", provider.id()), json!(rate))
            });
            runtime.home.change_settings(&rates.each_ref().map(|(key, rate)| (key.as_str(), rate.clone())))?;
            return Ok(screen.done(format_args!("{model} now costs ${input} in and ${output} out, a million tokens.")));
        }
        Some(Prices::List { provider }) => {
            let (id, catalogue) =
                (Provider::find(&provider, &settings, &runtime.home)?.id().to_owned(), runtime.catalogue()?);
            let own = settings.providers.get(&id).cloned().unwrap_or_default().models;
            let names: std::collections::BTreeSet<_> =
                catalogue.models(&id).into_iter().chain(own.keys().map(String::as_str)).collect();
            let priced = |name| {
                Some((
                    name,
                    listing(&catalogue, &id, name, &own.get(name).cloned().unwrap_or_default(), false).ok()?.price,
                ))
            };
            let prices: std::collections::BTreeMap<&str, _> = names.into_iter().filter_map(priced).collect();
            let rows = prices.iter().map(|(name, price)| {
                let [input, cached, output] =
                    [price.rates.input, price.rates.cache_read, price.rates.output].map(|rate| rate.to_string());
                [(*name).to_owned(), input, cached, output]
            });
            return Ok(
                screen.data(&prices, |out| out.table(["MODEL", "INPUT", "CACHED", "OUTPUT (a million tokens)"], rows))
            );
        }
    }
    let date = runtime.catalogue()?.date();
    Ok(screen.data(&json!({ "prices_date": date }), |out| out.line(PLAIN, age_of(date))))
}

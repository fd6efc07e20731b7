//! Reports on what was spent.

use jiff::civil::Date;
use serde::Serialize;
use xr_protocol::{Result, Tokens, Usd};

use crate::database::count;
use crate::{Store, ledger};

/// What counts against the caps now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub today: Usd,
    pub month: Usd,
    pub held: Usd,
}

#[derive(Clone, Copy, Debug)]
pub enum Grouping {
    Day,
    Model,
    Workspace,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Spend {
    pub name: String,
    pub requests: u64,
    pub cost_usd: Usd,
    pub estimated_usd: Usd,
    pub cache_saved_usd: Usd,
    pub tokens: Tokens,
}

impl Store {
    pub fn standing(&self, today: Date) -> Result<Standing> {
        let position = self.read(|sql| ledger::position(sql, None, today))?;
        Ok(Standing { today: position.spent.day, month: position.spent.month, held: position.held.month })
    }

    /// Days in order; models and workspaces dearest first.
    pub fn spend(&self, grouping: Grouping, since: Option<Date>) -> Result<Vec<Spend>> {
        let (name, order) = match grouping {
            Grouping::Day => ("day", "1"),
            Grouping::Model => ("model", "3 DESC, 1"),
            Grouping::Workspace => ("workspace", "3 DESC, 1"),
        };
        self.read(|sql| {
            let mut select = sql.prepare(&format!(
                "SELECT {name}, sum(requests), sum(cost), sum(estimated), sum(saved), sum(input), sum(cached), sum(output)
                 FROM spend WHERE day >= ? GROUP BY 1 ORDER BY {order}"
            ))?;
            let rows = select.query_map([since.map(|day| day.to_string()).unwrap_or_default()], |row| {
                let usd = |column| count(row, column).map(Usd::from_units);
                Ok(Spend {
                    name: row.get(0)?,
                    requests: count(row, 1)?,
                    cost_usd: usd(2)?,
                    estimated_usd: usd(3)?,
                    cache_saved_usd: usd(4)?,
                    tokens: Tokens { input: count(row, 5)?, cached: count(row, 6)?, output: count(row, 7)? },
                })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }
}

//! The table of prices. It is sorted text, so a look-up reads a dozen lines and start-up reads none.

use std::borrow::Cow;

use jiff::civil::Date;

use super::{Price, row};
use crate::Preset;

/// The first line is this, a tab, and the day on which the table was compiled.
pub(super) const HEADER: &str = "# xr prices 1";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    pub price: Price,
    pub context_window: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub reasoning: Option<bool>,
    pub vision: Option<bool>,
}

#[derive(Debug, thiserror::Error)]
pub enum CatalogueError {
    #[error("this is not a table of prices that this version of xr can read")]
    Header,
    #[error("the table of prices is cut short")]
    Cut,
    #[error("the {name} catalogue is not in the expected format: {cause}")]
    Unreadable {
        name: &'static str,
        #[source]
        cause: serde_json::Error,
    },
    #[error("the {name} catalogue has no prices for any provider that xr knows")]
    Empty { name: &'static str },
}

#[derive(Clone, Debug)]
pub struct Catalogue {
    text: Cow<'static, str>,
}

impl Catalogue {
    pub fn built_in() -> Self {
        Self { text: Cow::Borrowed(include_str!("../../data/prices.tsv")) }
    }

    /// Takes what [`Catalogue::compile`] gave. Only its two ends are checked: a damaged row is a model with no price.
    pub fn parse(text: impl Into<String>) -> Result<Self, CatalogueError> {
        let catalogue = Self { text: Cow::Owned(text.into()) };
        catalogue.stated_date().ok_or(CatalogueError::Header)?;
        if catalogue.text.ends_with('\n') { Ok(catalogue) } else { Err(CatalogueError::Cut) }
    }

    /// The day on which it was compiled.
    pub fn date(&self) -> Date {
        self.stated_date().unwrap_or(Date::MIN)
    }

    /// The listing in force on `today`. The model's name must match in all but case.
    pub fn lookup(&self, provider: &str, model: &str, today: Date) -> Option<Listing> {
        let provider = Preset::find(provider)?.id;
        let key = format!("{provider}\t{}\t", model.to_ascii_lowercase());
        let today = today.to_string();
        let rows = self.rows_from(&key).map_while(|line| line.strip_prefix(key.as_str())?.split_once('\t'));
        let (_, columns) = rows.take_while(|(from, _)| *from <= today.as_str()).last()?;
        row::parse(columns)
    }

    /// The names of a provider's models that have a price, in order.
    pub fn models(&self, provider: &str) -> Vec<&str> {
        let key = format!("{}\t", Preset::find(provider).map_or(provider, |preset| preset.id));
        let mut models: Vec<&str> =
            self.rows_from(&key).map_while(|line| line.strip_prefix(key.as_str())?.split('\t').next()).collect();
        models.dedup();
        models
    }

    fn stated_date(&self) -> Option<Date> {
        self.text.lines().next()?.strip_prefix(HEADER)?.strip_prefix('\t')?.parse().ok()
    }

    /// The lines from the first that sorts at or after `key`. The header sorts before every row.
    fn rows_from(&self, key: &str) -> std::str::Lines<'_> {
        let bytes = self.text.as_bytes();
        let (mut low, mut high) = (0_usize, bytes.len());
        while low < high {
            let middle = low.midpoint(high);
            let start = bytes[..middle].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            let end = bytes[middle..].iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |at| middle + at + 1);
            if bytes[start..end] < *key.as_bytes() {
                low = end;
            } else {
                high = start;
            }
        }
        self.text[low..].lines()
    }
}

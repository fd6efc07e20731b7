//! The table of prices in force, and refreshing it.

use std::sync::Arc;

use jiff::Zoned;
use xr_config::ModelSettings;
use xr_gate::{Person, Stop};
use xr_protocol::{Context, Problem, Result};
use xr_providers::{Catalogue, GENAI_PRICES_URL, LITELLM_URL, Listing, Price};

use crate::Runtime;

const FILE: &str = "prices.tsv";

impl Runtime {
    /// The built-in table, or a refreshed one that is no older.
    pub fn catalogue(&self) -> Result<Catalogue> {
        let built_in = Catalogue::built_in();
        let refreshed = self.home.read(FILE)?.map(Catalogue::parse).transpose().cannot(format_args!("read {FILE}"));
        let refreshed = refreshed.map_err(|problem| problem.hint("Run `xr prices refresh`."))?;
        Ok(refreshed.filter(|refreshed| refreshed.date() >= built_in.date()).unwrap_or(built_in))
    }

    /// `sources` are the addresses of the genai-prices and LiteLLM catalogues, where they are not the usual ones.
    pub async fn refresh_prices(&self, sources: [Option<&str>; 2], person: &Arc<Person>) -> Result<(), Stop> {
        let service = self.service(person);
        let genai = service.exchange(sources[0].unwrap_or(GENAI_PRICES_URL), None).await?;
        let litellm = service.exchange(sources[1].unwrap_or(LITELLM_URL), None).await?;
        let table = Catalogue::compile(&genai, &litellm, Zoned::now().date()).cannot("use the new prices")?;
        Ok(self.home.replace(FILE, &table)?)
    }
}

/// What is known of a model: the user's settings over the catalogue. Only a local model is free unless so declared.
pub fn listing(
    catalogue: &Catalogue,
    provider: &str,
    model: &str,
    own: &ModelSettings,
    local: bool,
) -> Result<Listing> {
    let listed = if local { Some(Listing::default()) } else { catalogue.lookup(provider, model, Zoned::now().date()) };
    let (read, write) = (own.cache_read_per_m_tok, own.cache_write_per_m_tok);
    let price = match (own.input_per_m_tok, own.output_per_m_tok, listed.as_ref().map(|listed| listed.price.clone())) {
        (Some(input), Some(output), listed) => {
            let Price { per_request, surcharge_percent, .. } = listed.unwrap_or_default();
            Some(Price { per_request, surcharge_percent, ..Price::flat(input, output, read, write) })
        }
        // Half a price would leave the other half free.
        (input, output, _) if local && input.or(output).is_some() => None,
        // The rest of the listed price stands, its dearer tiers included.
        (input, output, listed) => listed.map(|mut price| {
            let rates = &mut price.rates;
            let own = [
                (input, &mut rates.input),
                (output, &mut rates.output),
                (read, &mut rates.cache_read),
                (write, &mut rates.cache_write),
            ];
            own.into_iter().for_each(|(own, rate)| *rate = own.unwrap_or(*rate));
            price
        }),
    };
    let price = price.ok_or_else(|| {
        Problem::usage(format_args!("xr knows no price for {model} at {provider}, so it cannot keep to a cap"))
            .hint(format_args!("Set it, in dollars a million tokens: xr prices set {provider} {model} INPUT OUTPUT"))
    })?;
    let listed = listed.unwrap_or_default();
    Ok(Listing {
        price,
        context_window: own.context_window.or(listed.context_window),
        max_output_tokens: own.max_output_tokens.or(listed.max_output_tokens),
        ..listed
    })
}

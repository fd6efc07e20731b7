//! Regenerates the built-in table of prices, `data/prices.tsv`, from local copies of its two sources.

use std::error::Error;
use std::{env, fs};

use xr_providers::Catalogue;

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/data/prices.tsv");

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [genai_prices, litellm, date] = arguments.as_slice() else {
        return Err("usage: compile_prices GENAI_PRICES_JSON LITELLM_JSON YYYY-MM-DD".into());
    };
    let table = Catalogue::compile(&fs::read_to_string(genai_prices)?, &fs::read_to_string(litellm)?, date.parse()?)?;
    fs::write(TABLE, &table)?;
    println!("wrote {} rows to {TABLE}", table.lines().count() - 1);
    Ok(())
}

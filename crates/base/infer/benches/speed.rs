//! Tokens a second for a model on disk: `cargo bench -p xr-infer --features engine -- MODEL`.

use std::error::Error;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use xr_infer::{Hub, Model};
use xr_protocol::{Message, Prompt};

const ROUNDS: usize = 3;
const REPLY_TOKENS: u64 = 64;

fn main() -> Result<(), Box<dyn Error>> {
    // `cargo test --all-targets` starts benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let spec = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let spec = spec.unwrap_or_else(|| "HuggingFaceTB/SmolLM2-1.7B-Instruct".into());
    let located = Hub::from_env().locate(&spec)?.ok_or(format!("Download {spec} first, by running xr with it."))?;
    let cancel = AtomicBool::new(false);
    let start = Instant::now();
    let mut model = Model::load(&located, Path::new(env!("CARGO_TARGET_TMPDIR")), &cancel, |_| {})?;
    let mut timed = |prompt: &Prompt, limit| {
        let start = Instant::now();
        let usage = model.generate(prompt, limit, &cancel, |_| {})?.usage.unwrap_or_default();
        Ok::<_, xr_infer::Error>((usage, start.elapsed().as_secs_f64()))
    };
    timed(&Prompt { messages: vec![Message::user("Hello")], ..Prompt::default() }, 1)?;
    println!("load to first token: {:.2} s", start.elapsed().as_secs_f64());

    let task = "The quick brown fox jumps over the lazy dog. ".repeat(50) + "Write a long story about a lighthouse.";
    for round in 0..ROUNDS {
        // A new system text defeats the cache.
        let prompt = Prompt { system: round.to_string(), messages: vec![Message::user(&task)], ..Prompt::default() };
        let (read, reading) = timed(&prompt, 1)?;
        let (written, writing) = timed(&prompt, REPLY_TOKENS)?;
        let (read, written) = (read.input - read.cache_read, written.output);
        let (read_rate, write_rate) = (read as f64 / reading, written as f64 / writing);
        println!("prompt: {read} tokens at {read_rate:.0}/s; reply: {written} tokens at {write_rate:.1}/s");
    }
    Ok(())
}

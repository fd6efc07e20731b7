//! Bad files give errors, never panics.

use std::fs;

use super::tiny::{NEVER, Tiny, prompt, random_byte};
use crate::{Error, Model};

#[test]
fn a_gguf_that_is_cut_or_altered_does_not_panic() {
    let tiny = Tiny::new("llama");
    let located = tiny.gguf();
    let whole = fs::read(located.path()).unwrap();
    let run = |bytes: &[u8]| {
        fs::write(located.path(), bytes).unwrap();
        tiny.load(&located).and_then(|mut model| model.generate(&prompt("Hi"), 2, &NEVER, |_| {}))
    };
    run(&whole).unwrap();
    for length in [0, 3, 30, 3000, whole.len() / 2, whole.len() - 40] {
        assert!(matches!(run(&whole[..length]), Err(Error::Unusable { .. })), "cut at {length}");
    }

    let altered = |index: usize, byte| [&whole[..index], &[byte], &whole[index + 1..]].concat();
    let alignment = whole.windows(9).position(|bytes| bytes == b"alignment").unwrap() + 9 + 4;
    assert!(run(&altered(alignment, 0)).unwrap_err().to_string().contains("alignment"));

    const HEADER_BYTES: usize = 6000;
    let mut seed = 3;
    let outcomes = (0..HEADER_BYTES).step_by(37).map(|index| run(&altered(index, random_byte(&mut seed))));
    assert!(outcomes.filter(Result::is_err).count() > 50);
}

#[test]
fn weights_are_quantised_once_and_again_if_the_cached_file_is_damaged() {
    let tiny = Tiny::new("qwen3");
    let located = tiny.safetensors();
    let converts = || {
        let mut last = None;
        Model::load(&located, &tiny.cache(), &NEVER, |progress| last = Some(progress)).unwrap();
        last.is_some_and(|progress| progress.done == progress.total)
    };
    assert!(converts() && !converts());
    for entry in fs::read_dir(tiny.cache()).unwrap() {
        fs::write(entry.unwrap().path(), "GGUF").unwrap();
    }
    assert!(converts() && !converts());
}

#[test]
fn an_unusable_cache_folder_or_architecture_is_named() {
    let tiny = Tiny::new("llama");
    let located = tiny.safetensors();
    let config = tiny.folder.path().join("config.json");
    assert!(matches!(Model::load(&located, &config, &NEVER, |_| {}), Err(Error::Io { path, .. }) if path == config));
    fs::write(config, r#"{"model_type": "gemma3"}"#).unwrap();
    assert!(located.info().unwrap_err().to_string().contains("`gemma3`"));
}

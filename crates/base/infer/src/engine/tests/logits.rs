//! The arithmetic, against an independent implementation: see `make_reference.py`.

use std::sync::atomic::AtomicBool;

use super::tiny::{FAMILIES, NEVER, Tiny, reference};
use crate::engine::source::Source;
use crate::engine::transformer::Transformer;
use crate::{Error, Format, Located};

fn tokens() -> Vec<u32> {
    (0..150).map(|index| (index * index + 7 * index) % 251).collect()
}

fn transformer(tiny: &Tiny, located: &Located) -> Transformer {
    let source = Source::open(located).unwrap();
    let shape = source.shape().unwrap();
    source.transformer(shape, &tiny.cache(), &NEVER, &mut |_| {}).unwrap()
}

#[test]
fn both_families_in_both_formats_give_the_reference_logits() {
    for family in FAMILIES {
        let tiny = Tiny::new(family);
        for located in [tiny.safetensors(), tiny.gguf()] {
            // The logits spread over about ±3. The bfloat16 cache moves them a little, and Q8_0 weights more.
            let is_quantised = family == "qwen3" && located.format == Format::Safetensors;
            let tolerance = if is_quantised { 0.15 } else { 0.03 };
            let mut transformer = transformer(&tiny, &located);
            for (length, expected) in reference(family)["logits"].as_object().unwrap() {
                transformer.keep_shared_start(&[]);
                let logits = transformer.read(&tokens()[..length.parse().unwrap()], &NEVER).unwrap();
                for (logit, expected) in logits.iter().zip(expected.as_array().unwrap()) {
                    let error = (f64::from(*logit) - expected.as_f64().unwrap()).abs();
                    assert!(error < tolerance, "{family} {:?} after {length} tokens: off by {error}", located.format);
                }
            }
        }
    }
}

#[test]
fn the_logits_do_not_depend_on_how_the_cache_was_filled() {
    let (tiny, tokens) = (Tiny::new("qwen3"), tokens());
    let mut transformer = transformer(&tiny, &tiny.safetensors());
    let in_one_go = transformer.read(&tokens, &NEVER).unwrap();

    assert_eq!(transformer.keep_shared_start(&[&tokens[..60], &[255; 2]].concat()), 60);
    transformer.read(&[255; 140], &NEVER).unwrap();
    assert_eq!(transformer.keep_shared_start(&tokens), 60);
    assert!(matches!(transformer.read(&tokens[60..], &AtomicBool::new(true)), Err(Error::Cancelled)));
    let one_by_one = tokens[60..].iter().map(|token| transformer.read(&[*token], &NEVER).unwrap()).collect::<Vec<_>>();
    assert_eq!(one_by_one.last(), Some(&in_one_go));
}

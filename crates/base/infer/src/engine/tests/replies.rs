//! What comes out of the decoding loop.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use xr_protocol::{Delta, Finish, Message, Reply};

use super::prompts::chat;
use super::tiny::{FAMILIES, NEVER, Tiny, prompt, random_byte};
use crate::Error;
use crate::engine::chat::Chat;
use crate::engine::grammar::Grammars;
use crate::engine::labelled::read_call;
use crate::engine::reply::ReplyReader;

/// Decodes with `logits` in place of a model. `None` if the reply has not ended after 300 steps.
fn decode(chat: &Chat, finish: Finish, mut logits: impl FnMut(usize) -> Vec<f32>) -> Option<Reply> {
    let mut constraint = Grammars::new(chat).unwrap().constrain(&prompt("").tools).unwrap();
    let (mut reader, mut streamed, mut count) = (ReplyReader::new(chat, true), String::new(), 0);
    while !constraint.is_complete() {
        for token in constraint.advance(&logits(count)).unwrap() {
            streamed.extend(reader.push(token));
            count += 1;
        }
        if count > 300 {
            return None;
        }
    }
    let reply = reader.into_reply(&finish, 0).unwrap();
    assert_eq!(streamed, reply.text);
    Some(reply)
}

fn dictate(chat: &Chat, finish: Finish, text: &str) -> Reply {
    let tokens = chat.vocabulary.encode(&format!("{text}<|im_end|>")).unwrap();
    decode(chat, finish, |count| (0..272).map(|id| f32::from(tokens.get(count) == Some(&id))).collect()).unwrap()
}

#[test]
fn random_scores_give_only_calls_that_match_the_schema() {
    let mut seed = 7;
    for chat in FAMILIES.map(chat) {
        let mut noise = |_| (0..272).map(|_| f32::from(random_byte(&mut seed))).collect();
        let replies = (0..60).filter_map(|_| decode(&chat, Finish::Complete, &mut noise));
        let calls: Vec<_> = replies.flat_map(|reply| reply.calls).collect();
        assert!(calls.len() >= 5, "only {} calls", calls.len());
        for call in calls {
            let mut arguments: serde_json::Map<String, Value> = serde_json::from_str(&call.arguments).unwrap();
            assert_eq!(call.name, "paint");
            assert!(arguments.remove("colour").is_some_and(|colour| colour == "red" || colour == "green"));
            assert!(arguments.remove("coats").is_none_or(|coats| matches!(coats.as_u64(), Some(1..=3))));
            assert!(arguments.is_empty());
        }
    }
}

#[test]
fn tagged_calls_may_follow_text_and_are_dropped_from_a_cut_reply() {
    let call = |colour| {
        format!("<tool_call>\n{{\"name\": \"paint\", \"arguments\": {{\"colour\": \"{colour}\"}}}}\n</tool_call>")
    };
    let (chat, text) = (chat("qwen3"), format!("Voilà 🎨\n{}\n{}", call("red"), call("green")));
    let reply = dictate(&chat, Finish::Complete, &text);
    assert_eq!(reply.text, "Voilà 🎨");
    let arguments: Vec<_> = reply.calls.iter().map(|call| &call.arguments).collect();
    assert_eq!(arguments, [r#"{"colour":"red"}"#, r#"{"colour":"green"}"#]);
    assert_ne!(reply.calls[0].id, reply.calls[1].id);
    assert_eq!(dictate(&chat, Finish::Truncated, &text).calls, []);
}

#[test]
fn a_labelled_answer_is_streamed_without_its_label() {
    let reply = dictate(&chat("llama"), Finish::Complete, "Answer: Voilà\n\nAction: none\n");
    assert_eq!((reply.text.as_str(), reply.calls), ("Voilà\n\nAction: none", Vec::new()));
}

#[test]
fn a_labelled_call_becomes_json() {
    let reply = dictate(&chat("llama"), Finish::Complete, r#"Action: paint(colour="red", coats=2)"#);
    assert_eq!((reply.text.as_str(), reply.calls[0].arguments.as_str()), ("", r#"{"colour":"red","coats":2}"#));

    let awkward = read_call(r#"f(a="x=1, y=\")", b=[1, {"c": null}])"#).unwrap();
    assert_eq!(awkward, ("f".into(), json!({"a": "x=1, y=\")", "b": [1, {"c": null}]})));
}

#[test]
fn the_limit_the_window_and_cancellation_end_a_reply_and_the_cache_is_reused() {
    let tiny = Tiny::new("llama");
    let mut model = tiny.load(&tiny.gguf()).unwrap();
    let mut prompt = prompt("Hello");
    let cut = model.generate(&prompt, 3, &NEVER, |_| {}).unwrap();
    let usage = cut.usage.unwrap();
    assert_eq!((cut.finish, cut.reply.calls), (Finish::Truncated, Vec::new()));
    assert_eq!((usage.input, usage.cache_read, usage.output), (model.count(&prompt).unwrap(), 0, 3));
    assert_eq!(model.generate(&prompt, 3, &NEVER, |_| {}).unwrap().usage.unwrap().cache_read, usage.input - 1);

    prompt.tools.clear();
    let (cancel, mut deltas) = (AtomicBool::new(false), Vec::<Delta>::new());
    let cancelled = model.generate(&prompt, 500, &cancel, |delta| {
        deltas.push(delta);
        cancel.store(true, Ordering::Relaxed);
    });
    assert!(matches!(cancelled, Err(Error::Cancelled)) && deltas.len() == 1);

    prompt.messages.push(Message::user("x".repeat(2048)));
    let too_long = model.generate(&prompt, 1, &NEVER, |_| {});
    assert!(matches!(too_long, Err(Error::PromptTooLong { window: 2048, .. })));
}

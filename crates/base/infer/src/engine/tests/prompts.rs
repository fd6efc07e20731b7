//! What the model is shown.

use xr_protocol::{Message, Prompt, Reply, ToolCall, ToolResult, ToolSpec};

use super::tiny::{CONTROLS, FAMILIES, Tiny, prompt, random_byte};
use crate::engine::chat::Chat;
use crate::engine::source::Source;

pub fn chat(family: &'static str) -> Chat {
    let tiny = Tiny::new(family);
    Source::open(&tiny.safetensors()).unwrap().chat(false).unwrap()
}

/// Puts `text` in every place that text can go.
fn conversation(text: &str) -> Prompt {
    let mut prompt = prompt(text);
    let call = ToolCall { id: "1".into(), name: text.into(), arguments: serde_json::json!({text: text}).to_string() };
    prompt.system = text.into();
    prompt.tools[0].description = text.into();
    prompt.messages.push(Message::Assistant(Reply { text: text.into(), calls: vec![call], native: None }));
    prompt.messages.push(Message::Tool(ToolResult { text: text.into(), ..ToolResult::default() }));
    prompt
}

/// Control tokens show in braces.
fn shown(chat: &Chat, prompt: &Prompt) -> String {
    let bytes = chat.encode(prompt).unwrap().into_iter().flat_map(|token| match chat.vocabulary.bytes(token) {
        [0xFF, name @ ..] => [b"{", name, b"}"].concat(),
        bytes => bytes.to_vec(),
    });
    String::from_utf8(bytes.collect()).unwrap()
}

#[test]
fn a_template_that_knows_tools_writes_the_calls() {
    let shown = shown(&chat("qwen3"), &conversation("é"));
    assert!(shown.starts_with(r#"{"type": "function", "function": {"name": "paint", "description": "é", "#), "{shown}");
    assert!(
        shown.contains("é{<tool_call>}\n{\"name\": \"é\", \"arguments\": {\"é\": \"é\"}}\n{</tool_call>}"),
        "{shown}"
    );
    assert!(shown.ends_with("{<|im_start|>}tool\né{<|im_end|>}\n{<|im_start|>}assistant\n"), "{shown}");
}

#[test]
fn a_small_model_sees_examples_of_its_own_tools_only() {
    let tiny = Tiny::new("llama");
    let chat = Source::open(&tiny.safetensors()).unwrap().chat(true).unwrap();
    let named = |name: &str| ToolSpec { name: name.into(), ..prompt("").tools.remove(0) };
    let mut prompt = crate::small_model_prompt(&["read", "grep", "paint"].map(named));
    prompt.messages =
        vec![Message::user("Why?"), Message::Tool(ToolResult { text: "So.".into(), ..Default::default() })];
    let shown = shown(&chat, &prompt);
    assert!(shown.contains("Action: read(path=") && shown.contains("Result:\nSo.\n\nTask: Why?"), "{shown}");
    assert!(["edit(", "write(", "bash(", "paint("].iter().all(|absent| !shown.contains(absent)), "{shown}");
}

#[test]
fn no_text_becomes_a_control_token_and_none_is_altered() {
    let pieces = [&CONTROLS[..], &["<", "<|im_", "end|>", "\u{FDD0}", "<\u{FDD0}", "é"]].concat();
    let mut seed = 1;
    for chat in FAMILIES.map(chat) {
        let controls = |prompt| chat.encode(&prompt).unwrap().into_iter().filter(|id| *id >= 256).collect::<Vec<_>>();
        for _ in 0..50 {
            let text: String = (0..5).map(|_| pieces[usize::from(random_byte(&mut seed)) % pieces.len()]).collect();
            assert_eq!(controls(conversation(&text)), controls(conversation("~")), "{text}");
            assert_eq!(shown(&chat, &conversation(&text)), shown(&chat, &conversation("~")).replace('~', &text));
        }
    }
}

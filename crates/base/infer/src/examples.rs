//! Worked exchanges for small models, which imitate far better than they follow instructions.
//!
//! Their order and wording were tuned on SmolLM2-1.7B. Run `scripts/eval-builtin` after any change.

use serde_json::{Value, json};
use xr_protocol::{Message, Reply, ToolCall, ToolResult, ToolSpec};

/// A tool's name, its arguments, and its result.
type Step = (&'static str, Value, String);

/// Leaves out each exchange that uses a tool which is not in `tools`.
pub fn examples(tools: &[ToolSpec]) -> Vec<Message> {
    let bash = |command: &str, output: &str| vec![("bash", json!({"command": command}), output.into())];
    let read = |path: &str, text: &str| -> Step { ("read", json!({"path": path}), text.into()) };
    let change = |path: &str, text: &str, old: &str, new: &str| {
        let edit = json!({"path": path, "old_string": old, "new_string": new});
        vec![read(path, text), ("edit", edit, format!("Edited {path}."))]
    };
    let exchanges: [(&str, Vec<Step>, &str); 9] = [
        ("Copy cat.png to pet.png.", bash("cp cat.png pet.png", "(no output)"), "I copied cat.png to pet.png."),
        (
            "Change the speed in game.cfg to 3.",
            change("game.cfg", "lives = 5\nspeed = 1", "speed = 1", "speed = 3"),
            "The speed is now 3.",
        ),
        ("How many words are in essay.md?", bash("wc -w essay.md", "250 essay.md"), "essay.md has 250 words."),
        (
            "In page.yml, set the language to French.",
            change("page.yml", "title: Home\nlang: en\ndraft: no", "lang: en", "lang: fr"),
            "The language is now French.",
        ),
        (
            "What is the value of font_size?",
            vec![("grep", json!({"pattern": "font_size"}), "ui/style.yml:7:font_size: 14".into())],
            "font_size is 14, in ui/style.yml.",
        ),
        (
            "Make a file docs/todo.md that reminds me to buy milk.",
            vec![(
                "write",
                json!({"path": "docs/todo.md", "content": "Buy milk\n"}),
                "Wrote docs/todo.md (1 line).".into(),
            )],
            "I created docs/todo.md.",
        ),
        ("Which files are here?", bash("ls", "cat.png\ngame.cfg"), "There are cat.png and game.cfg."),
        (
            "Set the volume to 8 in audio.json.",
            change("audio.json", "{\n  \"volume\": 2,\n  \"muted\": false\n}", "\"volume\": 2", "\"volume\": 8"),
            "The volume is now 8.",
        ),
        (
            "Which genre does book.yml name?",
            vec![read("book.yml", "title: Tides\ngenre: poetry\npages: 90")],
            "The genre is poetry.",
        ),
    ];

    let is_offered = |(name, ..): &Step| tools.iter().any(|tool| tool.name == *name);
    let mut messages = Vec::new();
    for (task, steps, answer) in exchanges.into_iter().filter(|(_, steps, _)| steps.iter().all(is_offered)) {
        messages.push(Message::user(task));
        for (name, arguments, text) in steps {
            let call_id = format!("example{}", messages.len());
            let call = ToolCall { id: call_id.clone(), name: name.into(), arguments: arguments.to_string() };
            messages.push(Message::Assistant(Reply { calls: vec![call], ..Reply::default() }));
            messages.push(Message::Tool(ToolResult { call_id, name: name.into(), text, ..ToolResult::default() }));
        }
        messages.push(Message::Assistant(Reply { text: answer.into(), ..Reply::default() }));
    }
    messages
}

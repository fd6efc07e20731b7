use std::path::Path;
use std::sync::atomic::AtomicBool;

use xr_infer::{Hub, Model};
use xr_protocol::{Delta, Finish, Message, Prompt};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[tokio::test]
#[ignore = "needs SmolLM2-135M-Instruct, a 271 MB download"]
async fn a_real_model_answers_and_reuses_its_cache() {
    let hub = Hub::from_env();
    let located = match hub.locate(MODEL).unwrap() {
        Some(located) => located,
        None => hub.plan(&crate::download::client(), MODEL).await.unwrap().fetch(|_| {}).await.unwrap(),
    };
    let cancel = AtomicBool::new(false);
    let mut model = Model::load(&located, Path::new(env!("CARGO_TARGET_TMPDIR")), &cancel, |_| {}).unwrap();
    assert!(model.is_small() && model.context_window() == 8192);

    let mut prompt = Prompt { messages: vec![Message::user("What is the capital of France?")], ..Prompt::default() };
    let mut streamed = String::new();
    let first = model.generate(&prompt, 60, &cancel, |(Delta::Text(text) | Delta::Reasoning(text))| streamed += &text);
    let first = first.unwrap();
    assert!(streamed.contains("Paris") && streamed == first.reply.text, "{streamed}");
    assert_eq!(first.finish, Finish::Complete);

    prompt.messages.extend([Message::Assistant(first.reply), Message::user("What is the capital of Italy?")]);
    let second = model.generate(&prompt, 20, &cancel, |_| {}).unwrap();
    assert!(second.reply.text.contains("Rome"), "{}", second.reply.text);
    // Everything is reused but the token that ended the first reply, which the model never read.
    assert_eq!(second.usage.unwrap().cache_read, first.usage.unwrap().total() - 1);
}

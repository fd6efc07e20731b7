//! A loaded model, and the loop that decodes one reply.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use xr_protocol::{Completion, Delta, Finish, Prompt, Usage};

use super::chat::Chat;
use super::grammar::Grammars;
use super::reply::ReplyReader;
use super::shape::Shape;
use super::source::Source;
use super::transformer::Transformer;
use crate::{Error, Located, Progress, Result};

/// Models allow more, but on a CPU the memory and the time would be out of proportion.
const MAX_CONTEXT_WINDOW: usize = 32_768;
/// Counted without embeddings. This puts 1.7B models below the line, and 3B models above it.
const SMALL_BELOW_PARAMETERS: u64 = 2_500_000_000;

/// What a model's header says about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModelInfo {
    /// In tokens, for the prompt and the reply together.
    pub context_window: u64,
    /// Whether it should get [`small_model_prompt`](crate::small_model_prompt).
    pub is_small: bool,
}

impl ModelInfo {
    fn of(shape: &Shape) -> Self {
        Self {
            context_window: shape.context.min(MAX_CONTEXT_WINDOW) as u64,
            is_small: shape.layer_parameters() < SMALL_BELOW_PARAMETERS,
        }
    }
}

impl Located {
    /// Reads the header only.
    pub fn info(&self) -> Result<ModelInfo> {
        Ok(ModelInfo::of(&Source::open(self)?.shape()?))
    }
}

/// Every method blocks.
pub struct Model {
    info: ModelInfo,
    chat: Chat,
    grammars: Grammars,
    transformer: Transformer,
}

impl Model {
    /// Safetensors are quantised into `cache_dir` the first time, and only then is `progress` called.
    pub fn load(
        located: &Located,
        cache_dir: &Path,
        cancel: &AtomicBool,
        mut progress: impl FnMut(Progress),
    ) -> Result<Self> {
        let mut source = Source::open(located)?;
        let shape = source.shape()?;
        let info = ModelInfo::of(&shape);
        let chat = source.chat(info.is_small)?;
        let grammars = Grammars::new(&chat)?;
        let transformer = source.transformer(shape, cache_dir, cancel, &mut progress)?;
        Ok(Self { info, chat, grammars, transformer })
    }

    pub fn context_window(&self) -> u64 {
        self.info.context_window
    }

    pub fn is_small(&self) -> bool {
        self.info.is_small
    }

    /// Exactly the input tokens that `generate` would report.
    pub fn count(&self, prompt: &Prompt) -> Result<u64> {
        Ok(self.chat.encode(prompt)?.len() as u64)
    }

    /// Decodes one reply, reusing the work on whatever start `prompt` shares with the last one.
    ///
    /// Fails with [`Error::Cancelled`] soon after `cancel` is set, and the model stays usable.
    pub fn generate(
        &mut self,
        prompt: &Prompt,
        max_output_tokens: u64,
        cancel: &AtomicBool,
        mut on_delta: impl FnMut(Delta),
    ) -> Result<Completion> {
        let mut unread = self.chat.encode(prompt)?;
        let (input, window) = (unread.len() as u64, self.info.context_window);
        if input >= window {
            return Err(Error::PromptTooLong { tokens: input, window });
        }
        let limit = max_output_tokens.min(window - input);
        let mut constraint = self.grammars.constrain(&prompt.tools)?;
        let mut reader = ReplyReader::new(&self.chat, !prompt.tools.is_empty());
        let cache_read = self.transformer.keep_shared_start(&unread);
        unread.drain(..cache_read);

        let mut output = 0;
        let finish = loop {
            if output == limit {
                break Finish::Truncated;
            }
            let logits = self.transformer.read(&unread, cancel)?;
            unread = constraint.advance(&logits)?;
            let room = usize::try_from(limit - output).unwrap_or(usize::MAX);
            for &token in unread.iter().take(room) {
                output += 1;
                reader.push(token).into_iter().map(Delta::Text).for_each(&mut on_delta);
            }
            if constraint.is_complete() && unread.len() <= room {
                break Finish::Complete;
            }
        };

        let reply = reader.into_reply(&finish, prompt.messages.len())?;
        let usage = Usage { input, cache_read: cache_read as u64, output, ..Usage::default() };
        Ok(Completion { reply, finish, usage: Some(usage), stated_cost: None })
    }
}

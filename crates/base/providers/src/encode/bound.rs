//! How many input tokens a stretch of a request can become, at most and at least.

use xr_protocol::{Image, Usage};

use super::turn::{Part, Turn};
use crate::Profile;

/// Prose and code come to three or four bytes a token.
const MOST_BYTES_PER_TOKEN: u64 = 8;
/// Covers a chat template that writes a finished turn differently from the turn in progress.
const REPORT_MARGIN: u64 = 256;

/// What the length of the JSON does not tell. Apart from these, no byte is more than one token.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    image_bytes: u64,
    /// Images, and reasoning that travels encrypted.
    unseen_tokens: u64,
    /// Bytes that the model is certain to read.
    text_bytes: u64,
}

impl Size {
    /// A run of one space or mark counts once, since a tokenizer can take a very long one whole.
    pub(super) fn add_text(&mut self, text: &str) {
        let pairs = text.bytes().zip(text.bytes().skip(1));
        self.text_bytes += pairs.filter(|(before, byte)| before != byte || byte.is_ascii_alphanumeric()).count() as u64;
    }

    pub(super) fn add_turn(&mut self, turn: &Turn, profile: &Profile) {
        match turn {
            Turn::User(message) => self.add_content(&message.text, &message.images, profile),
            Turn::Results(answers) => {
                for answer in answers {
                    self.add_content(&answer.result.text, &answer.result.images, profile);
                }
            }
            Turn::Assistant { parts, reasoning_tokens } => {
                self.unseen_tokens = self.unseen_tokens.saturating_add(*reasoning_tokens);
                for part in parts {
                    match part {
                        // A chat template may drop an earlier turn's thinking.
                        Part::Text { text, .. } => self.add_text(text.rsplit("</think>").next().unwrap_or_default()),
                        Part::Call(call) => self.add_text(&call.arguments),
                        Part::Opaque(_) => {}
                    }
                }
            }
        }
    }

    fn add_content(&mut self, text: &str, images: &[Image], profile: &Profile) {
        self.add_text(text);
        for image in images {
            self.image_bytes += image.base64.len() as u64;
            self.unseen_tokens = self.unseen_tokens.saturating_add(profile.image_tokens);
        }
    }

    pub(super) fn most_tokens(&self, json_bytes: usize) -> u64 {
        (json_bytes as u64).saturating_sub(self.image_bytes).saturating_add(self.unseen_tokens)
    }

    pub(super) fn least_tokens(&self) -> u64 {
        self.text_bytes / MOST_BYTES_PER_TOKEN
    }
}

/// What the provider counted for an earlier request, which every later one extends.
#[derive(Clone, Copy, Debug)]
pub(super) struct Report {
    pub(super) usage: Usage,
    pub(super) most_tokens: u64,
}

impl Report {
    pub(super) fn bound(&self, most_tokens_now: u64) -> u64 {
        let appended = most_tokens_now.saturating_sub(self.most_tokens);
        self.usage.total().saturating_add(appended).saturating_add(REPORT_MARGIN)
    }
}

//! Text to tokens and back, such that only a chat template can produce a control token.
//!
//! Before text enters the template, [`Vocabulary::guard`] puts a mark after each character that could open a control
//! token. [`Vocabulary::encode`] finds the control tokens, which the marks have broken everywhere else, and removes the
//! marks again. The model sees the text unchanged.

use std::collections::BTreeSet;

use llguidance::toktrie::{TokRxInfo, TokTrie, TokenizerEnv};
use tokenizers::{AddedVocabulary, Tokenizer};

use crate::{Error, Result};

/// A noncharacter, which Unicode sets aside for a program's own use.
const MARK: char = '\u{FDD0}';
/// A model's declared end token is often not the one that ends a turn.
const TURN_ENDS: [&str; 4] = ["<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|endoftext|>"];
const MAX_TOKENS: u32 = 1 << 21;

pub struct Vocabulary {
    /// Knows no added tokens.
    plain: Tokenizer,
    /// Longest first.
    controls: Vec<(String, u32)>,
    openers: BTreeSet<char>,
    ends: Vec<u32>,
    trie: TokTrie,
    /// False where the tokenizer puts a space before every text.
    round_trips: bool,
}

impl Vocabulary {
    pub fn new(mut tokenizer: Tokenizer, eos: &str) -> Result<Self, String> {
        // Qwen3's `<tool_call>` and `<think>` are added tokens without being marked special.
        let added = tokenizer.get_added_tokens_decoder().into_iter().map(|(id, token)| (token.content, id));
        let is_control = |text: &str| text.chars().count() > 1 && !text.trim().is_empty();
        let mut controls: Vec<_> = added.filter(|(text, _)| is_control(text)).collect();
        controls.sort_by_key(|(text, id)| (std::cmp::Reverse(text.len()), *id));
        let is_end = |text: &str| text == eos || TURN_ENDS.contains(&text);
        let ends: Vec<_> = controls.iter().filter(|(text, _)| is_end(text)).map(|(_, id)| *id).collect();
        let first_end = *ends.first().ok_or("its tokenizer has no token that ends a turn")?;

        if tokenizer.get_vocab(true).values().any(|id| *id >= MAX_TOKENS) {
            return Err("its tokenizer has a token id that is out of range".into());
        }
        let json = serde_json::to_value(&tokenizer).map_err(|error| error.to_string())?;
        let mut bytes = llguidance::token_bytes_from_tokenizer_json(&json).map_err(|error| error.to_string())?;
        for (text, id) in &controls {
            let slot = bytes.get_mut(*id as usize).ok_or("its tokenizer's added tokens are inconsistent")?;
            *slot = [&[TokTrie::SPECIAL_TOKEN_MARKER], text.as_bytes()].concat();
        }
        let trie = TokTrie::from(&TokRxInfo::new(bytes.len() as u32, first_end), &bytes).with_eos_tokens(&ends);

        tokenizer.with_added_vocabulary(AddedVocabulary::new()).with_padding(None);
        tokenizer.with_truncation(None).map_err(|error| error.to_string())?;
        let round_trips = tokenizer.encode_fast("a", false).is_ok_and(|tokens| trie.decode(tokens.get_ids()) == b"a");
        let openers = controls.iter().filter_map(|(text, _)| text.chars().next()).collect();
        Ok(Self { plain: tokenizer, controls, openers, ends, trie, round_trips })
    }

    pub fn control(&self, text: &str) -> Option<u32> {
        self.controls.iter().find(|(control, _)| control == text).map(|(_, id)| *id)
    }

    pub fn is_end(&self, token: u32) -> bool {
        self.ends.contains(&token)
    }

    /// A control token's bytes begin with 0xFF, which no UTF-8 text holds.
    pub fn bytes(&self, token: u32) -> &[u8] {
        self.trie.token(token)
    }

    pub fn guard(&self, text: &str) -> String {
        text.chars().flat_map(|c| [Some(c), self.openers.contains(&c).then_some(MARK)]).flatten().collect()
    }

    /// Encodes a rendered template.
    pub fn encode(&self, rendered: &str) -> Result<Vec<u32>> {
        let (mut tokens, mut text, mut rest) = (Vec::new(), String::new(), rendered);
        while let Some(first) = rest.chars().next() {
            let after = &rest[first.len_utf8()..];
            if !self.openers.contains(&first) {
                text.push(first);
                rest = after;
            } else if let Some((control, id)) = self.controls.iter().find(|(control, _)| rest.starts_with(control)) {
                tokens.extend(self.encode_plain(&std::mem::take(&mut text))?);
                tokens.push(*id);
                rest = &rest[control.len()..];
            } else {
                text.push(first);
                rest = after.strip_prefix(MARK).unwrap_or(after);
            }
        }
        tokens.extend(self.encode_plain(&text)?);
        Ok(tokens)
    }

    fn encode_plain(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.plain.encode_fast(text, false).map_err(Error::inference)?;
        // Merges can spell a control token too, where it is also an ordinary entry of the vocabulary.
        let spelled_out = |token: &u32| match self.bytes(*token) {
            [TokTrie::SPECIAL_TOKEN_MARKER, text @ ..] => self.trie.greedy_tokenize(text),
            _ => vec![*token],
        };
        Ok(encoding.get_ids().iter().flat_map(spelled_out).collect())
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        let encoded = str::from_utf8(bytes).ok().filter(|_| self.round_trips).map(|text| self.encode_plain(text));
        encoded.and_then(Result::ok).unwrap_or_else(|| self.trie.greedy_tokenize(bytes))
    }

    fn tokenize_is_canonical(&self) -> bool {
        self.round_trips
    }
}

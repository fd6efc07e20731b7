//! The two ways in which a model is stored, brought to one set of parts.

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use candle_core::quantized::gguf_file;
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use serde_json::Value;
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::{byte_level::ByteLevel, digits::Digits, sequence::Sequence};

use super::chat::Chat;
use super::quantise::quantised;
use super::shape::Shape;
use super::template::Template;
use super::transformer::Transformer;
use super::vocabulary::Vocabulary;
use super::weights::Weights;
use crate::{Error, Format, Located, Progress, Result};

pub struct Source<'a> {
    located: &'a Located,
    /// Absent for safetensors, whose other parts are files beside the weights.
    gguf: Option<Weights>,
}

struct ChatParts {
    tokenizer: Tokenizer,
    template: Option<String>,
    bos: String,
    eos: String,
}

impl<'a> Source<'a> {
    pub fn open(located: &'a Located) -> Result<Self> {
        let gguf = (located.format == Format::Gguf).then(|| Weights::open(&located.weights)).transpose()?;
        Ok(Self { located, gguf })
    }

    pub fn shape(&self) -> Result<Shape> {
        let shape = match &self.gguf {
            Some(weights) => Shape::from_gguf(weights),
            None => Shape::from_config(&self.json("config.json")?),
        };
        shape.map_err(Error::unusable(self.located.path()))
    }

    pub fn chat(&mut self, is_small: bool) -> Result<Chat> {
        let unusable = Error::unusable(self.located.path());
        let ChatParts { tokenizer, template, bos, eos } = match &mut self.gguf {
            Some(weights) => gguf_chat_parts(weights).map_err(&unusable)?,
            None => self.folder_chat_parts()?,
        };
        let template = template.ok_or_else(|| unusable("it has no chat template, so it is no chat model".into()))?;
        let vocabulary = Vocabulary::new(tokenizer, &eos).map_err(&unusable)?;
        Ok(Chat::new(Template::new(template, bos, eos).map_err(&unusable)?, vocabulary, is_small))
    }

    pub fn transformer(
        self,
        shape: Shape,
        cache_dir: &Path,
        cancel: &AtomicBool,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Transformer> {
        if let Some(weights) = self.gguf {
            return Transformer::new(shape, &weights).map_err(Error::unusable(self.located.path()));
        }
        let mut load = || {
            let path = quantised(&self.located.weights, cache_dir, cancel, progress)?;
            let transformer = Weights::open(std::slice::from_ref(&path)).and_then(|weights| {
                Transformer::new(shape.clone(), &weights).map_err(Error::unusable(self.located.path()))
            });
            transformer.inspect_err(|_| drop(fs::remove_file(&path)))
        };
        // The cached file may be what is damaged. It is gone now, so a second failure is the model's own.
        load().or_else(|error| if matches!(error, Error::Unusable { .. }) { load() } else { Err(error) })
    }

    fn folder_chat_parts(&self) -> Result<ChatParts> {
        let path = self.located.path().with_file_name("tokenizer.json");
        let tokenizer = Tokenizer::from_file(&path).map_err(Error::unusable(&path))?;
        let config = self.json("tokenizer_config.json")?;
        let token = |key: &str| config[key].as_str().or(config[key]["content"].as_str()).unwrap_or_default().into();
        let inline = match &config["chat_template"] {
            Value::Array(named) => named.iter().find(|one| one["name"] == "default").map(|one| &one["template"]),
            only => Some(only),
        };
        let template = fs::read_to_string(path.with_file_name("chat_template.jinja")).ok();
        let template = template.or_else(|| inline?.as_str().map(String::from));
        Ok(ChatParts { tokenizer, template, bos: token("bos_token"), eos: token("eos_token") })
    }

    fn json(&self, name: &str) -> Result<Value> {
        let path = self.located.path().with_file_name(name);
        serde_json::from_slice(&fs::read(&path).map_err(Error::io(&path))?).map_err(Error::unusable(&path))
    }
}

fn gguf_chat_parts(weights: &mut Weights) -> Result<ChatParts, String> {
    if weights.text("tokenizer.ggml.model") != Some("gpt2") {
        return Err("its tokenizer is not byte-level BPE, the only kind that xr reads from GGUF".into());
    }
    let splitter = weights.text("tokenizer.ggml.pre").unwrap_or("default").to_owned();
    let header = weights.header();
    if matches!(splitter.as_str(), "llama-bpe" | "llama-v3" | "llama3") {
        // candle knows Llama 3's rules under one of their names only.
        header.metadata.insert("tokenizer.ggml.pre".into(), gguf_file::Value::String("llama3".into()));
        header.metadata.insert("tokenizer.ggml.ignore_merges".into(), gguf_file::Value::Bool(true));
    }
    let mut tokenizer = Tokenizer::from_gguf(header).map_err(|error| error.to_string())?;
    // For a name that it does not know, candle puts a space before every text.
    let bytes = ByteLevel::default().add_prefix_space(false);
    match splitter.as_str() {
        "llama-bpe" | "llama-v3" | "llama3" | "qwen2" | "smaug-bpe" => &mut tokenizer,
        "smollm" => tokenizer.with_pre_tokenizer(Some(Sequence::new(vec![Digits::new(true).into(), bytes.into()]))),
        _ => tokenizer.with_pre_tokenizer(Some(bytes)),
    };
    let token = |key| weights.number(key).and_then(|id| tokenizer.id_to_token(id as u32)).unwrap_or_default();
    let (bos, eos) = (token("tokenizer.ggml.bos_token_id"), token("tokenizer.ggml.eos_token_id"));
    Ok(ChatParts { tokenizer, template: weights.text("tokenizer.chat_template").map(String::from), bos, eos })
}

//! Writes tiny models: two layers, seeded weights, and one token for each byte.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use candle_core::quantized::gguf_file::{self, Value as Gguf};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use serde_json::{Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use xr_protocol::{Message, Prompt, ToolSpec};

use crate::engine::quantise::gguf_name;
use crate::engine::shape::Shape;
use crate::{Located, Model, Result};

pub static NEVER: AtomicBool = AtomicBool::new(false);
pub const FAMILIES: [&str; 2] = ["llama", "qwen3"];
/// Their ids follow those of the 256 bytes.
pub const CONTROLS: [&str; 4] = ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"];

const PLAIN_TEMPLATE: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
    <|im_start|>assistant\n\n";
const TOOL_TEMPLATE: &str = "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}\
    {% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.strip() }}\
    {% for call in m.tool_calls %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}\
    <|im_end|>\n{% endfor %}<|im_start|>assistant\n\n";

pub fn reference(family: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("reference.json")).unwrap()[family].take()
}

pub fn prompt(text: &str) -> Prompt {
    let parameters = json!({
        "type": "object",
        "properties": {"colour": {"enum": ["red", "green"]}, "coats": {"type": "integer", "minimum": 1, "maximum": 3}},
        "required": ["colour"],
    });
    let tools = vec![ToolSpec { name: "paint".into(), description: "Paints.".into(), parameters }];
    Prompt { system: "Be brief.".into(), tools, messages: vec![Message::user(text)] }
}

/// The Llama speaks the labelled dialect, and the Qwen3 the tagged one.
pub struct Tiny {
    family: &'static str,
    config: Value,
    pub folder: tempfile::TempDir,
}

impl Tiny {
    pub fn new(family: &'static str) -> Self {
        Self { family, config: reference(family)["config"].take(), folder: tempfile::tempdir().unwrap() }
    }

    pub fn cache(&self) -> PathBuf {
        self.folder.path().join(".cache/quantised")
    }

    pub fn load(&self, located: &Located) -> Result<Model> {
        Model::load(located, &self.cache(), &NEVER, |_| {})
    }

    /// In two shards.
    pub fn safetensors(&self) -> Located {
        let tensors = self.tensors();
        for (shard, index) in tensors.chunks(tensors.len().div_ceil(2)).zip(1..) {
            let path = self.folder.path().join(format!("model-0000{index}-of-00002.safetensors"));
            candle_core::safetensors::save(&shard.iter().cloned().collect::<HashMap<_, _>>(), path).unwrap();
        }
        let vocab: HashMap<_, _> = byte_tokens().into_iter().zip(0..).collect();
        let added = CONTROLS.iter().zip(256..).map(|(text, id)| {
            json!({"id": id, "content": text, "special": text.contains('|'),
                   "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
        });
        let bytes = ByteLevel::default().add_prefix_space(false);
        let tokenizer = json!({"added_tokens": added.collect::<Value>(), "pre_tokenizer": bytes, "decoder": bytes,
                               "model": {"type": "BPE", "vocab": vocab, "merges": []}});
        let chat = json!({"chat_template": self.template(), "eos_token": {"content": "<|im_end|>"}});
        for (name, json) in [("config", &self.config), ("tokenizer", &tokenizer), ("tokenizer_config", &chat)] {
            fs::write(self.folder.path().join(name).with_extension("json"), json.to_string()).unwrap();
        }
        Located::from_folder(self.folder.path(), None).unwrap()
    }

    /// Laid out as llama.cpp's converter does it.
    pub fn gguf(&self) -> Located {
        let shape = Shape::from_config(&self.config).unwrap();
        let base = self.config["rope_theta"].as_f64().unwrap() as f32;
        let strings = |texts: Vec<String>| Gguf::Array(texts.into_iter().map(Gguf::String).collect());
        let tokens: Vec<_> = byte_tokens().into_iter().chain(CONTROLS.map(String::from)).collect();
        let kinds = (0..tokens.len()).map(|id| Gguf::I32(if id < 256 { 1 } else { 3 })).collect();
        let mut metadata: Vec<(String, Gguf)> = vec![
            ("general.architecture".into(), Gguf::String(self.family.into())),
            ("general.alignment".into(), Gguf::U32(32)),
            (format!("{}.rope.freq_base", self.family), Gguf::F32(base)),
            ("tokenizer.chat_template".into(), Gguf::String(self.template().into())),
            ("tokenizer.ggml.model".into(), Gguf::String("gpt2".into())),
            ("tokenizer.ggml.tokens".into(), strings(tokens)),
            ("tokenizer.ggml.token_type".into(), Gguf::Array(kinds)),
            ("tokenizer.ggml.merges".into(), strings(Vec::new())),
        ];
        let sizes = [
            ("block_count", shape.layers),
            ("context_length", shape.context),
            ("embedding_length", shape.width),
            ("feed_forward_length", shape.feed_forward),
            ("attention.head_count", shape.heads),
            ("attention.head_count_kv", shape.kv_heads),
            ("attention.key_length", shape.head_width),
        ];
        metadata.extend(sizes.map(|(key, size)| (format!("{}.{key}", self.family), Gguf::U32(size as u32))));

        let mut tensors = self.tensors();
        if self.family == "llama" {
            for (_, tensor) in tensors.iter_mut().filter(|(name, _)| name.contains("q_proj") || name.contains("k_proj"))
            {
                let halves = tensor.reshape(((), 2, shape.head_width / 2, shape.width)).unwrap();
                *tensor = halves.transpose(1, 2).unwrap().reshape(tensor.shape()).unwrap();
            }
            let unscaled = |pair: usize| base.powf(-2.0 * pair as f32 / shape.head_width as f32);
            let divisors = shape.frequencies.iter().enumerate().map(|(pair, scaled)| unscaled(pair) / scaled);
            tensors.push(("rope_freqs.weight".into(), Tensor::from_iter(divisors, &Device::Cpu).unwrap()));
        }
        let stored =
            |(name, tensor): &(String, Tensor)| (gguf_name(name), QTensor::quantize(tensor, GgmlDType::F32).unwrap());
        let tensors: Vec<_> = tensors.iter().map(stored).collect();
        let mut bytes = std::io::Cursor::new(Vec::new());
        gguf_file::write(&mut bytes, &borrowed(&metadata), &borrowed(&tensors)).unwrap();
        let path = self.folder.path().join("tiny");
        fs::write(&path, bytes.into_inner()).unwrap();
        Located::from_file(&path)
    }

    fn template(&self) -> &'static str {
        if self.family == "qwen3" { TOOL_TEMPLATE } else { PLAIN_TEMPLATE }
    }

    fn tensors(&self) -> Vec<(String, Tensor)> {
        let Shape { layers, width, feed_forward, heads, kv_heads, head_width, .. } =
            Shape::from_config(&self.config).unwrap();
        let tokens = self.config["vocab_size"].as_u64().unwrap() as usize;
        let mut tensors = vec![weight("model.embed_tokens", &[tokens, width]), weight("model.norm", &[width])];
        if self.config["tie_word_embeddings"] == false {
            tensors.push(weight("lm_head", &[tokens, width]));
        }
        let mut parts = vec![
            ("input_layernorm", vec![width]),
            ("self_attn.q_proj", vec![heads * head_width, width]),
            ("self_attn.k_proj", vec![kv_heads * head_width, width]),
            ("self_attn.v_proj", vec![kv_heads * head_width, width]),
            ("self_attn.o_proj", vec![width, heads * head_width]),
            ("post_attention_layernorm", vec![width]),
            ("mlp.gate_proj", vec![feed_forward, width]),
            ("mlp.up_proj", vec![feed_forward, width]),
            ("mlp.down_proj", vec![width, feed_forward]),
        ];
        if self.family == "qwen3" {
            parts.extend([("self_attn.q_norm", vec![head_width]), ("self_attn.k_norm", vec![head_width])]);
        }
        for layer in 0..layers {
            tensors.extend(parts.iter().map(|(part, size)| weight(&format!("model.layers.{layer}.{part}"), size)));
        }
        tensors
    }
}

fn borrowed<T>(entries: &[(String, T)]) -> Vec<(&str, &T)> {
    entries.iter().map(|(name, value)| (name.as_str(), value)).collect()
}

fn byte_tokens() -> Vec<String> {
    let mut tokens: Vec<_> = ByteLevel::alphabet().into_iter().map(String::from).collect();
    tokens.sort();
    tokens
}

/// The same numbers as in `make_reference.py`.
fn weight(name: &str, size: &[usize]) -> (String, Tensor) {
    let name = format!("{name}.weight");
    let mut state = name.bytes().fold(0_u32, |state, byte| state.wrapping_mul(31).wrapping_add(byte.into()));
    let values = (0..size.iter().product()).map(|_: usize| {
        let noise = f32::from(random_byte(&mut state)) / 128.0 - 1.0;
        if let [_, columns] = size { noise * 2.0 / (*columns as f32).sqrt() } else { 1.0 + noise / 2.0 }
    });
    (name, Tensor::from_vec(values.collect(), size, &Device::Cpu).unwrap())
}

pub fn random_byte(state: &mut u32) -> u8 {
    *state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    (*state >> 24) as u8
}

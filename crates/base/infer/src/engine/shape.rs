//! A model's dimensions, read from `config.json` or from GGUF metadata.

use std::f32::consts::TAU;

use serde_json::Value;

use super::weights::Weights;

/// Far above any real model, and low enough that no product of dimensions overflows.
const MAX_DIMENSION: usize = 1 << 20;
const MAX_HEADS: usize = 1 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Llama,
    /// Llama, with each query and key head normalised.
    Qwen3,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub family: Family,
    pub layers: usize,
    pub width: usize,
    pub feed_forward: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_width: usize,
    pub context: usize,
    pub norm_epsilon: f32,
    /// Radians for each position, one for each pair of a head's values.
    pub frequencies: Vec<f32>,
    /// Llama's GGUF files put the two values of a pair side by side. Elsewhere they are half a head apart.
    pub adjacent_pairs: bool,
}

impl Family {
    fn named(name: &str) -> Result<Self, String> {
        match name {
            "llama" => Ok(Self::Llama),
            "qwen3" => Ok(Self::Qwen3),
            _ => Err(format!("its architecture is `{name}`, and xr runs only `llama` and `qwen3`")),
        }
    }
}

impl Shape {
    pub fn from_config(config: &Value) -> Result<Self, String> {
        let family = Family::named(config["model_type"].as_str().unwrap_or_default())?;
        let size = |key: &str, max| checked(key, config[key].as_f64(), max);
        let (width, heads) = (size("hidden_size", MAX_DIMENSION)?, size("num_attention_heads", MAX_HEADS)?);
        let head_width = size("head_dim", MAX_HEADS).unwrap_or(width / heads);
        let rope = config.get("rope_parameters").unwrap_or(&config["rope_scaling"]);
        let base = rope["rope_theta"].as_f64().or(config["rope_theta"].as_f64());
        let mut frequencies = frequencies(base, head_width);
        let number = |key: &str| rope[key].as_f64().map(|n| n as f32).ok_or_else(|| format!("it has no rope `{key}`"));
        match rope["rope_type"].as_str().or(rope["type"].as_str()) {
            None | Some("default") => {}
            Some("llama3") => {
                // Slow waves are stretched by `factor`, fast ones are kept, and those between are blended.
                let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
                let (factor, trained) = (number("factor")?, number("original_max_position_embeddings")?);
                for frequency in &mut frequencies {
                    let kept = ((trained * *frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                    *frequency *= kept + (1.0 - kept) / factor;
                }
            }
            Some(other) => return Err(unsupported_scaling(other)),
        }
        Self {
            family,
            layers: size("num_hidden_layers", MAX_HEADS)?,
            width,
            feed_forward: size("intermediate_size", MAX_DIMENSION)?,
            heads,
            kv_heads: size("num_key_value_heads", MAX_HEADS).unwrap_or(heads),
            head_width,
            context: size("max_position_embeddings", usize::MAX)?,
            norm_epsilon: config["rms_norm_eps"].as_f64().unwrap_or(1e-6) as f32,
            frequencies,
            adjacent_pairs: false,
        }
        .consistent()
    }

    pub fn from_gguf(weights: &Weights) -> Result<Self, String> {
        let name = weights.text("general.architecture").unwrap_or_default();
        let family = Family::named(name)?;
        let number = |key: &str| weights.number(&format!("{name}.{key}"));
        let size = |key: &str, max| checked(key, number(key), max);
        let (width, heads) = (size("embedding_length", MAX_DIMENSION)?, size("attention.head_count", MAX_HEADS)?);
        let head_width = size("attention.key_length", MAX_HEADS).unwrap_or(width / heads);
        if let Some(scaling) = weights.text(&format!("{name}.rope.scaling.type")).filter(|kind| *kind != "none") {
            return Err(unsupported_scaling(scaling));
        }
        let mut frequencies = frequencies(number("rope.freq_base"), head_width);
        if weights.has("rope_freqs.weight") {
            let divisors = weights.vector("rope_freqs.weight", frequencies.len())?;
            frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= divisor);
        }
        Self {
            family,
            layers: size("block_count", MAX_HEADS)?,
            width,
            feed_forward: size("feed_forward_length", MAX_DIMENSION)?,
            heads,
            kv_heads: size("attention.head_count_kv", MAX_HEADS).unwrap_or(heads),
            head_width,
            context: size("context_length", usize::MAX)?,
            norm_epsilon: number("attention.layer_norm_rms_epsilon").unwrap_or(1e-6) as f32,
            frequencies,
            adjacent_pairs: family == Family::Llama,
        }
        .consistent()
    }

    /// The parameters outside the embeddings.
    pub fn layer_parameters(&self) -> u64 {
        let rows = 2 * (self.heads + self.kv_heads) * self.head_width + 3 * self.feed_forward;
        self.layers as u64 * self.width as u64 * rows as u64
    }

    fn consistent(self) -> Result<Self, String> {
        let fits = self.heads.is_multiple_of(self.kv_heads) && self.head_width > 0 && self.head_width.is_multiple_of(2);
        if fits { Ok(self) } else { Err("its attention heads do not fit together".into()) }
    }
}

fn checked(key: &str, value: Option<f64>, max: usize) -> Result<usize, String> {
    let size = value.map(|value| value as usize).filter(|size| (1..=max).contains(size));
    size.ok_or_else(|| format!("its `{key}` is missing or out of range"))
}

fn frequencies(base: Option<f64>, head_width: usize) -> Vec<f32> {
    let base = base.unwrap_or(10_000.0);
    (0..head_width / 2).map(|pair| base.powf(-2.0 * pair as f64 / head_width as f64) as f32).collect()
}

fn unsupported_scaling(kind: &str) -> String {
    format!("it uses `{kind}` rope scaling, which xr does not support")
}

//! The decoder that Llama and Qwen3 share: tokens go in, and the scores of the next token come out.

use std::sync::atomic::AtomicBool;

use super::attention::KeyValueCache;
use super::check_cancel;
use super::shape::{Family, Shape};
use super::vector::{add, exp, in_parallel, normalised};
use super::weights::{Matrix, Weights};
use crate::Result;

/// Tokens read in one pass. More would share the weights better, and delay a cancellation longer.
const CHUNK: usize = 128;

pub struct Transformer {
    shape: Shape,
    embeddings: Matrix,
    layers: Vec<Layer>,
    output_norm: Vec<f32>,
    output: Matrix,
    /// The tokens whose keys and values every layer holds.
    seen: Vec<u32>,
}

struct Layer {
    attention_norm: Vec<f32>,
    query: Projection,
    key: Projection,
    value: Matrix,
    attention_output: Matrix,
    feed_forward_norm: Vec<f32>,
    gate: Matrix,
    up: Matrix,
    down: Matrix,
    cache: KeyValueCache,
}

/// Makes queries or keys.
struct Projection {
    matrix: Matrix,
    head_norm: Option<Vec<f32>>,
}

impl Transformer {
    pub fn new(shape: Shape, weights: &Weights) -> Result<Self, String> {
        if let Some(name) = weights.names().find(|name| name.ends_with(".bias")) {
            return Err(format!("it has biases (`{name}`), which xr does not support"));
        }
        let tokens = weights.rows("token_embd.weight")?;
        let embeddings = weights.matrix("token_embd.weight", tokens, shape.width)?;
        let tied = !weights.has("output.weight");
        Ok(Self {
            layers: (0..shape.layers).map(|index| Layer::new(&shape, weights, index)).collect::<Result<_, _>>()?,
            output_norm: weights.vector("output_norm.weight", shape.width)?,
            output: if tied { embeddings.clone() } else { weights.matrix("output.weight", tokens, shape.width)? },
            embeddings,
            shape,
            seen: Vec::new(),
        })
    }

    /// Forgets what differs from `tokens`, and returns how many are kept. The last is always left to be read.
    pub fn keep_shared_start(&mut self, tokens: &[u32]) -> usize {
        let shared = self.seen.iter().zip(tokens).take_while(|(seen, token)| seen == token).count();
        self.seen.truncate(shared.min(tokens.len().saturating_sub(1)));
        self.seen.len()
    }

    /// Appends `tokens`, of which there is at least one, and returns the logits after the last.
    pub fn read(&mut self, tokens: &[u32], cancel: &AtomicBool) -> Result<Vec<f32>> {
        let mut state = Vec::new();
        for chunk in tokens.chunks(CHUNK) {
            let positions = Positions::new(&self.shape, self.seen.len(), chunk.len());
            state = self.embeddings.rows(chunk)?;
            for (index, layer) in self.layers.iter_mut().enumerate() {
                check_cancel(cancel)?;
                // Nothing reads the last layer's output, apart from that for the last token.
                let skipped = if index + 1 == self.shape.layers { chunk.len() - 1 } else { 0 };
                layer.attend(&self.shape, &positions, &mut state, skipped)?;
                layer.feed_forward(&self.shape, &mut state)?;
            }
            self.seen.extend(chunk);
        }
        self.output.apply(&normalised(state, &self.output_norm, self.shape.norm_epsilon))
    }
}

impl Layer {
    fn new(shape: &Shape, weights: &Weights, index: usize) -> Result<Self, String> {
        let vector = |name: &str, length| weights.vector(&format!("blk.{index}.{name}.weight"), length);
        let matrix = |name: &str, rows, columns| weights.matrix(&format!("blk.{index}.{name}.weight"), rows, columns);
        let projection = |name: &str, rows| {
            let head_norm = (shape.family == Family::Qwen3).then(|| vector(&format!("{name}_norm"), shape.head_width));
            Ok::<_, String>(Projection { matrix: matrix(name, rows, shape.width)?, head_norm: head_norm.transpose()? })
        };
        let (queries, keys) = (shape.heads * shape.head_width, shape.kv_heads * shape.head_width);
        Ok(Self {
            attention_norm: vector("attn_norm", shape.width)?,
            query: projection("attn_q", queries)?,
            key: projection("attn_k", keys)?,
            value: matrix("attn_v", keys, shape.width)?,
            attention_output: matrix("attn_output", shape.width, queries)?,
            feed_forward_norm: vector("ffn_norm", shape.width)?,
            gate: matrix("ffn_gate", shape.feed_forward, shape.width)?,
            up: matrix("ffn_up", shape.feed_forward, shape.width)?,
            down: matrix("ffn_down", shape.width, shape.feed_forward)?,
            cache: KeyValueCache::new(shape),
        })
    }

    /// The first `skipped` tokens enter the cache, and are then dropped from `state`.
    fn attend(&mut self, shape: &Shape, positions: &Positions, state: &mut Vec<f32>, skipped: usize) -> Result<()> {
        let inputs = normalised(state.clone(), &self.attention_norm, shape.norm_epsilon);
        let keys = self.key.apply(shape, &inputs, &positions.rotations)?;
        self.cache.store(positions.start, &keys, &self.value.apply(&inputs)?);

        state.drain(..skipped * shape.width);
        let mut queries = self.query.apply(shape, &inputs[skipped * shape.width..], &positions.rotations[skipped..])?;
        self.cache.attend(positions.start + skipped, &mut queries);
        add(state, &self.attention_output.apply(&queries)?);
        Ok(())
    }

    fn feed_forward(&self, shape: &Shape, state: &mut [f32]) -> Result<()> {
        let inputs = normalised(state.to_vec(), &self.feed_forward_norm, shape.norm_epsilon);
        let (gates, mut values) = (self.gate.apply(&inputs)?, self.up.apply(&inputs)?);
        in_parallel(
            values.chunks_mut(shape.feed_forward).zip(gates.chunks(shape.feed_forward)),
            #[inline(always)]
            |(values, gates)| {
                for (value, gate) in values.iter_mut().zip(gates) {
                    *value *= gate / (1.0 + exp(-gate));
                }
            },
        );
        add(state, &self.down.apply(&values)?);
        Ok(())
    }
}

impl Projection {
    fn apply(&self, shape: &Shape, inputs: &[f32], rotations: &[Vec<(f32, f32)>]) -> Result<Vec<f32>> {
        let mut outputs = self.matrix.apply(inputs)?;
        if let Some(gains) = &self.head_norm {
            outputs = normalised(outputs, gains, shape.norm_epsilon);
        }
        let per_token = outputs.len() / rotations.len();
        let (step, gap) = if shape.adjacent_pairs { (2, 1) } else { (1, shape.head_width / 2) };
        for (token, rotation) in outputs.chunks_exact_mut(per_token).zip(rotations) {
            for head in token.chunks_exact_mut(shape.head_width) {
                for (pair, (sine, cosine)) in rotation.iter().enumerate() {
                    let (x, y) = (head[pair * step], head[pair * step + gap]);
                    (head[pair * step], head[pair * step + gap]) = (x * cosine - y * sine, x * sine + y * cosine);
                }
            }
        }
        Ok(outputs)
    }
}

/// Where a chunk's tokens stand, with the sine and cosine by which each turns each pair of a head's values.
struct Positions {
    start: usize,
    rotations: Vec<Vec<(f32, f32)>>,
}

impl Positions {
    fn new(shape: &Shape, start: usize, count: usize) -> Self {
        let rotation = |position| shape.frequencies.iter().map(|turn| (position as f32 * turn).sin_cos()).collect();
        Self { start, rotations: (start..start + count).map(rotation).collect() }
    }
}

//! Causal attention over a key-value cache that grows by tiles, so that nothing stored is ever moved.
//!
//! Keys are stored transposed. Scoring and mixing are then the same operation, a weighted sum of rows.

use super::shape::Shape;
use super::vector::{exp, in_parallel, reduce};

/// The positions in a tile, and the length of every row: eight AVX2 registers.
const LANES: usize = 64;

type Row = [f32; LANES];
/// bfloat16, the precision at which these models are trained. It halves what each step must read.
type StoredRow = [u16; LANES];

struct Tile {
    /// One row for each of a head's dimensions, with a lane for each position.
    keys: Vec<StoredRow>,
    /// For each `LANES` of a head's dimensions, one row for each position.
    values: Vec<StoredRow>,
}

/// One layer's cache. Writing at a position replaces what was there, and later positions are never read.
pub struct KeyValueCache {
    heads: Vec<Vec<Tile>>,
    head_width: usize,
    query_heads: usize,
}

impl KeyValueCache {
    pub fn new(shape: &Shape) -> Self {
        let heads = (0..shape.kv_heads).map(|_| Vec::new()).collect();
        Self { heads, head_width: shape.head_width, query_heads: shape.heads }
    }

    pub fn store(&mut self, start: usize, keys: &[f32], values: &[f32]) {
        let (width, heads) = (self.head_width, self.heads.len());
        for (index, (key, value)) in keys.chunks_exact(width).zip(values.chunks_exact(width)).enumerate() {
            let (position, tiles) = (start + index / heads, &mut self.heads[index % heads]);
            if tiles.len() == position / LANES {
                let rows = |count| vec![[0; LANES]; count];
                tiles.push(Tile { keys: rows(width), values: rows(width.next_multiple_of(LANES)) });
            }
            let (tile, lane) = (&mut tiles[position / LANES], position % LANES);
            tile.keys.iter_mut().zip(key).for_each(|(row, key)| row[lane] = narrow(*key));
            for (rows, part) in tile.values.chunks_exact_mut(LANES).zip(value.chunks(LANES)) {
                rows[lane].iter_mut().zip(part).for_each(|(stored, value)| *stored = narrow(*value));
            }
        }
    }

    /// Replaces each query, the first of which is at position `start`, by its mix of the values up to there.
    pub fn attend(&self, start: usize, queries: &mut [f32]) {
        let mut by_head: Vec<Vec<&mut [f32]>> = (0..self.query_heads).map(|_| Vec::new()).collect();
        for (index, query) in queries.chunks_exact_mut(self.head_width).enumerate() {
            by_head[index % self.query_heads].push(query);
        }
        let group = self.query_heads / self.heads.len();
        in_parallel(
            by_head.into_iter().enumerate(),
            #[inline(always)]
            |(head, queries)| attend_head(&self.heads[head / group], self.head_width, start, queries),
        );
    }
}

/// Takes one tile at a time, for every query, so that the tile stays in the processor's first cache.
#[inline(always)]
fn attend_head(tiles: &[Tile], width: usize, start: usize, queries: Vec<&mut [f32]>) {
    let mut mixes = vec![Mix::new(width); queries.len()];
    let (mut keys, mut values) = (vec![[0.0; LANES]; width], vec![[0.0; LANES]; width.next_multiple_of(LANES)]);
    let scale = (width as f32).sqrt().recip();
    for (tile, tile_start) in tiles.iter().zip((0..start + queries.len()).step_by(LANES)) {
        if let ([query], [mix]) = (&queries[..], &mut mixes[..]) {
            mix.absorb(query, scale, &tile.keys, &tile.values, start + 1 - tile_start, widen);
            continue;
        }
        for (wide, stored) in [(&mut keys, &tile.keys), (&mut values, &tile.values)] {
            for (wide, stored) in wide.as_flattened_mut().iter_mut().zip(stored.as_flattened()) {
                *wide = widen(*stored);
            }
        }
        for ((query, mix), position) in queries.iter().zip(&mut mixes).zip(start..) {
            if position >= tile_start {
                mix.absorb(query, scale, &keys, &values, position + 1 - tile_start, |wide| wide);
            }
        }
    }
    for (query, mix) in queries.into_iter().zip(mixes) {
        query.iter_mut().zip(mix.sums.as_flattened()).for_each(|(output, sum)| *output = sum / mix.total_weight);
    }
}

/// A softmax-weighted sum in progress. Weights are relative to the highest score so far.
#[derive(Clone)]
struct Mix {
    sums: Vec<Row>,
    total_weight: f32,
    highest: f32,
}

impl Mix {
    fn new(width: usize) -> Self {
        Self { sums: vec![[0.0; LANES]; width.div_ceil(LANES)], total_weight: 0.0, highest: f32::MIN }
    }

    #[inline(always)]
    fn absorb<T: Copy>(
        &mut self,
        query: &[f32],
        scale: f32,
        keys: &[[T; LANES]],
        values: &[[T; LANES]],
        visible: usize,
        widen: impl Fn(T) -> f32 + Copy,
    ) {
        let mut scores = weighted_sum([0.0; LANES], query, keys, widen);
        let scores = &mut scores[..visible.min(LANES)];
        let highest = reduce(scores, self.highest, |score| score, |a, b| if a > b { a } else { b });
        for score in scores.iter_mut() {
            *score = exp((*score - highest) * scale);
        }
        let fade = exp((self.highest - highest) * scale);
        self.total_weight = self.total_weight * fade + reduce(scores, 0.0, |weight| weight, |a, b| a + b);
        self.highest = highest;
        for (sums, rows) in self.sums.iter_mut().zip(values.chunks_exact(LANES)) {
            for sum in sums.iter_mut() {
                *sum *= fade;
            }
            *sums = weighted_sum(*sums, scores, rows, widen);
        }
    }
}

#[inline(always)]
fn weighted_sum<T: Copy>(mut sums: Row, weights: &[f32], rows: &[[T; LANES]], widen: impl Fn(T) -> f32) -> Row {
    for (weight, row) in weights.iter().zip(rows) {
        for lane in 0..LANES {
            sums[lane] += weight * widen(row[lane]);
        }
    }
    sums
}

fn narrow(value: f32) -> u16 {
    half::bf16::from_f32(value).to_bits()
}

#[inline(always)]
fn widen(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

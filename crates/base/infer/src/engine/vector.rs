//! Arithmetic on slices, written so that the compiler vectorises it.

use std::sync::{Mutex, PoisonError};

/// Runs `work` on each item, on the threads of candle's matrix products, so that two pools never compete.
/// Mark `work` `#[inline(always)]`: only inlined code gets the wider instructions.
pub fn in_parallel<Item>(items: impl Iterator<Item = Item> + Send, work: impl Fn(Item) + Sync) {
    let items = Mutex::new(items);
    let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    candle_core::utils::barrier_pool().execute(|_| {
        while let Some(item) = next() {
            with_wide_instructions(&work, item);
        }
    });
}

fn with_wide_instructions<Item>(work: &impl Fn(Item), item: Item) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<Item>(work: &impl Fn(Item), item: Item) {
            work(item);
        }
        // SAFETY: the processor has AVX2, as was just checked.
        #[allow(unsafe_code)]
        return unsafe { with_avx2(work, item) };
    }
    work(item);
}

/// `e` to the power `x`, to a few parts in a million. Unlike `f32::exp` it is no library call, so loops vectorise.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding this rounds to a whole number, which then sits in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    let x = x.clamp(-80.0, 80.0);
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let rest = x - (shifted - ROUNDER) * std::f32::consts::LN_2;
    let series =
        [120.0, 24.0, 6.0, 2.0, 1.0, 1.0].iter().fold(1.0 / 720.0, |sum, factorial| sum * rest + 1.0 / factorial);
    series * f32::from_bits((shifted.to_bits() << 23).wrapping_add(1.0_f32.to_bits()))
}

/// Folds in independent lanes, since the compiler may not reorder floating-point operations by itself.
#[inline(always)]
pub fn reduce(values: &[f32], start: f32, map: impl Fn(f32) -> f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (groups, rest) = values.as_chunks::<8>();
    let mut lanes = [start; 8];
    for group in groups {
        for (lane, value) in lanes.iter_mut().zip(group) {
            *lane = combine(*lane, map(*value));
        }
    }
    lanes.into_iter().chain(rest.iter().copied().map(map)).fold(start, combine)
}

/// Scales each run of `gains.len()` values to a root mean square of one, and then by `gains`.
pub fn normalised(mut values: Vec<f32>, gains: &[f32], epsilon: f32) -> Vec<f32> {
    for row in values.chunks_exact_mut(gains.len()) {
        let mean_square = reduce(row, 0.0, |value| value * value, |a, b| a + b) / gains.len() as f32;
        let scale = (mean_square + epsilon).sqrt().recip();
        row.iter_mut().zip(gains).for_each(|(value, gain)| *value *= scale * gain);
    }
    values
}

pub fn add(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_agrees_with_the_standard_library() {
        for x in (-8000..8000).map(|step| step as f32 / 100.0) {
            assert!((super::exp(x) / x.exp() - 1.0).abs() < 1e-5, "{x}");
        }
    }
}

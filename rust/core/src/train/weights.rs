//! Signed sample weights in fixed point, and their incremental updates between boosting rounds.
//!
//! A positive weight goes into the low half of a word and a negative one into the high half. One
//! addition then serves both classes, and sums are exact in any order.

use crate::Result;
use crate::error::require;

/// The initial sum of the fixed-point weights. It may drift by `MAX_DRIFT` in either direction.
const FIXED_POINT_TOTAL: f64 = (1 << 29) as f64;
const MAX_DRIFT: f64 = 3.99;

/// The number of samples from which the most common ratio of new to old weight is estimated.
const RATIO_SAMPLE_SIZE: usize = 63;

/// Returns the sum of the absolute `weights`, at least 1e-290. Fails if it is not finite.
fn sum_absolute_weights(weights: &[f64]) -> Result<f64> {
    let total: f64 = weights.iter().map(|weight| weight.abs()).sum();
    require!(total.is_finite(), Input, "the sample weights are not all finite");
    Ok(total.max(1e-290))
}

/// Returns `weights` times `scale`, rounded, with the negative ones in the high 32 bits.
fn quantize_weights(weights: &[f64], scale: f64) -> Vec<u64> {
    let fixed = |&weight: &f64| {
        u64::from((weight.abs() * scale + 0.5) as u32) << if weight < 0.0 { 32 } else { 0 }
    };
    weights.iter().map(fixed).collect()
}

/// Returns `weights` in packed fixed point, scaled so that they sum to `FIXED_POINT_TOTAL`.
pub(super) fn to_fixed_point(weights: &[f64]) -> Result<Vec<u64>> {
    Ok(quantize_weights(weights, FIXED_POINT_TOTAL / sum_absolute_weights(weights)?))
}

/// The per-sample values that bring histograms up to date with new weights.
pub(super) enum HistogramUpdate {
    /// Clear the histograms and add one weight per sample.
    Dense(Vec<u64>),
    /// Clear the histograms and add these `(sample, weight)` pairs. In pAUCEns and in the nodes of
    /// a tree, most samples have zero weight.
    Sparse(Vec<(usize, u64)>),
    /// Keep the histograms and add these `(sample, difference)` pairs, with wrapping arithmetic.
    Changes(Vec<(usize, u64)>),
}

impl HistogramUpdate {
    /// Returns a dense update if over three quarters of `fixed` are nonzero, and otherwise a sparse
    /// one.
    pub fn from_fixed_point(fixed: Vec<u64>) -> Self {
        if fixed.iter().filter(|&&weight| weight != 0).count() > fixed.len() * 3 / 4 {
            return Self::Dense(fixed);
        }
        Self::Sparse(fixed.into_iter().enumerate().filter(|&(_, weight)| weight != 0).collect())
    }

    /// Returns the update to `weights`. If most are zero, it converts only the others.
    pub fn new(weights: &[f64]) -> Result<Self> {
        let count = weights.iter().filter(|&&weight| weight != 0.0).count();
        if count > weights.len() / 2 {
            return to_fixed_point(weights).map(Self::from_fixed_point);
        }
        // The zeros follow no pattern, so a branch on them would be mispredicted.
        let (mut samples, mut end) = (vec![0; count + 1], 0);
        for (sample, &weight) in weights.iter().enumerate() {
            samples[end] = sample;
            end += usize::from(weight != 0.0);
        }
        let nonzero = Vec::from_iter(samples[..count].iter().map(|&sample| weights[sample]));
        Ok(Self::Sparse(samples.into_iter().zip(to_fixed_point(&nonzero)?).collect()))
    }
}

/// The weights of the last search.
///
/// Discrete AdaBoost multiplies each weight by one of two factors. If `scale` absorbs the more
/// common factor, most fixed-point weights are unchanged, and only the rest need an update.
#[derive(Default)]
pub(super) struct WeightHistory {
    weights: Vec<f64>,
    scale: f64,
    fixed: Vec<u64>,
}

impl WeightHistory {
    /// Records `weights`, and returns the update from the histograms of the previous weights.
    pub fn compute_update(&mut self, weights: &[f64]) -> Result<HistogramUpdate> {
        let total = sum_absolute_weights(weights)?;
        let ratio = self.find_most_common_ratio(weights);
        let kept_scale = ratio.map(|ratio| self.scale / ratio).filter(|scale| {
            (1.0 / MAX_DRIFT..MAX_DRIFT).contains(&(total * scale / FIXED_POINT_TOTAL))
        });
        self.scale = kept_scale.unwrap_or(FIXED_POINT_TOTAL / total);
        weights.clone_into(&mut self.weights);
        let previous = std::mem::replace(&mut self.fixed, quantize_weights(weights, self.scale));
        if kept_scale.is_none() {
            return Ok(HistogramUpdate::from_fixed_point(self.fixed.clone()));
        }
        let changes = self
            .fixed
            .iter()
            .zip(previous)
            .map(|(current, previous)| current.wrapping_sub(previous));
        Ok(HistogramUpdate::Changes(
            changes.enumerate().filter(|&(_, change)| change != 0).collect(),
        ))
    }

    /// Returns the most common ratio of `weights` to the previous weights, or `None` unless over a
    /// quarter of the sampled ratios equal it.
    fn find_most_common_ratio(&self, weights: &[f64]) -> Option<f64> {
        let sampled = weights
            .iter()
            .zip(&self.weights)
            .step_by(weights.len().div_ceil(RATIO_SAMPLE_SIZE).max(1));
        let ratios: Vec<f64> = sampled.map(|(current, previous)| current / previous).collect();
        let count_matches =
            |ratio: f64| ratios.iter().filter(|&other| (other / ratio - 1.0).abs() < 1e-12).count();
        let most_common = ratios.iter().copied().max_by_key(|&ratio| count_matches(ratio))?;
        (4 * count_matches(most_common) > ratios.len()).then_some(most_common)
    }
}

//! The search for the best split of one column of 8-bit bins, under signed sample weights.

use std::ops::Range;

use fearless_simd::{dispatch, f64x8, prelude::*};

use super::VoteMatrix;
use super::weights::HistogramUpdate;
use crate::simd::Level;

pub(super) const BIN_COUNT: usize = 256;

/// Stumps that were each trained once, and their votes.
pub struct StumpPool<T> {
    pub stumps: Vec<T>,
    /// For each stump, whether it votes for the samples on its high branch rather than its low one.
    pub votes_high: Vec<bool>,
    pub votes: VoteMatrix,
}

/// The objective that a split optimizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitCriterion {
    /// Maximizes `|Σ weight · branch|`, with branches as ±1, which minimizes the weighted error.
    Edge,
    /// Minimizes `Σ √(positive weight · negative weight)` over the branches, as in real AdaBoost.
    Purity,
    /// Minimizes the weighted squared error of the labels, as in gentle AdaBoost.
    Squares,
}

/// A threshold between two bins, with its gain.
#[derive(Clone, Copy, Debug)]
pub(super) struct BinSplit {
    /// The first bin of the high branch.
    pub bin: usize,
    /// Higher is better. Comparable between columns under the same weights.
    pub gain: f64,
    pub high_is_positive: bool,
    pub high_is_heavier: bool,
}

/// The fixed-point weight in each bin of one column.
#[derive(Clone)]
pub(super) struct WeightHistogram(pub [u64; BIN_COUNT]);

impl WeightHistogram {
    /// Adds each sample's fixed-point weight in `weights` to its bin in `bins`.
    pub fn new(bins: &[u8], weights: &[u64]) -> Self {
        // Two accumulators shorten the store-to-load dependency between samples of the same bin.
        let (mut even, mut odd) = ([0; BIN_COUNT], [0; BIN_COUNT]);
        let (bin_blocks, last_bins) = bins[..weights.len()].as_chunks::<8>();
        let (weight_blocks, last_weights) = weights.as_chunks::<8>();
        for (bins, weights) in bin_blocks.iter().zip(weight_blocks) {
            for pair in 0..4 {
                even[usize::from(bins[2 * pair])] += weights[2 * pair];
                odd[usize::from(bins[2 * pair + 1])] += weights[2 * pair + 1];
            }
        }
        for (&bin, weight) in last_bins.iter().zip(last_weights) {
            even[usize::from(bin)] += weight;
        }
        Self(std::array::from_fn(|bin| even[bin] + odd[bin]))
    }

    /// Returns the histogram of `bins` that `update` gives when it is applied to an empty one.
    pub fn from_update(bins: &[u8], update: &HistogramUpdate) -> Self {
        let weights = match update {
            HistogramUpdate::Dense(weights) => return Self::new(bins, weights),
            HistogramUpdate::Sparse(weights) | HistogramUpdate::Changes(weights) => weights,
        };
        let (mut even, mut odd) = ([0; BIN_COUNT], [0; BIN_COUNT]);
        let (pairs, last) = weights.as_chunks::<2>();
        for &[first, second] in pairs {
            even[usize::from(bins[first.0])] += first.1;
            odd[usize::from(bins[second.0])] += second.1;
        }
        for &(sample, weight) in last {
            even[usize::from(bins[sample])] += weight;
        }
        Self(std::array::from_fn(|bin| even[bin] + odd[bin]))
    }

    /// Returns the best split whose high branch starts at one of `bins` outside `excluded_bins`, or
    /// `None` if there is none. Ties go to the lowest bin.
    pub fn find_best_split(
        &self,
        criterion: SplitCriterion,
        level: Level,
        bins: Range<usize>,
        excluded_bins: &[usize],
    ) -> Option<BinSplit> {
        let mut prefix_sums = [0; BIN_COUNT];
        let mut total = 0;
        for (prefix_sum, weight) in prefix_sums.iter_mut().zip(self.0) {
            *prefix_sum = total;
            total += weight;
        }
        let (bin, gain) = dispatch!(level, simd => {
            let mut gains = compute_split_gains(simd, &prefix_sums, total, criterion);
            gains[..bins.start].fill(f64::NEG_INFINITY);
            gains[bins.end..].fill(f64::NEG_INFINITY);
            for &bin in excluded_bins {
                gains[bin] = f64::NEG_INFINITY;
            }
            find_first_max(simd, &gains)
        });
        let high_is_positive =
            compute_net_weight(total - prefix_sums[bin]) >= compute_net_weight(prefix_sums[bin]);
        let high_is_heavier =
            compute_total_weight(total - prefix_sums[bin]) > compute_total_weight(prefix_sums[bin]);
        gain.is_finite().then_some(BinSplit { bin, gain, high_is_positive, high_is_heavier })
    }
}

/// Returns the positive and the negative weight that are packed in `weight`.
#[inline(always)]
fn unpack_class_weights(weight: u64) -> (f64, f64) {
    (f64::from(weight as u32), f64::from((weight >> 32) as u32))
}

/// Returns the positive minus the negative part of the packed `weight`.
#[inline(always)]
fn compute_net_weight(weight: u64) -> f64 {
    let (positive, negative) = unpack_class_weights(weight);
    positive - negative
}

#[inline(always)]
fn compute_total_weight(weight: u64) -> f64 {
    let (positive, negative) = unpack_class_weights(weight);
    positive + negative
}

/// Returns the decrease in squared error from predicting the mean label of a branch of this
/// `weight`.
#[inline(always)]
fn compute_error_reduction(weight: u64) -> f64 {
    compute_net_weight(weight) * compute_net_weight(weight) / compute_total_weight(weight).max(1.0)
}

#[inline(always)]
fn compute_impurity(weight: u64) -> f64 {
    let (positive, negative) = unpack_class_weights(weight);
    (positive * negative).sqrt()
}

/// Returns the gain of splitting before each bin. `prefix_sums` holds the packed weight below each
/// bin, and `total` that of all bins.
#[inline(always)]
fn compute_split_gains<S: Simd>(
    _: S,
    prefix_sums: &[u64; BIN_COUNT],
    total: u64,
    criterion: SplitCriterion,
) -> [f64; BIN_COUNT] {
    let mut gains = [0.0; BIN_COUNT];
    for (gain, &low) in gains.iter_mut().zip(prefix_sums) {
        *gain = match criterion {
            SplitCriterion::Edge => {
                (compute_net_weight(total - low) - compute_net_weight(low)).abs()
            }
            SplitCriterion::Purity => -(compute_impurity(total - low) + compute_impurity(low)),
            SplitCriterion::Squares => {
                compute_error_reduction(total - low) + compute_error_reduction(low)
            }
        };
    }
    gains
}

/// Returns the index and the value of the first maximum of `values`.
#[inline(always)]
fn find_first_max<S: Simd>(simd: S, values: &[f64; BIN_COUNT]) -> (usize, f64) {
    let vectors = values.as_chunks().0;
    let mut max = f64x8::splat(simd, f64::NEG_INFINITY);
    for vector in vectors {
        max = max.max(f64x8::load_array_ref(simd, vector));
    }
    let max = max.reduce_max();
    for (index, vector) in vectors.iter().enumerate() {
        let equal = f64x8::load_array_ref(simd, vector).simd_eq(max).to_bitmask();
        if equal != 0 {
            return (8 * index + equal.trailing_zeros() as usize, max);
        }
    }
    unreachable!("gains are never NaN")
}

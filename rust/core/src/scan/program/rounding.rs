//! Quantization of a stage's floating-point leaves to 16 bits, with bounds on the rounding error.

use crate::model::{Stage, Tree};

/// The maximum number of possible sums that are enumerated to get exact exit bounds. OpenCV's
/// trainer sets an exit's threshold to a sum that occurs, and in a short stage that sum is
/// frequent.
const MAX_ENUMERATED_SUMS: usize = 512;

/// Covers the rounding error of the floating-point sum itself, in quantized units.
const SUM_TOLERANCE: f64 = 1e-3;

/// A quantized sum below `reject_below` fails an exit, and one of at least `accept_from` passes it.
/// Between them the floating-point sum decides. `reject_below` is greater than `i16::MIN`.
#[derive(Clone, Copy)]
pub(super) struct ExitBounds {
    pub reject_below: i16,
    pub accept_from: i16,
}

/// Quantizes one stage's leaves, and tracks the rounding error of its running sum.
pub(super) struct LeafQuantizer {
    /// Quantized units per unit of a leaf.
    scale: f64,
    /// Whether the leaves are integers whose sum fits 16 bits, so that nothing is rounded.
    pub is_exact: bool,
    /// The minimum and maximum accumulated rounding error, in quantized units.
    error_range: [f64; 2],
    /// Every possible `(exact, quantized)` sum so far, or `None` past [`MAX_ENUMERATED_SUMS`].
    possible_sums: Option<Vec<(f64, i16)>>,
}

impl LeafQuantizer {
    /// Creates a quantizer whose scale keeps every sum of `stage` within 16 bits.
    pub fn new(stage: &Stage) -> Self {
        let max_abs_sum: f64 = stage.trees.iter().map(Tree::max_abs_leaf).sum();
        let max_quantized_sum = f64::from(i16::MAX - 1);
        let mut leaves = stage.trees.iter().flat_map(|tree| &tree.leaves);
        let is_exact = max_abs_sum <= max_quantized_sum && leaves.all(|leaf| leaf.fract() == 0.0);
        let first_trees = &stage.trees[..stage.exits[0].tree_count];
        let first_sum_count =
            first_trees.iter().fold(1, |count, tree| tree.leaves.len().saturating_mul(count));
        // Rounding to nearest adds at most 0.5 per tree, and at most doubles a leaf.
        let scale = (max_quantized_sum - stage.trees.len() as f64 / 2.0)
            .max(max_quantized_sum / 2.0)
            / max_abs_sum;
        Self {
            scale: if is_exact { 1.0 } else { scale },
            is_exact,
            error_range: [0.0; 2],
            possible_sums: (first_sum_count <= MAX_ENUMERATED_SUMS).then(|| vec![(0.0, 0)]),
        }
    }

    /// Returns `leaf` scaled and rounded to the nearest integer.
    pub fn quantize_leaf(&self, leaf: f32) -> i16 {
        let scaled = f64::from(leaf) * self.scale;
        // `round` is a library call with SSE2.
        (scaled + 0.5_f64.copysign(scaled)) as i16
    }

    /// Extends the error range and the possible sums by the leaves of `tree`.
    pub fn add_tree(&mut self, tree: &Tree) {
        let leaves = tree.leaves.iter().map(|&leaf| (f64::from(leaf), self.quantize_leaf(leaf)));
        let leaf_errors =
            leaves.clone().map(|(exact, quantized)| f64::from(quantized) - exact * self.scale);
        let enumerable_sums = self
            .possible_sums
            .as_ref()
            .filter(|possible_sums| possible_sums.len() * tree.leaves.len() <= MAX_ENUMERATED_SUMS);
        let add_leaves = |&(exact, quantized): &(f64, i16)| {
            leaves.clone().map(move |leaf| (exact + leaf.0, quantized + leaf.1))
        };
        (self.possible_sums, self.error_range) = (
            enumerable_sums
                .map(|possible_sums| possible_sums.iter().flat_map(add_leaves).collect()),
            [
                self.error_range[0] + leaf_errors.clone().fold(f64::MAX, f64::min),
                self.error_range[1] + leaf_errors.fold(f64::MIN, f64::max),
            ],
        );
    }

    /// Returns the quantized bounds of an exit at `min_sum` that follows the trees added so far.
    pub fn compute_exit_bounds(&self, min_sum: f32) -> ExitBounds {
        let threshold = f64::from(min_sum);
        if let Some(possible_sums) = &self.possible_sums {
            let select_sums = |passes| {
                possible_sums
                    .iter()
                    .filter(move |sum| (sum.0 >= threshold) == passes)
                    .map(|sum| sum.1)
            };
            return ExitBounds {
                reject_below: select_sums(true).min().unwrap_or(i16::MAX),
                accept_from: select_sums(false).max().map_or(i16::MIN, |sum| sum + 1),
            };
        }
        let tolerance = if self.is_exact { 0.0 } else { SUM_TOLERANCE };
        let compute_bound =
            |error: f64| (threshold * self.scale + error).ceil().max(-32767.0) as i16;
        ExitBounds {
            reject_below: compute_bound(self.error_range[0] - tolerance),
            accept_from: compute_bound(self.error_range[1] + tolerance),
        }
    }
}

//! Evaluation of integer trees on block features, whose values are expensive.
//!
//! A lane group is one window, and the trees' lanes are the windows of a batch. Values are computed
//! only for active windows, and cached, since exits with their own weights repeat all earlier
//! splits.

use std::collections::HashMap;

use fearless_simd::{i16x32, prelude::*};

use super::integer_trees::CompiledTrees;
use super::{LaneGroupState, TreeEvaluator};
use crate::features::{Feature, Layout, Projection};
use crate::model::{Exit, Stage, Tree};
use crate::simd::{LANES, call_out_of_line, iterate_set_bits};

/// A cascade of complete integer trees, whose splits refer to `features` by index.
pub(crate) struct CachedTrees<F: Feature> {
    trees: CompiledTrees<u32, i16>,
    /// The offsets of the features, in order of first use.
    features: Vec<F::FeatureOffsets>,
    /// For each block, the number of features that it and all earlier blocks read.
    feature_counts: Vec<usize>,
}

/// Inserts exits before the first exit of `stage`, which reject the windows that can no longer pass
/// it. Most windows fail that exit, so this saves about half of their values.
fn insert_implied_exits(stage: &mut Stage) {
    let Some(&Exit { tree_count, min_sum }) = stage.exits.first() else { return };
    let get_max_leaf = |tree: &Tree| tree.leaves.iter().copied().fold(f32::MIN, f32::max);
    let get_min_leaf = |tree: &Tree| tree.leaves.iter().copied().fold(f32::MAX, f32::min);
    let trees = &stage.trees[..tree_count];
    let (mut lowest_sum, mut max_remaining) = (0.0, trees.iter().map(get_max_leaf).sum::<f32>());
    let implied_exits = (1..tree_count).zip(trees).filter_map(|(tree_count, tree)| {
        lowest_sum += get_min_leaf(tree);
        max_remaining -= get_max_leaf(tree);
        let min_sum = min_sum - max_remaining;
        (lowest_sum < min_sum).then_some(Exit { tree_count, min_sum })
    });
    stage.exits.splice(..0, implied_exits);
}

impl<const N: usize> TreeEvaluator<Projection<N>> for CachedTrees<Projection<N>> {
    const BATCH_SIZE: usize = LANES;
    /// Each feature's value in each window of the batch.
    type Scratch = Vec<[i16; LANES]>;

    fn new(features: &[Projection<N>], stages: &[Stage], layout: Layout) -> Self {
        let mut stages = stages.to_vec();
        stages.iter_mut().take(1).for_each(insert_implied_exits);
        let (mut offsets, mut cache_indices) = (Vec::new(), HashMap::new());
        let mut counts_by_split = Vec::new();
        let trees = CompiledTrees::new(&stages, |feature| {
            let cache_index = *cache_indices.entry(feature).or_insert_with(|| {
                offsets.push(features[feature].compute_offsets(layout));
                offsets.len() as u32 - 1
            });
            counts_by_split.push(offsets.len());
            cache_index
        });
        let feature_counts =
            trees.block_ends().iter().map(|end| counts_by_split[end - 1]).collect();
        Self { trees, features: offsets, feature_counts }
    }

    #[inline(always)]
    fn new_batch<T: Copy>(value: T) -> impl AsMut<[T]> {
        [value; LANES]
    }

    fn block_ends(&self) -> Vec<usize> {
        self.trees.block_ends()
    }

    /// Block features have no compaction points or filter, so all windows start at the first block.
    #[inline(always)]
    fn advance_groups<S: Simd>(
        &self,
        simd: S,
        _: &[u32],
        windows: &[<Projection<N> as Feature>::Lanes<'_, S>],
        groups: &mut [LaneGroupState],
        values: &mut Self::Scratch,
        _: impl FnMut(usize, u64, u64) -> u64,
    ) {
        values.resize(values.len().max(self.features.len()), [0; LANES]);
        let mut sums = [i16x32::splat(simd, 0); 2];
        let (mut active_mask, mut cached_count) = ((1 << windows.len()) - 1, 0);
        for (block, &feature_count) in self.trees.blocks.iter().zip(&self.feature_counts) {
            let new_features = &self.features[cached_count..feature_count];
            let new_values = &mut values[cached_count..feature_count];
            call_out_of_line(
                simd,
                #[inline(always)]
                || {
                    Projection::<N>::compute_window_values(
                        simd,
                        new_features,
                        windows,
                        active_mask,
                        new_values,
                    )
                },
            );
            cached_count = feature_count;
            active_mask &= self.trees.run_block(
                simd,
                block,
                &mut sums,
                #[inline(always)]
                |&feature| i16x32::load_array_ref(simd, &values[feature as usize]),
            );
            if active_mask == 0 {
                break;
            }
        }
        groups.iter_mut().for_each(|group| group.active_mask = 0);
        for window in iterate_set_bits(active_mask) {
            groups[window] = LaneGroupState::new(self.trees.blocks.len(), &[sums[0][window]]);
        }
    }
}

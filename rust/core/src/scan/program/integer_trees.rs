//! Evaluation of complete trees with integer thresholds, integer leaves and 16-bit sums. This is
//! the fastest evaluator.

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::{LaneGroupState, TreeEvaluator};
use crate::features::{Feature, LaneValue, Layout, ValueVector};
use crate::model::Stage;
use crate::simd::{load, store};

/// One compiled split. A tree's splits are stored in node order, from the root. Its numbers are
/// stored as by [`LaneValue::repeat_in_word`].
struct CompiledSplit<FeatureRef> {
    /// The feature's table offsets, or its index in the value cache.
    feature: FeatureRef,
    threshold: i32,
    /// The low and the high leaf, used only by a split on the tree's last level.
    leaves: [i32; 2],
}

/// Consecutive trees of one depth with no exit between them.
pub(super) struct Block {
    pub splits: Range<usize>,
    depth: u32,
    resets_sum: bool,
    min_sum: i16,
}

/// The complete integer trees of a cascade, whose splits refer to features by a `FeatureRef`.
pub(super) struct CompiledTrees<FeatureRef, Value> {
    pub blocks: Vec<Block>,
    splits: Vec<CompiledSplit<FeatureRef>>,
    value_type: PhantomData<Value>,
}

impl<FeatureRef, Value: LaneValue> CompiledTrees<FeatureRef, Value> {
    /// Compiles `stages`. `resolve_feature` is called with the feature index of each split, in order.
    pub fn new(stages: &[Stage], mut resolve_feature: impl FnMut(usize) -> FeatureRef) -> Self {
        let to_value = |number: f32| {
            Value::try_from(number as i16)
                .ok()
                .expect("validation checks the range")
                .repeat_in_word()
        };
        let (mut blocks, mut splits) = (Vec::new(), Vec::new());
        for stage in stages {
            let mut tree_count = 0;
            for exit in &stage.exits {
                let trees = &stage.trees[tree_count..exit.tree_count];
                for same_depth_trees in trees.chunk_by(|a, b| a.leaves.len() == b.leaves.len()) {
                    let (start, resets_sum) = (splits.len(), tree_count == 0);
                    for tree in same_depth_trees {
                        splits.extend(tree.splits.iter().enumerate().map(|(node, split)| {
                            let low_leaf = 2 * node.saturating_sub(tree.splits.len() / 2);
                            let threshold = split.rule.threshold();
                            CompiledSplit {
                                feature: resolve_feature(split.feature),
                                threshold: to_value(threshold.expect("validation checks the rule")),
                                leaves: [low_leaf, low_leaf + 1].map(|i| to_value(tree.leaves[i])),
                            }
                        }));
                    }
                    tree_count += same_depth_trees.len();
                    let has_exit = tree_count == exit.tree_count;
                    blocks.push(Block {
                        splits: start..splits.len(),
                        depth: same_depth_trees[0].leaves.len().ilog2(),
                        resets_sum,
                        min_sum: if has_exit { exit.min_sum as i16 } else { i16::MIN },
                    });
                }
            }
        }
        Self { blocks, splits, value_type: PhantomData }
    }

    /// Returns the cumulative split count at the end of each block.
    pub fn block_ends(&self) -> Vec<usize> {
        self.blocks.iter().map(|block| block.splits.end).collect()
    }

    /// Adds the trees of `block` to `sums`, and returns the mask of the lanes that pass its exit.
    /// `get_values` returns a feature's value in each lane.
    #[inline(always)]
    pub fn run_block<S: Simd>(
        &self,
        simd: S,
        block: &Block,
        sums: &mut [Value::Sums<S>; 2],
        get_values: impl Fn(&FeatureRef) -> Value::Vector<S>,
    ) -> u64 {
        if block.resets_sum {
            *sums = [Value::Sums::<S>::splat(simd, 0); 2];
        }
        let (splits, sums) = (
            &self.splits[block.splits.clone()],
            &mut sums[..Value::Vector::<S>::LEN / Value::Sums::<S>::LEN],
        );
        match block.depth {
            1 => add_trees::<S, _, Value, 1>(simd, splits, sums, get_values),
            2 => add_trees::<S, _, Value, 3>(simd, splits, sums, get_values),
            3 => add_trees::<S, _, Value, 7>(simd, splits, sums, get_values),
            4 => add_trees::<S, _, Value, 15>(simd, splits, sums, get_values),
            _ => add_trees::<S, _, Value, 31>(simd, splits, sums, get_values),
        }
        let mut passing_mask = 0;
        for (half, sums) in sums.iter().enumerate() {
            passing_mask |=
                sums.simd_ge(block.min_sum).to_bitmask() << (half * Value::Sums::<S>::LEN);
        }
        passing_mask
    }
}

/// A cascade of complete integer trees, compiled for one layout.
pub(crate) struct IntegerTrees<F: Feature>(CompiledTrees<F::FeatureOffsets, F::Value>);

impl<F: Feature> TreeEvaluator<F> for IntegerTrees<F> {
    const BATCH_SIZE: usize = 1;
    type Scratch = ();

    fn new(features: &[F], stages: &[Stage], layout: Layout) -> Self {
        Self(CompiledTrees::new(stages, |feature| features[feature].compute_offsets(layout)))
    }

    #[inline(always)]
    fn count_lanes<S: Simd>() -> usize {
        ValueVector::<F, S>::LEN
    }

    #[inline(always)]
    fn new_batch<T: Copy>(value: T) -> impl AsMut<[T]> {
        [value; 1]
    }

    fn block_ends(&self) -> Vec<usize> {
        self.0.block_ends()
    }

    #[inline(always)]
    fn advance_groups<S: Simd>(
        &self,
        simd: S,
        max_survivors: &[u32],
        lanes: &[F::Lanes<'_, S>],
        groups: &mut [LaneGroupState],
        _: &mut (),
        _: impl FnMut(usize, u64, u64) -> u64,
    ) {
        let half_len = <F::Value as LaneValue>::Sums::<S>::LEN;
        for (group, lanes) in groups.iter_mut().zip(lanes) {
            let mut sums = [load(simd, &group.sums, 0), load(simd, &group.sums, half_len)];
            let (mut next_block, mut active_mask) = (group.next_block, group.active_mask);
            for (block, &max_survivors) in self.0.blocks.iter().zip(max_survivors).skip(next_block)
            {
                active_mask &= self.0.run_block(
                    simd,
                    block,
                    &mut sums,
                    #[inline(always)]
                    |offsets| F::compute_values(simd, lanes, offsets),
                );
                next_block += 1;
                if active_mask.count_ones() <= max_survivors {
                    break;
                }
            }
            (group.next_block, group.active_mask) = (next_block, active_mask);
            store(sums[0], &mut group.sums, 0);
            store(sums[1], &mut group.sums, half_len);
        }
    }
}

/// Adds the complete trees in `splits`, of `SPLITS` splits each, to `sums`. `get_values` returns a
/// feature's value in each lane.
///
/// Lanes take different paths through a tree, so every split is evaluated, from the leaves up.
#[inline(always)]
fn add_trees<S: Simd, FeatureRef, Value: LaneValue, const SPLITS: usize>(
    simd: S,
    splits: &[CompiledSplit<FeatureRef>],
    sums: &mut [Value::Sums<S>],
    get_values: impl Fn(&FeatureRef) -> Value::Vector<S>,
) {
    let mut outputs = [Value::Vector::<S>::splat(simd, Value::default()); SPLITS];
    for tree in splits.as_chunks::<SPLITS>().0 {
        for (node, split) in tree.iter().enumerate().rev() {
            let [low, high] = if node >= SPLITS / 2 {
                [
                    Value::broadcast_word(simd, split.leaves[0]),
                    Value::broadcast_word(simd, split.leaves[1]),
                ]
            } else {
                [outputs[2 * node + 1], outputs[2 * node + 2]]
            };
            outputs[node] = get_values(&split.feature)
                .simd_lt(Value::broadcast_word(simd, split.threshold))
                .select(low, high);
        }
        for (sum, output) in sums.iter_mut().zip(Value::widen_to_i16(outputs[0])) {
            *sum += output;
        }
    }
}

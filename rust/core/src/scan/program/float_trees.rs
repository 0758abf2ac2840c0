//! Evaluation of trees of any shape with floating-point leaves. Exits decide as they would in
//! double precision.
//!
//! The lanes add leaves that are quantized to 16 bits. Where such a sum is within the rounding
//! error of an exit's threshold, the same code runs the stage again to find the leaves that were
//! reached, and their exact values are added.

use std::array;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::active_groups::{ActiveGroup, apply_exit, apply_exit_in_place};
use super::rounding::{ExitBounds, LeafQuantizer};
use super::{LaneGroupState, MAX_BATCH_SIZE, TreeEvaluator};
use crate::features::{FloatFeature, Layout, MAX_LANES};
use crate::model::{Stage, Tree};
use crate::simd::{
    AlignedVec, LANES, allocate_zeros, call_out_of_line, iterate_set_bits, load, store,
};

/// One compiled split. A tree's splits are stored from the leaves up, so the root is last.
struct CompiledSplit<F: FloatFeature> {
    feature_index: u32,
    offsets: F::FeatureOffsets,
    rule: F::LaneRule,
    /// The quantized low and high leaf, each used where that branch has no child split.
    leaves: [i16; 2],
    /// `None` for a stump.
    links: Option<TreeLinks>,
}

/// A split's index in its tree, and the indices of its child splits. The root has index zero, so a
/// child of zero means that the branch is a leaf.
#[derive(Clone, Copy)]
struct TreeLinks {
    node_index: u16,
    children: [u16; 2],
}

/// The trees between two exits, and the exit that follows them.
#[derive(Clone)]
struct Block {
    splits: Range<usize>,
    /// The index of the first split of the block's stage.
    stage_start: usize,
    bounds: ExitBounds,
    min_sum: f32,
}

/// A cascade of trees with floating-point leaves, compiled for one layout.
pub(crate) struct FloatTrees<F: FloatFeature> {
    splits: Vec<CompiledSplit<F>>,
    /// The exact low and high leaf of each split.
    leaves: Vec<f32>,
    blocks: Vec<Block>,
    max_split_count: usize,
    is_last_sum_exact: bool,
}

/// The output of each split of a tree, in each lane group.
pub(crate) struct SplitOutputs(AlignedVec<[i16; LANES]>);

impl Default for SplitOutputs {
    fn default() -> Self {
        Self(allocate_zeros(0))
    }
}

impl<F: FloatFeature> FloatTrees<F> {
    /// Appends the splits of `tree`, compiled for `layout`, with leaves quantized by `quantizer`.
    fn push_tree(
        &mut self,
        tree: &Tree,
        features: &[F],
        layout: Layout,
        quantizer: &LeafQuantizer,
    ) {
        let split_count = tree.splits.len();
        self.max_split_count = self.max_split_count.max(split_count);
        for split in tree.list_reachable_splits().into_iter().rev() {
            let children = tree.get_children(split);
            let leaves = children.map(|node| tree.leaves[node.saturating_sub(split_count)]);
            self.leaves.extend(leaves);
            self.splits.push(CompiledSplit {
                feature_index: tree.splits[split].feature as u32,
                offsets: features[tree.splits[split].feature].compute_offsets(layout),
                rule: F::compile_rule(tree.splits[split].rule),
                leaves: leaves.map(|leaf| quantizer.quantize_leaf(leaf)),
                links: (split_count > 1).then(|| TreeLinks {
                    node_index: split as u16,
                    children: children.map(|node| if node < split_count { node as u16 } else { 0 }),
                }),
            });
        }
    }

    /// Evaluates the trees in the range `splits` on all `groups`, with the leaves that `get_leaves`
    /// returns for a split. `on_output` receives a group's state, a tree's output and the index of
    /// the tree's root split.
    ///
    /// Lanes take different paths through a tree, so every split is evaluated.
    #[inline(always)]
    fn evaluate_trees<S: Simd, T>(
        &self,
        simd: S,
        splits: Range<usize>,
        groups: &mut [(F::Lanes<'_, S>, T)],
        scratch: &mut SplitOutputs,
        get_leaves: impl Fn(usize, &CompiledSplit<F>) -> [i16; 2],
        on_output: impl Fn(&mut T, S::i16s, usize),
    ) {
        let (scratch, group_count) = (&mut scratch.0[..], groups.len());
        for (index, split) in splits.clone().zip(&self.splits[splits]) {
            let [low, high] = get_leaves(index, split);
            let leaves = [S::i16s::splat(simd, low), S::i16s::splat(simd, high)];
            let Some(TreeLinks { node_index, children }) = split.links else {
                F::evaluate_split(
                    simd,
                    &split.offsets,
                    &split.rule,
                    groups,
                    #[inline(always)]
                    |_, state, is_low| on_output(state, is_low.select(leaves[0], leaves[1]), index),
                );
                continue;
            };
            F::evaluate_split(
                simd,
                &split.offsets,
                &split.rule,
                groups,
                #[inline(always)]
                |group_index, state, is_low| {
                    let mut branches = leaves;
                    for (branch, child) in branches.iter_mut().zip(children) {
                        if child != 0 {
                            *branch = load(
                                simd,
                                &scratch[usize::from(child) * group_count + group_index],
                                0,
                            );
                        }
                    }
                    let output = is_low.select(branches[0], branches[1]);
                    match node_index {
                        0 => on_output(state, output, index),
                        _ => store(
                            output,
                            &mut scratch[usize::from(node_index) * group_count + group_index],
                            0,
                        ),
                    }
                },
            );
        }
    }

    /// Adds the quantized outputs of the trees of `block` to the sums of `groups`.
    #[inline(always)]
    fn add_trees<S: Simd>(
        &self,
        simd: S,
        block: &Block,
        groups: &mut [(F::Lanes<'_, S>, ActiveGroup<S>)],
        scratch: &mut SplitOutputs,
    ) {
        self.evaluate_trees(
            simd,
            block.splits.clone(),
            groups,
            scratch,
            |_, split| split.leaves,
            #[inline(always)]
            |group, output, _| group.sums += output,
        );
    }

    /// Runs [`Self::add_trees`] on a local copy of `groups`, which the compiler keeps in registers.
    #[inline(always)]
    fn add_trees_in_registers<S: Simd, const N: usize>(
        &self,
        simd: S,
        block: &Block,
        groups: &mut [(F::Lanes<'_, S>, ActiveGroup<S>); N],
        scratch: &mut SplitOutputs,
    ) {
        call_out_of_line(
            simd,
            #[inline(always)]
            || {
                let mut local_groups = *groups;
                self.add_trees(simd, block, &mut local_groups, scratch);
                *groups = local_groups;
            },
        );
    }

    /// Returns the double-precision sums in the lanes of `lane_mask`, from the start of the stage
    /// of `block` to the end of `block`.
    #[inline(always)]
    fn compute_exact_sums<S: Simd>(
        &self,
        simd: S,
        block: &Block,
        lanes: &F::Lanes<'_, S>,
        lane_mask: u64,
        scratch: &mut SplitOutputs,
    ) -> [f64; MAX_LANES] {
        call_out_of_line(
            simd,
            #[inline(always)]
            || {
                let (mut group, splits) =
                    ([(*lanes, [0.0; MAX_LANES])], block.stage_start..block.splits.end);
                // Each leaf is replaced by the low 16 bits of its index, which are unique within a
                // tree.
                let get_leaf_indices = |index: usize, _: &CompiledSplit<F>| {
                    [2 * index, 2 * index + 1].map(|leaf| leaf as i16)
                };
                self.evaluate_trees(
                    simd,
                    splits,
                    &mut group,
                    scratch,
                    get_leaf_indices,
                    #[inline(always)]
                    |sums, reached_leaves, root| {
                        let (last_leaf, reached_leaves) = (2 * root + 1, reached_leaves.as_slice());
                        for lane in iterate_set_bits(lane_mask) {
                            let distance = (last_leaf as i16).wrapping_sub(reached_leaves[lane]);
                            sums[lane] += f64::from(self.leaves[last_leaf - distance as usize]);
                        }
                    },
                );
                group[0].1
            },
        )
    }

    /// Computes the exact sum of each active lane whose quantized sum is between the bounds of the
    /// exit of `block`. If it fails the exit, sets the quantized sum to `i16::MIN`.
    #[inline(always)]
    fn recheck_borderline_sums<S: Simd>(
        &self,
        simd: S,
        block: &Block,
        groups: &mut [(F::Lanes<'_, S>, ActiveGroup<S>)],
        scratch: &mut SplitOutputs,
    ) {
        let ExitBounds { reject_below, accept_from } = block.bounds;
        for (lanes, ActiveGroup { active_mask, sums, .. }) in
            groups.iter_mut().filter(|_| reject_below < accept_from)
        {
            let borderline_mask = u64::from(*active_mask)
                & (sums.simd_ge(reject_below) & sums.simd_lt(accept_from)).to_bitmask();
            if borderline_mask != 0 {
                let exact_sums =
                    self.compute_exact_sums(simd, block, lanes, borderline_mask, scratch);
                for lane in iterate_set_bits(borderline_mask)
                    .filter(|&lane| exact_sums[lane] < block.min_sum.into())
                {
                    sums[lane] = i16::MIN;
                }
            }
        }
    }
}

impl<F: FloatFeature> TreeEvaluator<F> for FloatTrees<F> {
    const BATCH_SIZE: usize = MAX_BATCH_SIZE;
    type Scratch = SplitOutputs;

    fn new(features: &[F], stages: &[Stage], layout: Layout) -> Self {
        let split_count = stages.iter().flat_map(|it| &it.trees).map(|it| it.splits.len()).sum();
        let mut evaluator = Self {
            splits: Vec::with_capacity(split_count),
            leaves: Vec::with_capacity(2 * split_count),
            blocks: vec![],
            max_split_count: 0,
            is_last_sum_exact: true,
        };
        for stage in stages {
            let (stage_start, mut quantizer, mut tree_count) =
                (evaluator.splits.len(), LeafQuantizer::new(stage), 0);
            for &exit in &stage.exits {
                let start = evaluator.splits.len();
                for tree in &stage.trees[tree_count..exit.tree_count] {
                    evaluator.push_tree(tree, features, layout, &quantizer);
                    quantizer.add_tree(tree);
                }
                let (splits, bounds) =
                    (start..evaluator.splits.len(), quantizer.compute_exit_bounds(exit.min_sum));
                evaluator.blocks.push(Block { splits, stage_start, bounds, min_sum: exit.min_sum });
                tree_count = exit.tree_count;
            }
            evaluator.is_last_sum_exact = quantizer.is_exact;
        }
        evaluator
    }

    fn with_layout(&self, features: &[F], _: &[Stage], layout: Layout) -> Self {
        let splits = self.splits.iter().map(|split| CompiledSplit {
            offsets: features[split.feature_index as usize].compute_offsets(layout),
            ..*split
        });
        let (leaves, blocks) = (self.leaves.clone(), self.blocks.clone());
        Self { splits: splits.collect(), leaves, blocks, ..*self }
    }

    /// A narrower group has fewer inactive lanes, and its values fit in registers.
    #[inline(always)]
    fn count_lanes<S: Simd>() -> usize {
        S::i16s::LEN
    }

    #[inline(always)]
    fn new_batch<T: Copy>(value: T) -> impl AsMut<[T]> {
        [value; MAX_BATCH_SIZE]
    }

    fn block_ends(&self) -> Vec<usize> {
        self.blocks.iter().map(|block| block.splits.end).collect()
    }

    /// All groups evaluate each block together, so a group's rejection causes no branch
    /// misprediction.
    #[inline(always)]
    fn advance_groups<S: Simd>(
        &self,
        simd: S,
        max_survivors: &[u32],
        lanes: &[F::Lanes<'_, S>],
        groups: &mut [LaneGroupState],
        scratch: &mut SplitOutputs,
        mut filter_first_exit: impl FnMut(usize, u64, u64) -> u64,
    ) {
        if scratch.0.len() < self.max_split_count * MAX_BATCH_SIZE {
            scratch.0 = allocate_zeros(self.max_split_count * MAX_BATCH_SIZE);
        }
        let (first_block, zero) = (groups[0].next_block, S::i16s::splat(simd, 0));
        let starts_stage = |block_index: usize| {
            self.blocks
                .get(block_index)
                .is_some_and(|block| block.splits.start == block.stage_start)
        };
        let inactive_group = ActiveGroup { index: 0, active_mask: 0, sums: zero };
        let (mut active_groups, mut active_count) =
            ([(lanes[0], inactive_group); MAX_BATCH_SIZE], 0);
        for (index, (lanes, group)) in lanes.iter().zip(&mut *groups).enumerate() {
            active_groups[active_count].0 = *lanes;
            active_groups[active_count].1.set_fields(
                index as u32,
                group.active_mask as u32,
                if starts_stage(first_block) { zero } else { load(simd, group.sums.as_slice(), 0) },
            );
            active_count += usize::from(std::mem::take(&mut group.active_mask) != 0);
        }
        let (mut active_groups, mut keeps_inactive_groups) =
            (&mut active_groups[..active_count], F::SHARES_ROWS);
        for (block_index, block) in self.blocks.iter().enumerate().skip(first_block) {
            match active_groups {
                [] => return,
                // One or two groups stay in registers.
                [group] => {
                    self.add_trees_in_registers(simd, block, array::from_mut(group), scratch)
                }
                [_, _] => {
                    let pair = active_groups.as_mut_array::<2>().expect("the length is 2");
                    self.add_trees_in_registers(simd, block, pair, scratch);
                }
                _ => call_out_of_line(
                    simd,
                    #[inline(always)]
                    || self.add_trees(simd, block, active_groups, scratch),
                ),
            }
            self.recheck_borderline_sums(simd, block, active_groups, scratch);
            let min_sum = block.bounds.reject_below;
            for (_, ActiveGroup { index, active_mask, sums }) in
                active_groups.iter_mut().filter(|_| block_index == 0)
            {
                let previous_mask = u64::from(*active_mask);
                *active_mask = filter_first_exit(
                    *index as usize,
                    previous_mask,
                    previous_mask & sums.simd_ge(min_sum).to_bitmask(),
                ) as u32;
            }
            // Compaction saves less where a lane group is narrower.
            let max_survivors = max_survivors[block_index] * S::i16s::LEN as u32 / LANES as u32;
            let exit = (min_sum, max_survivors, starts_stage(block_index + 1));
            keeps_inactive_groups =
                keeps_inactive_groups && apply_exit_in_place(simd, exit, active_groups);
            if keeps_inactive_groups {
                continue;
            }
            let kept_count = call_out_of_line(
                simd,
                #[inline(always)]
                || {
                    apply_exit(
                        simd,
                        exit,
                        active_groups,
                        #[inline(always)]
                        |group| group.store_state(block_index + 1, groups),
                    )
                },
            );
            active_groups = &mut active_groups[..kept_count];
        }
        active_groups.iter().for_each(|(_, group)| group.store_state(self.blocks.len(), groups));
    }

    #[inline(always)]
    fn compute_last_sums<S: Simd>(
        &self,
        simd: S,
        lanes: &F::Lanes<'_, S>,
        group: &LaneGroupState,
        scratch: &mut SplitOutputs,
    ) -> [f64; MAX_LANES] {
        match self.blocks.last() {
            Some(block) if !self.is_last_sum_exact => {
                self.compute_exact_sums(simd, block, lanes, group.active_mask, scratch)
            }
            _ => group.sums.map(f64::from),
        }
    }
}

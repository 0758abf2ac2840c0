//! A subsample of a table's binned rows and columns, as a source of splits for the tree grower.

use fearless_simd::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;

use super::grower::{Leaf, SplitSearch};
use super::tree::{BinRule, MAX_LEAF_COUNT};

/// The columns that one vector searches.
pub(super) const BLOCK_LANES: usize = 8;

/// A gradient and a hessian in fixed point, in the high and the low half of one word. One addition
/// sums both, exactly.
pub(super) type PackedGradient = u64;

#[inline(always)]
pub(super) fn pack_gradient(gradient: i32, hessian: i32) -> PackedGradient {
    u64::from(gradient.cast_unsigned()) << 32 | u64::from(hessian.cast_unsigned())
}

#[inline(always)]
pub(super) fn unpack_gradient(packed: PackedGradient) -> (f32, f32) {
    ((packed >> 32) as i32 as f32, packed as i32 as f32)
}

/// The rows and columns that one tree is grown on. Rules and row indices refer to this copy.
#[derive(Default)]
pub(super) struct Subsample {
    pub gradients: Vec<PackedGradient>,
    /// For each block of columns in turn, the bins of every row.
    pub bins: Vec<[u8; BLOCK_LANES]>,
    pub blocks: Vec<BlockLayout>,
    /// The fixed-point value of 1.
    pub unit: f32,
}

/// What a search must know about one block of columns.
#[derive(Clone, Copy)]
pub(super) struct BlockLayout {
    /// Above every bin of the block.
    pub bin_count: usize,
    pub is_categorical: [bool; BLOCK_LANES],
}

impl Subsample {
    #[inline(always)]
    pub fn get_block_bins(&self, block: usize) -> &[[u8; BLOCK_LANES]] {
        &self.bins[block * self.gradients.len()..][..self.gradients.len()]
    }
}

/// The split that a search proposes for a leaf.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub rule: BinRule,
    pub low_total: PackedGradient,
    /// The decrease in loss, in fixed point.
    pub gain: f32,
    /// Positive. The leaf with the highest priority is split first.
    pub priority: f32,
}

/// A method of choosing a leaf's split among the bins of a subsample.
pub(super) trait BinSearch {
    /// Prepares the search of `root`, the only leaf of a new tree.
    fn start_tree(&mut self, _subsample: &Subsample, _root: &Leaf) {}

    /// Prepares the search of two new leaves. `low` has the index of their parent.
    fn split_leaf<S: Simd>(&mut self, _: S, _subsample: &Subsample, _low: &Leaf, _high: &Leaf) {}

    /// Returns the split of `leaf`, whose gradients sum to `total`, or `None` if it stays a leaf.
    fn find_split<S: Simd>(
        &self,
        simd: S,
        subsample: &Subsample,
        leaf: &Leaf,
        total: PackedGradient,
        rng: &mut Xoshiro256PlusPlus,
    ) -> Option<Candidate>;
}

/// Runs `search` on `subsample` for one tree.
pub(super) struct SubsampleSearch<'a, S, Search> {
    pub simd: S,
    pub subsample: &'a Subsample,
    pub search: &'a mut Search,
    pub rng: &'a mut Xoshiro256PlusPlus,
    /// The sum of the gradients in each leaf.
    pub totals: [PackedGradient; MAX_LEAF_COUNT],
}

impl<S: Simd, Search: BinSearch> SplitSearch for SubsampleSearch<'_, S, Search> {
    type Split = Candidate;

    #[inline(always)]
    fn start_tree(&mut self, root: &Leaf) {
        self.totals[0] = self.subsample.gradients.iter().fold(0, |sum, &one| sum.wrapping_add(one));
        self.search.start_tree(self.subsample, root);
    }

    #[inline(always)]
    fn split_leaf(&mut self, split: Candidate, low: &Leaf, high: &Leaf) {
        self.totals[high.index] = self.totals[low.index].wrapping_sub(split.low_total);
        self.totals[low.index] = split.low_total;
        self.search.split_leaf(self.simd, self.subsample, low, high);
    }

    #[inline(always)]
    fn find_split(&mut self, leaf: &Leaf) -> Option<(Candidate, f32)> {
        let total = self.totals[leaf.index];
        let split = self.search.find_split(self.simd, self.subsample, leaf, total, self.rng)?;
        Some((split, split.priority))
    }

    #[inline(always)]
    fn create_row_test(&self, Candidate { rule, .. }: Candidate) -> impl Fn(u32) -> bool {
        let bins = self.subsample.get_block_bins(rule.column as usize / BLOCK_LANES);
        move |row| rule.is_high(bins[row as usize][rule.column as usize % BLOCK_LANES])
    }
}

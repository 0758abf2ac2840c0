//! A cascade compiled for the lane kernel: blocks of trees, each ending in an exit.

mod active_groups;
mod cached_trees;
mod float_trees;
mod integer_trees;
mod rounding;

use cached_trees::CachedTrees;
use fearless_simd::Simd;
use float_trees::FloatTrees;
use integer_trees::IntegerTrees;

use crate::features::{Feature, Layout, MAX_LANES, with_family_list};
use crate::model::{AnyFeature, Stage};

/// The maximum number of lane groups that are evaluated together.
pub(crate) const MAX_BATCH_SIZE: usize = 40;

/// A cascade's trees, with their features resolved to table offsets for one [`Layout`].
pub(crate) trait TreeEvaluator<F: Feature>: Sized + Send + Sync {
    /// The number of lane groups that are evaluated together.
    const BATCH_SIZE: usize;
    /// A buffer that is reused between calls.
    type Scratch: Default + Send;

    /// Compiles `stages`, which must be valid for `features`, for `layout`.
    fn new(features: &[F], stages: &[Stage], layout: Layout) -> Self;

    /// Returns [`Self::new`] for another `layout`, reusing what it can.
    fn with_layout(&self, features: &[F], stages: &[Stage], layout: Layout) -> Self {
        Self::new(features, stages, layout)
    }

    /// Returns the number of windows in a lane group at the level `S`. It divides `F::LANES`.
    #[inline(always)]
    fn count_lanes<S: Simd>() -> usize {
        F::LANES
    }

    /// Returns an array of [`Self::BATCH_SIZE`] copies of `value`.
    fn new_batch<T: Copy>(value: T) -> impl AsMut<[T]>;

    /// Returns the cumulative split count at the end of each block.
    fn block_ends(&self) -> Vec<usize>;

    /// Advances each of `groups` until all its windows are rejected, at most `max_survivors[block]`
    /// are active after a block, or the cascade ends.
    ///
    /// All groups start at the same block, and `lanes` has their tables. `filter_first_exit`
    /// receives a group's index and its active masks before and after the first block, and returns
    /// the mask that continues.
    fn advance_groups<S: Simd>(
        &self,
        simd: S,
        max_survivors: &[u32],
        lanes: &[F::Lanes<'_, S>],
        groups: &mut [LaneGroupState],
        scratch: &mut Self::Scratch,
        filter_first_exit: impl FnMut(usize, u64, u64) -> u64,
    );

    /// Returns the last stage's sum in each active lane of `group`, which has reached the end of
    /// the cascade.
    #[inline(always)]
    fn compute_last_sums<S: Simd>(
        &self,
        _: S,
        _: &F::Lanes<'_, S>,
        group: &LaneGroupState,
        _: &mut Self::Scratch,
    ) -> [f64; MAX_LANES] {
        group.sums.map(f64::from)
    }
}

/// A feature family, and the tree evaluator for its value type.
pub(crate) trait ScanFeature: Feature + TryFrom<AnyFeature> {
    type TreeEvaluator: TreeEvaluator<Self>;
}

macro_rules! impl_scan_feature {
    ([$($family:ident($feature:ident, $key:literal, $evaluator:ident),)+]) => {
        $(impl ScanFeature for crate::features::$feature {
            type TreeEvaluator = $evaluator<Self>;
        })+
    };
}
with_family_list!(impl_scan_feature);

pub(crate) type Scratch<F> = <<F as ScanFeature>::TreeEvaluator as TreeEvaluator<F>>::Scratch;

/// The state of one lane group.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub(crate) struct LaneGroupState {
    /// The running sum of each lane.
    pub sums: [i16; MAX_LANES],
    /// The index of the block at which evaluation resumes.
    pub next_block: usize,
    /// One bit per window that no exit has rejected.
    pub active_mask: u64,
}

impl LaneGroupState {
    /// Creates a state at `next_block` with one active lane for each of the running `sums`.
    #[inline(always)]
    pub fn new(next_block: usize, sums: &[i16]) -> Self {
        let mut lanes = [0; MAX_LANES];
        lanes[..sums.len()].copy_from_slice(sums);
        Self { sums: lanes, next_block, active_mask: u64::MAX >> (MAX_LANES - sums.len()) }
    }
}

/// A cascade's trees for one layout, and its compaction points.
pub(crate) struct Program<F: ScanFeature> {
    pub trees: F::TreeEvaluator,
    /// For each block, the maximum number of active lanes at which a lane group stops after it, so
    /// that its surviving windows are queued for compaction.
    pub max_survivors: Vec<u32>,
}

impl<F: ScanFeature> Program<F> {
    /// Compiles `stages`, which must be valid for `features`, with no compaction points.
    pub fn new(features: &[F], stages: &[Stage], layout: Layout) -> Self {
        Self::from_trees(F::TreeEvaluator::new(features, stages, layout))
    }

    /// Returns the program of `trees`, with no compaction points.
    pub fn from_trees(trees: F::TreeEvaluator) -> Self {
        Self { max_survivors: vec![0; trees.block_ends().len()], trees }
    }

    /// Adds compaction points for the window of `layout`, if the family has a `PACKING_COST`.
    ///
    /// A window that has survived `n` splits tends to survive about `n` more. Compaction is
    /// therefore faster once a group's surviving windows cost less to pack than those splits cost
    /// to evaluate. There is a compaction point each time the split count has grown by a third.
    pub fn with_compaction(mut self, layout: Layout) -> Self {
        let Some(cost) = F::PACKING_COST else { return self };
        let packing_cost = (cost * layout.window().size.area()).div_ceil(1000);
        let (block_ends, mut next_compaction) =
            (self.trees.block_ends(), (2 * packing_cost).min(32));
        for (max_survivors, &split_count) in self.max_survivors.iter_mut().zip(&block_ends) {
            if split_count >= next_compaction {
                let expected_split_count =
                    split_count.min(block_ends[block_ends.len() - 1] - split_count);
                *max_survivors = (expected_split_count / packing_cost).min(F::LANES / 2) as u32;
                next_compaction = split_count + split_count / 3;
            }
        }
        self
    }

    /// Returns the indices of the blocks before which windows may be queued, in ascending order.
    pub fn compaction_points(&self) -> impl Iterator<Item = usize> {
        (1..=self.max_survivors.len()).filter(|block| self.max_survivors[block - 1] > 0)
    }

    /// Runs [`TreeEvaluator::advance_groups`] from `next_block` on the windows of the packed `tables`,
    /// which have the running `sums`. `on_group` then receives each lane group's first window index,
    /// its lanes and its state.
    #[inline(always)]
    pub fn advance_packed<S: Simd>(
        &self,
        simd: S,
        tables: &F::Tables,
        (next_block, sums): (usize, &[i16]),
        scratch: &mut Scratch<F>,
        mut on_group: impl FnMut(usize, &F::Lanes<'_, S>, &LaneGroupState, &mut Scratch<F>),
    ) {
        const MAX_GROUP_COUNT: usize = 4;
        let lane_count = F::TreeEvaluator::count_lanes::<S>();
        let mut lanes = [F::get_lanes(simd, tables, 0, 0); MAX_GROUP_COUNT];
        let mut groups = [LaneGroupState::new(next_block, &[0]); MAX_GROUP_COUNT];
        for (index, sums) in sums.chunks(lane_count).enumerate() {
            lanes[index] = F::get_lanes(simd, tables, index * lane_count, 0);
            groups[index] = LaneGroupState::new(next_block, sums);
        }
        let group_count = sums.len().div_ceil(lane_count);
        let (lanes, groups) = (&lanes[..group_count], &mut groups[..group_count]);
        let keep_passing = |_, _, passing_mask| passing_mask;
        self.trees.advance_groups(simd, &self.max_survivors, lanes, groups, scratch, keep_passing);
        for (index, (lanes, group)) in lanes.iter().zip(&*groups).enumerate() {
            on_group(index * lane_count, lanes, group, scratch);
        }
    }

    /// Returns the last stage's sum for the first `window_count` windows of the packed `tables`. The
    /// program must have no compaction points, and reject no window.
    #[inline(always)]
    pub fn compute_packed_sums<S: Simd>(
        &self,
        simd: S,
        tables: &F::Tables,
        window_count: usize,
    ) -> [f64; MAX_LANES] {
        let (mut sums, lane_count) = ([0.0; MAX_LANES], F::TreeEvaluator::count_lanes::<S>());
        self.advance_packed(
            simd,
            tables,
            (0, &[0; MAX_LANES][..window_count]),
            &mut Default::default(),
            #[inline(always)]
            |first_window, lanes, group, scratch| {
                let group_sums = self.trees.compute_last_sums(simd, lanes, group, scratch);
                sums[first_window..][..lane_count].copy_from_slice(&group_sums[..lane_count]);
            },
        );
        sums
    }
}

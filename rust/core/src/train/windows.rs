//! Training windows of any feature family, packed into lane groups. Feature values come from the
//! scanner's kernel. The stump search depends on the family.

use fearless_simd::{dispatch, prelude::*};
use ndarray::{Array2, ArrayView4};

use super::stump::{BIN_COUNT, BinSplit, WeightHistogram};
use super::subsample::WeightedSubsample;
use super::weights::to_fixed_point;
use super::{SplitCriterion, StumpPool, VoteMatrix};
use crate::error::require;
use crate::features::{
    Feature, LaneValue, Layout, MAX_LANES, PACKING_PADDING, SplitRule, ValueVector, Window,
};
use crate::image::count_planes;
use crate::model::validate_window;
use crate::simd::{LANES, Level, store};
use crate::{Executor, Result, Size};

/// Features per work item. They are evaluated together, so each lane group is loaded once.
pub(super) const FEATURE_BATCH_SIZE: usize = 16;

/// A feature and the rule that splits its values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stump<F> {
    pub feature: F,
    pub rule: SplitRule,
}

/// A feature's best stump, and the bin of each window.
pub(super) struct ScoredStump<F> {
    pub stump: Stump<F>,
    pub split: BinSplit,
    pub bins: Vec<u8>,
    /// For a categorical feature, the rank of each code in `bins`.
    pub ranks: Option<[u8; BIN_COUNT]>,
}

/// The budget and the seed of one stump search.
#[derive(Clone, Copy, Debug)]
pub struct SearchParams {
    /// The number of features to evaluate, unless the family fixes it.
    pub candidate_count: usize,
    /// The number of windows to evaluate them on.
    pub subsample_size: usize,
    /// How many searches may reuse one subsample. Packing it can cost more than a search.
    pub searches_per_subsample: usize,
    pub seed: u64,
}

/// Windows of one size, with their feature tables.
pub struct WindowSet<F: Feature> {
    window: Window,
    pixels: Vec<u8>,
    groups: Vec<F::Tables>,
    subsample: WeightedSubsample,
    /// The tables of the subsample, followed by unused tables that are kept to avoid reallocation.
    subsample_groups: Vec<F::Tables>,
}

impl<F: Feature> WindowSet<F> {
    /// Copies and packs `windows`, of shape `(count, planes, height, width)` with 1 or 3 planes.
    /// `tilted` enables tilted rectangles.
    pub fn new(windows: ArrayView4<u8>, tilted: bool, executor: &Executor) -> Result<Self> {
        let (count, planes, height, width) = windows.dim();
        let window = Window { size: Size { width, height }, color: planes > 1, tilted };
        require!(
            planes == count_planes(window.color),
            Input,
            "a window has 1 or 3 planes, not {planes}"
        );
        validate_window::<F>(window.size)?;
        let windows = windows.as_standard_layout();
        let pixels =
            [windows.as_slice().expect("the layout is standard"), &[0; PACKING_PADDING]].concat();
        let mut groups = Vec::new();
        pack_windows::<F>(window, &pixels, &(0..count).collect::<Vec<_>>(), &mut groups, executor)?;
        Ok(Self {
            window,
            pixels,
            groups,
            subsample: WeightedSubsample::default(),
            subsample_groups: Vec::new(),
        })
    }

    pub fn sample_count(&self) -> usize {
        (self.pixels.len() - PACKING_PADDING) / self.window.byte_count()
    }

    /// Returns the values of `features`, of shape `(features, windows)`, each in the unit given by
    /// [`Feature::compute_value_unit`].
    pub fn compute_values(&self, features: &[F], executor: &Executor) -> Result<Array2<i16>> {
        require!(
            features.iter().all(|feature| feature.fits_window(self.window)),
            Input,
            "a feature does not fit the {}x{} window",
            self.window.size.width,
            self.window.size.height
        );
        let sample_count = self.sample_count();
        let batches = executor.map(features.chunks(FEATURE_BATCH_SIZE), |features| {
            let rows = evaluate_features(
                self.window,
                &self.groups,
                features,
                executor.level(),
                |values| values,
            );
            rows.iter().map(|row| &row[..sample_count]).collect::<Vec<_>>().concat()
        })?;
        Ok(Array2::from_shape_vec((features.len(), sample_count), batches.concat())
            .expect("each row has one entry per window"))
    }

    /// Returns whether each window takes each stump's high branch, of shape `(stumps, windows)`. A
    /// threshold must be an integer multiple of its feature's unit, as the search guarantees.
    pub fn compute_branches(
        &self,
        stumps: &[Stump<F>],
        executor: &Executor,
    ) -> Result<Array2<bool>> {
        let features: Vec<F> = stumps.iter().map(|stump| stump.feature).collect();
        let values = self.compute_values(&features, executor)?;
        let mut branches = Vec::with_capacity(values.len());
        for (Stump { feature, rule }, values) in stumps.iter().zip(values.rows()) {
            let values = values.to_slice().expect("a row is contiguous").iter();
            match rule.threshold() {
                Some(threshold) => {
                    let min_value =
                        (threshold / feature.compute_value_unit(self.window.size)) as i16;
                    branches.extend(values.map(|&value| value >= min_value));
                }
                None => branches.extend(values.map(|&code| rule.is_high(code.into()))),
            }
        }
        Ok(Array2::from_shape_vec(values.dim(), branches)
            .expect("each row has one entry per window"))
    }

    pub(super) fn window(&self) -> Window {
        self.window
    }

    pub(super) fn lane_groups(&self) -> &[F::Tables] {
        &self.groups
    }

    pub(super) fn subsample_groups(&self) -> &[F::Tables] {
        &self.subsample_groups[..self.subsample.indices().len().div_ceil(F::LANES)]
    }

    /// Replaces the subsample unless it is reusable for `weights`, and returns its windows'
    /// weights.
    pub(super) fn update_subsample(
        &mut self,
        weights: &[f64],
        search: SearchParams,
        phase: f64,
        executor: &Executor,
    ) -> Result<Vec<f64>> {
        if !self.subsample.is_reusable(weights, search.searches_per_subsample) {
            // An interrupt must not leave the old subsample with partly overwritten tables.
            self.subsample = WeightedSubsample::default();
            let subsample = WeightedSubsample::new(weights, search.subsample_size, phase);
            pack_windows::<F>(
                self.window,
                &self.pixels,
                subsample.indices(),
                &mut self.subsample_groups,
                executor,
            )?;
            self.subsample = subsample;
        }
        Ok(self.subsample.compute_weights(weights))
    }

    /// Returns the pool of the stumps that `fit_stumps` returns for batches of `candidates`.
    pub(super) fn build_pool_from<T: Sync>(
        &self,
        candidates: &[T],
        executor: &Executor,
        fit_stumps: impl Fn(&[T]) -> Vec<ScoredStump<F>> + Sync,
    ) -> Result<StumpPool<Stump<F>>> {
        let new_pool = || StumpPool {
            stumps: vec![],
            votes_high: vec![],
            votes: VoteMatrix::new(self.sample_count()),
        };
        let batches = executor.map(candidates.chunks(4 * FEATURE_BATCH_SIZE), |candidates| {
            let mut pool = new_pool();
            for ScoredStump { stump, split, mut bins, ranks } in fit_stumps(candidates) {
                if let Some(ranks) = ranks {
                    bins.iter_mut().for_each(|code| *code = ranks[usize::from(*code)]);
                }
                pool.stumps.push(stump);
                pool.votes_high.push(split.high_is_positive);
                pool.votes.push_split(&bins, split, executor.level());
            }
            pool
        })?;
        Ok(batches.into_iter().fold(new_pool(), |mut pool, batch| {
            pool.stumps.extend(batch.stumps);
            pool.votes_high.extend(batch.votes_high);
            pool.votes.append_rows(batch.votes);
            pool
        }))
    }

    /// Returns `weights` in fixed point. Fails unless there is one finite weight per window.
    pub(super) fn validate_weights(&self, weights: &[f64]) -> Result<Vec<u64>> {
        require!(
            weights.len() == self.sample_count(),
            Input,
            "got {} weights for {} windows",
            weights.len(),
            self.sample_count()
        );
        to_fixed_point(weights)
    }
}

/// Returns the best split of `histogram`, centered in the empty bins around it, or `None` if all
/// weight is in one bin.
pub(super) fn find_centered_split(
    histogram: &WeightHistogram,
    criterion: SplitCriterion,
    level: Level,
) -> Option<BinSplit> {
    let has_weight = |bin: &usize| histogram.0[*bin] != 0;
    let candidate_bins =
        (0..BIN_COUNT).find(has_weight)? + 1..(0..BIN_COUNT).rfind(has_weight)? + 1;
    let mut split = histogram.find_best_split(criterion, level, candidate_bins, &[])?;
    // The middle of a run of empty bins maximizes the margin to both branches.
    split.bin = split.bin.midpoint((split.bin..BIN_COUNT).find(has_weight)?);
    Some(split)
}

/// Returns one row per feature, with its value in every lane of `groups`. `convert` maps the
/// values, `LANES` at a time.
pub(super) fn evaluate_features<F: Feature, T: Copy>(
    window: Window,
    groups: &[F::Tables],
    features: &[F],
    level: Level,
    convert: impl Fn([i16; LANES]) -> [T; LANES],
) -> Vec<Vec<T>> {
    let feature_offsets: Vec<_> =
        features.iter().map(|feature| feature.compute_offsets(Layout::Packed { window })).collect();
    let mut rows: Vec<_> =
        features.iter().map(|_| Vec::with_capacity(groups.len() * F::LANES)).collect();
    dispatch!(level, simd => for tables in groups {
        append_group_values::<_, F, T>(simd, tables, &feature_offsets, &convert, &mut rows);
    });
    rows
}

/// Appends the converted values of each of `features` in the windows of `tables` to its row.
#[inline(always)]
fn append_group_values<S: Simd, F: Feature, T: Copy>(
    simd: S,
    tables: &F::Tables,
    features: &[F::FeatureOffsets],
    convert: &impl Fn([i16; LANES]) -> [T; LANES],
    rows: &mut [Vec<T>],
) {
    let (vector_len, half_len) =
        (ValueVector::<F, S>::LEN, <F::Value as LaneValue>::Sums::<S>::LEN);
    let first_lanes = F::get_lanes(simd, tables, 0, 0);
    for (row, offsets) in rows.iter_mut().zip(features) {
        let mut values = [0; MAX_LANES];
        for first_lane in (0..F::LANES).step_by(vector_len) {
            let lanes = if first_lane == 0 {
                first_lanes
            } else {
                F::get_lanes(simd, tables, first_lane, 0)
            };
            let halves = F::Value::widen_to_i16(F::compute_values(simd, &lanes, offsets));
            for (index, &half) in halves[..vector_len / half_len].iter().enumerate() {
                store(half, &mut values, first_lane + index * half_len);
            }
        }
        for &values in &values.as_chunks().0[..F::LANES.div_ceil(LANES)] {
            row.extend_from_slice(&convert(values)[..F::LANES.min(LANES)]);
        }
    }
}

/// Packs the windows at `indices` of `pixels` into the start of `groups`, which grows as needed.
/// Unused lanes repeat the last window.
fn pack_windows<F: Feature>(
    window: Window,
    pixels: &[u8],
    indices: &[usize],
    groups: &mut Vec<F::Tables>,
    executor: &Executor,
) -> Result<()> {
    let missing_count = indices.len().div_ceil(F::LANES).saturating_sub(groups.len());
    groups.extend(executor.map(0..missing_count, |_| F::new_tables(Layout::Packed { window }))?);
    executor.map(groups.iter_mut().zip(indices.chunks(F::LANES)), |(tables, indices)| {
        let windows: [_; MAX_LANES] = std::array::from_fn(|lane| {
            &pixels[indices[lane.min(indices.len() - 1)] * window.byte_count()..]
        });
        dispatch!(executor.level(), simd => F::fill_packed(simd, tables, &windows[..F::LANES]));
    })?;
    Ok(())
}

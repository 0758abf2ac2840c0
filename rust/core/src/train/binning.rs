//! Quantization of a numeric column into at most 255 ordered bins, plus one for missing values.

use std::hint::select_unpredictable;

use ndarray::ArrayView1;

use super::stump::BIN_COUNT;
use crate::Result;
use crate::error::require;

pub(super) const MISSING_BIN: usize = 0;
const MAX_THRESHOLD_COUNT: usize = BIN_COUNT - 2;

/// Rows that are binned together.
pub(super) const BATCH_ROWS: usize = 32;

/// The bin boundaries of one column.
#[derive(Clone)]
pub(super) struct Binning {
    /// Entry `i` is the minimum value of bin `i`, for `i >= 1`.
    lower_bounds: [f64; BIN_COUNT],
    /// `lower_bounds` as [`to_sort_key`] keys. Entries after `last_bin` exceed the key of any
    /// value.
    keys: [u64; BIN_COUNT],
    pub last_bin: usize,
}

impl Binning {
    /// Places thresholds midway between the distinct values of `column` in `rows`. If there are
    /// more values than bins, they are placed at the quantiles of `quantile_rows`.
    pub fn new<T: Copy + Into<f64>>(
        column: ArrayView1<T>,
        rows: &[usize],
        quantile_rows: &[usize],
    ) -> Self {
        let (mut sorted, mut boundaries) =
            sort_and_find_boundaries(quantile_rows.iter().map(|&row| column[row].into()));
        // With few distinct values, `quantile_rows` may have missed a rare but informative one.
        if boundaries.len() <= MAX_THRESHOLD_COUNT && quantile_rows.len() < rows.len() {
            (sorted, boundaries) =
                sort_and_find_boundaries(rows.iter().map(|&row| column[row].into()));
        }
        if boundaries.len() > MAX_THRESHOLD_COUNT {
            boundaries = select_quantile_boundaries(&boundaries, sorted.len());
        }
        // Between adjacent floats the midpoint may round down onto the lower one.
        Self::from_sorted(boundaries.iter().map(|&index| {
            sorted[index - 1].midpoint(sorted[index]).max(sorted[index - 1].next_up())
        }))
    }

    /// Starts a bin at each of `thresholds`. Fails if there are more distinct ones than bins.
    pub fn from_thresholds(mut thresholds: Vec<f64>) -> Result<Self> {
        thresholds.retain(|&threshold| threshold > f64::NEG_INFINITY);
        thresholds.sort_unstable_by(f64::total_cmp);
        thresholds.dedup();
        require!(
            thresholds.len() <= MAX_THRESHOLD_COUNT,
            Input,
            "a column has {} thresholds; expected at most {MAX_THRESHOLD_COUNT}",
            thresholds.len()
        );
        Ok(Self::from_sorted(thresholds.into_iter()))
    }

    fn from_sorted(thresholds: impl ExactSizeIterator<Item = f64>) -> Self {
        let (mut lower_bounds, last_bin) = ([f64::NAN; BIN_COUNT], thresholds.len() + 1);
        lower_bounds[1] = f64::NEG_INFINITY;
        lower_bounds[2..].iter_mut().zip(thresholds).for_each(|(bound, value)| *bound = value);
        let keys =
            lower_bounds.map(|bound| if bound.is_nan() { u64::MAX } else { to_sort_key(bound) });
        Self { lower_bounds, keys, last_bin }
    }

    /// Returns the bin of each of `values`. The `N` binary searches are interleaved and, on integer
    /// keys, branchless, so the CPU pipelines them.
    pub fn find_bins<const N: usize>(&self, values: &[f64; N]) -> [u8; N] {
        let (mut keys, mut positions, mut bins) = ([0; N], [0; N], [0; N]);
        for lane in 0..N {
            keys[lane] = to_sort_key(values[lane]);
        }
        let mut step = 1 << self.last_bin.ilog2();
        while step > 0 {
            for lane in 0..N {
                let next = positions[lane] + step;
                let is_reached = keys[lane] >= self.keys[next % BIN_COUNT];
                positions[lane] = select_unpredictable(is_reached, next, positions[lane]);
            }
            step /= 2;
        }
        for lane in 0..N {
            bins[lane] = positions[lane] as u8;
        }
        bins
    }

    pub fn get_lower_bound(&self, bin: usize) -> f64 {
        self.lower_bounds[bin]
    }
}

/// Returns an integer with the sort order of `value`. NaN sorts first, and -0.0 equals 0.0.
#[inline(always)]
fn to_sort_key(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    let key = bits ^ ((bits.cast_signed() >> 63).cast_unsigned() | 1 << 63);
    if value.is_nan() { 0 } else { key }
}

/// Returns the non-NaN `values` in ascending order, and the indices at which they increase.
fn sort_and_find_boundaries(values: impl Iterator<Item = f64>) -> (Vec<f64>, Vec<usize>) {
    let mut sorted: Vec<f64> = values.filter(|value| !value.is_nan()).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let boundaries = (1..sorted.len()).filter(|&index| sorted[index - 1] < sorted[index]).collect();
    (sorted, boundaries)
}

/// Returns the `boundaries` at the quantiles of `value_count` sorted values. Where one value spans
/// several quantiles, the unused thresholds are spread evenly over `boundaries`.
fn select_quantile_boundaries(boundaries: &[usize], value_count: usize) -> Vec<usize> {
    let find_boundary = |rank| {
        boundaries[boundaries.partition_point(|&index| index < rank).min(boundaries.len() - 1)]
    };
    let mut selected: Vec<usize> = (1..=MAX_THRESHOLD_COUNT)
        .map(|quantile| find_boundary(quantile * value_count / (MAX_THRESHOLD_COUNT + 1)))
        .collect();
    selected.dedup();
    let unused_count = MAX_THRESHOLD_COUNT - selected.len();
    selected
        .extend((0..unused_count).map(|quantile| {
            boundaries[(2 * quantile + 1) * boundaries.len() / (2 * unused_count)]
        }));
    selected.sort_unstable();
    selected.dedup();
    selected
}

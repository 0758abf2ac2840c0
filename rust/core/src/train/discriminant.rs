//! Weighted linear discriminant analysis.

use fearless_simd::prelude::*;
use nalgebra::{DMatrix, DVector};

use crate::simd::{load, store};

/// Added to the scatter matrix's diagonal, as a fraction of its mean variance. pAUCEns can leave
/// fewer samples with nonzero weight than there are dimensions.
const RIDGE: f64 = 0.1;

/// The scatter matrix is accumulated in tiles of this many rows by one native vector, which fit in
/// registers.
const TILE_ROWS: usize = 12;

/// Samples accumulated per batch, so that their values stay in the L1 cache.
const BATCH_SIZE: usize = 96;

/// A descriptor of up to 72 values, padded with zeros to a multiple of every vector length.
pub(super) type DescriptorSample = [f32; 80];

/// Returns the signed `weights`, scaled so that the positive ones sum to 1 and the negative to -1.
pub(super) fn normalize_class_weights(weights: &[f64]) -> Vec<f32> {
    let sum_class = |sign: f64| weights.iter().map(|weight| (sign * weight).max(0.0)).sum::<f64>();
    let totals = [1.0, -1.0].map(|sign| sum_class(sign).max(f64::MIN_POSITIVE));
    weights.iter().map(|&weight| (weight / totals[usize::from(weight < 0.0)]) as f32).collect()
}

/// Returns Fisher's discriminant direction in `N` dimensions, pointing towards the positive class.
/// `weights` come from [`normalize_class_weights`]. Overwrites `samples`.
#[inline(always)]
pub(super) fn fit_discriminant<S: Simd, const N: usize>(
    simd: S,
    samples: &mut [DescriptorSample],
    weights: &[f32],
) -> [f64; N] {
    const { assert!(N.is_multiple_of(TILE_ROWS)) };
    let mut means: [DescriptorSample; 2] = [[0.0; _]; 2];
    for (sample, &weight) in samples.iter().zip(weights) {
        for (mean, value) in means[usize::from(weight < 0.0)].iter_mut().zip(sample) {
            *mean += weight.abs() * value;
        }
    }
    for (sample, &weight) in samples.iter_mut().zip(weights) {
        let sqrt_weight = weight.abs().sqrt();
        for (value, mean) in sample.iter_mut().zip(&means[usize::from(weight < 0.0)]) {
            *value = (*value - mean) * sqrt_weight;
        }
    }

    let mut scatter: [DescriptorSample; N] = [[0.0; _]; N];
    for batch in samples.chunks(BATCH_SIZE) {
        for (top, rows) in (0..).step_by(TILE_ROWS).zip(scatter.as_chunks_mut::<TILE_ROWS>().0) {
            for left in (0..top + TILE_ROWS).step_by(S::f32s::LEN) {
                let mut sums = [S::f32s::splat(simd, 0.0); TILE_ROWS];
                for sample in batch {
                    let column_values: S::f32s = load(simd, sample, left);
                    for (sum, &row_value) in sums.iter_mut().zip(&sample[top..top + TILE_ROWS]) {
                        *sum += column_values * row_value;
                    }
                }
                for (row, sum) in rows.iter_mut().zip(sums) {
                    store(sum + load::<S, S::f32s>(simd, row, left), row, left);
                }
            }
        }
    }
    let scatter = DMatrix::from_fn(N, N, |row, column| f64::from(scatter[row][column]));
    solve_with_ridge(
        scatter,
        std::array::from_fn(|index| f64::from(means[0][index] - means[1][index])),
    )
}

/// Returns `x` with `(scatter + ridge · I) x = difference`. Reads only the lower triangle.
fn solve_with_ridge<const N: usize>(mut scatter: DMatrix<f64>, difference: [f64; N]) -> [f64; N] {
    let ridge = RIDGE * scatter.trace() / N as f64 + 1e-12;
    scatter.set_diagonal(&scatter.diagonal().add_scalar(ridge));
    let factors = scatter.cholesky().expect("the ridge makes the matrix positive definite");
    let direction = factors.solve(&DVector::from_row_slice(&difference));
    std::array::from_fn(|index| direction[index])
}

//! The per-pixel statistics and the orientation histograms that block descriptors sum.

use std::f32::consts::{FRAC_PI_2, PI};

use fearless_simd::prelude::*;

pub(super) const ORIENTATION_BIN_COUNT: usize = 9;
pub(super) const STATISTIC_COUNT: usize = 9;

/// The index pairs of the covariance matrix: all `[i, j]` with `i < j`, three of padding, and the
/// diagonal `[i, i]`.
pub(super) const STATISTIC_PAIRS: [[usize; 2]; 48] = {
    let mut pairs = [[0; 2]; _];
    let (mut first, mut index) = (0, 0);
    while first < STATISTIC_COUNT {
        pairs[pairs.len() - STATISTIC_COUNT + first] = [first; 2];
        let mut second = first + 1;
        while second < STATISTIC_COUNT {
            pairs[index] = [first, second];
            (second, index) = (second + 1, index + 1);
        }
        first += 1;
    }
    pairs
};

/// Fixed-point units per gray level of magnitude. A larger scale could overflow a block's sums.
const MAGNITUDE_UNITS: f32 = 2.0;
/// Fixed-point units per radian, limited for the same reason.
const ANGLE_UNITS: f32 = 256.0;

/// The statistics of one pixel in each lane.
pub(super) struct PixelStatistics<S: Simd> {
    /// x, y, I, |Ix|, |Iy|, the magnitude, |Ixx|, |Iyy| and arctan(|Ix| / |Iy|).
    pub statistics: [S::i32s; STATISTIC_COUNT],
    magnitude: S::f32s,
    /// The gradient's orientation in bins: 0 to `ORIENTATION_BIN_COUNT` covers 180°.
    orientation: S::f32s,
}

impl<S: Simd> PixelStatistics<S> {
    /// Computes the statistics of the pixel at `position` (`[x, y]`) from its value `center` and
    /// the values of its four neighbors.
    #[inline(always)]
    pub fn new(
        position: [S::i32s; 2],
        center: S::i32s,
        [left, right, above, below]: [S::i32s; 4],
    ) -> Self {
        let (dx, dy) = (right - left, below - above);
        let (abs_dx, abs_dy): (S::f32s, S::f32s) = (dx.abs().to_float(), dy.abs().to_float());
        let (magnitude, angle) =
            ((abs_dx * abs_dx + abs_dy * abs_dy).sqrt(), approximate_atan::<S>(abs_dx, abs_dy));
        let signed_angle = (dx ^ dy).simd_lt(0).select(angle, -angle);
        let statistics = [
            position[0],
            position[1],
            center,
            dx.abs(),
            dy.abs(),
            (magnitude * MAGNITUDE_UNITS + 0.5).to_int(),
            (left + right - center - center).abs(),
            (above + below - center - center).abs(),
            (angle * ANGLE_UNITS + 0.5).to_int(),
        ];
        Self {
            statistics,
            magnitude,
            orientation: (signed_angle + FRAC_PI_2) * (ORIENTATION_BIN_COUNT as f32 / PI),
        }
    }
}

/// A histogram of gradient magnitude by orientation, interpolated between the two nearest bins.
///
/// A bin's triangular weight is the second difference of three ramps, and ramps are cheaper to sum.
pub(super) struct OrientationHistogram<S: Simd> {
    magnitude: S::f32s,
    ramps: [S::f32s; ORIENTATION_BIN_COUNT + 1],
}

impl<S: Simd> OrientationHistogram<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let zero = S::f32s::splat(simd, 0.0);
        Self { magnitude: zero, ramps: [zero; ORIENTATION_BIN_COUNT + 1] }
    }

    /// Adds the magnitude of `pixel` at its orientation.
    #[inline(always)]
    pub fn add_pixel(&mut self, pixel: &PixelStatistics<S>) {
        self.magnitude += pixel.magnitude;
        let mut excess = pixel.magnitude * pixel.orientation;
        for ramp in &mut self.ramps[..ORIENTATION_BIN_COUNT] {
            *ramp += excess.max(0.0);
            excess -= pixel.magnitude;
        }
    }

    /// Returns the total magnitude in the orientation bin with index `bin`.
    #[inline(always)]
    pub fn compute_bin(&self, bin: usize) -> S::f32s {
        let (ramps, previous) =
            (&self.ramps, (bin + ORIENTATION_BIN_COUNT - 1) % ORIENTATION_BIN_COUNT);
        let difference = (ramps[previous] - ramps[previous + 1]) - (ramps[bin] - ramps[bin + 1]);
        if bin == 0 { difference + self.magnitude } else { difference }
    }
}

/// Returns `atan(x / y)` in radians for non-negative integers `x` and `y`, or zero if both are
/// zero.
///
/// The error is at most 1.2e-5 (Abramowitz and Stegun, 4.4.47). Unlike a library function, the
/// result is identical at every SIMD level.
#[inline(always)]
fn approximate_atan<S: Simd>(x: S::f32s, y: S::f32s) -> S::f32s {
    let ratio = x.min(y) / x.max(y).max(1.0);
    let square = ratio * ratio;
    let high_terms = (square * 0.020_835_1 - 0.085_133) * square + 0.180_141;
    let angle = ((high_terms * square - 0.330_299_5) * square + 0.999_866) * ratio;
    x.simd_gt(y).select(-angle + FRAC_PI_2, angle)
}

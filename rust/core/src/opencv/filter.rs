//! OpenCV's rules for skipping windows and for rejecting those of low contrast.

use fearless_simd::prelude::*;

use crate::Result;
use crate::error::require;
use crate::features::{Feature, Lbp, RectLanes, Rects, compute_interior};
use crate::model::{FeatureFamily, View};
use crate::scan::program::{ScanFeature, TreeEvaluator};
use crate::scan::{Scanner, WindowFilter};

/// OpenCV rejects a window unless the inverse of its standard deviation is below this.
const MAX_INVERSE_DEVIATION: f64 = 0.1;
/// The strides of OpenCV's grid, in descending order.
const STRIDES: [usize; 2] = [2, 1];

/// Returns a scanner of `view` for OpenCV's grid. `skips_windows` applies [`compute_skip_mask`].
pub(crate) fn build_scanner(view: &View, skips_windows: bool) -> Result<Scanner> {
    view.validate()?;
    let (views, family) = (std::slice::from_ref(view), view.family());
    require!(
        matches!(family, FeatureFamily::Lbp | FeatureFamily::Rects),
        Model,
        "OpenCV has only LBP and rectangle features"
    );
    let scanner = match family {
        FeatureFamily::Lbp => build_family_scanner::<Lbp>(views, &STRIDES, skips_windows),
        _ => build_family_scanner::<Rects>(views, &STRIDES, skips_windows),
    };
    Ok(scanner.with_joined_rows(skips_windows))
}

/// Returns a scanner of `views` with the low-contrast rule, or `None` if it applies to none of them.
pub(crate) fn build_contrast_scanner(views: &[View], strides: &[usize]) -> Option<Scanner> {
    let has_rule = |view: &View| view.opencv && view.family() == FeatureFamily::Rects;
    views.iter().any(has_rule).then(|| build_family_scanner::<Rects>(views, strides, false))
}

fn build_family_scanner<F: OpenCvFeature>(
    views: &[View],
    strides: &[usize],
    skips_windows: bool,
) -> Scanner {
    Scanner::with_filter::<F, _>(views, strides, |view| OpenCvFilter {
        low_contrast_gain: if view.opencv {
            compute_low_contrast_gain(view)
        } else {
            f32::INFINITY
        },
        skips_windows,
    })
}

/// Returns the smallest gain at which OpenCV rejects a window of `view`.
fn compute_low_contrast_gain(view: &View) -> f32 {
    let area = compute_interior(view.window).area(false) as f64;
    // OpenCV compares the product in double precision, which is exact for a single-precision gain.
    let nearest = (MAX_INVERSE_DEVIATION / area) as f32;
    if area * f64::from(nearest) >= MAX_INVERSE_DEVIATION { nearest } else { nearest.next_up() }
}

/// A feature family that OpenCV runs.
trait OpenCvFeature: ScanFeature + 'static {
    /// Returns the mask of the windows in `lanes` whose gain is at least `min_gain`.
    fn compute_low_contrast_mask<S: Simd>(
        simd: S,
        lanes: &<Self as Feature>::Lanes<'_, S>,
        min_gain: f32,
    ) -> u64;
}

impl OpenCvFeature for Lbp {
    #[inline(always)]
    fn compute_low_contrast_mask<S: Simd>(_: S, _: &Self::Lanes<'_, S>, _: f32) -> u64 {
        0
    }
}

impl OpenCvFeature for Rects {
    #[inline(always)]
    fn compute_low_contrast_mask<S: Simd>(simd: S, lanes: &RectLanes, min_gain: f32) -> u64 {
        lanes.compare_gains(simd, min_gain)
    }
}

struct OpenCvFilter {
    /// Windows with at least this gain are rejected.
    low_contrast_gain: f32,
    skips_windows: bool,
}

impl<F: OpenCvFeature> WindowFilter<F> for OpenCvFilter {
    /// One bit per row of the batch, set if the row's next window is skipped.
    type Carry = u64;

    #[inline(always)]
    fn compute_rejection_mask<S: Simd>(&self, simd: S, lanes: &F::Lanes<'_, S>) -> u64 {
        F::compute_low_contrast_mask(simd, lanes, self.low_contrast_gain)
    }

    #[inline(always)]
    fn filter_first_exit<S: Simd>(
        &self,
        carry_in: u64,
        carry_out: &mut u64,
        index: usize,
        active_mask: u64,
        passing_mask: u64,
    ) -> u64 {
        let skip_mask = compute_skip_mask(active_mask & !passing_mask, carry_in >> index & 1 == 1);
        *carry_out |= skip_mask >> F::TreeEvaluator::count_lanes::<S>() << index;
        if self.skips_windows { passing_mask & !skip_mask } else { passing_mask }
    }
}

/// Returns the mask of the windows that OpenCV skips: each one that follows an evaluated window in
/// `rejected`, the first stage's rejections. Within a run of rejections, every second window is
/// thus skipped. The bit after the last lane is the next lane group's `first_is_skipped`.
#[inline(always)]
fn compute_skip_mask(rejected: u64, first_is_skipped: bool) -> u64 {
    const EVEN_BITS: u64 = u64::MAX / 3;
    let rejected = rejected & !u64::from(first_is_skipped);
    let starts = rejected & !(rejected << 1);
    // Adding its first bit to a run clears it.
    let odd_runs = rejected & !rejected.wrapping_add(starts & !EVEN_BITS);
    let evaluated = rejected & (odd_runs ^ EVEN_BITS);
    evaluated << 1 | u64::from(first_is_skipped)
}

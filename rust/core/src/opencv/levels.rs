//! OpenCV's scales and window positions, with its exact rounding and edge cases.

use super::Options;
use crate::error::require;
use crate::image::Resampling;
use crate::scan::{Grid, GridLevel};
use crate::{Result, Size};

const MAX_SCALES: usize = 10_000;

/// Returns `length · scale`, rounded half to even like `cvRound`.
pub(super) fn scale_length(length: usize, scale: f32) -> i32 {
    (length as f32 * scale).round_ties_even() as i32
}

/// Returns the ascending scales at which `window` fits in `image` and within the size limits of
/// `options`. If none is within the limits, returns the one nearest to `options.min_size`.
pub(super) fn select_scales(window: Size, image: Size, options: &Options) -> Result<Vec<f32>> {
    let fits = |factor: &f64| {
        (window.width as f64 * factor).round_ties_even() <= image.width as f64
            && (window.height as f64 * factor).round_ties_even() <= image.height as f64
    };
    let factors = std::iter::successors(Some(1.0), |factor| Some(factor * options.scale_factor));
    let scales: Vec<f32> =
        factors.take_while(fits).take(MAX_SCALES + 1).map(|factor| factor as f32).collect();
    require!(
        scales.len() <= MAX_SCALES,
        Input,
        "a scaleFactor of {} gives over {MAX_SCALES} scales; raise it",
        options.scale_factor
    );
    let (min_size, mut max_size) = (options.min_size, options.max_size);
    if max_size.contains(&0) {
        max_size = [image.width as i32, image.height as i32];
    }
    let scale_window =
        |scale: f32| [window.width, window.height].map(|length| scale_length(length, scale));
    let is_within_limits = |&scale: &f32| {
        (0..2).all(|axis| (min_size[axis]..=max_size[axis]).contains(&scale_window(scale)[axis]))
    };
    if scales.iter().any(is_within_limits) {
        return Ok(scales.into_iter().filter(is_within_limits).collect());
    }
    let distance = |&scale: &f32| -> i128 {
        (0..2)
            .map(|axis| (i128::from(scale_window(scale)[axis]) - i128::from(min_size[axis])).pow(2))
            .sum()
    };
    Ok(scales.into_iter().min_by_key(distance).into_iter().collect())
}

/// Returns OpenCV's grid for `window` in `image`, with one level for each of the ascending
/// `scales`.
pub(crate) fn build_grid(window: Size, image: Size, scales: &[f32]) -> Grid {
    let mut stripe_count = None;
    let build_level = |&scale: &f32| {
        let [width, height] = [image.width, image.height]
            .map(|length| (length as f32 / scale).round_ties_even() as usize);
        let x_position_count = (width + 1).saturating_sub(window.width);
        let y_position_count = (height + 1).saturating_sub(window.height);
        let stride = if scale < 2.0 { 2 } else { 1 };
        // OpenCV divides the rows into stripes, whose rounding can drop the last row.
        let stripe_count = *stripe_count.get_or_insert(x_position_count.div_ceil(32));
        let covered_row_count =
            stripe_count * (y_position_count / stride).div_ceil(stripe_count.max(1)).max(1);
        GridLevel {
            scale: scale.into(),
            resampling: Resampling::Exact(Size { width, height }),
            stride,
            column_count: x_position_count.div_ceil(stride),
            row_count: y_position_count.div_ceil(stride).min(covered_row_count),
        }
    };
    Grid::from_levels(window, scales.iter().map(build_level).collect())
}

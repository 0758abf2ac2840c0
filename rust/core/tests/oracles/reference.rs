//! Reference implementations, without integral tables, tiles or SIMD.

use cascado_core::features::{CellDifference, Haar, HaarShape};
use cascado_core::image::Region;
use cascado_core::model::{FeatureFamily, Tree, View};
use ndarray::{Array2, Array3, ArrayView2, ArrayView3, Axis, s};

/// Returns `region` of `image` downscaled by `scale`: 2x2 means for each full octave, then bilinear
/// interpolation with weights in units of 1/256.
pub fn compute_level(image: ArrayView2<u8>, scale: f64, region: Region) -> Array2<u8> {
    if scale >= 2.0 {
        let halved = Array2::from_shape_fn((image.nrows() / 2, image.ncols() / 2), |(y, x)| {
            let block = image.slice(s![2 * y..2 * y + 2, 2 * x..2 * x + 2]);
            ((block.iter().map(|&pixel| u32::from(pixel)).sum::<u32>() + 2) / 4) as u8
        });
        return compute_level(halved.view(), scale / 2.0, region);
    }
    let find_neighbors = |index: isize, len: usize| {
        let position = ((index as f64 + 0.5) * scale - 0.5).clamp(0.0, len as f64 - 1.0);
        let fixed = (position * 256.0).round() as usize;
        (fixed / 256, (fixed / 256 + 1).min(len - 1), fixed % 256)
    };
    let interpolate =
        |a: usize, b: usize, weight: usize| (a * (256 - weight) + b * weight + 128) / 256;
    Array2::from_shape_fn((region.size.height, region.size.width), |(y, x)| {
        let (left, right, horizontal) = find_neighbors(region.left + x as isize, image.ncols());
        let (top, bottom, vertical) = find_neighbors(region.top + y as isize, image.nrows());
        let interpolate_row =
            |y| interpolate(image[(y, left)].into(), image[(y, right)].into(), horizontal);
        interpolate(interpolate_row(top), interpolate_row(bottom), vertical) as u8
    })
}

/// Returns the contrast normalization factor of `window`, `65534 / sqrt(variance + 4)`.
fn compute_gain(window: ArrayView2<u8>) -> i64 {
    let total = |power| window.iter().map(|&pixel| u32::from(pixel).pow(power)).sum::<u32>() as f32;
    let per_pixel = 1.0 / window.len() as f32;
    let mean = total(1) * per_pixel;
    let variance = (total(2) * per_pixel - mean * mean).max(0.0);
    (65534.0 / (variance + 4.0).sqrt()) as i64
}

/// Returns the response of `haar` in `window`, scaled to 16 bits and multiplied by `gain / 65536`.
fn compute_haar_value(haar: Haar, window: ArrayView2<u8>, gain: i64) -> i16 {
    let weights: &[&[i64]] = match haar.shape {
        HaarShape::EdgeX => &[&[1, -1]],
        HaarShape::EdgeY => &[&[1], &[-1]],
        HaarShape::LineX => &[&[1, -2, 1]],
        HaarShape::LineY => &[&[1], &[-2], &[1]],
        HaarShape::Checker => &[&[1, -1], &[-1, 1]],
    };
    let [x, y, width, height] =
        [haar.x, haar.y, haar.cell_width, haar.cell_height].map(usize::from);
    let (mut response, mut max_response) = (0, 0);
    for (row, weights) in weights.iter().enumerate() {
        for (column, weight) in weights.iter().enumerate() {
            for dy in 0..height {
                for dx in 0..width {
                    response += weight
                        * i64::from(window[(y + row * height + dy, x + column * width + dx)]);
                    max_response += weight.max(&0) * 255;
                }
            }
        }
    }
    let factor = (-10..8)
        .map(|k| f64::from(k).exp2())
        .rfind(|factor| max_response as f64 * factor < 32768.0);
    let scaled = (response as f64 * factor.unwrap()).floor() as i64;
    (scaled * gain).div_euclid(65536).try_into().unwrap()
}

/// Returns the nine unpooled channels of `window`, of shape `(9, height / 2, width / 2)`. Cells
/// within three of an edge are zero.
fn compute_channels(window: ArrayView2<u8>) -> Array3<i32> {
    let (rows, columns) = (window.nrows() / 2, window.ncols() / 2);
    let pixel = |x: usize, y: usize| i32::from(window[(y, x)]);
    let mut raw = Array3::<i32>::zeros((8, rows, columns));
    for (y, x) in (2..2 * rows - 2).flat_map(|y| (2..2 * columns - 2).map(move |x| (y, x))) {
        let (horizontal, vertical) =
            (pixel(x + 1, y) - pixel(x - 1, y), pixel(x, y + 1) - pixel(x, y - 1));
        let (max_gradient, min_gradient) =
            (horizontal.abs().max(vertical.abs()), horizontal.abs().min(vertical.abs()));
        let orientation = match (
            4 * min_gradient >= max_gradient,
            vertical.abs() > horizontal.abs(),
            horizontal * vertical < 0,
        ) {
            (false, false, _) => 0,
            (true, false, false) => 1,
            (true, true, false) => 2,
            (false, true, _) => 3,
            (true, true, true) => 4,
            (true, false, true) => 5,
        };
        raw[(0, y / 2, x / 2)] += pixel(x, y);
        raw[(1, y / 2, x / 2)] += max_gradient + min_gradient / 2;
        raw[(2 + orientation, y / 2, x / 2)] += max_gradient + min_gradient / 2;
    }
    raw.slice_mut(s![0, .., ..]).mapv_inplace(|sum| sum / 4);

    let mut channels = Array3::zeros((9, rows, columns));
    for (y, x) in (3..rows - 3).flat_map(|y| (3..columns - 3).map(move |x| (y, x))) {
        let sum_neighborhood =
            |channel: usize| raw.slice(s![channel, y - 2..y + 3, x - 2..x + 3]).sum();
        let gain = (5_734_400.0 / (sum_neighborhood(1) + 200) as f32) as i32;
        channels[(0, y, x)] = raw[(0, y, x)] - 128;
        channels[(1, y, x)] =
            (2 * (25 * raw[(0, y, x)] - sum_neighborhood(0)) * gain).div_euclid(65536);
        for channel in 1..8 {
            channels[(channel + 1, y, x)] = 16 * raw[(channel, y, x)] * gain / 65536 - 128;
        }
    }
    channels.mapv(|value| value.clamp(-128, 127))
}

/// Returns the difference of the two `cells` in `channels`, saturated to 8 bits.
fn compute_cell_difference(cells: CellDifference, channels: &Array3<i32>) -> i16 {
    let mean = |a: i32, b: i32| (a + b + 1).div_euclid(2);
    let cell = |position: [u8; 2]| {
        let [x, y] = position.map(usize::from);
        let (fine, is_pooled) = match usize::from(cells.channel) {
            channel @ 0..18 => (channel % 9, channel >= 9),
            channel => (9 + channel % 2, channel >= 20),
        };
        let horizontal = |y| mean(channels[(fine, y, x)], channels[(fine, y, x + 1)]);
        if is_pooled { mean(horizontal(y), horizontal(y + 1)) } else { channels[(fine, y, x)] }
    };
    let second = if cells.first == cells.second { 0 } else { cell(cells.second) };
    (cell(cells.first) - second).clamp(-128, 127) as i16
}

/// Returns the value of each feature of `view` in `window`, of shape `(planes, height, width)`.
pub fn compute_feature_values(view: &View, window: ArrayView3<u8>) -> Vec<i16> {
    let (features, luma) = (view.features.iter(), window.index_axis(Axis(0), 0));
    if view.family() == FeatureFamily::Channels {
        let mut channels = compute_channels(luma);
        for chroma in window.outer_iter().skip(1) {
            let mean = |(y, x): (usize, usize)| {
                chroma.slice(s![2 * y..2 * y + 2, 2 * x..2 * x + 2]).mapv(i32::from).sum() / 4 - 128
            };
            channels
                .push(
                    Axis(0),
                    Array2::from_shape_fn((chroma.nrows() / 2, chroma.ncols() / 2), mean).view(),
                )
                .unwrap();
        }
        return features
            .flat_map(|&feature| CellDifference::try_from(feature))
            .map(|cells| compute_cell_difference(cells, &channels))
            .collect();
    }
    let gain = compute_gain(luma);
    features
        .flat_map(|&feature| Haar::try_from(feature))
        .map(|haar| compute_haar_value(haar, luma, gain))
        .collect()
}

/// Returns the value of the leaf of the complete `tree` that the feature `values` select.
pub fn find_leaf(tree: &Tree, values: &[i16]) -> i16 {
    let mut node = 0;
    while let Some(split) = tree.splits.get(node) {
        node = 2 * node
            + if f32::from(values[split.feature]) >= split.rule.threshold().unwrap() {
                2
            } else {
                1
            };
    }
    tree.leaves[node - tree.splits.len()] as i16
}

/// Returns the last stage's sum, or `None` if an exit of `view` rejects `window`.
pub fn evaluate_cascade(view: &View, window: ArrayView3<u8>) -> Option<f64> {
    compute_last_sum(view, &compute_feature_values(view, window))
}

/// Returns the result of [`evaluate_cascade`], given the feature `values` of the window.
pub fn compute_last_sum(view: &View, values: &[i16]) -> Option<f64> {
    let mut sum = 0;
    for stage in &view.stages {
        for exit in &stage.exits {
            sum = stage.trees[..exit.tree_count].iter().map(|tree| find_leaf(tree, values)).sum();
            if f32::from(sum) < exit.min_sum {
                return None;
            }
        }
    }
    Some(sum.into())
}

/// Returns the luma plane of `rgb`, of shape `(height, width, 3)`, and with `color` both chroma
/// planes.
pub fn compute_planes(rgb: ArrayView3<u8>, color: bool) -> Array3<u8> {
    let (height, width, _) = rgb.dim();
    Array3::from_shape_fn((if color { 3 } else { 1 }, height, width), |(plane, y, x)| {
        let [r, g, b] = [0, 1, 2].map(|channel| i32::from(rgb[(y, x, channel)]));
        let sums = [
            9798 * r + 19235 * g + 3735 * b + 1,
            16384 * (b + 256) - 5529 * r - 10855 * g,
            16384 * (r + 256) - 13720 * g - 2664 * b,
        ];
        ((sums[plane] + 16383) >> 15).try_into().unwrap()
    })
}

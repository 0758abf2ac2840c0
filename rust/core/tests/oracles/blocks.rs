//! Tests of the HOG and covariance descriptors of blocks.

use std::f64::consts::PI;

use cascado_core::features::{Block, HogCov, Projection, SplitRule};
use cascado_core::image::{Image, Pyramid};
use cascado_core::model::{AnyFeature, Exit, Split, Stage, Tree, View};
use cascado_core::scan::{Grid, Hit, Scanner};
use cascado_core::train::WindowSet;
use cascado_core::{BoxXyxy, Executor, Size};
use ndarray::{Array2, Array4, ArrayView2, Axis, s};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::generators::{make_executors, make_gray_image, make_rng};
use crate::reference;

/// Returns the 36 HOG values and 36 correlations of `block` in `window`, computed pixel by pixel in
/// double precision with the standard library's square root and arctangent.
fn compute_reference_descriptor(window: ArrayView2<u8>, block: Block) -> Vec<f64> {
    let [left, top, width, height] = <[u8; 4]>::from(block).map(usize::from);
    let area = (width * height) as f64;
    let (mut votes, mut statistics) = (vec![0.0; 36], Array2::zeros((0, 9)));
    for (row, column) in ndarray::indices((height, width)) {
        let (x, y) = (left + column, top + row);
        let smoothed_pixel = |x: usize, y: usize| {
            let weights = ndarray::arr2(&[[1.0, 2.0, 1.0], [2.0, 4.0, 2.0], [1.0, 2.0, 1.0]]);
            let neighborhood = window.slice(s![y - 1..=y + 1, x - 1..=x + 1]).mapv(f64::from);
            ((neighborhood * weights).sum() / 16.0).round()
        };
        let (gradient_x, gradient_y) = (
            smoothed_pixel(x + 1, y) - smoothed_pixel(x - 1, y),
            smoothed_pixel(x, y + 1) - smoothed_pixel(x, y - 1),
        );
        let (magnitude, bin) =
            (gradient_x.hypot(gradient_y), gradient_y.atan2(gradient_x).rem_euclid(PI) * 9.0 / PI);
        let quadrant = 2 * (2 * row / height) + 2 * column / width;
        votes[9 * quadrant + bin as usize % 9] += magnitude * (1.0 - bin.fract());
        votes[9 * quadrant + (bin as usize + 1) % 9] += magnitude * bin.fract();
        let pixel_statistics = [
            x as f64,
            y as f64,
            smoothed_pixel(x, y),
            gradient_x.abs(),
            gradient_y.abs(),
            (2.0 * magnitude).round(),
            (smoothed_pixel(x - 1, y) + smoothed_pixel(x + 1, y) - 2.0 * smoothed_pixel(x, y))
                .abs(),
            (smoothed_pixel(x, y - 1) + smoothed_pixel(x, y + 1) - 2.0 * smoothed_pixel(x, y))
                .abs(),
            (256.0 * gradient_x.abs().atan2(gradient_y.abs())).round(),
        ];
        statistics.push_row(ndarray::aview1(&pixel_statistics)).unwrap();
    }
    let centered = &statistics - statistics.mean_axis(Axis(0)).unwrap();
    let covariance = centered.t().dot(&centered) / area;
    let deviation = |index: usize| (covariance[(index, index)] + 1.0 / 12.0).sqrt();
    let pairs = (0..9).flat_map(|a| (a + 1..9).map(move |b| (a, b)));
    let correlations = pairs.map(|(a, b)| covariance[(a, b)] / deviation(a) / deviation(b));
    let normalize = |part: Vec<f64>, floor: f64| {
        let norm = part.iter().map(|value| value.abs()).sum::<f64>() + floor;
        part.into_iter().map(move |value| value / norm)
    };
    normalize(votes, 0.5 * area).chain(normalize(correlations.collect(), 0.01)).collect()
}

#[test]
fn hog_cov_descriptor_matches_reference() {
    let (rng, size) = (&mut make_rng(0), Size { width: 72, height: 136 });
    let make_pattern = |pixel: fn(usize, usize) -> usize| {
        Array2::from_shape_fn((size.height, size.width), |(y, x)| pixel(x, y) as u8)
    };
    let mut images = vec![
        make_pattern(|_, _| 0),
        make_pattern(|_, _| 255),
        // Bright and nearly constant, where subtracting a product of means would cancel all digits.
        make_pattern(|x, y| 254 + usize::from(x * y % 37 == 0)),
        make_pattern(|x, y| x + y),
        // Half constant and half checkerboard, which gives the largest variances.
        make_pattern(|x, y| if y < 68 { 255 } else { (x + y) % 2 * 255 }),
        make_pattern(|x, y| if y < 68 { 0 } else { (x / 2 + y / 2) % 2 * 255 }),
    ];
    images.extend((0..12).map(|_| make_gray_image(size.width, size.height, rng)));
    let views: Vec<_> = images.iter().map(|image| image.view()).collect();
    let windows = ndarray::stack(Axis(0), &views).unwrap().insert_axis(Axis(1));
    let all_blocks = Block::enumerate_in_window(size);
    assert_eq!(all_blocks.len(), 7346);
    let mut blocks: Vec<Block> = all_blocks.sample(rng, 4).copied().collect();
    blocks.extend([[4, 4, 64, 128], [56, 120, 12, 12]].map(Block::from));

    let make_one_hot_feature = |block, index| HogCov {
        block,
        weights: std::array::from_fn(|position| 127 * i8::from(position == index)),
    };
    let features: Vec<_> = blocks
        .iter()
        .flat_map(|&block| (0..72).map(move |index| make_one_hot_feature(block, index)))
        .collect();
    let compute_values = |executor: Executor| {
        WindowSet::new(windows.view(), false, &executor)
            .unwrap()
            .compute_values(&features, &executor)
            .unwrap()
    };
    let actual = compute_values(Executor::serial().unwrap());
    assert!(make_executors().all(|executor| compute_values(executor) == actual));
    for (values, window) in actual.columns().into_iter().zip(views) {
        let expected = blocks.iter().flat_map(|&block| compute_reference_descriptor(window, block));
        for (index, (&value, expected)) in values.iter().zip(expected).enumerate() {
            let value = f64::from(value) / 127.0 / 127.0;
            // Votes are rounded to 1/16 per 2x2 pixels, which matters where gradients are small.
            let tolerance = if index % 72 < 36 { 2e-3 } else { 3e-4 };
            assert!((value - expected).abs() < tolerance, "{index}: {value} against {expected}");
        }
    }
}

/// Asserts that the scanner's hits on an image of `image_size` equal those computed from the values
/// of a `WindowSet`, which the test above compares with the reference.
fn assert_scanner_matches_training<const N: usize>(
    image_size: Size,
    wrap: fn(Projection<N>) -> AnyFeature,
) {
    let (rng, serial) = (&mut make_rng(N as u64), Executor::serial().unwrap());
    let window = Size { width: 24, height: 32 };
    let features: Vec<_> = (0..6)
        .map(|_| Projection {
            block: *Block::enumerate_in_window(window).choose(rng).unwrap(),
            weights: std::array::from_fn(|_| rng.random()),
        })
        .collect();
    let mut view = View {
        window,
        color: false,
        object_xyxy: BoxXyxy([4.0, 4.0, 20.0, 28.0]),
        overhang: None,
        refinement_xyxy: [0.0; 4],
        mirror: false,
        margin_unit: 1.0,
        opencv: false,
        features: features.iter().copied().map(wrap).collect(),
        stages: vec![],
    };
    let pixels = make_gray_image(image_size.width, image_size.height, rng);
    let grid = Grid::new(&view, image_size, 1.0, None, Some(50.0)).unwrap();
    let pyramid = Pyramid::new(Image::from_gray(pixels.view(), &serial).unwrap(), 4.0, &serial);
    let pyramid = pyramid.unwrap();

    let mut positions = Vec::new();
    for (level, (columns, rows)) in (0..).zip(grid.level_shapes()) {
        let make_hit = |(row, column)| Hit {
            view: 0,
            level,
            row: row as u32,
            column: column as u32,
            sum: 0.0,
        };
        positions.extend(ndarray::indices((rows, columns)).into_iter().map(make_hit));
    }
    let mut windows = Array4::zeros((positions.len(), 1, window.height, window.width));
    for (mut target, &position) in windows.outer_iter_mut().zip(&positions) {
        let (resampling, region) = grid.locate_window(position);
        target.assign(&pyramid.crop_region(resampling, region, serial.level()));
    }
    let values = WindowSet::new(windows.view(), false, &serial)
        .unwrap()
        .compute_values(&features, &serial)
        .unwrap();

    // Later stages reuse earlier features, with thresholds equal to values that occur.
    for tree_count in [2, 4, 9] {
        let mut tree = |index: usize| {
            let mut split = |feature| Split {
                feature,
                rule: SplitRule::AtLeast(
                    (*values.slice(s![feature, ..]).to_vec().choose(rng).unwrap()).into(),
                ),
            };
            let splits: Vec<_> =
                (0..1 + index % 2 * 2).map(|offset| split((index + offset) % 6)).collect();
            let leaves = (0..=splits.len()).map(|leaf| (leaf << index) as f32).collect();
            Tree::new_complete(splits, leaves)
        };
        let exits = vec![Exit { tree_count, min_sum: (1 << (tree_count - 2)) as f32 }];
        view.stages.push(Stage { trees: (0..tree_count).map(&mut tree).collect(), exits });
    }
    let to_passing_hit = |(position, values): (&Hit, ndarray::ArrayView1<i16>)| {
        Some(Hit { sum: reference::compute_last_sum(&view, &values.to_vec())?, ..*position })
    };
    let expected: Vec<_> =
        positions.iter().zip(values.columns()).filter_map(to_passing_hit).collect();
    assert!(!expected.is_empty() && expected.len() < positions.len());
    let scanner = Scanner::new(&[view]).unwrap();
    for executor in make_executors() {
        let mut hits = scanner.scan_grid(&pyramid, &grid, Vec::new, &executor).unwrap().concat();
        hits.sort_unstable_by_key(Hit::scan_order);
        assert!(hits == expected, "{:?} differs", executor.level());
    }
}

#[test]
fn scanner_matches_training_values_when_image_is_large() {
    assert_scanner_matches_training::<72>(Size { width: 1600, height: 60 }, AnyFeature::HogCov);
    assert_scanner_matches_training::<72>(Size { width: 90, height: 700 }, AnyFeature::HogCov);
    assert_scanner_matches_training::<36>(Size { width: 130, height: 90 }, AnyFeature::Hog);
}

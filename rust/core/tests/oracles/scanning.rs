//! Tests of the scanner and of window mining, with Haar and channel features.

use cascado_core::features::{CellDifference, Feature, Haar};
use cascado_core::image::{ColorOrder::Rgb, Image, Pyramid, Resampling};
use cascado_core::model::{AnyFeature, FeatureFamily, View};
use cascado_core::scan::{Grid, Hit, Scanner};
use cascado_core::train::{MiningImage, WindowSet, mine_windows};
use cascado_core::{BoxXyxy, Detector, Error, Executor, ScanOptions, Size};
use ndarray::{Array3, Array4, Axis, s};

use crate::generators::{self, make_executors, make_rgb_image, make_rng};
use crate::reference;

/// Returns the hits of `view` on `grid` over the RGB `pixels`, evaluating each window separately.
fn compute_reference_hits(
    view_index: u8,
    view: &View,
    pixels: &Array3<u8>,
    grid: &Grid,
) -> Vec<Hit> {
    let mut hits = Vec::new();
    let Size { width, height } = view.window;
    for (level, (columns, rows)) in (0..).zip(grid.level_shapes()) {
        let (Resampling::Smooth(scale), mut region) =
            grid.locate_window(Hit { view: 0, level, row: 0, column: 0, sum: 0.0 })
        else {
            panic!("Grid::new must use Resampling::Smooth")
        };
        region.size = Size { width: 2 * columns + width, height: 2 * rows + height };
        let mut resized = Array3::zeros((0, region.size.height, region.size.width));
        for plane in reference::compute_planes(pixels.view(), view.color).outer_iter() {
            resized.push(Axis(0), reference::compute_level(plane, scale, region).view()).unwrap();
        }
        for (row, column) in ndarray::indices((rows, columns)) {
            let window =
                resized.slice(s![.., 2 * row..2 * row + height, 2 * column..2 * column + width]);
            let last_sum = reference::evaluate_cascade(view, window);
            hits.extend(last_sum.map(|sum| Hit {
                view: view_index,
                level,
                row: row as u32,
                column: column as u32,
                sum,
            }));
        }
    }
    hits
}

#[test]
fn scanner_hits_match_reference() {
    // Windows of many shapes, on images just below and above the size of a vector and of a tile.
    use FeatureFamily::{Channels, Haar};
    let cases: [(_, _, _, &[usize]); 12] = [
        (Haar, (8, 8), (700, 180), &[150]),
        (Haar, (10, 14), (72, 40), &[3, 8, 40, 90]),
        (Haar, (28, 28), (90, 200), &[120]),
        (Haar, (24, 12), (87, 33), &[1]),
        (Haar, (34, 10), (560, 30), &[40, 40, 40]),
        (Haar, (128, 8), (200, 40), &[70]),
        (Haar, (66, 128), (100, 150), &[20, 50]),
        (Channels, (16, 16), (1036, 24), &[60]),
        (Channels, (40, 40), (150, 210), &[10, 40]),
        (Channels, (128, 18), (630, 22), &[30]),
        (Channels, (18, 34), (141, 50), &[3]),
        (Channels, (20, 256), (60, 280), &[8]),
    ];
    for (seed, (family, (width, height), (image_width, image_height), stages)) in (0..).zip(cases) {
        let rng = &mut make_rng(seed);
        let pixels = make_rgb_image(image_width, image_height, rng);
        let color = family == Channels && seed % 2 == 1;
        let planes = reference::compute_planes(pixels.view(), color);
        let views = [(); 2].map(|()| {
            generators::make_view(family, Size { width, height }, stages, planes.view(), rng)
        });
        let size = Size { width: image_width, height: image_height };
        let grid = Grid::new(&views[0], size, 2.0, None, None).unwrap();
        let expected: Vec<Hit> = (0..)
            .zip(&views)
            .flat_map(|(index, view)| compute_reference_hits(index, view, &pixels, &grid))
            .collect();
        let windows: usize = grid.level_shapes().map(|(columns, rows)| columns * rows).sum();
        assert!(
            !expected.is_empty() && expected.len() < 2 * windows,
            "case {seed} must have both hits and rejections"
        );

        let scanner = Scanner::new(&views).unwrap();
        for executor in make_executors() {
            let image = Image::new(pixels.view(), Rgb, color, &executor).unwrap();
            let pyramid = Pyramid::new(image, grid.max_scale(), &executor).unwrap();
            let mut hits =
                scanner.scan_grid(&pyramid, &grid, Vec::new, &executor).unwrap().concat();
            hits.sort_unstable_by_key(Hit::scan_order);
            assert!(hits == expected, "case {seed} differs at {:?}", executor.level());
        }
    }
}

#[test]
fn scanner_keeps_hits_in_region_and_skips_distant_ones() {
    let (rng, executor) = (&mut make_rng(3), Executor::serial().unwrap());
    let (pixels, size) = (make_rgb_image(1200, 400, rng), Size { width: 1200, height: 400 });
    let image = Image::new(pixels.view(), Rgb, false, &executor).unwrap();
    let pyramid = Pyramid::new(image, f64::INFINITY, &executor).unwrap();
    let region = [[37.0, 21.0, 160.5, 90.0], [900.0, 333.0, 901.0, f32::INFINITY]].map(BoxXyxy);
    for view in generators::make_model(3).views {
        let scanner = Scanner::new(std::slice::from_ref(&view)).unwrap();
        let grid = Grid::new(&view, size, 2.0, None, None).unwrap();
        let scan = |grid: &Grid| {
            let mut hits = scanner.scan_grid(&pyramid, grid, Vec::new, &executor).unwrap().concat();
            hits.sort_unstable_by_key(Hit::scan_order);
            hits
        };
        let is_in_region = |hit: &&Hit| {
            let [left, top, right, bottom] = grid.compute_box(**hit, [0.0; 4]).0;
            let (x, y) = (left.midpoint(right), top.midpoint(bottom));
            region.iter().any(|BoxXyxy(it)| it[0] <= x && x <= it[2] && it[1] <= y && y <= it[3])
        };
        let (all, actual) = (scan(&grid), scan(&grid.clone().with_region(Some(region.into()))));
        let expected = Vec::from_iter(all.iter().filter(is_in_region));
        assert_eq!(Vec::from_iter(actual.iter().filter(is_in_region)), expected);
        assert!(!expected.is_empty() && actual.len() < all.len() / 3);
    }
}

/// Asserts that a `WindowSet` computes the reference values of random features of `family`.
fn assert_window_values_match_reference<F: Feature + TryFrom<AnyFeature>>(
    family: FeatureFamily,
    color: bool,
) {
    let rng = &mut make_rng(10);
    let min_side = *F::WINDOW_SIDES.start();
    for (width, height, count) in
        [(min_side, min_side, 1), (28, 28, 70), (18, 40, 64), (128, 128, 5)]
    {
        let mut windows = Array4::zeros((count, if color { 3 } else { 1 }, height, width));
        for mut target in windows.outer_iter_mut() {
            target.assign(&reference::compute_planes(
                make_rgb_image(width, height, rng).view(),
                color,
            ));
        }
        let view = generators::make_view(
            family,
            Size { width, height },
            &[],
            windows.index_axis(Axis(0), 0),
            rng,
        );
        let features: Vec<F> =
            view.features.iter().flat_map(|&feature| F::try_from(feature)).collect();
        for executor in make_executors() {
            let values = WindowSet::new(windows.view(), false, &executor)
                .unwrap()
                .compute_values(&features, &executor)
                .unwrap();
            for (values, pixels) in values.columns().into_iter().zip(windows.outer_iter()) {
                assert_eq!(values.to_vec(), reference::compute_feature_values(&view, pixels));
            }
        }
    }
}

#[test]
fn window_set_values_match_reference() {
    assert_window_values_match_reference::<Haar>(FeatureFamily::Haar, false);
    assert_window_values_match_reference::<CellDifference>(FeatureFamily::Channels, false);
    assert_window_values_match_reference::<CellDifference>(FeatureFamily::Channels, true);
}

#[test]
fn mirrored_view_matches_original_on_flipped_image() {
    let rng = &mut make_rng(15);
    for _ in 0..20 {
        let pixels = reference::compute_planes(make_rgb_image(30, 22, rng).view(), true);
        let view = generators::make_view(
            FeatureFamily::Channels,
            Size { width: 30, height: 22 },
            &[],
            pixels.view(),
            rng,
        );
        let mirrored = View { mirror: true, ..view.clone() }.to_mirrored().unwrap();
        assert_eq!(
            reference::compute_feature_values(&mirrored, pixels.slice(s![.., .., ..;-1])),
            reference::compute_feature_values(&view, pixels.view())
        );
    }
}

#[test]
fn mine_windows_samples_passing_windows_outside_ignore_regions() {
    let view = &generators::make_model(11).views[0];
    let pixels = make_rgb_image(200, 150, &mut make_rng(12));
    let mine = |ignored: &[BoxXyxy], max_per_image, executor: &Executor| {
        let image = MiningImage {
            pixels: pixels.view(),
            objects_xyxy: vec![],
            ignored_xyxy: ignored.to_vec(),
            min_size: 18.0,
            seed: 5,
        };
        mine_windows(view, &[image], 3.0, max_per_image, executor).unwrap()
    };
    let serial = Executor::serial().unwrap();
    let all = mine(&[], usize::MAX / 8, &serial);
    let grid = Grid::new(view, Size { width: 200, height: 150 }, 3.0, Some(18.0), None).unwrap();
    assert_eq!(all.passed_count, compute_reference_hits(0, view, &pixels, &grid).len());
    assert_eq!(all.windows.len_of(Axis(0)), all.passed_count);
    assert!(
        all.windows.outer_iter().all(|window| reference::evaluate_cascade(view, window).is_some())
    );

    let sampled = mine(&[], 20, &serial).windows;
    assert_eq!(sampled.len_of(Axis(0)), 20);
    assert!(make_executors().all(|executor| mine(&[], 20, &executor).windows == sampled));
    assert_eq!(mine(&[BoxXyxy([0.0, 0.0, 200.0, 150.0])], 20, &serial).windows.len(), 0);
}

#[test]
fn detect_returns_nothing_when_image_is_smaller_than_object() {
    let (detector, executor) =
        (Detector::new(generators::make_model(13)).unwrap(), Executor::serial().unwrap());
    for (width, height) in [(0, 0), (1, 1), (13, 300), (300, 16), (0, 50)] {
        let pixels = make_rgb_image(width, height, &mut make_rng(0));
        assert_eq!(
            detector.detect(pixels.view(), Rgb, &ScanOptions::default(), &executor).unwrap(),
            []
        );
    }
}

#[test]
fn detector_is_reusable_after_interrupt() {
    use std::sync::atomic::{AtomicUsize, Ordering};
    let (detector, executor) =
        (Detector::new(generators::make_model(14)).unwrap(), Executor::serial().unwrap());
    let pixels = make_rgb_image(400, 300, &mut make_rng(0));
    let detect = |executor: &Executor| {
        detector.detect(pixels.view(), Rgb, &ScanOptions::default(), executor)
    };
    let expected = detect(&executor).unwrap();
    assert!(!expected.is_empty());
    let check_count = AtomicUsize::new(0);
    let is_interrupted = || check_count.fetch_add(1, Ordering::Relaxed) >= 12;
    assert!(matches!(detect(&executor.with_interrupt(&is_interrupted)), Err(Error::Interrupted)));
    assert_eq!(detect(&executor).unwrap(), expected);
}

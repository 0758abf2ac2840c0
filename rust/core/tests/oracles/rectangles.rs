//! Tests of LBP and rectangle features and their float trees. The Python tests compare with cv2.

use cascado_core::features::{Feature, Lbp, MutableFeature, Rect, Rects, SplitRule, Window};
use cascado_core::image::{Image, Pyramid};
use cascado_core::model::{AnyFeature, Exit, Split, Stage, Tree, View, XmlLayout};
use cascado_core::scan::{Grid, Hit, Scanner};
use cascado_core::train::{SearchParams, SplitCriterion, WindowSet};
use cascado_core::{BoxXyxy, Executor, Model, Size};
use ndarray::{Array2, Array4, ArrayView2, s};
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::generators::{self, TestRng, make_executors, make_gray_image, make_rng};

/// Returns the sum of `pixels` inside `rect`, which is rotated by 45 degrees if `tilted`.
fn sum_rect(pixels: ArrayView2<u8>, rect: Rect, tilted: bool) -> i64 {
    let [x, y, width, height] = <[u8; 4]>::from(rect).map(i64::from);
    let is_inside = |v: i64, u: i64| match tilted {
        true => {
            (0..2 * width).contains(&(v - y + u - x + 1))
                && (0..2 * height).contains(&(v - y - u + x - 1))
        }
        false => (x..x + width).contains(&u) && (y..y + height).contains(&v),
    };
    let inside = pixels.indexed_iter().filter(|&((v, u), _)| is_inside(v as i64, u as i64));
    inside.map(|(_, &pixel)| i64::from(pixel)).sum()
}

/// Returns the normalization gain of the window `pixels`, and whether OpenCV rejects it for low
/// contrast.
fn compute_contrast(pixels: ArrayView2<u8>) -> (f32, bool) {
    let inside = pixels.slice(s![1..pixels.nrows() - 1, 1..pixels.ncols() - 1]).mapv(f64::from);
    let area = inside.len() as f64;
    let scaled_variance = area * (&inside * &inside).sum() - inside.sum().powi(2);
    let gain = (1.0 / scaled_variance.max(4.0 * area * area).sqrt()) as f32;
    (gain, area * f64::from(gain) >= 0.1)
}

/// Returns the normalized response of a rectangle `feature`, or the code of an LBP one.
fn compute_feature_value(feature: AnyFeature, pixels: ArrayView2<u8>) -> f32 {
    if let AnyFeature::Rects(rects) = feature {
        let part = |(rect, weight)| sum_rect(pixels, rect, rects.is_tilted()) as f32 * weight;
        return rects.weighted_rects().map(part).sum::<f32>() * compute_contrast(pixels).0;
    }
    let Lbp(first) = feature.try_into().unwrap();
    let cell = |(column, row): (u8, u8)| {
        let (x, y) = (first.x + column * first.width, first.y + row * first.height);
        sum_rect(pixels, Rect { x, y, ..first }, false)
    };
    let ring = [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)];
    ring.into_iter()
        .fold(0.0, |code, position| 2.0 * code + f32::from(cell(position) >= cell((1, 1))))
}

/// Returns the value of the leaf of `tree` that the feature `values` select.
fn find_leaf(tree: &Tree, values: &[f32]) -> f64 {
    let mut node = 0;
    while let Some(split) = tree.splits.get(node) {
        node = tree.get_children(node)[usize::from(split.rule.is_high(values[split.feature]))];
    }
    tree.leaves[node - tree.splits.len()].into()
}

/// Returns a feature that fits `window`: one that training generates, a checkerboard of either
/// sign, or arbitrary rectangles with arbitrary weights.
fn make_random_rects(window: Window, rng: &mut TestRng) -> Rects {
    loop {
        let trained = Rects::generate_random(window, rng);
        let (cell, tilted) = (trained.weighted_rects().last().unwrap().0, trained.is_tilted());
        let (width, height) = (cell.width.saturating_mul(2), cell.height.saturating_mul(2));
        let (x, y) = (cell.x.saturating_add(cell.width), cell.y.saturating_add(cell.height));
        let sign = [1.0, -1.0][rng.random_range(0..2)];
        let parts = match rng.random_range(0..4) {
            0 => vec![
                (Rect { width, height, ..cell }, -sign),
                (cell, 2.0 * sign),
                (Rect { x, y, ..cell }, 2.0 * sign),
            ],
            1 => (0..rng.random_range(1..4))
                .map(|_| {
                    (
                        Rects::generate_random(window, rng).weighted_rects().next().unwrap().0,
                        rng.random_range(-3.0..3.0),
                    )
                })
                .collect(),
            _ => return trained,
        };
        if let Some(feature) =
            Rects::new(&parts, tilted).ok().filter(|feature| feature.fits_window(window))
        {
            return feature;
        }
    }
}

/// Returns a tree of random shape. Each threshold occurs in `all_values`, which has one row per
/// window.
fn make_random_tree(
    all_values: &[Vec<f32>],
    is_lbp: bool,
    has_integer_leaves: bool,
    rng: &mut TestRng,
) -> Tree {
    let count = [1, 1, 1, 2, 3, 7][rng.random_range(0..6)];
    let (mut children, mut open_branches) = (vec![[0; 2]; count], vec![(0, 0), (0, 1)]);
    for node in 1..=2 * count {
        let (parent, branch) = open_branches.swap_remove(rng.random_range(0..open_branches.len()));
        children[parent][branch] = node;
        open_branches.extend([(node, 0), (node, 1)].into_iter().filter(|_| node < count));
    }
    let mut split = |_| {
        let feature = rng.random_range(0..all_values[0].len());
        let threshold = SplitRule::AtLeast(all_values.choose(rng).unwrap()[feature]);
        Split { feature, rule: if is_lbp { SplitRule::InSet(rng.random()) } else { threshold } }
    };
    let splits = (0..count).map(&mut split).collect();
    let leaves = (0..=count).map(|_| rng.random_range(-9.0..9.0_f32));
    let leaves = leaves.map(|leaf| if has_integer_leaves { leaf.round() } else { leaf }).collect();
    Tree { splits, children: Some(children), leaves }
}

/// Returns a random view, its grid on `pixels`, and the expected hits. Each exit's threshold is the
/// `f32` nearest to a sum that occurs, to exercise rounding.
fn make_scan_case(
    seed: u64,
    window: Size,
    pixels: &Array2<u8>,
    stage_sizes: &[usize],
) -> (View, Grid, Vec<Hit>) {
    let (rng, serial) = (&mut make_rng(seed), Executor::serial().unwrap());
    let (is_lbp, has_integer_leaves, opencv) =
        (seed.is_multiple_of(3), seed % 4 == 3, seed.is_multiple_of(2));
    let feature_window = Window { size: window, color: false, tilted: seed % 3 == 1 };
    let feature = |_| match is_lbp {
        true => AnyFeature::Lbp(Lbp::generate_random(feature_window, rng)),
        false => AnyFeature::Rects(make_random_rects(feature_window, rng)),
    };
    let mut view = View {
        window,
        color: false,
        object_xyxy: BoxXyxy([0.0, 0.0, window.width as f32, window.height as f32]),
        overhang: None,
        refinement_xyxy: [0.0; 4],
        mirror: false,
        margin_unit: 1.0,
        opencv,
        features: (0..16).map(feature).collect(),
        stages: vec![],
    };
    let size = Size { width: pixels.ncols(), height: pixels.nrows() };
    let grid = Grid::new(&view, size, 1.0, None, None).unwrap();
    let pyramid = make_pyramid(pixels, &grid, &serial);
    let mut surviving = Vec::new();
    for (level, (columns, rows)) in (0..).zip(grid.level_shapes()) {
        for (row, column) in ndarray::indices((rows, columns)) {
            let hit = Hit { view: 0, level, row: row as u32, column: column as u32, sum: 0.0 };
            let (resampling, region) = grid.locate_window(hit);
            let crop = pyramid.crop_region(resampling, region, serial.level());
            let crop = crop.slice(s![0, .., ..]);
            if is_lbp || !opencv || !compute_contrast(crop).1 {
                surviving.push((
                    hit,
                    view.features
                        .iter()
                        .map(|&feature| compute_feature_value(feature, crop))
                        .collect::<Vec<_>>(),
                ));
            }
        }
    }
    let all_values: Vec<_> = surviving.iter().map(|window| window.1.clone()).collect();
    for &size in stage_sizes {
        let mut stage = Stage { trees: vec![], exits: vec![] };
        surviving.iter_mut().for_each(|window| window.0.sum = 0.0);
        for tree_count in 1..=size {
            let tree = make_random_tree(&all_values, is_lbp, has_integer_leaves, rng);
            surviving.iter_mut().for_each(|(hit, values)| hit.sum += find_leaf(&tree, values));
            stage.trees.push(tree);
            if tree_count == size || !opencv && rng.random_ratio(1, 15) {
                let mut sums: Vec<f64> = surviving.iter().map(|window| window.0.sum).collect();
                sums.sort_by(f64::total_cmp);
                let min_sum = sums[sums.len() / if sums.len() > 40 { 2 } else { 12 }] as f32;
                surviving.retain(|window| window.0.sum >= min_sum.into());
                stage.exits.push(Exit { tree_count, min_sum });
            }
        }
        view.stages.push(stage);
    }
    (view, grid, surviving.into_iter().map(|window| window.0).collect())
}

fn make_pyramid(pixels: &Array2<u8>, grid: &Grid, executor: &Executor) -> Pyramid<'static> {
    let image = Image::from_gray(pixels.view(), executor).unwrap();
    Pyramid::new(image, grid.max_scale(), executor).unwrap()
}

#[test]
fn scanner_matches_double_precision_reference() {
    // Each shape runs with LBP, tilted and upright features. The last has sums beyond 16 bits.
    let shapes: [(_, _, &[usize]); 4] = [
        ((4, 5), (820, 20), &[2, 3, 20, 40]),
        ((9, 7), (50, 260), &[3, 9, 14, 30, 30, 60]),
        ((24, 24), (110, 70), &[5, 10, 20, 30, 50, 50]),
        ((71, 63), (120, 100), &[4, 40, 90, 90]),
    ];
    for seed in 0..12 {
        let ((width, height), (image_width, image_height), stage_sizes) = shapes[seed as usize / 3];
        let pixels = make_gray_image(image_width, image_height, &mut make_rng(seed));
        let (view, grid, expected) =
            make_scan_case(seed, Size { width, height }, &pixels, stage_sizes);
        assert!(!expected.is_empty(), "case {seed} has no hits");
        let scanner = Scanner::new(&[view]).unwrap();
        for executor in make_executors() {
            let pyramid = make_pyramid(&pixels, &grid, &executor);
            let mut hits =
                scanner.scan_grid(&pyramid, &grid, Vec::new, &executor).unwrap().concat();
            hits.sort_unstable_by_key(Hit::scan_order);
            assert!(hits == expected, "case {seed} differs at {:?}", executor.level());
        }
    }
}

/// Asserts that the stumps found on random windows are equal for all executors, and that their
/// branches match the reference.
fn assert_stumps_match_reference<F: MutableFeature>(wrap: fn(F) -> AnyFeature, tilted: bool) {
    let rng = &mut make_rng(1);
    for (width, height) in [(5, 4), (21, 19), (70, 66)] {
        let mut windows = Array4::zeros((70, 1, height, width));
        for mut window in windows.outer_iter_mut() {
            window.assign(&make_gray_image(width, height, rng));
        }
        let weights: Vec<f64> = (0..70).map(|_| rng.random_range(-1.0..1.0)).collect();
        let find_stumps = |executor: Executor| {
            let mut window_set = WindowSet::<F>::new(windows.view(), tilted, &executor).unwrap();
            let mut stumps = window_set.build_pool(&weights, 12, 0, &executor).unwrap().stumps;
            let search = SearchParams {
                candidate_count: 40,
                subsample_size: 70,
                searches_per_subsample: 1,
                seed: 0,
            };
            stumps.extend(
                window_set
                    .find_best_stump(&weights, SplitCriterion::Purity, &[], search, &executor)
                    .unwrap(),
            );
            (window_set.compute_branches(&stumps, &executor).unwrap(), stumps)
        };
        let (branches, stumps) = find_stumps(Executor::serial().unwrap());
        assert!(
            make_executors()
                .all(|executor| find_stumps(executor) == (branches.clone(), stumps.clone()))
        );
        for ((stump, window), &is_high) in branches.indexed_iter() {
            let value = compute_feature_value(
                wrap(stumps[stump].feature),
                windows.slice(s![window, 0, .., ..]),
            );
            assert_eq!(is_high, stumps[stump].rule.is_high(value));
        }
        assert!(branches.rows().into_iter().all(|row| row.iter().any(|&branch| branch != row[0])));
    }
}

#[test]
fn compute_branches_matches_reference() {
    assert_stumps_match_reference(AnyFeature::Lbp, false);
    assert_stumps_match_reference(AnyFeature::Rects, false);
    assert_stumps_match_reference(AnyFeature::Rects, true);
}

#[test]
fn cascade_round_trips_through_json_and_xml() {
    for seed in [0, 2, 4] {
        let pixels = make_gray_image(40, 40, &mut make_rng(seed));
        let view = make_scan_case(seed, Size { width: 12, height: 11 }, &pixels, &[3, 8]).0;
        let model = Model { views: vec![view], reviews: vec![], ..generators::make_model(0) };
        assert_eq!(Model::from_json(model.to_json().as_bytes()).unwrap(), model);
        let read = Model::from_xml(model.to_xml(XmlLayout::New).unwrap().as_bytes(), "").unwrap();
        let (written, read) = (&model.views[0], &read.views[0]);
        assert_eq!((&read.features, &read.stages), (&written.features, &written.stages));
    }
}

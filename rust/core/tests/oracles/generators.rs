//! Seeded random inputs.

use cascado_core::features::{CellDifference, Haar, MutableFeature, SplitRule, Window};
use cascado_core::model::{
    AnyFeature, BoxRegressor, Calibration, Exit, FeatureFamily, Split, Stage, Suppression, Tree,
    TreeRefiner, TreeSum, View,
};
use cascado_core::simd::list_available_levels;
use cascado_core::{BoxXyxy, Executor, Model, Size};
use ndarray::{Array2, Array3, ArrayView3, Axis};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::reference;

pub type TestRng = Xoshiro256PlusPlus;

pub fn make_rng(seed: u64) -> TestRng {
    TestRng::seed_from_u64(seed)
}

/// Yields an executor for every available SIMD level, with one thread and with three.
pub fn make_executors() -> impl Iterator<Item = Executor<'static>> + Clone {
    list_available_levels().into_iter().flat_map(|(_, level)| {
        [1, 3].map(|threads| Executor::serial().unwrap().with_level(level).with_threads(threads))
    })
}

/// Returns noise with black, white and low-contrast patches, to exercise the extremes of contrast
/// and of overflow.
pub fn make_gray_image(width: usize, height: usize, rng: &mut TestRng) -> Array2<u8> {
    let patch = rng.random_range(3..40);
    let patch_types = Array2::from_shape_simple_fn((height / patch + 1, width / patch + 1), || {
        rng.random_range(0..5)
    });
    Array2::from_shape_fn((height, width), |(y, x)| match patch_types[(y / patch, x / patch)] {
        0 => 0,
        1 => 255,
        2 => rng.random_range(100..104),
        _ => rng.random(),
    })
}

pub fn make_rgb_image(width: usize, height: usize, rng: &mut TestRng) -> Array3<u8> {
    let [yellow, blue] = [(); 2].map(|()| make_gray_image(width, height, rng));
    // Yellow and blue patches reach the extremes of both luma and chroma.
    ndarray::stack![Axis(2), yellow, yellow, blue]
}

/// Returns a cascade of random trees, with `stage_sizes` trees per stage. Each exit rejects some of
/// the windows of `sample`, of shape `(planes, height, width)`.
pub fn make_view(
    family: FeatureFamily,
    window: Size,
    stage_sizes: &[usize],
    sample: ArrayView3<u8>,
    rng: &mut TestRng,
) -> View {
    let color = sample.len_of(Axis(0)) > 1;
    let feature = |_| match family {
        FeatureFamily::Haar => AnyFeature::Haar(Haar::generate_random(
            Window { size: window, color, tilted: false },
            rng,
        )),
        FeatureFamily::Channels => AnyFeature::Channels(CellDifference::generate_random(
            Window { size: window, color, tilted: false },
            rng,
        )),
        _ => unimplemented!("block features have no exact reference"),
    };
    let features = (0..60).map(feature).collect();
    let object_xyxy = BoxXyxy([1.0, 2.0, window.width as f32 - 1.0, window.height as f32 - 1.5]);
    let mut view = View {
        window,
        color,
        object_xyxy,
        overhang: None,
        refinement_xyxy: [0.5, 0.0, -0.5, 0.25],
        mirror: false,
        margin_unit: 1.0,
        opencv: false,
        features,
        stages: vec![],
    };
    let windows = sample
        .windows((sample.len_of(Axis(0)), window.height, window.width))
        .into_iter()
        .step_by(7)
        .take(400);
    let mut surviving_values: Vec<_> =
        windows.map(|pixels| reference::compute_feature_values(&view, pixels)).collect();
    for &size in stage_sizes {
        let mut stage = Stage { trees: vec![], exits: vec![] };
        for tree_count in 1..=size {
            let leaves = [2, 2, 2, 2, 4, 4, 8, 16, 32][rng.random_range(0..9)];
            let splits = (1..leaves).map(|_| Split {
                feature: rng.random_range(0..60),
                rule: SplitRule::AtLeast(rng.random_range(-20..20) as f32),
            });
            stage.trees.push(Tree {
                splits: splits.collect(),
                children: None,
                leaves: (0..leaves).map(|_| rng.random_range(-99..99) as f32).collect(),
            });
            if tree_count == size || rng.random_ratio(1, 5) {
                let sum = |values: &Vec<i16>| {
                    stage.trees.iter().map(|tree| reference::find_leaf(tree, values)).sum()
                };
                let mut sums: Vec<i16> = surviving_values.iter().map(sum).collect();
                sums.sort_unstable();
                let min_sum = sums[sums.len() / if surviving_values.len() > 20 { 3 } else { 12 }];
                surviving_values.retain(|values| sum(values) >= min_sum);
                stage.exits.push(Exit { tree_count, min_sum: min_sum.into() });
            }
        }
        view.stages.push(stage);
    }
    view
}

pub const GROUPING: Suppression =
    Suppression { margin_power: 2, min_iou: 0.3, max_share_inside: 0.65, max_share_covered: None };

/// Returns a random model with one Haar view, one channel view and one refiner.
pub fn make_model(seed: u64) -> Model {
    let rng = &mut make_rng(seed);
    let sample = reference::compute_planes(make_rgb_image(80, 80, rng).view(), false);
    Model {
        label: "thing".into(),
        scales_per_octave: 3.0,
        grouping: GROUPING,
        calibration: Calibration { slope: 1.5, intercept: -12.0 },
        views: [FeatureFamily::Haar, FeatureFamily::Channels]
            .map(|family| {
                make_view(family, Size { width: 16, height: 20 }, &[6, 30], sample.view(), rng)
            })
            .into(),
        reviews: vec![make_refiner(rng)],
        ..Default::default()
    }
}

/// Returns a random refiner with two box regressors.
fn make_refiner(rng: &mut TestRng) -> TreeRefiner {
    let window = Size { width: 26, height: 26 };
    let sample = reference::compute_planes(make_rgb_image(40, 40, rng).view(), true);
    let View { features, mut stages, .. } =
        make_view(FeatureFamily::Channels, window, &[2; 11], sample.view(), rng);
    let mut sum = |unit| TreeSum { unit, trees: stages.pop().unwrap().trees };
    let mut make_regressor = || BoxRegressor {
        shift_x: sum(0.02),
        shift_y: sum(0.02),
        log_scale: sum(0.001),
        log_aspect: sum(0.001),
        roll: sum(0.003),
    };
    TreeRefiner {
        window,
        color: true,
        object_size: Size { width: 14, height: 14 },
        mirror: true,
        features,
        box_regressors: vec![make_regressor(), make_regressor()],
        classifier: sum(0.03),
        prior_exponent: 0.5,
        min_score: None,
    }
}

//! Tests of the tree refiner and of mining its proposals.

use std::collections::BTreeSet;

use cascado_core::features::HogCov;
use cascado_core::features::SplitRule;
use cascado_core::image::{ColorOrder::Rgb, Image, Pyramid};
use cascado_core::model::{AnyFeature, Suppression, Tree, TreeRefiner, TreeSum, View};
use cascado_core::train::{MiningImage, mine_proposals};
use cascado_core::{BoxXyxy, Detection, Detector, Executor, Model, ScanOptions, Size};
use ndarray::{Array3, ArrayView3, Axis, s};

use crate::generators::{self, make_executors, make_rgb_image, make_rng};
use crate::reference;

fn detect_objects(model: &Model, pixels: &Array3<u8>, executor: &Executor) -> Vec<Detection> {
    let detector = Detector::new(model.clone()).unwrap();
    detector.detect(pixels.view(), Rgb, &ScanOptions::default(), executor).unwrap()
}

/// Returns `sum` on `window`, with the features of `view`. If `refiner.mirror`, it is averaged with
/// `sign` times the sum on the horizontally flipped window.
fn evaluate_tree_sum(
    refiner: &TreeRefiner,
    view: &View,
    sum: &TreeSum,
    sign: f64,
    window: ArrayView3<u8>,
) -> f64 {
    let total = |pixels| {
        let values = reference::compute_feature_values(view, pixels);
        sum.unit
            * sum
                .trees
                .iter()
                .map(|tree| f64::from(reference::find_leaf(tree, &values)))
                .sum::<f64>()
    };
    let (unflipped, flipped) = (total(window), total(window.slice(s![.., .., ..;-1])));
    if refiner.mirror { (unflipped + sign * flipped) / 2.0 } else { unflipped }
}

#[test]
fn tree_refiner_matches_reference() {
    let (serial, pixels) =
        (Executor::serial().unwrap(), make_rgb_image(200, 150, &mut make_rng(1)));
    let pyramid =
        Pyramid::new(Image::new(pixels.view(), Rgb, true, &serial).unwrap(), 8.0, &serial);
    let pyramid = pyramid.unwrap();
    for mirror in [false, true] {
        // Grouping is disabled, so that each window is a proposal and each proposal a detection.
        let grouping = Suppression {
            margin_power: 1,
            min_iou: 1.0,
            max_share_inside: 1.0,
            max_share_covered: None,
        };
        let mut model = Model { grouping, ..generators::make_model(2) };
        model.views.truncate(1);
        let refiner = TreeRefiner { mirror, ..model.reviews.remove(0) };
        let proposals = detect_objects(&model, &pixels, &serial);
        assert!(proposals.len() > 64, "the proposals must span several lane groups");
        let features = refiner.features.clone();
        let view = View { features, ..model.views[0].clone() };

        let (side, object) = (refiner.window.width as f64, refiner.object_size.width as f64);
        let expected = |proposal: &Detection| {
            let [left, top, right, bottom] = proposal.xyxy.0;
            let (width, height) = (f64::from(right - left), f64::from(bottom - top));
            let (mut x, mut y) = (f64::from(left) + width / 2.0, f64::from(top) + height / 2.0);
            let (mut scale, mut roll, mut log_aspect) =
                ((width * height).sqrt() / object, 0.0_f64, 0.0);
            let warp_window = |x: f64, y: f64, scale: f64, roll: f64| {
                let (cos, sin, half) = (scale * roll.cos(), scale * roll.sin(), side / 2.0);
                let horizontal = [cos, -sin, x - cos * half + sin * half, 0.0, 0.0, 0.0];
                let vertical = [sin, cos, y - sin * half - cos * half, 0.0, 0.0, 0.0];
                let windows = pyramid.warp_windows(
                    &[[horizontal, vertical]],
                    refiner.window,
                    true,
                    serial.level(),
                );
                windows.index_axis_move(Axis(0), 0)
            };
            for regressor in &refiner.box_regressors {
                let window = warp_window(x, y, scale, roll);
                let predict =
                    |sum, sign| evaluate_tree_sum(&refiner, &view, sum, sign, window.view());
                let (shift_x, shift_y) =
                    (predict(&regressor.shift_x, -1.0), predict(&regressor.shift_y, 1.0));
                x += scale * (shift_x * roll.cos() - shift_y * roll.sin());
                y += scale * (shift_x * roll.sin() + shift_y * roll.cos());
                scale *= predict(&regressor.log_scale, 1.0).exp();
                roll += predict(&regressor.roll, -1.0);
                log_aspect = predict(&regressor.log_aspect, 1.0);
            }
            let logit = evaluate_tree_sum(
                &refiner,
                &view,
                &refiner.classifier,
                1.0,
                warp_window(x, y, scale, roll).view(),
            );
            let [horizontal, vertical] =
                [log_aspect, -log_aspect].map(|log| object * scale / 2.0 * (log / 2.0).exp());
            let xyxy = [x - horizontal, y - vertical, x + horizontal, y + vertical]
                .map(|edge| edge as f32);
            (BoxXyxy(xyxy), logit.exp() * proposal.evidence.powf(refiner.prior_exponent))
        };
        let expected: Vec<_> = proposals.iter().take(100).map(expected).collect();

        model.reviews.push(refiner.clone());
        let actual = detect_objects(&model, &pixels, &serial);
        assert!(
            make_executors().all(|executor| detect_objects(&model, &pixels, &executor) == actual)
        );
        // The budget of an image of this size is 256 proposals.
        assert_eq!(actual.len(), proposals.len().min(256));
        for (xyxy, raw_score) in expected {
            let is_same = |actual: &Detection| {
                actual.xyxy.iou(xyxy) > 0.9999 && (actual.evidence / raw_score - 1.0).abs() < 1e-9
            };
            assert!(actual.iter().any(is_same), "{xyxy:?} with {raw_score} is missing");
        }
    }
}

#[test]
fn second_refiner_scales_raw_score_without_moving_boxes() {
    let (serial, pixels) = (Executor::serial().unwrap(), make_rgb_image(120, 90, &mut make_rng(5)));
    let grouping = Suppression { min_iou: 1.0, max_share_inside: 1.0, ..generators::GROUPING };
    let mut model = Model { grouping, ..generators::make_model(6) };
    let before = detect_objects(&model, &pixels, &serial);
    let feature = HogCov {
        block: [4, 4, 16, 16].into(),
        weights: std::array::from_fn(|index| index as i8 % 3 - 1),
    };
    let tree = Tree::new_complete(vec![(0, SplitRule::AtLeast(0.0)).into()], vec![-1.0, 1.0]);
    model.reviews.push(TreeRefiner {
        window: Size { width: 24, height: 24 },
        mirror: false,
        features: vec![AnyFeature::HogCov(feature)],
        box_regressors: vec![],
        classifier: TreeSum { unit: 3_f64.ln(), trees: vec![tree] },
        prior_exponent: 2.0,
        min_score: None,
        ..model.reviews[0].clone()
    });
    let after = detect_objects(&model, &pixels, &serial);
    assert!(make_executors().all(|executor| detect_objects(&model, &pixels, &executor) == after));
    let compute_factor_in_thirds = |earlier: &Detection| {
        let later = after.iter().find(|later| later.xyxy.iou(earlier.xyxy) > 0.99999).unwrap();
        (3.0 * later.evidence / earlier.evidence.powi(2)).round() as i32
    };
    assert_eq!(
        before.iter().map(compute_factor_in_thirds).collect::<BTreeSet<_>>(),
        BTreeSet::from([1, 9])
    );
    let min_score = before[before.len() / 2].evidence * 1.0001;
    model.reviews[1].min_score = Some(min_score);
    let expected_count = before.iter().filter(|earlier| earlier.evidence >= min_score).count();
    assert_eq!(detect_objects(&model, &pixels, &serial).len(), expected_count);
}

#[test]
fn mine_proposals_keeps_highest_logits() {
    let (model, serial) = (generators::make_model(3), Executor::serial().unwrap());
    let (detector, refiner) = (Detector::new(model.clone()).unwrap(), model.reviews[0].clone());
    let features = refiner.features.clone();
    let view = View { features, ..model.views[0].clone() };
    let pixels = make_rgb_image(120, 90, &mut make_rng(4));
    let mine_logits = |ignored: &[BoxXyxy], min_logit, count| {
        let (objects, ignored) = (vec![], ignored.to_vec());
        let image = MiningImage {
            pixels: pixels.view(),
            objects_xyxy: objects,
            ignored_xyxy: ignored,
            min_size: 18.0,
            seed: 0,
        };
        let mined = mine_proposals(&detector, &[image], min_logit, count, &serial).unwrap();
        let compute_logit =
            |window| evaluate_tree_sum(&refiner, &view, &refiner.classifier, 1.0, window);
        mined.windows.outer_iter().map(compute_logit).collect::<Vec<_>>()
    };
    let all = mine_logits(&[], f64::NEG_INFINITY, 1000);
    assert!(all.len() > 10 && all.is_sorted_by(|a, b| a + 1e-9 >= *b));
    assert_eq!(mine_logits(&[], f64::NEG_INFINITY, 5), all[..5]);
    let min_logit = all[all.len() / 2] + 1e-3;
    assert_eq!(
        mine_logits(&[], min_logit, 1000),
        all[..all.partition_point(|&logit| logit > min_logit)]
    );
    assert!(mine_logits(&[BoxXyxy([-99.0, -99.0, 200.0, 200.0])], f64::NEG_INFINITY, 5).is_empty());
}

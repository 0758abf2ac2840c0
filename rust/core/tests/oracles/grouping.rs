//! Tests of grouping and score calibration.

use cascado_core::detect::{ScoredBox, group_boxes};
use cascado_core::model::{Calibration, Suppression};
use cascado_core::{BoxXyxy, Executor};
use rand::RngExt;

use crate::generators::{GROUPING, make_rng};

/// Returns the groups of `windows` under `rule`, by comparing all pairs.
fn group_reference(mut windows: Vec<ScoredBox>, rule: Suppression) -> Vec<ScoredBox> {
    windows.sort_by(|a, b| b.raw_score.total_cmp(&a.raw_score));
    let mut groups = Vec::new();
    while let Some(&leader) = windows.first() {
        let members: Vec<_> =
            windows.extract_if(.., |other| other.xyxy.iou(leader.xyxy) >= rule.min_iou).collect();
        let raw_score: f64 = members.iter().map(|member| member.raw_score).sum();
        let edge = |edge: usize| {
            members
                .iter()
                .map(|member| member.raw_score * f64::from(member.xyxy.0[edge]))
                .sum::<f64>()
                / raw_score
        };
        groups.push(ScoredBox {
            xyxy: BoxXyxy([0, 1, 2, 3].map(|index| edge(index) as f32)),
            raw_score,
        });
    }
    groups.sort_by(|a, b| b.raw_score.total_cmp(&a.raw_score));
    let mut kept: Vec<ScoredBox> = Vec::new();
    for group in groups {
        if kept.iter().all(|better| {
            group.xyxy.compute_ioa(better.xyxy) <= rule.max_share_inside
                && better.xyxy.compute_ioa(group.xyxy) <= rule.max_share_covered.unwrap_or(2.0)
        }) {
            kept.push(group);
        }
    }
    kept
}

#[test]
fn group_boxes_matches_reference() {
    let rng = &mut make_rng(0);
    for (count, min_iou) in [(0, 0.3), (1, 0.3), (50, 0.3), (4000, 0.3), (4000, 0.05), (2000, 0.9)]
    {
        let window = |_| {
            let (x, y, side) = (
                rng.random_range(-20.0..900.0),
                rng.random_range(-20.0..600.0),
                rng.random_range(2.0_f32..6.0).exp2(),
            );
            ScoredBox {
                xyxy: BoxXyxy([x, y, x + side, y + side * rng.random_range(0.5..2.0)]),
                raw_score: rng.random_range(1..500).into(),
            }
        };
        let windows: Vec<_> = (0..count).map(window).collect();
        for max_share_covered in [None, Some(0.65)] {
            let rule = Suppression { min_iou, max_share_covered, ..GROUPING };
            assert_eq!(
                group_boxes(windows.clone(), rule, &Executor::serial().unwrap()).unwrap(),
                group_reference(windows.clone(), rule)
            );
        }
    }
}

#[test]
fn compute_score_is_increasing_within_unit_interval() {
    let calibration = Calibration { slope: 3.0, intercept: -20.0 };
    let scores: Vec<f32> =
        (0..2500).map(|step| calibration.compute_score(1.01_f64.powi(step))).collect();
    assert!(scores.windows(2).all(|pair| 0.0 < pair[0] && pair[0] < pair[1] && pair[1] < 1.0));
    assert!((calibration.compute_score((20.0_f64 / 3.0).exp()) - 0.5).abs() < 1e-6);
}

#[test]
fn group_boxes_terminates_when_box_sizes_differ_greatly() {
    let make_square = |x: f32, side: f32, raw_score| ScoredBox {
        xyxy: BoxXyxy([x, 0.0, x + side, side]),
        raw_score,
    };
    let mut windows: Vec<_> =
        (1..200).map(|index| make_square(-(index as f32), 0.01, 2.0)).collect();
    windows.push(make_square(0.0, 1e6, 1.0));
    let rule = Suppression { max_share_covered: Some(0.65), ..GROUPING };
    assert_eq!(group_boxes(windows, rule, &Executor::serial().unwrap()).unwrap().len(), 200);
}

#[test]
fn group_boxes_drops_boxes_without_area() {
    let empty = [[1.0, 1.0, 1.0, 2.0], [1.0, 1.0, 2.0, 1.0], [f32::NAN; 4]];
    let valid = [0.0, 0.0, 1.0, 1.0];
    let windows = empty.into_iter().chain([valid]);
    let windows = windows.map(|edges| ScoredBox { xyxy: BoxXyxy(edges), raw_score: 1.0 });
    let groups = group_boxes(windows.collect(), GROUPING, &Executor::serial().unwrap()).unwrap();
    assert_eq!(groups, [ScoredBox { xyxy: BoxXyxy(valid), raw_score: 1.0 }]);
}

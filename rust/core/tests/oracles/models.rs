//! Tests of saving, loading and validating model files.

use cascado_core::image::ColorOrder;
use cascado_core::{Detector, Error, Executor, Model, ScanOptions};
use rand::RngExt;
use serde_json::{Value, json};

use crate::generators::{make_model, make_rgb_image, make_rng};

#[test]
fn model_save_round_trips() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("model.json");
    for seed in 0..2 {
        make_model(seed).save(&path).unwrap();
        assert_eq!(Model::load(&path).unwrap(), make_model(seed));
    }
}

#[test]
fn model_save_leaves_no_temporary_file() {
    let directory = tempfile::tempdir().unwrap();
    for seed in 0..2 {
        make_model(seed).save(directory.path().join("model.json")).unwrap();
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn from_json_error_names_invalid_field() {
    let view = "/model/views/0";
    let cases = [
        ("/cascado_format".into(), json!(99), "format version 99"),
        ("/model/views".into(), json!([]), "0 views"),
        ("/model/scales_per_octave".into(), json!(0), "scales_per_octave is 0"),
        ("/model/calibration/slope".into(), json!(-1), "slope is -1"),
        (format!("{view}/window/width"), json!(17), "view 0: the window is 17x20"),
        (format!("{view}/object_xyxy/2"), json!(99), "not inside the 16x20 window"),
        (format!("{view}/features/7/haar/x"), json!(16), "feature 7 does not fit"),
        (format!("{view}/features/7/haar/cell_width"), json!(0), "feature 7 does not fit"),
        (format!("{view}/features/7/haar/shape"), json!("star"), "unknown variant `star`"),
        (format!("{view}/mirror"), json!(true), "only channel features can be mirrored"),
        (
            format!("{view}/features/7"),
            json!({"cells": [0, 3, 3, 3, 3]}),
            "feature 7 is of another family",
        ),
        ("/model/views/1/features/2/cells/1".into(), json!(2), "view 1: feature 2 does not fit"),
        ("/model/views/1/features/2/cells/0".into(), json!(18), "view 1: feature 2 does not fit"),
        ("/model/views/1/stages/0/trees/1/leaves/0".into(), json!(128), "of its features' 8 bits"),
        (
            "/model/reviews/0/features/2/cells/1".into(),
            json!(2),
            "review 0: feature 2 does not fit",
        ),
        ("/model/reviews/0/object/width".into(), json!(27), "the object's width is 27"),
        ("/model/reviews/0/moves/1/roll/unit".into(), json!(-1), "move 1: a unit is -1"),
        (
            "/model/reviews/0/verdict/trees/0/splits/0/0".into(),
            json!(60),
            "the verdict: tree 0 uses",
        ),
        (
            format!("{view}/features"),
            json!([{"hog": {"block": [4, 4, 8, 8], "weights": [1, 2]}}]),
            "2 weights, not 36",
        ),
        (format!("{view}/stages"), json!([]), "no stages"),
        (
            format!("{view}/stages/1/trees/3/splits/0/0"),
            json!(912),
            "stage 1: tree 3 uses feature 912, but there are only 60",
        ),
        (format!("{view}/stages/1/trees/3/leaves"), json!([1, 2, 3]), "3 leaves"),
        (format!("{view}/stages/1/trees/3/leaves/0"), json!(32767), "past 16 bits"),
        (format!("{view}/stages/0/exits"), json!([{"after": 7, "min_sum": 0}]), "there are 6"),
        (format!("{view}/stages/0/exits/0/after"), json!(0), "exit 0"),
    ];
    for (pointer, value, expected) in cases {
        let mut document: Value = serde_json::from_str(&make_model(0).to_json()).unwrap();
        *document.pointer_mut(&pointer).unwrap() = value;
        let Err(Error::Model(message)) = Model::from_json(document.to_string().as_bytes()) else {
            panic!("{pointer} was not rejected")
        };
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn corrupted_model_is_rejected_or_detects_without_panic() {
    let rng = &mut make_rng(1);
    let executor = Executor::serial().unwrap();
    let pixels = make_rgb_image(70, 50, rng);
    let json = make_model(1).to_json().into_bytes();
    let digit_indices: Vec<usize> =
        (0..json.len()).filter(|&index| json[index].is_ascii_digit()).collect();
    let (mut loaded_count, mut rejected_count) = (0, 0);
    for _ in 0..1500 {
        let mut corrupted = json.clone();
        let index = digit_indices[rng.random_range(0..digit_indices.len())];
        let insert = ["", "0", "9", "-", "99", "e9", "e-9", "99999999999"][rng.random_range(0..8)];
        corrupted.splice(index..index + rng.random_range(0..2), insert.bytes());
        match Model::from_json(&corrupted) {
            Ok(model) => {
                let detections = Detector::new(model).unwrap().detect(
                    pixels.view(),
                    ColorOrder::Rgb,
                    &ScanOptions::default(),
                    &executor,
                );
                assert!(detections.unwrap().iter().all(|detection| detection.xyxy.area() > 0.0
                    && (0.0..=1.0).contains(&detection.score)));
                loaded_count += 1;
            }
            Err(_) => rejected_count += 1,
        }
    }
    assert!(loaded_count > 100 && rejected_count > 100);
}

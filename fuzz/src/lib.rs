//! The mutator and the assertions shared by both fuzz targets. Mutations mostly keep the syntax
//! valid.

mod networks;

use std::ops::Range;
use std::sync::LazyLock;

use cascado_core::image::ColorOrder;
use cascado_core::model::XmlLayout;
use cascado_core::opencv;
use cascado_core::{Detector, Executor, Model, ScanOptions};
use ndarray::Array3;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const BOUNDARY_VALUES: &str = "0 1 2 3 4 8 16 24 127 128 254 255 256 32767 65535 65536 \
    -1 -2 -128 -32768 2147483647 -2147483648 4294967295 18446744073709551615 \
    0.5 1e-9 1e-45 1e9 1e14 3e38 -3e38 1e308";

static EXECUTOR: LazyLock<Executor> = LazyLock::new(|| Executor::serial().unwrap());

/// Returns an RGB image with noisy, black and white regions, so that sums reach their extremes.
fn make_image(height: usize, width: usize) -> Array3<u8> {
    let mut rng = SmallRng::seed_from_u64(0);
    Array3::from_shape_fn((height, width, 3), |(y, x, _)| match (3 * y / height, 2 * x / width) {
        (0, _) => rng.random(),
        (_, 0) => 255,
        _ => 0,
    })
}

/// Asserts that `model` round-trips through its file formats, and detects only valid boxes and
/// scores.
pub fn check_model(model: &Model) {
    assert_eq!(&Model::from_json(model.to_json().as_bytes()).unwrap(), model);
    // For speed, the image is barely larger than the largest object, which is never upscaled.
    let pyramid = model.dense_proposer.as_ref().and_then(|proposer| proposer.pyramid);
    let object = (model.views.iter())
        .map(|view| (view.object_xyxy.height(), view.object_xyxy.width()))
        .chain(pyramid.map(|it| (it.object.height as f32, it.object.width as f32)))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let (height, width) = object.unwrap_or((4.0, 4.0));
    let pixels = make_image(height as usize + 7, width as usize + 13);
    let min_size = object.map(|_| height.into());
    let options = ScanOptions { min_size, threshold: Some(f32::MIN), ..Default::default() };
    let detector = Detector::new(model.clone()).unwrap();
    for detection in detector.detect(pixels.view(), ColorOrder::Rgb, &options, &EXECUTOR).unwrap() {
        assert!(detection.xyxy.area() > 0.0 && detection.xyxy.area().is_finite(), "{detection:?}");
        assert!((0.0..=1.0).contains(&detection.score), "{detection:?}");
        assert!(detection.class_id < model.classes.len().max(1), "{detection:?}");
    }
    if let Ok(classifier) = opencv::Classifier::new(model) {
        let options = opencv::Options { min_neighbors: 1, ..Default::default() };
        for detection in classifier.detect(pixels.view(), &options, &EXECUTOR).unwrap() {
            assert!(detection.xywh.iter().all(|&number| number >= 0));
        }
        Model::from_xml(model.to_xml(XmlLayout::New).unwrap().as_bytes(), "").unwrap();
    }
}

/// Mutates `data[..size]` and returns its new size, at most `max_size`. It changes a number,
/// repeats or deletes an element, or edits a network; one time in eight it uses libFuzzer's own mutator.
pub fn mutate_input(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let rng = &mut SmallRng::seed_from_u64(seed.into());
    let (text, offset) = (&data[..size], rng.random_range(0..=size));
    let edit = match rng.random_range(0..8) {
        0 => None,
        3..=5 if let Some(json) = networks::mutate_networks(text, rng) => Some((0..size, json)),
        1 | 2 => find_element(text, offset).map(|span| {
            let copies = text[span.clone()].repeat(*[0, 0, 2, 2, 20].choose(rng).unwrap());
            (span, copies)
        }),
        _ => find_number(text, offset).map(|span| {
            let old: f64 = String::from_utf8_lossy(&text[span.clone()]).parse().unwrap_or(0.0);
            let step = f64::from(1 << rng.random_range(0..4));
            let nearby_values = [old + step, old - step, old * 2.0, (old / 2.0).floor(), -old];
            let boundary_values: Vec<_> = BOUNDARY_VALUES.split_whitespace().collect();
            let new = match rng.random() {
                true => nearby_values.choose(rng).unwrap().to_string(),
                false => boundary_values.choose(rng).unwrap().to_string(),
            };
            (span, new.into_bytes())
        }),
    };
    let edited = edit.map(|(span, new)| [&text[..span.start], &new, &text[span.end..]].concat());
    match edited.filter(|edited| edited.len() <= max_size) {
        Some(edited) => {
            data[..edited.len()].copy_from_slice(&edited);
            edited.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

/// Returns the byte range of the first number at or after `offset` in `text`.
fn find_number(text: &[u8], offset: usize) -> Option<Range<usize>> {
    let is_number_byte = |byte: &&u8| b"0123456789+-.e".contains(byte);
    let digit = offset + text[offset..].iter().position(u8::is_ascii_digit)?;
    let before = text[..digit].iter().rev().take_while(is_number_byte).count();
    Some(digit - before..digit + text[digit..].iter().take_while(is_number_byte).count())
}

/// Returns the byte range of the first XML element, or JSON array or object with its trailing
/// comma, at or after `offset` in `text`.
fn find_element(text: &[u8], offset: usize) -> Option<Range<usize>> {
    let depth_change = |index: usize| match text[index..] {
        [b'<', b'/', ..] | [b']' | b'}', ..] => -1,
        [b'<' | b'[' | b'{', ..] => 1,
        _ => 0,
    };
    let (start, mut depth) = ((offset..text.len()).find(|&index| depth_change(index) == 1)?, 0);
    let last = (start..text.len()).find(|&index| {
        depth += depth_change(index);
        depth == 0
    })?;
    let end = last + text[last..].iter().position(|byte| b"]}>".contains(byte))? + 1;
    Some(start..end + usize::from(text.get(end) == Some(&b',')))
}

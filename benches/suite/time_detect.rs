//! Prints the total CPU seconds that one thread takes to run detection on a file of raw RGB frames.
//!
//! `time_detect MODEL FRAMES WIDTH HEIGHT MIN_SIZE`. An XML model runs on OpenCV's grid.

use std::hint::black_box;

use cascado_core::image::ColorOrder;
use cascado_core::opencv::{Classifier, Options};
use cascado_core::{Detector, Executor, Model, ScanOptions};
use ndarray::{ArrayView3, ArrayView4};

#[expect(unsafe_code)]
unsafe extern "C" {
    /// Returns the process's CPU time, in microseconds on POSIX systems.
    safe fn clock() -> std::ffi::c_long;
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, frames, width, height, min_size] = &arguments[..] else {
        return Err("usage: time_detect MODEL FRAMES WIDTH HEIGHT MIN_SIZE".into());
    };
    let (bytes, width, height): (_, usize, usize) =
        (std::fs::read(frames)?, width.parse()?, height.parse()?);
    let shape = (bytes.len() / (3 * width * height), height, width, 3);
    let (frames, executor) = (ArrayView4::from_shape(shape, &bytes)?, Executor::serial()?);
    let seconds = if model.ends_with(".xml") {
        let (classifier, options) = (Classifier::load(model)?, Options::default());
        time_frames(frames, |frame| classifier.detect(frame, &options, &executor))?
    } else {
        let detector = Detector::new(Model::load(model)?)?;
        let options = ScanOptions { min_size: Some(min_size.parse()?), ..Default::default() };
        time_frames(frames, |frame| detector.detect(frame, ColorOrder::Rgb, &options, &executor))?
    };
    println!("{seconds}");
    Ok(())
}

/// Returns the CPU seconds that `detect` takes on all `frames`, of shape `(count, height, width, 3)`.
fn time_frames<T>(
    frames: ArrayView4<u8>,
    detect: impl Fn(ArrayView3<u8>) -> cascado_core::Result<T>,
) -> cascado_core::Result<f64> {
    // An untimed first call allocates the buffers, as in the Python benchmark.
    frames.outer_iter().take(1).try_for_each(|frame| detect(frame).map(drop))?;
    let start = clock();
    for frame in frames.outer_iter() {
        black_box(detect(frame)?);
    }
    Ok((clock() - start) as f64 / 1e6)
}

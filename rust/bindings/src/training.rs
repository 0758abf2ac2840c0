//! Extraction of training windows from images: warping and hard negative mining.

use cascado_core::image::{ColorOrder, Image, Pyramid, WindowMap};
use cascado_core::model::View;
use cascado_core::train::MiningImage;
use cascado_core::{BoxXyxy, Size};
use numpy::{IntoPyArray, PyArray4, PyReadonlyArray3};
use pyo3::prelude::*;

use crate::detect::Detector;
use crate::runtime::run_without_gil;

/// An image's pixels, object boxes, ignore regions, minimum object height and random seed.
type MiningImageTuple<'py> = (PyReadonlyArray3<'py, u8>, Vec<[f32; 4]>, Vec<[f32; 4]>, f64, u64);

/// Windows as `(n, planes, height, width)`, the scanned count and the passed count.
type MiningResultTuple<'py> = (Bound<'py, PyArray4<u8>>, usize, usize);

/// Returns one `(planes, height, width)` window of `pixels` for each of `maps`, which map window
/// coordinates to image coordinates.
#[pyfunction]
pub fn warp_windows<'py>(
    pixels: PyReadonlyArray3<'py, u8>,
    maps: Vec<WindowMap>,
    width: usize,
    height: usize,
    color: bool,
) -> PyResult<Bound<'py, PyArray4<u8>>> {
    let (py, view) = (pixels.py(), pixels.as_array());
    let windows = run_without_gil(py, Some(1), |executor| {
        let image = Image::new(view, ColorOrder::Rgb, color, executor)?;
        let pyramid = Pyramid::new(image, f64::INFINITY, executor)?;
        Ok(pyramid.warp_windows(&maps, Size { width, height }, color, executor.level()))
    })?;
    Ok(windows.into_pyarray(py))
}

/// Returns up to `max_count_per_image` false positive windows of the view `view_json` from each of
/// `images`, and the counts of scanned and passed windows.
#[pyfunction]
pub fn mine_windows<'py>(
    py: Python<'py>,
    view_json: &str,
    scales_per_octave: f64,
    images: Vec<MiningImageTuple<'py>>,
    max_count_per_image: usize,
    threads: Option<usize>,
) -> PyResult<MiningResultTuple<'py>> {
    let images = to_mining_images(&images);
    let mined = run_without_gil(py, threads, |executor| {
        let view = View::from_json(view_json.as_bytes())?;
        cascado_core::train::mine_windows(
            &view,
            &images,
            scales_per_octave,
            max_count_per_image,
            executor,
        )
    })?;
    Ok((mined.windows.into_pyarray(py), mined.scanned_count, mined.passed_count))
}

/// Returns up to `max_count_per_image` false positive proposals of `detector` from each of
/// `images`, and the counts of all and of passed proposals. They have a logit of at least
/// `min_logit`, and are warped into the last refiner's window.
#[pyfunction]
pub fn mine_proposals<'py>(
    py: Python<'py>,
    detector: &Detector,
    min_logit: f64,
    images: Vec<MiningImageTuple<'py>>,
    max_count_per_image: usize,
    threads: Option<usize>,
) -> PyResult<MiningResultTuple<'py>> {
    let images = to_mining_images(&images);
    let mined = run_without_gil(py, threads, |executor| {
        cascado_core::train::mine_proposals(
            &detector.0,
            &images,
            min_logit,
            max_count_per_image,
            executor,
        )
    })?;
    Ok((mined.windows.into_pyarray(py), mined.scanned_count, mined.passed_count))
}

/// Converts `tuples` to the core's type, borrowing their pixels.
fn to_mining_images<'a>(tuples: &'a [MiningImageTuple]) -> Vec<MiningImage<'a>> {
    let to_boxes = |boxes: &[[f32; 4]]| boxes.iter().copied().map(BoxXyxy).collect();
    tuples
        .iter()
        .map(|(pixels, objects, ignored, min_size, seed)| MiningImage {
            pixels: pixels.as_array(),
            objects_xyxy: to_boxes(objects),
            ignored_xyxy: to_boxes(ignored),
            min_size: *min_size,
            seed: *seed,
        })
        .collect()
}

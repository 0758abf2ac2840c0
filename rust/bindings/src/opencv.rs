//! OpenCV's detector and its grouping.

use std::path::PathBuf;

use cascado_core::opencv::{self, OpenCvDetection, Options};
use cascado_core::{Error, Model};
use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2, PyReadonlyArray3};
use pyo3::prelude::*;

use crate::runtime::run_without_gil;

/// Boxes as `(n, 4)` xywh, neighbor counts and the last stage's sums.
type DetectionArrays<'py> =
    (Bound<'py, PyArray2<i32>>, Bound<'py, PyArray1<i32>>, Bound<'py, PyArray1<f64>>);

/// Converts `detections` to parallel NumPy arrays.
fn to_detection_arrays<'py>(
    py: Python<'py>,
    detections: &[OpenCvDetection],
) -> DetectionArrays<'py> {
    (
        Array2::from_shape_fn((detections.len(), 4), |(index, coordinate)| {
            detections[index].xywh[coordinate]
        })
        .into_pyarray(py),
        PyArray1::from_iter(py, detections.iter().map(|detection| detection.neighbor_count)),
        PyArray1::from_iter(py, detections.iter().map(|detection| detection.last_sum)),
    )
}

/// A cascade that is run by the rules of OpenCV's `detectMultiScale`.
#[pyclass(frozen, module = "cascado._core")]
pub struct Classifier {
    model: Model,
    classifier: opencv::Classifier,
}

impl Classifier {
    fn from_model(model: Model) -> cascado_core::Result<Self> {
        Ok(Self { classifier: opencv::Classifier::new(&model)?, model })
    }
}

#[pymethods]
impl Classifier {
    /// Compiles the model in `json`, the contents of a model file.
    #[new]
    fn from_json(py: Python, json: &str) -> PyResult<Self> {
        run_without_gil(py, Some(1), |_| Self::from_model(Model::from_json(json.as_bytes())?))
    }

    /// Compiles the OpenCV cascade in `xml`.
    #[staticmethod]
    fn from_xml(py: Python, xml: &[u8]) -> PyResult<Self> {
        run_without_gil(py, Some(1), |_| Self::from_model(Model::from_xml(xml, "cascade")?))
    }

    /// Compiles the model file or OpenCV cascade at `path`.
    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> PyResult<Self> {
        run_without_gil(py, Some(1), |_| {
            Self::from_model(Model::load(&path)?)
                .map_err(|error| Error::Model(format!("{}: {error}", path.display())))
        })
    }

    /// Returns the contents of the model's file.
    fn to_json(&self) -> String {
        self.model.to_json()
    }

    /// The window's `(width, height)`, in pixels.
    #[getter]
    fn window_size(&self) -> (usize, usize) {
        (self.classifier.window().width, self.classifier.window().height)
    }

    /// The number of stages.
    #[getter]
    fn stage_count(&self) -> usize {
        self.classifier.stage_count()
    }

    #[getter]
    fn is_lbp(&self) -> bool {
        self.classifier.is_lbp()
    }

    /// Returns the boxes, neighbor counts and last sums in `(height, width, channels)` `pixels`.
    /// The parameters are those of `detectMultiScale`; sizes are `[width, height]` in pixels.
    fn detect<'py>(
        &self,
        pixels: PyReadonlyArray3<'py, u8>,
        scale_factor: f64,
        min_neighbors: i32,
        min_size: [i32; 2],
        max_size: [i32; 2],
        threads: Option<usize>,
    ) -> PyResult<DetectionArrays<'py>> {
        let (py, view) = (pixels.py(), pixels.as_array());
        let options = Options { scale_factor, min_neighbors, min_size, max_size };
        let detections = run_without_gil(py, threads, |executor| {
            self.classifier.detect(view, &options, executor)
        })?;
        Ok(to_detection_arrays(py, &detections))
    }
}

/// Groups `(n, 4)` xywh `boxes` as OpenCV's `groupRectangles` does, and returns the same arrays as
/// `Classifier.detect`.
#[pyfunction]
pub fn group_rectangles<'py>(
    boxes: PyReadonlyArray2<'py, i32>,
    min_neighbors: i32,
    eps: f64,
) -> PyResult<DetectionArrays<'py>> {
    let (py, coordinates) = (boxes.py(), Vec::from_iter(boxes.as_array().iter().copied()));
    let rows = coordinates.as_chunks().0.iter();
    let boxes =
        rows.map(|&xywh| OpenCvDetection { xywh, neighbor_count: 1, last_sum: 0.0 }).collect();
    let detections = run_without_gil(py, Some(1), |executor| {
        opencv::group_rectangles(boxes, min_neighbors, eps, executor)
    })?;
    Ok(to_detection_arrays(py, &detections))
}

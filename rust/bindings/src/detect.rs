//! The `Detector` class, score calibration and gray conversion.

use std::path::PathBuf;

use cascado_core::image::Image;
use cascado_core::model::{Calibration, XmlLayout};
use cascado_core::{BoxXyxy, Model, ScanOptions, SearchRegion};
use ndarray::{Array2, Axis};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2, PyReadonlyArray3};
use pyo3::prelude::*;

use crate::convert;
use crate::runtime::run_without_gil;

/// Boxes as `(n, 4)` xyxy, calibrated scores, raw scores and class ids.
type DetectionArrays<'py> = (
    Bound<'py, PyArray2<f32>>,
    Bound<'py, PyArray1<f32>>,
    Bound<'py, PyArray1<f64>>,
    Bound<'py, PyArray1<isize>>,
);

/// A [`SearchRegion`] in Python: a `(height, width)` mask, or a sequence of xyxy boxes.
#[derive(FromPyObject)]
enum PyRegion<'py> {
    Mask(PyReadonlyArray2<'py, u8>),
    Boxes(Vec<[f32; 4]>),
}

/// A validated model, compiled for detection.
#[pyclass(frozen, module = "cascado._core")]
pub struct Detector(pub cascado_core::Detector);

#[pymethods]
impl Detector {
    /// Compiles the model in `json`, the contents of a model file.
    #[new]
    fn from_json(py: Python, json: &str) -> PyResult<Self> {
        run_without_gil(py, Some(1), |_| {
            cascado_core::Detector::new(Model::from_json(json.as_bytes())?).map(Self)
        })
    }

    /// Compiles the model file or OpenCV cascade at `path`.
    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> PyResult<Self> {
        run_without_gil(py, Some(1), |_| cascado_core::Detector::new(Model::load(path)?).map(Self))
    }

    /// Returns the training record as JSON, without serializing the rest of the model.
    fn serialize_training_record(&self) -> String {
        serde_json::to_string(&self.0.model().training).expect("all keys are strings")
    }

    /// Returns the contents of the model's file.
    fn to_json(&self) -> String {
        self.0.model().to_json()
    }

    /// Returns the model as an OpenCV cascade, in the legacy XML layout if `old_layout` is set.
    fn to_xml(&self, py: Python, old_layout: bool) -> PyResult<String> {
        let layout = if old_layout { XmlLayout::Old } else { XmlLayout::New };
        run_without_gil(py, Some(1), |_| self.0.model().to_xml(layout))
    }

    #[getter]
    fn label(&self) -> &str {
        &self.0.model().label
    }

    #[getter]
    fn threshold(&self) -> f32 {
        self.0.model().threshold
    }

    /// The name and the threshold of each class.
    #[getter]
    fn classes(&self) -> Vec<(&str, f32)> {
        let model = self.0.model();
        let classes = model.classes.iter().map(|class| (class.name.as_str(), class.threshold));
        classes
            .chain(model.classes.is_empty().then_some((&*model.label, model.threshold)))
            .collect()
    }

    #[getter]
    fn min_size(&self) -> Option<f64> {
        self.0.model().min_size
    }

    /// The `(width, height)` of the first view's object, in pixels, if the model has views.
    #[getter]
    fn object_size(&self) -> Option<(f32, f32)> {
        self.0.model().object_size()
    }

    /// Returns the boxes, scores, raw scores and class ids in `(height, width, channels)` `pixels`, in
    /// descending order of score. `min_size` and `max_size` are object heights in pixels.
    #[pyo3(signature = (pixels, color_order, min_size, max_size, threshold, threads, region=None))]
    #[expect(clippy::too_many_arguments)]
    fn detect<'py>(
        &self,
        pixels: PyReadonlyArray3<'py, u8>,
        color_order: &str,
        min_size: Option<f64>,
        max_size: Option<f64>,
        threshold: Option<f32>,
        threads: Option<usize>,
        region: Option<PyRegion<'py>>,
    ) -> PyResult<DetectionArrays<'py>> {
        let (py, view, order) =
            (pixels.py(), pixels.as_array(), convert::parse_color_order(color_order)?);
        let (mask_view, boxes): (_, Vec<_>);
        let region = match &region {
            Some(PyRegion::Mask(mask)) => {
                mask_view = mask.as_array();
                Some(SearchRegion::Mask(&mask_view))
            }
            Some(PyRegion::Boxes(rows)) => {
                boxes = rows.iter().copied().map(BoxXyxy).collect();
                Some(SearchRegion::Boxes(&boxes))
            }
            None => None,
        };
        let options = ScanOptions { min_size, max_size, threshold, region };
        let detections = run_without_gil(py, threads, |executor| {
            self.0.detect(view, order, &options, executor)
        })?;
        Ok((
            Array2::from_shape_fn((detections.len(), 4), |(index, edge)| {
                detections[index].xyxy.0[edge]
            })
            .into_pyarray(py),
            PyArray1::from_iter(py, detections.iter().map(|detection| detection.score)),
            PyArray1::from_iter(py, detections.iter().map(|detection| detection.evidence)),
            PyArray1::from_iter(py, detections.iter().map(|it| it.class_id.cast_signed())),
        ))
    }
}

/// Returns the calibrated score of each raw score, as `Detector::detect` computes it.
#[pyfunction]
pub fn calibrate_scores(raw_scores: Vec<f64>, slope: f64, intercept: f64) -> Vec<f32> {
    let calibration = Calibration { slope, intercept };
    raw_scores.into_iter().map(|raw_score| calibration.compute_score(raw_score)).collect()
}

/// Returns `(height, width, channels)` RGB `pixels` as the `(height, width)` gray image that the
/// scanner reads.
#[pyfunction]
pub fn to_gray<'py>(pixels: PyReadonlyArray3<'py, u8>) -> PyResult<Bound<'py, PyArray2<u8>>> {
    let (py, view, order) = (pixels.py(), pixels.as_array(), convert::parse_color_order("rgb")?);
    let gray = run_without_gil(py, Some(1), |executor| Image::new(view, order, false, executor))?;
    Ok(gray.to_array().index_axis_move(Axis(0), 0).into_pyarray(py))
}

//! The parts of a network that training runs one at a time.

use std::sync::Arc;

use cascado_core::detect::{self, ScoredBox};
use cascado_core::model::parse_json;
use cascado_core::network::{self, Tensor};
use cascado_core::train::AdamStep;
use cascado_core::{BoxXyxy, refine};
use ndarray::{Array2, Array3};
use numpy::{
    IntoPyArray, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
    PyReadwriteArray1,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::runtime::run_without_gil;

/// Rows of left, top, right, bottom and score.
type ScoredBoxes<'py> = Bound<'py, PyArray2<f32>>;

#[pyclass(frozen, module = "cascado._core")]
pub struct FeatureExtractor(Arc<network::FeatureExtractor>);

#[pymethods]
impl FeatureExtractor {
    #[new]
    fn new(py: Python, backbone_json: &str) -> PyResult<Self> {
        run_without_gil(py, Some(1), |_| {
            Ok(Self(network::FeatureExtractor::new(&parse_json(backbone_json.as_bytes())?)?.into()))
        })
    }

    /// Returns the feature maps of (3, height, width) YCbCr `planes`.
    fn compute_maps(&self, planes: PyReadonlyArray3<u8>) -> PyResult<FeatureMaps> {
        let (py, planes) = (planes.py(), planes.as_array());
        run_without_gil(py, Some(1), |executor| {
            self.0.compute_maps(planes, 1.0, executor).map(FeatureMaps)
        })
    }
}

#[pyclass(frozen, module = "cascado._core")]
pub struct FeatureMaps(network::FeatureMaps);

#[pymethods]
impl FeatureMaps {
    /// Returns each map as a (height, width, channels) array of fixed-point values.
    fn to_arrays<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyArray3<i16>>> {
        let to_array = |(tensor, spec): (&Tensor, &network::TensorSpec)| {
            let shape = (tensor.size().height, tensor.size().width, spec.channel_count);
            let values = Array3::from_shape_vec(shape, tensor.to_values(spec.channel_count));
            values.expect("the shape fits").into_pyarray(py)
        };
        self.0.tensors.iter().zip(&self.0.specs).map(to_array).collect()
    }
}

#[pyclass(frozen, module = "cascado._core")]
pub struct DenseProposer(detect::DenseProposer);

#[pymethods]
impl DenseProposer {
    #[new]
    fn new(py: Python, extractor: &FeatureExtractor, proposer_json: &str) -> PyResult<Self> {
        run_without_gil(py, Some(1), |_| {
            let proposer = parse_json(proposer_json.as_bytes())?;
            detect::DenseProposer::new(&proposer, &extractor.0.output_specs()).map(Self)
        })
    }

    /// Returns the prediction of every cell of `maps`, and the proposals that they give.
    fn predict<'py>(
        &self,
        py: Python<'py>,
        maps: &FeatureMaps,
    ) -> PyResult<(ScoredBoxes<'py>, ScoredBoxes<'py>)> {
        let to_array = |boxes: &[ScoredBox]| {
            Array2::from_shape_fn((boxes.len(), 5), |(row, column)| {
                boxes[row].xyxy.0.get(column).copied().unwrap_or(boxes[row].raw_score as f32)
            })
        };
        let (cells, proposals) = run_without_gil(py, Some(1), |executor| {
            let cells = self.0.predict_cells(&maps.0, 0.0, executor)?;
            Ok((to_array(&cells), to_array(&self.0.group_cells(cells, 0, executor)?)))
        })?;
        Ok((cells.into_pyarray(py), proposals.into_pyarray(py)))
    }
}

#[pyclass(frozen, module = "cascado._core")]
pub struct RegionPooler(refine::RegionPooler);

#[pymethods]
impl RegionPooler {
    #[new]
    fn new(py: Python, extractor: &FeatureExtractor, head_json: &str) -> PyResult<Self> {
        run_without_gil(py, Some(1), |_| {
            refine::RegionPooler::new(&parse_json(head_json.as_bytes())?, extractor.0.clone())
                .map(Self)
        })
    }

    /// Returns a row of features for each box of `xyxy`, pooled from `maps`.
    fn pool_maps<'py>(
        &self,
        maps: &FeatureMaps,
        xyxy: PyReadonlyArray2<'py, f32>,
    ) -> PyResult<Bound<'py, PyArray2<i16>>> {
        let edges = Vec::from_iter(xyxy.as_array().iter().copied());
        let boxes = Vec::from_iter(edges.as_chunks().0.iter().copied().map(BoxXyxy));
        let rows = run_without_gil(xyxy.py(), Some(1), |executor| {
            let (mut tensor, shape) = (Tensor::default(), (boxes.len(), self.0.channel_count));
            self.0.pool_boxes(None, Some(&maps.0), &boxes, &mut tensor, executor)?;
            let mut values = tensor.to_values(shape.1);
            values.truncate(shape.0 * shape.1);
            Ok(Array2::from_shape_vec(shape, values).expect("the shape fits"))
        })?;
        Ok(rows.into_pyarray(xyxy.py()))
    }
}

/// Applies one AdamW step to `values` and to their `moments`, in place.
#[pyfunction]
pub fn apply_adam_step(
    mut values: PyReadwriteArray1<f32>,
    mut moments: PyReadwriteArray1<f32>,
    gradient: PyReadonlyArray1<f32>,
    betas: [f32; 2],
    step_size: f32,
    decay: f32,
) -> PyResult<()> {
    let py = gradient.py();
    let (values, moments, gradient) =
        (values.as_slice_mut()?, moments.as_slice_mut()?, gradient.as_slice()?);
    if gradient.len() != values.len() || moments.len() != 2 * values.len() {
        return Err(PyValueError::new_err("expected one gradient and two moments for each value"));
    }
    run_without_gil(py, Some(1), |executor| {
        AdamStep { betas, step_size, decay }.update_parameters(
            values,
            moments,
            gradient,
            executor.level(),
        );
        Ok(())
    })
}

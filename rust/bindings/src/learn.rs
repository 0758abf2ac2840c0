//! The tree grower, and the kernels of pAUCEns and SAFS.

use cascado_core::train::{self, FprRange, SafsRule, StumpPool, StumpSource};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::to_contiguous;
use crate::runtime::{run_without_gil, to_exception};

type FloatArray<'py> = Bound<'py, PyArray1<f64>>;

/// A pool's stumps, whether each votes positive on its high branch, and their vote matrix.
pub type PoolTuple<T> = (Vec<T>, Vec<bool>, VoteMatrix);

/// Converts `pool` to a tuple for Python, applying `convert` to each stump.
pub fn to_pool_tuple<S, T>(pool: StumpPool<S>, convert: impl Fn(S) -> T) -> PoolTuple<T> {
    (pool.stumps.into_iter().map(convert).collect(), pool.votes_high, VoteMatrix(pool.votes))
}

/// A source of stumps that is given as two Python functions.
struct CallbackSource<'py> {
    find_stump: Bound<'py, PyAny>,
    compute_branches: Bound<'py, PyAny>,
    sample_count: usize,
}

impl<'py> StumpSource for CallbackSource<'py> {
    type Stump = Bound<'py, PyAny>;
    type Error = PyErr;

    fn find_stump(&mut self, weights: Vec<f64>, depth: u32) -> PyResult<Option<Self::Stump>> {
        let stump = self.find_stump.call1((weights.into_pyarray(self.find_stump.py()), depth))?;
        Ok((!stump.is_none()).then_some(stump))
    }

    fn compute_branches(&mut self, stump: &Self::Stump) -> PyResult<Vec<bool>> {
        let branches: PyReadonlyArray1<bool> = self.compute_branches.call1((stump,))?.extract()?;
        let branches = to_contiguous(&branches).into_owned();
        if branches.len() != self.sample_count {
            let message =
                format!("got {} branches for {} weights", branches.len(), self.sample_count);
            return Err(PyValueError::new_err(message));
        }
        Ok(branches)
    }
}

/// A tree's stumps in level order, and the index of each sample's leaf.
type TreeTuple<'py> = (Vec<Bound<'py, PyAny>>, Bound<'py, PyArray1<u8>>);

/// Grows a tree of `depth` for the signed sample `weights`; it has no stumps if its root has none.
/// `find_stump` maps a node's weights and depth to a stump or `None`, and `compute_branches` maps a
/// stump to whether each sample takes its high branch.
#[pyfunction]
pub fn grow_complete_tree<'py>(
    weights: PyReadonlyArray1<'py, f64>,
    depth: u32,
    find_stump: Bound<'py, PyAny>,
    compute_branches: Bound<'py, PyAny>,
) -> PyResult<TreeTuple<'py>> {
    let (py, weights) = (weights.py(), to_contiguous(&weights));
    let mut source = CallbackSource { find_stump, compute_branches, sample_count: weights.len() };
    let tree = train::grow_complete_tree(&mut source, &weights, depth)?;
    Ok((tree.stumps, tree.leaf_indices.into_pyarray(py)))
}

/// A bit matrix of weak learners' votes, with one row per learner and one column per sample.
#[pyclass(module = "cascado._core")]
pub struct VoteMatrix(pub train::VoteMatrix);

#[pymethods]
impl VoteMatrix {
    /// Creates a matrix with no rows and `sample_count` columns.
    #[new]
    fn new(sample_count: usize) -> Self {
        Self(train::VoteMatrix::new(sample_count))
    }

    /// Appends one learner's `votes`, one per sample.
    fn push_row(&mut self, votes: PyReadonlyArray1<bool>) -> PyResult<()> {
        self.0.push_row(&to_contiguous(&votes)).map_err(to_exception)
    }

    /// Returns each sample's sum of ±1 votes, weighted by `weights`, one per learner.
    fn compute_scores<'py>(
        &self,
        weights: PyReadonlyArray1<'py, f64>,
        threads: Option<usize>,
    ) -> PyResult<FloatArray<'py>> {
        let (py, weights) = (weights.py(), to_contiguous(&weights));
        Ok(run_without_gil(py, threads, |executor| self.0.compute_scores(&weights, executor))?
            .into_pyarray(py))
    }

    /// Returns the edge of each learner from index `first_index` on: the sum of its ±1 votes,
    /// weighted by `weights`, one per sample.
    fn compute_edges<'py>(
        &self,
        weights: PyReadonlyArray1<'py, f64>,
        first_index: usize,
        threads: Option<usize>,
    ) -> PyResult<FloatArray<'py>> {
        let (py, weights) = (weights.py(), to_contiguous(&weights));
        Ok(run_without_gil(py, threads, |executor| {
            self.0.compute_edges(&weights, first_index, executor)
        })?
        .into_pyarray(py))
    }
}

/// The state of a SAFS selection over a fixed vote matrix.
#[pyclass(module = "cascado._core")]
pub struct Safs(train::Safs);

#[pymethods]
impl Safs {
    /// Starts a selection among the rows of `votes`. `positive`, `weights` (`None` means all ones)
    /// and the initial vote `counts` have one entry per sample.
    #[new]
    fn new(
        votes: &VoteMatrix,
        positive: PyReadonlyArray1<bool>,
        weights: Option<PyReadonlyArray1<f64>>,
        counts: PyReadonlyArray1<i32>,
        miss_rate: f64,
    ) -> PyResult<Self> {
        let (positive, counts) = (positive.as_array().to_vec(), counts.as_array().to_vec());
        let weights = weights.map(|weights| weights.as_array().to_vec());
        train::Safs::new(votes.0.clone(), positive, weights, counts, miss_rate)
            .map(Self)
            .map_err(to_exception)
    }

    /// Selects the next learner, and returns its row index, or `None` if no candidate is left.
    /// `smoothing` is `(slack, step)`, or `None` for the paper's rule.
    fn select_next_learner(
        &mut self,
        py: Python,
        smoothing: Option<(f64, f64)>,
        threads: Option<usize>,
    ) -> PyResult<Option<usize>> {
        let rule =
            smoothing.map_or(SafsRule::Paper, |(slack, step)| SafsRule::Smoothed { slack, step });
        run_without_gil(py, threads, |executor| self.0.select_next_learner(rule, executor))
    }
}

/// Returns the per-sample coefficients and the loss of the partial AUC constraint that `scores`
/// violate most, for the FPR range from `min_fpr` to `max_fpr`. `is_tight` selects the tight bound
/// instead of the paper's.
#[pyfunction]
pub fn find_most_violated_plane<'py>(
    scores: PyReadonlyArray1<'py, f64>,
    positive: PyReadonlyArray1<'py, bool>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    min_fpr: f64,
    max_fpr: f64,
    is_tight: bool,
) -> PyResult<(FloatArray<'py>, f64)> {
    let (py, scores, positive) = (scores.py(), to_contiguous(&scores), to_contiguous(&positive));
    let weights = weights.as_ref().map(to_contiguous);
    let plane = run_without_gil(py, Some(1), |_| {
        train::find_most_violated_plane(
            &scores,
            &positive,
            weights.as_deref(),
            FprRange { low: min_fpr, high: max_fpr },
            is_tight,
        )
    })?;
    Ok((plane.coefficients.into_pyarray(py), plane.loss))
}

//! Tabular data: stump search and tree growth on a table's columns, and scoring of its rows.

use cascado_core::train::{self, ColumnStump, TableTree, TreeSplit};
use numpy::{IntoPyArray, PyArray1, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::{self, to_contiguous};
use crate::learn::{PoolTuple, to_pool_tuple};
use crate::runtime::{run_without_gil, to_exception};

/// A stump as `(column, threshold, missing_high)`.
type StumpTuple = (usize, f64, bool);

fn to_column_stump((column, threshold, missing_high): StumpTuple) -> ColumnStump {
    ColumnStump { column, threshold, missing_high }
}

fn to_stump_tuple(stump: ColumnStump) -> StumpTuple {
    (stump.column, stump.threshold, stump.missing_high)
}

/// Evaluates `$body` with `$view` bound to `$table`, a 2-D `f32` or `f64` array, without a copy.
macro_rules! with_table {
    ($table:expr, $view:ident => $body:expr) => {
        if let Ok(table) = $table.cast::<numpy::PyArray2<f32>>() {
            let table = table.try_readonly()?;
            let $view = table.as_array();
            $body
        } else {
            let table: PyReadonlyArray2<f64> = $table.extract()?;
            let $view = table.as_array();
            $body
        }
    };
}

/// A table whose columns are quantized to 8-bit bins for stump search.
#[pyclass(module = "cascado._core")]
pub struct BinnedTable {
    table: train::BinnedTable,
    threads: Option<usize>,
}

#[pymethods]
impl BinnedTable {
    /// Bins the given `rows` of `values`. Columns with many distinct values are cut at the
    /// quantiles of the `sample` rows.
    #[new]
    fn new(
        values: &Bound<PyAny>,
        rows: PyReadonlyArray1<usize>,
        sample: PyReadonlyArray1<usize>,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let (py, rows, sample) = (values.py(), to_contiguous(&rows), to_contiguous(&sample));
        let table = with_table!(values, view => {
            run_without_gil(py, threads, |executor| train::BinnedTable::new(view, &rows, &sample, executor))?
        });
        Ok(Self { table, threads })
    }

    /// Returns the table of the given `samples`, with the same bins.
    fn select_samples(&self, samples: PyReadonlyArray1<usize>) -> PyResult<Self> {
        let table = self.table.select_samples(&to_contiguous(&samples)).map_err(to_exception)?;
        Ok(Self { table, threads: self.threads })
    }

    /// Returns the best stump by `criterion` that is not in `excluded`, or `None`. `weights` are
    /// signed, one per sample.
    fn find_best_stump(
        &mut self,
        weights: PyReadonlyArray1<f64>,
        criterion: &str,
        excluded: Vec<StumpTuple>,
    ) -> PyResult<Option<StumpTuple>> {
        let (py, weights, criterion) =
            (weights.py(), to_contiguous(&weights), convert::parse_criterion(criterion)?);
        let excluded: Vec<_> = excluded.into_iter().map(to_column_stump).collect();
        let best = run_without_gil(py, self.threads, |executor| {
            self.table.find_best_stump(&weights, criterion, &excluded, executor)
        })?;
        Ok(best.map(to_stump_tuple))
    }

    /// Returns whether each sample takes the high branch of `split`.
    fn compute_branches<'py>(
        &self,
        py: Python<'py>,
        split: StumpTuple,
    ) -> PyResult<Bound<'py, PyArray1<bool>>> {
        let branches = self.table.compute_branches(to_column_stump(split)).map_err(to_exception)?;
        Ok(PyArray1::from_iter(py, branches))
    }

    /// Returns the stump with the lowest error under the signed `weights` for each non-constant
    /// column.
    fn build_pool(&mut self, weights: PyReadonlyArray1<f64>) -> PyResult<PoolTuple<StumpTuple>> {
        let (py, weights) = (weights.py(), to_contiguous(&weights));
        let pool = run_without_gil(py, self.threads, |executor| {
            self.table.build_pool(&weights, executor)
        })?;
        Ok(to_pool_tuple(pool, to_stump_tuple))
    }
}

/// Trees as flat arrays: the split count of each tree; the leaf, column, threshold, `missing_high`
/// and categories of each split; and the value of each leaf.
type TreeArrays<'py> = (
    PyReadonlyArray1<'py, u8>,
    PyReadonlyArray1<'py, u8>,
    PyReadonlyArray1<'py, u32>,
    PyReadonlyArray1<'py, f64>,
    PyReadonlyArray1<'py, bool>,
    PyReadonlyArray1<'py, u64>,
    PyReadonlyArray1<'py, f64>,
);

/// Returns the trees that `arrays` describe, or a `ValueError` if their lengths disagree.
fn to_trees(arrays: &TreeArrays) -> PyResult<Vec<TableTree>> {
    let (counts, leaves) = (to_contiguous(&arrays.0), to_contiguous(&arrays.6));
    let (split_leaves, columns) = (to_contiguous(&arrays.1), to_contiguous(&arrays.2));
    let (thresholds, missing_high) = (to_contiguous(&arrays.3), to_contiguous(&arrays.4));
    let categories = to_contiguous(&arrays.5);
    let split_count: usize = counts.iter().map(|&count| usize::from(count)).sum();
    let lengths =
        [split_leaves.len(), columns.len(), thresholds.len(), missing_high.len(), categories.len()];
    if lengths != [split_count; 5] || leaves.len() != split_count + counts.len() {
        let message = format!("the arrays do not describe trees with {split_count} splits");
        return Err(PyValueError::new_err(message));
    }
    let mut splits = (0..split_count).map(|index| TreeSplit {
        leaf: split_leaves[index],
        stump: to_column_stump((columns[index] as usize, thresholds[index], missing_high[index])),
        categories: categories[index],
    });
    let mut leaves = leaves.iter().copied();
    let trees = counts.iter().map(|&count| TableTree {
        splits: splits.by_ref().take(count.into()).collect(),
        leaves: leaves.by_ref().take(usize::from(count) + 1).collect(),
    });
    Ok(trees.collect())
}

/// Returns the `TreeArrays` of `trees`.
fn to_tree_arrays<'py>(py: Python<'py>, trees: &[TableTree]) -> [Bound<'py, PyAny>; 7] {
    let splits = || trees.iter().flat_map(|tree| &tree.splits);
    [
        PyArray1::from_iter(py, trees.iter().map(|tree| tree.splits.len() as u8)).into_any(),
        PyArray1::from_iter(py, splits().map(|split| split.leaf)).into_any(),
        PyArray1::from_iter(py, splits().map(|split| split.stump.column as u32)).into_any(),
        PyArray1::from_iter(py, splits().map(|split| split.stump.threshold)).into_any(),
        PyArray1::from_iter(py, splits().map(|split| split.stump.missing_high)).into_any(),
        PyArray1::from_iter(py, splits().map(|split| split.categories)).into_any(),
        PyArray1::from_iter(py, trees.iter().flat_map(|tree| &tree.leaves).copied()).into_any(),
    ]
}

/// Boosted and randomized trees for each fold of a table, added in groups.
#[pyclass(module = "cascado._core")]
pub struct FoldEnsemble {
    ensemble: train::FoldEnsemble,
    threads: Option<usize>,
}

#[pymethods]
impl FoldEnsemble {
    /// Starts `fold_count` folds without trees. Each sample of `table` has a signed weight, and a
    /// fold index; only those below `fold_count` are withheld and get outputs. The trees focus on
    /// the false-positive rates up to `max_fpr`.
    #[new]
    fn new(
        table: &BinnedTable,
        is_categorical: Vec<bool>,
        weights: PyReadonlyArray1<f32>,
        fold_indices: PyReadonlyArray1<u8>,
        fold_count: u8,
        max_fpr: f32,
        seed: u64,
    ) -> PyResult<Self> {
        let (py, weights) = (weights.py(), to_contiguous(&weights));
        let fold_indices = to_contiguous(&fold_indices);
        let ensemble = run_without_gil(py, Some(1), |_| {
            train::FoldEnsemble::new(
                &table.table,
                is_categorical,
                &weights,
                &fold_indices,
                fold_count,
                max_fpr,
                seed,
            )
        })?;
        Ok(Self { ensemble, threads: table.threads })
    }

    /// Adds a group of `round_count` boosted trees per fold, and returns its out-of-fold outputs.
    fn add_boosted_trees<'py>(
        &mut self,
        py: Python<'py>,
        round_count: usize,
        learning_rate: f32,
        max_leaf_count: usize,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let outputs = run_without_gil(py, self.threads, |executor| {
            self.ensemble.add_boosted_trees(round_count, learning_rate, max_leaf_count, executor)
        })?;
        Ok(outputs.into_pyarray(py))
    }

    /// Adds a group of `tree_count` randomized trees per fold, and returns its out-of-fold outputs.
    fn add_random_trees<'py>(
        &mut self,
        py: Python<'py>,
        tree_count: usize,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let outputs = run_without_gil(py, self.threads, |executor| {
            self.ensemble.add_random_trees(tree_count, executor)
        })?;
        Ok(outputs.into_pyarray(py))
    }

    /// Returns the mean of the folds' ensembles with one of `coefficients` per group, as `Forest`
    /// takes it, and the gain of each column.
    fn to_trees<'py>(
        &self,
        py: Python<'py>,
        coefficients: Vec<f64>,
    ) -> ([Bound<'py, PyAny>; 7], Bound<'py, PyArray1<f64>>) {
        let (trees, gains) = self.ensemble.to_trees(&coefficients);
        (to_tree_arrays(py, &trees), PyArray1::from_iter(py, gains.into_iter().map(f64::from)))
    }
}

/// A sum of trees over a table's columns.
#[pyclass(frozen, module = "cascado._core")]
pub struct Forest(train::Forest);

#[pymethods]
impl Forest {
    /// Compiles the trees that `arrays` describe.
    #[new]
    fn new(arrays: TreeArrays) -> PyResult<Self> {
        train::Forest::new(to_trees(&arrays)?).map(Self).map_err(to_exception)
    }

    /// Returns `offset` plus the sum of the trees for each row of `values`.
    fn compute_scores<'py>(
        &self,
        values: &Bound<'py, PyAny>,
        offset: f64,
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let py = values.py();
        let scores = with_table!(values, view => {
            run_without_gil(py, threads, |executor| self.0.compute_scores(view, offset, executor))?
        });
        Ok(scores.into_pyarray(py))
    }
}

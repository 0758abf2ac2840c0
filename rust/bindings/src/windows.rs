//! Sets of training windows as sources of weak learners. A stump is passed as `(feature, rule)`.

use cascado_core::features::{self, Feature, TupleFeature};
use cascado_core::train::{SearchParams, Stump, WindowSet};
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1, PyReadonlyArray4};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::{self, PyRule, to_contiguous};
use crate::learn::{PoolTuple, to_pool_tuple};
use crate::runtime::run_without_gil;

type Tuple<F> = <F as TupleFeature>::Tuple;

/// Converts `tuple` to a feature of the family `F`, or fails with `ValueError`.
fn parse_feature<F: TupleFeature>(tuple: F::Tuple) -> PyResult<F> {
    F::from_tuple(tuple).map_err(PyValueError::new_err)
}

/// Defines `$class`, the window set of the family `$feature`. A Python class cannot be generic.
macro_rules! define_window_class {
    ($class:ident, $feature:ty) => {
        #[pyclass(module = "cascado._core")]
        pub struct $class {
            windows: WindowSet<$feature>,
            threads: Option<usize>,
        }

        #[pymethods]
        impl $class {
            /// The minimum and maximum side of a window in pixels, and the number that must divide
            /// it.
            #[classattr]
            const WINDOW_SIZE_LIMITS: (usize, usize, usize) = (
                *<$feature>::WINDOW_SIDES.start(),
                *<$feature>::WINDOW_SIDES.end(),
                <$feature>::SIDE_MULTIPLE,
            );

            /// Packs `(n, planes, height, width)` `windows`. `tilted` adds the tables for
            /// rectangles rotated by 45 degrees.
            #[new]
            fn new(
                windows: PyReadonlyArray4<u8>,
                tilted: bool,
                threads: Option<usize>,
            ) -> PyResult<Self> {
                let (py, view) = (windows.py(), windows.as_array());
                let windows = run_without_gil(py, threads, |executor| {
                    WindowSet::new(view, tilted, executor)
                })?;
                Ok(Self { windows, threads })
            }

            /// Returns the value of each of `features` on each window, as `(features, windows)`.
            fn compute_values<'py>(
                &self,
                py: Python<'py>,
                features: Vec<Tuple<$feature>>,
            ) -> PyResult<Bound<'py, PyArray2<i16>>> {
                let features: Vec<_> =
                    features.into_iter().map(parse_feature).collect::<PyResult<_>>()?;
                let values = run_without_gil(py, self.threads, |executor| {
                    self.windows.compute_values(&features, executor)
                })?;
                Ok(values.into_pyarray(py))
            }

            /// Returns whether each window takes each stump's high branch, as `(stumps, windows)`.
            fn compute_branches<'py>(
                &self,
                py: Python<'py>,
                stumps: Vec<(Tuple<$feature>, PyRule)>,
            ) -> PyResult<Bound<'py, PyArray2<bool>>> {
                let parse_stump =
                    |(tuple, PyRule(rule))| Ok(Stump { feature: parse_feature(tuple)?, rule });
                let stumps: Vec<_> =
                    stumps.into_iter().map(parse_stump).collect::<PyResult<_>>()?;
                let branches = run_without_gil(py, self.threads, |executor| {
                    self.windows.compute_branches(&stumps, executor)
                })?;
                Ok(branches.into_pyarray(py))
            }

            /// Returns the best stump by `criterion` whose feature is not in `excluded`, or `None`.
            /// `weights` are signed, one per window. `search_budget` is `(candidate_count,
            /// subsample_size, searches_per_subsample)`.
            fn find_best_stump(
                &mut self,
                weights: PyReadonlyArray1<f64>,
                criterion: &str,
                excluded: Vec<Tuple<$feature>>,
                search_budget: (usize, usize, usize),
                seed: u64,
            ) -> PyResult<Option<(Tuple<$feature>, PyRule)>> {
                let (py, weights) = (weights.py(), to_contiguous(&weights));
                let criterion = convert::parse_criterion(criterion)?;
                let excluded: Vec<_> =
                    excluded.into_iter().map(parse_feature).collect::<PyResult<_>>()?;
                let (candidate_count, subsample_size, searches_per_subsample) = search_budget;
                let search_params =
                    SearchParams { candidate_count, subsample_size, searches_per_subsample, seed };
                let best = run_without_gil(py, self.threads, |executor| {
                    self.windows.find_best_stump(
                        &weights,
                        criterion,
                        &excluded,
                        search_params,
                        executor,
                    )
                })?;
                Ok(best.map(|stump| (stump.feature.to_tuple(), PyRule(stump.rule))))
            }

            /// Returns the stump with the lowest error under the signed `weights` for each of up to
            /// `feature_count` random features.
            fn build_pool(
                &self,
                weights: PyReadonlyArray1<f64>,
                feature_count: usize,
                seed: u64,
            ) -> PyResult<PoolTuple<(Tuple<$feature>, PyRule)>> {
                let (py, weights) = (weights.py(), to_contiguous(&weights));
                let pool = run_without_gil(py, self.threads, |executor| {
                    self.windows.build_pool(&weights, feature_count, seed, executor)
                })?;
                Ok(to_pool_tuple(pool, |stump| (stump.feature.to_tuple(), PyRule(stump.rule))))
            }
        }
    };
}

/// Defines a class for each family, and `add_window_classes`, which adds them to a module.
macro_rules! define_window_classes {
    ($($class:ident: $feature:ident,)+) => {
        $(define_window_class!($class, features::$feature);)+

        pub fn add_window_classes(module: &Bound<PyModule>) -> PyResult<()> {
            $(module.add_class::<$class>()?;)+
            Ok(())
        }
    };
}

define_window_classes! {
    HaarWindows: Haar,
    ChannelWindows: CellDifference,
    HogWindows: Hog,
    HogCovWindows: HogCov,
    LbpWindows: Lbp,
    RectWindows: Rects,
}

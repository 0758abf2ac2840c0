//! Conversions between Python values and core types.

use std::borrow::Cow;

use cascado_core::features::SplitRule;
use cascado_core::image::ColorOrder;
use cascado_core::train::SplitCriterion;
use numpy::{Element, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// A split rule in Python: a threshold, or a bit set of LBP codes as a tuple of eight words.
pub struct PyRule(pub SplitRule);

impl FromPyObject<'_, '_> for PyRule {
    type Error = PyErr;

    fn extract(rule: Borrowed<PyAny>) -> PyResult<Self> {
        let is_set = rule.is_instance_of::<PyTuple>();
        Ok(Self(if is_set {
            SplitRule::InSet(rule.extract()?)
        } else {
            SplitRule::AtLeast(rule.extract()?)
        }))
    }
}

impl<'py> IntoPyObject<'py> for PyRule {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(match self.0 {
            SplitRule::AtLeast(threshold) => threshold.into_pyobject(py)?.into_any(),
            SplitRule::InSet(words) => PyTuple::new(py, words)?.into_any(),
        })
    }
}

/// Returns the value that `choices` has for `name`, or a `ValueError` that names `parameter` and
/// lists the choices.
fn parse_choice<T: Copy>(parameter: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let matching_choice = choices.iter().find(|choice| choice.0 == name);
    matching_choice.map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        PyValueError::new_err(format!("{parameter} is {name:?}; expected one of {names:?}"))
    })
}

/// Parses `"rgb"` or `"bgr"`, ignoring case.
pub fn parse_color_order(name: &str) -> PyResult<ColorOrder> {
    parse_choice(
        "color_order",
        &name.to_lowercase(),
        &[("rgb", ColorOrder::Rgb), ("bgr", ColorOrder::Bgr)],
    )
}

/// Parses `"edge"`, `"purity"` or `"squares"`.
pub fn parse_criterion(name: &str) -> PyResult<SplitCriterion> {
    parse_choice(
        "criterion",
        name,
        &[
            ("edge", SplitCriterion::Edge),
            ("purity", SplitCriterion::Purity),
            ("squares", SplitCriterion::Squares),
        ],
    )
}

/// Returns the elements of `array` as a slice, and copies them only if it is strided.
pub fn to_contiguous<'a, T: Element + Clone>(array: &'a PyReadonlyArray1<T>) -> Cow<'a, [T]> {
    array.as_slice().map_or_else(|_| array.as_array().to_vec().into(), Cow::from)
}

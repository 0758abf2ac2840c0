//! Model validation, which establishes the invariants that the scanner relies on.

use super::{
    AnyFeature, Calibration, Model, Stage, Tree, TreeRefiner, TreeSum, View, downcast_features,
    with_family,
};
use crate::detect::Networks;
use crate::error::require;
use crate::features::{Feature, SplitRule, ValueType, Window};
use crate::{Error, Result, Size};

/// The maximum depth of a complete tree.
pub const MAX_TREE_DEPTH: u32 = 5;
/// The maximum split count of a tree with explicit children.
const MAX_TREE_SPLITS: usize = 4096;
/// Keeps floating-point sums finite, and the raw scores that are powers of them.
const MAX_FLOAT_SUM: f64 = 1e15;
/// The maximum total area of one view's rectangles, in pixels. Large rectangles are summed in
/// strips, which take memory. OpenCV's cascades stay under 1% of it.
const MAX_SUMMED_AREA: usize = 200_000_000;
/// The same limit for all views and refiners together.
const MAX_MODEL_SUMMED_AREA: usize = 5 * MAX_SUMMED_AREA;
const MAX_CLASSES: f64 = 4096.0;
const MAX_VIEWS: usize = 64;
/// Each view group has up to 30 MB of tables per thread. Training produces one or two groups.
const MAX_VIEW_GROUPS: usize = 8;
/// For each kind of refiner.
const MAX_REFINERS: usize = 4;
const MAX_BOX_REGRESSORS: usize = 4;
const MAX_SCALES_PER_OCTAVE: f64 = 32.0;

/// Fails unless the feature family `F` supports a window of the size `window`.
pub fn validate_window<F: Feature>(window: Size) -> Result<()> {
    let Size { width, height } = window;
    let (sides, multiple) = (F::WINDOW_SIDES, F::SIDE_MULTIPLE);
    let multiples = if multiple > 1 { format!("multiples of {multiple} ") } else { String::new() };
    require!(
        [width, height].iter().all(|side| sides.contains(side) && side % multiple == 0),
        Model,
        "the window is {width}x{height}; its sides must be {multiples}from {} to {}",
        sides.start(),
        sides.end()
    );
    Ok(())
}

/// Prefixes the error of `result`, if any, with `context`, such as a path or `stage 3`.
pub(crate) fn add_error_context<T>(
    context: impl std::fmt::Display,
    result: Result<T>,
) -> Result<T> {
    result.map_err(|error| Error::Model(format!("{context}: {error}")))
}

/// Fails unless `value` is in `min..=max`. The message calls it `name`.
fn check_range(name: &str, value: f64, min: f64, max: f64) -> Result<()> {
    require!((min..=max).contains(&value), Model, "{name} is {value}; expected {min} to {max}");
    Ok(())
}

/// Returns the total rectangle area over all splits of `trees`, which must be valid for `features`.
pub(crate) fn compute_summed_area<'a>(
    features: &[AnyFeature],
    trees: impl Iterator<Item = &'a Tree>,
) -> usize {
    trees
        .flat_map(|tree| &tree.splits)
        .map(|split| features[split.feature].compute_summed_area())
        .sum()
}

/// Fails if `area`, the total rectangle area in pixels, exceeds `max`.
fn check_summed_area(area: usize, max: usize) -> Result<()> {
    require!(
        area <= max,
        Model,
        "the rectangles of its splits have a total area of {area} pixels; expected at most {max}"
    );
    Ok(())
}

/// Fails unless all `any_features` are of the family `F`, fit `window` and, if `mirror` is set, can
/// be mirrored.
fn check_features<F: Feature + TryFrom<AnyFeature>>(
    any_features: &[AnyFeature],
    window: Window,
    mirror: bool,
) -> Result<()> {
    validate_window::<F>(window.size)?;
    let features: Vec<F> = downcast_features(any_features);
    let index = features.len();
    require!(
        index == any_features.len(),
        Model,
        "feature {index} is of another family than the first"
    );
    let Size { width, height } = window.size;
    for (index, feature) in features.iter().enumerate() {
        require!(
            feature.fits_window(window),
            Model,
            "feature {index} does not fit the {width}x{height} window: {}",
            serde_json::to_string(&any_features[index]).unwrap_or_default()
        );
    }
    require!(
        !mirror || any_features.iter().all(|feature| feature.to_mirrored(window.size).is_some()),
        Model,
        "only channel features can be mirrored"
    );
    Ok(())
}

fn check_operating_point(calibration: Calibration, threshold: f32) -> Result<()> {
    check_range("threshold", threshold.into(), 0.0, 1.0)?;
    check_range("the calibration's slope", calibration.slope, 1e-3, 1e3)?;
    check_range("the calibration's intercept", calibration.intercept, -1e5, 1e5)
}

impl Model {
    /// Checks that every number is in range and every index is in bounds. An error names the first
    /// invalid field.
    pub fn validate(&self) -> Result<()> {
        for (name, value, min, max) in [
            ("scales_per_octave", self.scales_per_octave, 1.0, MAX_SCALES_PER_OCTAVE),
            ("min_size", self.min_size.unwrap_or(2.0), 2.0, 1e6),
            ("margin_power", f64::from(self.grouping.margin_power), 1.0, 8.0),
            ("min_iou", f64::from(self.grouping.min_iou), 0.05, 1.0),
            ("max_share_inside", f64::from(self.grouping.max_share_inside), 0.25, 1.0),
            (
                "max_share_covered",
                self.grouping.max_share_covered.map_or(1.0, f64::from),
                0.25,
                1.0,
            ),
            ("the number of classes", self.classes.len() as f64, 0.0, MAX_CLASSES),
        ] {
            check_range(name, value, min, max)?;
        }
        check_operating_point(self.calibration, self.threshold)?;
        for (index, class) in self.classes.iter().enumerate() {
            let result = check_operating_point(class.calibration, class.threshold);
            add_error_context(format_args!("class {index}"), result)?;
        }
        let networks = Networks::new(self)?;
        let view_count = self.views.len();
        require!(
            view_count <= MAX_VIEWS && (view_count == 0) == self.dense_proposer.is_some(),
            Model,
            "there are {view_count} views; expected 1 to {MAX_VIEWS}, or none with a dense proposer"
        );
        for (index, view) in self.views.iter().enumerate() {
            require!(!view.stages.is_empty(), Model, "view {index} has no stages");
            add_error_context(format_args!("view {index}"), view.validate())?;
        }
        for (name, refiners) in self.list_refiners_by_kind() {
            let count = refiners.len() as f64;
            check_range(&format!("the number of {name}s"), count, 0.0, MAX_REFINERS as f64)?;
            for (index, refiner) in refiners.into_iter().enumerate() {
                add_error_context(format_args!("{name} {index}"), refiner.validate(&networks))?;
            }
        }
        self.validate_memory()
    }

    /// Limits the view groups and the total rectangle area, so that a small file cannot cause a
    /// huge allocation.
    fn validate_memory(&self) -> Result<()> {
        let mut tilings = Vec::new();
        for view in &self.views {
            for view in [Some(view), view.to_mirrored().as_ref()].into_iter().flatten() {
                if !tilings.contains(&view.tiling()) {
                    tilings.push(view.tiling());
                }
            }
        }
        require!(
            tilings.len() <= MAX_VIEW_GROUPS,
            Model,
            "its views have {} combinations of window, object, overhang and family; \
             expected at most {MAX_VIEW_GROUPS}",
            tilings.len()
        );
        let areas = self.views.iter().map(View::compute_summed_area);
        let area = areas.chain(self.iter_refiners().map(|it| it.compute_summed_area())).sum();
        check_summed_area(area, MAX_MODEL_SUMMED_AREA)
    }
}

impl TreeRefiner {
    /// Checks the features, the object size, the box regressors and the classifier for the family
    /// `F`.
    pub(crate) fn validate_trees<F: Feature + TryFrom<AnyFeature>>(&self) -> Result<()> {
        check_features::<F>(&self.features, self.feature_window(), self.mirror)?;
        let Size { width, height } = self.object_size;
        check_range("the object's width", width as f64, 4.0, self.window.width as f64)?;
        check_range("the object's height", height as f64, 4.0, self.window.height as f64)?;
        check_range("earlier_power", self.prior_exponent, 0.0, 8.0)?;
        check_range("min_score", self.min_score.unwrap_or(0.0), 0.0, f64::MAX)?;
        check_range(
            "the number of moves",
            self.box_regressors.len() as f64,
            0.0,
            MAX_BOX_REGRESSORS as f64,
        )?;
        let check_sum = |sum: &TreeSum| {
            check_range("a unit", sum.unit, 0.0, 1e9)?;
            sum.to_stage().iter().try_for_each(|stage| stage.validate::<F>(self.features.len()))
        };
        for (index, regressor) in self.box_regressors.iter().enumerate() {
            let result = regressor.signed_sums().iter().try_for_each(|(sum, _)| check_sum(sum));
            add_error_context(format_args!("move {index}"), result)?;
        }
        add_error_context("the verdict", check_sum(&self.classifier))
    }
}

impl View {
    /// Checks the view's geometry, features and stages.
    ///
    /// A view without stages is valid by itself: it passes every window, and mining starts from
    /// one.
    pub fn validate(&self) -> Result<()> {
        with_family!(self.family(), F => self.validate_cascade::<F>())?;
        check_range("overhang", self.overhang.unwrap_or(0.0), 0.0, 0.5)?;
        check_summed_area(self.compute_summed_area(), MAX_SUMMED_AREA)?;
        let unit = self.margin_unit;
        require!(
            (1e-9..=1e9).contains(&unit),
            Model,
            "margin_unit is {unit}; expected 1e-9 to 1e9"
        );
        let Size { width, height } = self.window;
        let object = self.object_xyxy;
        let [left, top, right, bottom] = object.0;
        require!(
            left >= 0.0 && top >= 0.0 && right <= width as f32 && bottom <= height as f32,
            Model,
            "object_xyxy {:?} is not inside the {width}x{height} window",
            object.0
        );
        let side = object.width().min(object.height());
        require!(side >= 4.0, Model, "object_xyxy {:?} has a side under 4 pixels", object.0);
        require!(
            self.refinement_xyxy.iter().all(|shift| shift.abs() <= side / 4.0),
            Model,
            "refinement_xyxy {:?} shifts an edge by more than a quarter of the object's shorter side",
            self.refinement_xyxy
        );
        Ok(())
    }

    /// Returns the total rectangle area over the splits of all stages.
    fn compute_summed_area(&self) -> usize {
        compute_summed_area(&self.features, self.stages.iter().flat_map(|stage| &stage.trees))
    }

    /// Checks the features and the stages for the family `F`.
    fn validate_cascade<F: Feature + TryFrom<AnyFeature>>(&self) -> Result<()> {
        check_features::<F>(&self.features, self.feature_window(), self.mirror)?;
        for (index, stage) in self.stages.iter().enumerate() {
            add_error_context(
                format_args!("stage {index}"),
                stage.validate::<F>(self.features.len()),
            )?;
        }
        Ok(())
    }
}

impl Stage {
    /// Checks the trees against `feature_count`, the range of their sum, and the order and
    /// thresholds of the exits.
    fn validate<F: Feature>(&self, feature_count: usize) -> Result<()> {
        for (index, tree) in self.trees.iter().enumerate() {
            let result = tree.validate::<F>(feature_count);
            result.map_err(|error| Error::Model(format!("tree {index} {error}")))?;
        }
        let max_abs_sum: f64 = self.trees.iter().map(Tree::max_abs_leaf).sum();
        let (max, name) = if F::VALUE_TYPE == ValueType::Integer {
            (i16::MAX.into(), "16 bits")
        } else {
            (MAX_FLOAT_SUM, "1e15")
        };
        require!(max_abs_sum <= max, Model, "the leaves can add up to {max_abs_sum}, past {name}");
        let mut previous_tree_count = 0;
        for (index, exit) in self.exits.iter().enumerate() {
            require!(
                exit.tree_count > previous_tree_count,
                Model,
                "exit {index} does not come after tree {previous_tree_count}"
            );
            let min_sum = exit.min_sum;
            let is_integer = f32::from(min_sum as i16) == min_sum || min_sum == f32::MIN;
            require!(
                min_sum.is_finite() && (is_integer || F::VALUE_TYPE != ValueType::Integer),
                Model,
                "exit {index} has min_sum {min_sum}; expected a finite number, and a 16-bit integer for integer features"
            );
            previous_tree_count = exit.tree_count;
        }
        let tree_count = self.trees.len();
        require!(tree_count > 0, Model, "there are no trees");
        require!(
            previous_tree_count == tree_count,
            Model,
            "the last exit follows {previous_tree_count} trees, but there are {tree_count}"
        );
        Ok(())
    }
}

impl Tree {
    /// Checks the shape, the feature indices against `feature_count`, and that the rules and leaves
    /// suit the family `F`.
    fn validate<F: Feature>(&self, feature_count: usize) -> Result<()> {
        self.validate_shape(F::VALUE_TYPE)?;
        for split in &self.splits {
            let feature = split.feature;
            require!(
                feature < feature_count,
                Model,
                "uses feature {feature}, but there are only {feature_count}"
            );
            require!(
                matches!(split.rule, SplitRule::InSet(_))
                    == (F::VALUE_TYPE == ValueType::Categorical),
                Model,
                "has a split rule of the wrong type: LBP features take sets of codes, and others thresholds"
            );
        }
        let thresholds = self.splits.iter().filter_map(|split| split.rule.threshold());
        for number in thresholds.chain(self.leaves.iter().copied()) {
            require!(number.is_finite(), Model, "has a threshold or a leaf of {number}");
            let integer = number as i16;
            require!(
                F::VALUE_TYPE != ValueType::Integer
                    || f32::from(integer) == number && F::Value::try_from(integer).is_ok(),
                Model,
                "has a threshold or a leaf of {number}, which is not an integer of its features' {} bits",
                8 * size_of::<F::Value>()
            );
        }
        Ok(())
    }

    /// Checks that the tree is complete or, where `value_type` allows explicit children, that they
    /// reach every split exactly once.
    fn validate_shape(&self, value_type: ValueType) -> Result<()> {
        let (split_count, leaf_count) = (self.splits.len(), self.leaves.len());
        let Some(children) = &self.children else {
            require!(
                leaf_count == split_count + 1
                    && (1..=MAX_TREE_DEPTH).any(|depth| leaf_count == 1 << depth),
                Model,
                "has {split_count} splits and {leaf_count} leaves; \
                 expected a complete tree of depth 1 to {MAX_TREE_DEPTH}"
            );
            return Ok(());
        };
        require!(
            value_type != ValueType::Integer,
            Model,
            "has children, but its features take complete trees"
        );
        require!(
            (1..=MAX_TREE_SPLITS).contains(&split_count)
                && leaf_count == split_count + 1
                && children.len() == split_count,
            Model,
            "has {split_count} splits and {leaf_count} leaves; \
             expected 1 to {MAX_TREE_SPLITS} splits, each with its children, and one leaf more"
        );
        require!(
            children.as_flattened().iter().all(|&child| child < split_count + leaf_count),
            Model,
            "leads to a node that it does not have"
        );
        let mut reachable_splits = self.list_reachable_splits();
        reachable_splits.sort_unstable();
        require!(
            reachable_splits.into_iter().eq(0..split_count),
            Model,
            "has a cycle, or a split that is reached twice or never"
        );
        Ok(())
    }
}

//! The model and its parts. `docs/model-format.md` describes its file field by field.

mod family;
mod file;
mod network;
mod refiner;
mod validate;

use serde::{Deserialize, Serialize, Serializer};

pub use family::{AnyFeature, FeatureFamily};
pub(crate) use family::{downcast_features, has_tilted_features, with_family};
pub use file::FORMAT_VERSION;
#[doc(hidden)]
pub use file::parse_json;
pub use network::{Backbone, DenseProposer, Layer, ScalePyramid};
pub use refiner::{BoxRegressor, TreeRefiner, TreeSum};
pub use validate::{MAX_TREE_DEPTH, validate_window};
pub(crate) use validate::{add_error_context, compute_summed_area};

pub use crate::opencv::xml::XmlLayout;
pub use crate::refine::RoiHead;
pub(crate) use file::check_size_and_strip_bom;

use crate::features::{SplitRule, Window, serialize_number};
use crate::refine::{RefinerSpec, with_refiner_list};
use crate::{BoxXyxy, Size};

/// Defines [`Model`], with a field for each kind of refiner.
macro_rules! define_model {
    ($($(#[$doc:meta])* $field:ident: $refiner:ty, $name:literal;)*) => {
        /// A trained detector: its cascades, refiners, grouping rule and calibration.
        ///
        /// The default is empty and not valid. It fills the optional fields of a struct expression.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Model {
            /// The name of the object class.
            pub label: String,
            /// The default minimum object height in pixels. `None` means each view's object height.
            #[serde(default)]
            pub min_size: Option<f64>,
            /// Pyramid levels per doubling of the object's size.
            pub scales_per_octave: f64,
            /// The rule that merges the passing windows into boxes.
            pub grouping: Suppression,
            /// The map from a box's raw score to its calibrated score.
            pub calibration: Calibration,
            /// The default minimum calibrated score of a detection.
            pub threshold: f32,
            /// Whether a gray image is an error, because the model would miss the objects in it.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            pub requires_color: bool,
            /// The training record. Detection does not read it, but XML export reads
            /// `opencv.last_stage_threshold`.
            #[serde(default)]
            pub training: serde_json::Map<String, serde_json::Value>,
            /// One cascade per pose or aspect ratio of the object. Their windows are grouped together.
            pub views: Vec<View>,
            /// If there are several classes, they replace `label`, `calibration` and `threshold`.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub classes: Vec<ObjectClass>,
            /// The network whose feature maps `dense_proposer` and `heads` read.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub backbone: Option<Backbone>,
            /// The proposer of a model without `views`.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub dense_proposer: Option<DenseProposer>,
            $(
                $(#[$doc])*
                #[serde(default, skip_serializing_if = "Vec::is_empty")]
                pub $field: Vec<$refiner>,
            )*
        }

        impl Model {
            /// Returns the name of each kind of refiner, and the model's refiners of that kind.
            fn list_refiners_by_kind(&self) -> Vec<(&str, Vec<&dyn RefinerSpec>)> {
                vec![$(($name, self.$field.iter().map(|refiner| refiner as _).collect())),*]
            }
        }
    };
}
with_refiner_list!(define_model);

/// One class of a model that has several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ObjectClass {
    /// The label of its detections.
    pub name: String,
    /// The map from a box's raw score to its calibrated score.
    pub calibration: Calibration,
    /// The default minimum calibrated score of a detection.
    pub threshold: f32,
}

impl Model {
    /// Returns whether any part of the model reads chroma.
    pub fn color(&self) -> bool {
        self.backbone.is_some()
            || self.views.iter().any(|view| view.color)
            || self.iter_refiners().any(|refiner| refiner.reads_color())
    }

    /// Returns the width and height of the smallest object that is detected without upscaling, or
    /// `None` if images are resized to a fixed area.
    pub fn object_size(&self) -> Option<(f32, f32)> {
        if let Some(view) = self.views.first() {
            return Some((view.object_xyxy.width(), view.object_xyxy.height()));
        }
        let object = self.dense_proposer.as_ref()?.pyramid?.object;
        Some((object.width as f32, object.height as f32))
    }

    /// Returns the refiners of all kinds, in the order that they run.
    pub(crate) fn iter_refiners(&self) -> impl Iterator<Item = &dyn RefinerSpec> {
        self.list_refiners_by_kind().into_iter().flat_map(|(_, refiners)| refiners)
    }
}

/// A window and the cascade that classifies it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    /// The size of the cascade's input in pixels, which is the smallest that needs no upscaling.
    pub window: Size,
    /// Whether the window has chroma as well as luma.
    pub color: bool,
    /// The object's box in the window; the rest is context.
    pub object_xyxy: BoxXyxy,
    /// Added to the object's edges, in window pixels, to give the reported box.
    pub refinement_xyxy: [f32; 4],
    /// How far an object may extend past the image's edge, as a fraction of its size. `None` is
    /// 1/12.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overhang: Option<f64>,
    /// Whether the view's mirror image is scanned too. Only channel features mirror exactly.
    pub mirror: bool,
    /// The factor from the last stage's sum to the margin, which makes the views' margins
    /// comparable.
    pub margin_unit: f64,
    /// Whether the cascade is made for OpenCV, which with rectangle features rejects every window
    /// whose standard deviation is 10 gray levels or less.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub opencv: bool,
    /// The features, all of one family. Splits refer to them by index.
    pub features: Vec<AnyFeature>,
    /// The stages that a window must pass, in order.
    pub stages: Vec<Stage>,
}

impl View {
    /// Returns the window that the features are computed on.
    #[doc(hidden)]
    pub fn feature_window(&self) -> Window {
        Window { size: self.window, color: self.color, tilted: has_tilted_features(&self.features) }
    }

    /// Returns the family of the view's features.
    pub fn family(&self) -> FeatureFamily {
        FeatureFamily::from_features(&self.features, self.window)
    }

    /// Returns whether this view and `other` can be scanned on one grid with one set of tables.
    pub fn has_same_tiling(&self, other: &Self) -> bool {
        self.tiling() == other.tiling()
    }

    /// Returns the properties that views must have in common to share tiles.
    fn tiling(&self) -> (Window, BoxXyxy, Option<f64>, FeatureFamily) {
        (self.feature_window(), self.object_xyxy, self.overhang, self.family())
    }

    /// Returns the margin over the last exit of a window whose last stage has `sum`. It is positive
    /// for a window that passes.
    pub fn compute_margin(&self, sum: f64) -> f64 {
        let last_exit = self.stages.last().and_then(|stage| stage.exits.last());
        (sum - last_exit.map_or(0.0, |exit| exit.min_sum.into()) + 1.0) * self.margin_unit
    }

    /// Returns the horizontally flipped view, or `None` unless `mirror` is set. The view must be
    /// valid.
    pub fn to_mirrored(&self) -> Option<Self> {
        if !self.mirror {
            return None;
        }
        let flip_box = |[left, top, right, bottom]: [f32; 4], width: f32| {
            [width - right, top, width - left, bottom]
        };
        let mirror_feature = |feature: &AnyFeature| feature.to_mirrored(self.window);
        Some(Self {
            object_xyxy: BoxXyxy(flip_box(self.object_xyxy.0, self.window.width as f32)),
            refinement_xyxy: flip_box(self.refinement_xyxy, 0.0),
            mirror: false,
            features: self.features.iter().map(mirror_feature).collect::<Option<_>>()?,
            ..self.clone()
        })
    }
}

/// One running sum of trees, starting from zero.
///
/// This covers the three kinds of cascade. A soft cascade is one stage with many exits. Independent
/// nodes are a stage each. An exit with its own weights over all earlier learners is a stage that
/// repeats their splits with new leaves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    /// The trees, each of which adds one of its leaves to the sum.
    pub trees: Vec<Tree>,
    /// The exits, in ascending order of `tree_count`. The last one ends the stage.
    pub exits: Vec<Exit>,
}

/// A binary tree. Its nodes are numbered from the root: first the splits, and then the leaves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tree {
    /// The internal nodes, starting with the root.
    pub splits: Vec<Split>,
    /// The node indices of each split's low and high branch. `None` means a complete tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub children: Option<Vec<[usize; 2]>>,
    /// The value that each leaf adds to the stage's sum.
    #[serde(serialize_with = "serialize_numbers")]
    pub leaves: Vec<f32>,
}

impl Tree {
    /// Creates a complete tree, in which split `i` has the children `2i + 1` and `2i + 2`.
    pub fn new_complete(splits: Vec<Split>, leaves: Vec<f32>) -> Self {
        Self { splits, children: None, leaves }
    }

    /// Returns the node indices of the low and the high branch of the split at index `split`.
    pub fn get_children(&self, split: usize) -> [usize; 2] {
        self.children.as_ref().map_or([2 * split + 1, 2 * split + 2], |children| children[split])
    }

    /// Returns the indices of the splits that are reachable from the root, in breadth-first order.
    /// For an invalid tree, the traversal stops once the result is longer than `splits`.
    pub(crate) fn list_reachable_splits(&self) -> Vec<usize> {
        let (mut order, mut visited_count) = (Vec::with_capacity(self.splits.len()), 0);
        order.push(0);
        while visited_count < order.len() && order.len() <= self.splits.len() {
            let children = self.get_children(order[visited_count]);
            order.extend(children.into_iter().filter(|&child| child < self.splits.len()));
            visited_count += 1;
        }
        order
    }

    /// Returns the maximum absolute value of the leaves.
    pub(crate) fn max_abs_leaf(&self) -> f64 {
        self.leaves.iter().fold(0.0, |max, &leaf| max.max(leaf.abs().into()))
    }
}

/// Serializes each of `numbers` with [`serialize_number`].
fn serialize_numbers<S: Serializer>(numbers: &[f32], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Number(#[serde(serialize_with = "serialize_number")] f32);
    serializer.collect_seq(numbers.iter().copied().map(Number))
}

/// A test of one feature, which sends a window to the low or the high branch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(usize, SplitRule)", into = "(usize, SplitRule)")]
pub struct Split {
    /// An index into the view's features.
    pub feature: usize,
    /// A threshold or, for LBP, a set of codes.
    pub rule: SplitRule,
}

impl From<(usize, SplitRule)> for Split {
    fn from((feature, rule): (usize, SplitRule)) -> Self {
        Self { feature, rule }
    }
}

impl From<Split> for (usize, SplitRule) {
    fn from(split: Split) -> Self {
        (split.feature, split.rule)
    }
}

/// Rejects the windows whose sum is below `min_sum` after the stage's first `tree_count` trees.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exit {
    /// The number of trees from the stage's start, not from the previous exit.
    #[serde(rename = "after")]
    pub tree_count: usize,
    /// The minimum sum that passes, inclusive.
    #[serde(serialize_with = "serialize_number")]
    pub min_sum: f32,
}

/// The rule that merges overlapping windows into one box.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suppression {
    /// A window's raw score is its margin over the last exit to this power. A higher power gives
    /// the best window more weight than the window count.
    pub margin_power: u8,
    /// The minimum IoU at which a window joins a higher-scoring one.
    pub min_iou: f32,
    /// A box is suppressed when more than this fraction of it lies inside a higher-scoring one.
    pub max_share_inside: f32,
    /// A box is also suppressed when it covers more than this fraction of a higher-scoring one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_share_covered: Option<f32>,
}

/// A logistic function of the logarithm of a box's raw score.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Calibration {
    /// The increase of the logit when the raw score grows by a factor of e.
    pub slope: f64,
    /// The logit at a raw score of 1.
    pub intercept: f64,
}

impl Calibration {
    /// Returns the estimated probability that a box with `raw_score` is an object.
    pub fn compute_score(self, raw_score: f64) -> f32 {
        // Above this logit the curve continues as a hyperbola. The logistic function would soon
        // round to 1 in single precision, and the highest scores would tie.
        const KNEE_LOGIT: f64 = 4.0;
        let logit = self.slope * raw_score.ln() + self.intercept;
        let below_knee = 1.0 / (1.0 + (-logit.min(KNEE_LOGIT)).exp());
        let excess = (logit - KNEE_LOGIT).max(0.0) * below_knee;
        (below_knee + (1.0 - below_knee) * excess / (1.0 + excess)) as f32
    }
}

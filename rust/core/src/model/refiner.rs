//! The model's refiners: box regressors and a classifier that run on each proposal.

use serde::{Deserialize, Serialize};

use super::{AnyFeature, Exit, FeatureFamily, Stage, Tree, has_tilted_features};
use crate::Size;
use crate::features::Window;

/// Warps each proposal into a centered, upright window by box regression, and classifies that
/// window.
///
/// A cascade must tolerate objects that lie between its windows, and can afford few trees. A
/// refiner has neither limit, since it runs on a few dozen windows per image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TreeRefiner {
    /// The size in pixels of the window that a proposal and its context are warped into.
    pub window: Size,
    /// Whether the window has chroma as well as luma.
    pub color: bool,
    /// The size of the object, which is centered in the window.
    #[serde(rename = "object")]
    pub object_size: Size,
    /// Whether every sum is averaged with that of the window's mirror image. For channels only.
    pub mirror: bool,
    /// The features, all of one family, which may differ from the views' family.
    pub features: Vec<AnyFeature>,
    /// The regression steps, in order. The window is warped again after each.
    #[serde(rename = "moves")]
    pub box_regressors: Vec<BoxRegressor>,
    /// The classifier, whose logit is added to the logarithm of the raw score.
    #[serde(rename = "verdict")]
    pub classifier: TreeSum,
    /// The exponent of the previous raw score, from the views and from earlier refiners.
    #[serde(rename = "earlier_power")]
    pub prior_exponent: f64,
    /// Proposals whose raw score is lower are dropped before the refiner runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_score: Option<f64>,
}

impl TreeRefiner {
    /// Returns the family of the refiner's features.
    pub fn family(&self) -> FeatureFamily {
        FeatureFamily::from_features(&self.features, self.window)
    }

    /// Returns the window that the features are computed on.
    #[doc(hidden)]
    pub fn feature_window(&self) -> Window {
        Window { size: self.window, color: self.color, tilted: has_tilted_features(&self.features) }
    }
}

/// One regression step, which estimates the object's pose in the window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BoxRegressor {
    /// The rightward offset from the window's center, in window pixels.
    #[serde(rename = "right")]
    pub shift_x: TreeSum,
    /// The downward offset from the window's center, in window pixels.
    #[serde(rename = "down")]
    pub shift_y: TreeSum,
    /// The logarithm of the object's size relative to [`TreeRefiner::object_size`].
    #[serde(rename = "growth")]
    pub log_scale: TreeSum,
    /// The logarithm of its width-to-height ratio relative to that of [`TreeRefiner::object_size`].
    #[serde(rename = "widening")]
    pub log_aspect: TreeSum,
    /// The clockwise rotation, in radians.
    pub roll: TreeSum,
}

impl BoxRegressor {
    /// Returns the five sums in field order, each with its sign in a mirror image.
    pub fn signed_sums(&self) -> [(&TreeSum, f64); 5] {
        [
            (&self.shift_x, -1.0),
            (&self.shift_y, 1.0),
            (&self.log_scale, 1.0),
            (&self.log_aspect, 1.0),
            (&self.roll, -1.0),
        ]
    }
}

/// An ensemble whose output is `unit` times the sum of its trees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TreeSum {
    /// The factor from leaf values to the output.
    pub unit: f64,
    /// The trees, possibly none. Their splits index the refiner's features.
    pub trees: Vec<Tree>,
}

impl TreeSum {
    /// Returns the trees as a stage that passes every window, or `None` if there are no trees.
    pub(crate) fn to_stage(&self) -> Option<Stage> {
        let exits = vec![Exit { tree_count: self.trees.len(), min_sum: f32::MIN }];
        (!self.trees.is_empty()).then(|| Stage { trees: self.trees.clone(), exits })
    }
}

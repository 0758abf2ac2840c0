//! The enums of feature families, and the dispatch from a family to its feature type.

use serde::{Deserialize, Serialize};

use super::validate_window;
use crate::Size;
use crate::features::{CellDifference, Feature, Haar, Lbp, with_family_list};

/// Defines [`FeatureFamily`] and [`AnyFeature`], with one variant per family.
macro_rules! define_family_enums {
    ([$($family:ident($feature:ident, $key:literal, $evaluator:ident),)+]) => {
        /// A kind of feature. Each has its own tables and kernels.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum FeatureFamily {
            $($family),+
        }

        /// A feature of any family.
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[allow(missing_docs)]
        pub enum AnyFeature {
            $(#[serde(rename = $key)] $family(crate::features::$feature)),+
        }

        impl AnyFeature {
            /// Returns the family of this feature.
            pub fn family(&self) -> FeatureFamily {
                match self {
                    $(Self::$family(_) => FeatureFamily::$family),+
                }
            }
        }

        $(impl TryFrom<AnyFeature> for crate::features::$feature {
            type Error = ();

            fn try_from(any: AnyFeature) -> Result<Self, ()> {
                if let AnyFeature::$family(feature) = any { Ok(feature) } else { Err(()) }
            }
        })+
    };
}

with_family_list!(define_family_enums);

/// Evaluates `$body` with `$name` bound to the feature type of the family `$value`.
macro_rules! with_family {
    ([$($family:ident($feature:ident, $key:literal, $evaluator:ident),)+] $value:expr, $name:ident => $body:expr) => {
        match $value {
            $($crate::model::FeatureFamily::$family => {
                type $name = $crate::features::$feature;
                $body
            })+
        }
    };
    ($value:expr, $name:ident => $body:expr) => {
        $crate::features::with_family_list!($crate::model::with_family, $value, $name => $body)
    };
}
pub(crate) use with_family;

/// Returns `features` converted to `F`, up to the first that is of another family.
pub(crate) fn downcast_features<F: TryFrom<AnyFeature>>(features: &[AnyFeature]) -> Vec<F> {
    features.iter().map_while(|&feature| feature.try_into().ok()).collect()
}

/// Returns whether any of `features` has rectangles rotated by 45 degrees.
pub(crate) fn has_tilted_features(features: &[AnyFeature]) -> bool {
    features.iter().any(|any| matches!(any, AnyFeature::Rects(feature) if feature.is_tilted()))
}

impl AnyFeature {
    /// Returns the total pixel count of an LBP or rectangle feature's rectangles, and zero for
    /// other families.
    pub(super) fn compute_summed_area(&self) -> usize {
        match self {
            Self::Lbp(Lbp(cell)) => 9 * cell.area(false),
            Self::Rects(rects) => {
                rects.weighted_rects().map(|(rect, _)| rect.area(rects.is_tilted())).sum()
            }
            _ => 0,
        }
    }

    /// Returns the feature that has this one's value in the mirror image of `window`, or `None` if
    /// the family cannot be mirrored.
    pub fn to_mirrored(self, window: Size) -> Option<Self> {
        Some(Self::Channels(CellDifference::try_from(self).ok()?.to_mirrored(window)))
    }
}

impl FeatureFamily {
    /// Returns the family of the first of `features` or, if there is none, the cheapest family that
    /// supports `window`.
    pub(crate) fn from_features(features: &[AnyFeature], window: Size) -> Self {
        let cheapest =
            if validate_window::<Haar>(window).is_ok() { Self::Haar } else { Self::Channels };
        features.first().map_or(cheapest, AnyFeature::family)
    }

    /// Returns the distance between neighboring windows, in pixels.
    pub fn stride(self) -> usize {
        with_family!(self, F => F::STRIDE)
    }
}

//! Refiners, which adjust and rescore proposals.

mod head;
mod trees;

use crate::Result;
use crate::detect::{Frame, Networks, Proposal};
pub use head::{RegionPooler, RoiHead};

/// Calls `$callback!` with the kinds of refiner, in the order that they run. Each has its field of
/// the model, which is also its key in the file, its type, and its name in error messages.
macro_rules! with_refiner_list {
    ($callback:ident) => {
        $callback! {
            /// The refiners that adjust and rescore the proposals with trees, in order.
            reviews: crate::model::TreeRefiner, "review";
            /// The refiners that follow `reviews`, in order. The last one gives the classes.
            heads: crate::refine::RoiHead, "head";
        }
    };
}
pub(crate) use with_refiner_list;

/// A refiner as a model stores it.
pub(crate) trait RefinerSpec {
    /// Returns the refiner, ready to run. It must have passed [`Self::validate`].
    fn compile(&self, networks: &Networks) -> Result<Box<dyn Refiner>>;

    /// Checks every field. By default [`Self::compile`] does so.
    fn validate(&self, networks: &Networks) -> Result<()> {
        self.compile(networks).map(drop)
    }

    /// Returns whether it reads the pyramid's chroma, other than through the backbone.
    fn reads_color(&self) -> bool {
        false
    }

    /// Returns whether it needs the model's backbone.
    fn reads_backbone(&self) -> bool {
        false
    }

    /// Returns whether it sets [`Proposal::class_probabilities`].
    fn predicts_classes(&self) -> bool {
        false
    }

    /// Returns the total area of the rectangles in its splits, which a model limits.
    fn compute_summed_area(&self) -> usize {
        0
    }
}

/// A step of detection that follows the proposer.
pub(crate) trait Refiner: Send + Sync {
    /// Updates the box and the score of each of `proposals` from `frame`, and may drop some.
    fn refine_proposals(&self, frame: &Frame, proposals: &mut Vec<Proposal>) -> Result<()>;
}

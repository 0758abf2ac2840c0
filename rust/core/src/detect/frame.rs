//! The input that proposers and refiners share.

use super::{ImageRegion, ScanOptions};
use crate::Executor;
use crate::image::Pyramid;
use crate::network::FeatureMaps;

/// One image, prepared for one call of the detector.
pub(crate) struct Frame<'a> {
    pub pyramid: Pyramid<'a>,
    /// The backbone's maps of the image or of its region, if the proposer has an `input_size`.
    pub maps: Option<FeatureMaps>,
    /// The caller's options, with the model's `min_size` as the default.
    pub options: ScanOptions<'a>,
    /// The region of `options`, if it has one.
    pub region: Option<ImageRegion<'a>>,
    pub executor: Executor<'a>,
}

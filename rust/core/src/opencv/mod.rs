//! An exact equivalent of `cv::CascadeClassifier`: the scanner with OpenCV's grid and grouping.

mod box_index;
mod filter;
mod group;
mod hits;
mod levels;
#[cfg(feature = "train")]
mod mining;
pub(crate) mod xml;

use std::path::Path;

pub(crate) use filter::build_contrast_scanner;
use filter::build_scanner;
pub use group::{OpenCvDetection, group_rectangles};
use hits::collect_hits;
use levels::build_grid;
#[cfg(feature = "train")]
pub(crate) use mining::{build_mining_grid, build_mining_scanner};
use ndarray::ArrayView3;

use crate::scan::Scanner;

use crate::error::require;
use crate::image::{ColorOrder, Image, Pyramid};
use crate::model::{FeatureFamily, Model, View, add_error_context};
use crate::{Executor, Result, Size};

/// The maximum difference between the edges of two linked windows, as a fraction of their size.
const GROUP_EPS: f64 = 0.2;

/// The arguments of `detectMultiScale`.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The ratio between consecutive window sizes. Must be greater than 1.
    pub scale_factor: f64,
    /// A detection needs more windows than this. 0 disables grouping.
    pub min_neighbors: i32,
    /// The width and the height of the smallest window to scan.
    pub min_size: [i32; 2],
    /// The width and the height of the largest window. If either is 0, the image's size is used.
    pub max_size: [i32; 2],
}

impl Default for Options {
    fn default() -> Self {
        Self { scale_factor: 1.1, min_neighbors: 3, min_size: [0; 2], max_size: [0; 2] }
    }
}

/// A cascade that runs by OpenCV's rules. It can be shared between threads.
pub struct Classifier {
    view: View,
    scanner: Scanner,
}

impl Classifier {
    /// Builds a classifier equivalent to the XML export of `model`. Fails if XML cannot express it.
    pub fn new(model: &Model) -> Result<Self> {
        Self::from_view(model.to_opencv_view()?)
    }

    fn from_view(view: View) -> Result<Self> {
        Ok(Self { scanner: build_scanner(&view, true)?, view })
    }

    /// Reads any file that [`Model::load`] does, and fails as [`Self::new`] does.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let view = Model::load(path)?.into_opencv_view();
        add_error_context(path.display(), view.and_then(Self::from_view))
    }

    /// The size that the cascade was trained at: OpenCV's `getOriginalWindowSize`.
    pub fn window(&self) -> Size {
        self.view.window
    }

    /// The number of stages, which OpenCV reports as the reject level of a detection.
    pub fn stage_count(&self) -> usize {
        self.view.stages.len()
    }

    /// Whether the features are LBP rather than Haar.
    pub fn is_lbp(&self) -> bool {
        self.view.family() == FeatureFamily::Lbp
    }

    /// Returns the detections in `pixels`, in the order of single-threaded OpenCV. `pixels` is
    /// gray, BGR or BGRA, of shape `(height, width, channels)`.
    pub fn detect(
        &self,
        pixels: ArrayView3<u8>,
        options: &Options,
        executor: &Executor,
    ) -> Result<Vec<OpenCvDetection>> {
        let factor = options.scale_factor;
        require!(factor > 1.0, Input, "scaleFactor is {factor}; expected more than 1");
        let image = Image::new(pixels, ColorOrder::Bgr, false, executor)?;
        let size = image.size();
        let scales = levels::select_scales(self.view.window, size, options)?;
        if scales.is_empty() {
            return Ok(Vec::new());
        }
        let grid = build_grid(self.view.window, size, &scales);
        let hits =
            collect_hits(&self.scanner, &Pyramid::new(image, 1.0, executor)?, &grid, executor)?;
        let windows = hits.into_iter().map(|hit| {
            let region = grid.locate_window(hit).1;
            let level_xywh =
                [region.left as usize, region.top as usize, region.size.width, region.size.height];
            let xywh = level_xywh
                .map(|number| levels::scale_length(number, scales[usize::from(hit.level)]));
            OpenCvDetection { xywh, neighbor_count: 1, last_sum: hit.sum }
        });
        let mut detections =
            group_rectangles(windows.collect(), options.min_neighbors, GROUP_EPS, executor)?;
        detections.retain_mut(|OpenCvDetection { xywh: [x, y, width, height], .. }| {
            *width = (*width).min(size.width as i32 - *x);
            *height = (*height).min(size.height as i32 - *y);
            *width > 0 && *height > 0
        });
        Ok(detections)
    }
}

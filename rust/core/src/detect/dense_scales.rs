//! The two ways to run a dense proposer on an image: at one input size, or on a pyramid.

use std::iter::successors;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::dense::retain_best_cells;
use super::{DenseProposer, Frame, Proposal, Proposer, ScanOptions, ScoredBox};
use crate::image::check_scaled_size;
use crate::model::ScalePyramid;
use crate::network::FeatureExtractor;
use crate::{Result, Size};

/// Further upscaling turns noise into blobs that resemble objects.
const MAX_UPSCALING: f64 = 4.0;
/// The longest side of the input, over `input_size`. It bounds the cost of padding a thin image.
const MAX_RELATIVE_SIDE: f64 = 8.0;
/// A proposal may lie this factor outside the requested range of heights.
const SIZE_TOLERANCE: f64 = 1.1;
/// A pyramid sees the objects of `min_size` in few pixels, so their heights are less exact.
const PYRAMID_SIZE_TOLERANCE: f64 = 1.25;

/// Reads the frame's maps, of the image resized to the area of `input_size` squared.
pub(super) struct FixedSizeProposer {
    pub proposer: DenseProposer,
    pub input_size: f64,
}

impl Proposer for FixedSizeProposer {
    fn compute_scales(
        &self,
        image_size: Size,
        options: &ScanOptions,
    ) -> Result<Option<RangeInclusive<f64>>> {
        options.check_sizes(f64::MIN_POSITIVE)?;
        let Size { width, height } = image_size;
        // `min_size` does not enlarge the input: the network has one scale, and would lose large objects.
        let scale = (image_size.area() as f64).sqrt() / self.input_size;
        let min_scale = width.max(height) as f64 / (MAX_RELATIVE_SIDE * self.input_size);
        let scale = scale.max(min_scale).max(MAX_UPSCALING.recip());
        Ok((image_size.area() > 0).then_some(scale..=scale))
    }

    fn generate_proposals(&self, frame: &Frame) -> Result<Vec<Proposal>> {
        let maps = frame.maps.as_ref().expect("a frame has the maps of a fixed input size");
        let cells = self.proposer.predict_cells(maps, self.proposer.min_score, &frame.executor)?;
        select_proposals(&self.proposer, cells, maps.scale, SIZE_TOLERANCE, frame)
    }
}

/// Runs the backbone on each level of a pyramid, so that the objects' sizes in pixels set the cost.
pub(super) struct PyramidProposer {
    pub proposer: DenseProposer,
    pub extractor: Arc<FeatureExtractor>,
    pub pyramid: ScalePyramid,
}

impl PyramidProposer {
    /// Returns the image pixels per pixel of each level, or an error if `options` are invalid.
    fn list_scales(&self, image_size: Size, options: &ScanOptions) -> Result<Vec<f64>> {
        let ScalePyramid { object, scale_step } = self.pyramid;
        let [width, height] = [object.width, object.height].map(|side| side as f64);
        options.check_sizes(height)?;
        let first_scale = options.min_size.unwrap_or(height) / height;
        check_scaled_size(image_size, first_scale, first_scale * height)?;
        // An object may overhang the image.
        let fitting_scale = PYRAMID_SIZE_TOLERANCE
            * (image_size.width as f64 / width).min(image_size.height as f64 / height);
        let last_scale = fitting_scale.min(options.max_size.unwrap_or(f64::INFINITY) / height);
        let scales = successors(Some(first_scale), |scale| Some(scale * scale_step));
        Ok(scales.take_while(|&scale| scale <= last_scale).collect())
    }
}

impl Proposer for PyramidProposer {
    fn compute_scales(
        &self,
        image_size: Size,
        options: &ScanOptions,
    ) -> Result<Option<RangeInclusive<f64>>> {
        let scales = self.list_scales(image_size, options)?;
        // The crops of small objects read a finer octave, which is cheaper to keep than to convert again.
        Ok(scales.first().map(|&scale| scale / 2.0..=scale))
    }

    fn generate_proposals(&self, frame: &Frame) -> Result<Vec<Proposal>> {
        let Frame { pyramid, region, executor, .. } = frame;
        let scales = self.list_scales(pyramid.size(), &frame.options)?;
        let (cover, mut cells) = (region.as_ref().map(|it| it.cover.as_slice()), Vec::new());
        for &scale in &scales {
            self.extractor.visit_tile_maps(pyramid, scale, cover, executor, |maps, bounds| {
                let boxes =
                    self.proposer.predict_cells(&maps, self.proposer.min_score, executor)?;
                cells.extend(boxes.into_iter().filter(|cell| bounds.contains_center(cell.xyxy)));
                // All cells of a large image would take gigabytes.
                retain_best_cells(&mut cells, count_input_pixels(frame, scales[0]));
                Ok(())
            })?;
        }
        select_proposals(&self.proposer, cells, scales[0], PYRAMID_SIZE_TOLERANCE, frame)
    }
}

/// Returns the pixel count of the image of `frame` at `scale` image pixels per pixel.
fn count_input_pixels(frame: &Frame, scale: f64) -> usize {
    (frame.pyramid.size().area() as f64 / scale.powi(2)) as usize
}

/// Groups `cells`, whose finest input has `scale` image pixels per pixel, and returns the groups
/// within a factor of `tolerance` of the frame's range of heights.
fn select_proposals(
    proposer: &DenseProposer,
    cells: Vec<ScoredBox>,
    scale: f64,
    tolerance: f64,
    frame: &Frame,
) -> Result<Vec<Proposal>> {
    let groups = proposer.group_cells(cells, count_input_pixels(frame, scale), &frame.executor)?;
    let ScanOptions { min_size, max_size, .. } = frame.options;
    let heights =
        min_size.unwrap_or(0.0) / tolerance..=max_size.unwrap_or(f64::INFINITY) * tolerance;
    let groups = groups.into_iter().filter(|group| heights.contains(&group.xyxy.height().into()));
    Ok(groups.map(Proposal::from).collect())
}

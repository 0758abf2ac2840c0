//! The public detector, which runs a model's proposer and refiners.

use std::sync::Arc;

use ndarray::ArrayView3;

use super::cascade::CascadeProposer;
use super::{
    Frame, ImageRegion, Networks, Proposal, Proposer, ScoredBox, SearchRegion, group_boxes,
};
use crate::error::require;
use crate::image::{ColorOrder, Image, Pyramid};
use crate::network::FeatureExtractor;
use crate::refine::Refiner;
use crate::{BoxXyxy, Executor, Model, Result};

/// A proposal gives a detection of each class with at least this fraction of the best probability.
const MIN_CLASS_RATIO: f32 = 0.03;
/// Bounds the detections when thousands of classes are equally probable.
const MAX_CLASSES_PER_PROPOSAL: usize = 32;
/// A proposal is refined only if its box, scaled by this factor, overlaps the region. Refiners rarely
/// move a center further.
const REGION_PROPOSAL_SCALE: f32 = 0.5;

/// The size range, the score threshold and the region of a detection call. `None` selects the
/// model's default.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScanOptions<'a> {
    /// The minimum object height in pixels. A value below a view's object height upscales the
    /// image.
    pub min_size: Option<f64>,
    /// The maximum object height in pixels.
    pub max_size: Option<f64>,
    /// The minimum score of a returned detection.
    pub threshold: Option<f32>,
    /// The part of the image to search. The default is all of it.
    pub region: Option<SearchRegion<'a>>,
}

impl ScanOptions<'_> {
    /// Checks `min_size`, whose default is `default_min_size`, and `max_size`.
    pub(crate) fn check_sizes(&self, default_min_size: f64) -> Result<()> {
        let min_size = self.min_size.unwrap_or(default_min_size);
        require!(
            min_size > 0.0 && min_size.is_finite(),
            Input,
            "min_size is {min_size}; expected a positive number"
        );
        let max_size = self.max_size.unwrap_or(f64::INFINITY);
        require!(
            max_size >= min_size,
            Input,
            "max_size is {max_size}; expected at least min_size, which is {min_size:.1}"
        );
        Ok(())
    }
}

/// One detected object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    /// The bounding box in image pixels. It may extend past the image's edge.
    pub xyxy: BoxXyxy,
    /// The calibrated score, from 0 to 1.
    pub score: f32,
    /// The raw score that `score` is calibrated from. It combines the margins of the box's windows
    /// over the last exit with the logits of the refiners, if there are any.
    pub evidence: f64,
    /// An index into [`Model::classes`], or 0 for a model of one class.
    pub class_id: usize,
}

/// A compiled model. It is immutable, so threads may share it.
pub struct Detector {
    model: Model,
    /// The backbone, if the proposer reads its maps of the whole image.
    extractor: Option<Arc<FeatureExtractor>>,
    proposer: Box<dyn Proposer>,
    refiners: Vec<Box<dyn Refiner>>,
}

impl Detector {
    /// Validates `model` and resolves its features to table offsets. Call it once, not per image.
    pub fn new(model: Model) -> Result<Self> {
        model.validate()?;
        let networks = Networks::new(&model)?;
        let refiners = model.iter_refiners().map(|refiner| refiner.compile(&networks));
        let refiners = refiners.collect::<Result<_>>()?;
        let Networks { proposer, image_extractor: extractor, .. } = networks;
        let proposer = match proposer {
            Some(proposer) => proposer,
            None => Box::new(CascadeProposer::new(&model)?),
        };
        Ok(Self { model, extractor, proposer, refiners })
    }

    /// Returns the model that was passed to [`Self::new`].
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Returns the detections in `pixels`, in descending order of score.
    ///
    /// `pixels` has the shape `(height, width, channels)` and any memory layout; `order` is the
    /// order of its color channels.
    pub fn detect(
        &self,
        pixels: ArrayView3<u8>,
        order: ColorOrder,
        options: &ScanOptions,
        executor: &Executor,
    ) -> Result<Vec<Detection>> {
        require!(!options.threshold.is_some_and(f32::is_nan), Input, "threshold is NaN");
        let Some(frame) = self.prepare_frame(pixels, order, options, executor)? else {
            return Ok(Vec::new());
        };
        let (model, mut detections) = (&self.model, Vec::new());
        for (class_id, mut boxes) in
            self.split_classes(&self.run_chain(&frame)?).into_iter().enumerate()
        {
            // A cascade without refiners has already grouped its windows by this rule.
            if !self.refiners.is_empty() || model.dense_proposer.is_some() {
                boxes = group_boxes(boxes, model.grouping, executor)?;
            }
            let (calibration, threshold) =
                model.classes.get(class_id).map_or((model.calibration, model.threshold), |class| {
                    (class.calibration, class.threshold)
                });
            let scored = boxes.into_iter().map(|ScoredBox { xyxy, raw_score }| Detection {
                xyxy,
                score: calibration.compute_score(raw_score),
                evidence: raw_score,
                class_id,
            });
            detections
                .extend(scored.filter(|it| it.score >= options.threshold.unwrap_or(threshold)));
        }
        if let Some(region) = &frame.region {
            detections.retain(|detection| region.contains_center(detection.xyxy));
        }
        detections.sort_by(|a, b| b.score.total_cmp(&a.score));
        Ok(detections)
    }

    /// Returns, for each class, the boxes of `proposals` that may be of it, with their raw scores.
    fn split_classes(&self, proposals: &[Proposal]) -> Vec<Vec<ScoredBox>> {
        if !self.model.iter_refiners().any(|refiner| refiner.predicts_classes()) {
            return vec![proposals.iter().map(Proposal::to_scored_box).collect()];
        }
        let mut classes = vec![Vec::new(); self.model.classes.len().max(1)];
        for proposal in proposals {
            let (ScoredBox { xyxy, raw_score }, probabilities) =
                (proposal.to_scored_box(), &proposal.class_probabilities);
            let min_probability =
                MIN_CLASS_RATIO * probabilities.iter().copied().fold(0.0, f32::max);
            let candidates = probabilities.iter().copied().enumerate();
            let mut candidates =
                Vec::from_iter(candidates.filter(|&(_, it)| it >= min_probability));
            candidates.sort_by(|(_, a), (_, b)| b.total_cmp(a));
            for (class_id, probability) in candidates.into_iter().take(MAX_CLASSES_PER_PROPOSAL) {
                // A group's raw score is the sum of its members'. A power favors the best one.
                let power = self.model.grouping.margin_power.into();
                let raw_score = (raw_score * f64::from(probability)).clamp(1e-30, 1e30).powi(power);
                classes[class_id].push(ScoredBox { xyxy, raw_score });
            }
        }
        classes
    }

    /// Returns the pyramid of `pixels` and, for a fixed input size, the backbone's maps, or `None` if
    /// no object fits the image or the region is empty. Fails on a gray image if the model requires
    /// color.
    pub(crate) fn prepare_frame<'a>(
        &self,
        pixels: ArrayView3<'a, u8>,
        order: ColorOrder,
        options: &ScanOptions<'a>,
        executor: &Executor<'a>,
    ) -> Result<Option<Frame<'a>>> {
        let (model, image_size) = (&self.model, Image::check_shape(pixels)?);
        let options = ScanOptions { min_size: options.min_size.or(model.min_size), ..*options };
        let region = options.region.map(|it| ImageRegion::new(it, image_size)).transpose()?;
        let cover = region.as_ref().map(|region| region.cover.as_slice());
        let scales = self.proposer.compute_scales(image_size, &options)?;
        let Some(scales) = scales.filter(|_| !cover.is_some_and(<[_]>::is_empty)) else {
            return Ok(None);
        };
        // A crop may need any coarser octave. Trees are trained with the proposer's octaves only.
        let (min_scale, max_scale) = scales.into_inner();
        let scales = min_scale..=if model.backbone.is_some() { f64::INFINITY } else { max_scale };
        let pyramid = Pyramid::from_pixels(pixels, order, model.color(), scales, executor)?;
        require!(
            !(model.requires_color && pyramid.is_gray()),
            Input,
            "the image is gray, but the model {:?} needs color; pass color images, or train a \
             cascade with color=False (--no-color)",
            model.label
        );
        let compute_maps = |extractor: &FeatureExtractor| {
            extractor.compute_level_maps(&pyramid, max_scale, cover, executor)
        };
        let maps = self.extractor.as_deref().map(compute_maps).transpose()?;
        Ok(Some(Frame { pyramid, maps, options, region, executor: *executor }))
    }

    /// Returns the proposals of `frame` after all refiners.
    pub(crate) fn run_chain(&self, frame: &Frame) -> Result<Vec<Proposal>> {
        let mut proposals = self.proposer.generate_proposals(frame)?;
        if let Some(region) = &frame.region {
            proposals.retain(|it| {
                region.overlaps(it.to_scored_box().xyxy.scale_about_center(REGION_PROPOSAL_SCALE))
            });
        }
        for refiner in &self.refiners {
            refiner.refine_proposals(frame, &mut proposals)?;
        }
        Ok(proposals)
    }
}

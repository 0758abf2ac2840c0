//! The refiner that runs fully connected layers on features pooled around each proposal.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Refiner, RefinerSpec};
use crate::detect::{Frame, Networks, Proposal, ScoredBox, find_nearest_boxes, group_best_boxes};
use crate::error::require;
use crate::image::Pyramid;
use crate::model::Layer;
use crate::network::{
    ACTIVATION_ONE, Activations, FeatureExtractor, FeatureMaps, Network, Shape, Tensor, TensorSpec,
};
use crate::scan::buffer_pool::BufferPool;
use crate::simd::pack_pair;
use crate::{BoxXyxy, Error, Executor, Result, Size};

/// Four box offsets and the quality's logit precede the class logits.
const CLASS_START: usize = 5;
/// The logarithms of the box's width and height follow the pooled features, padded with zeros.
const SIZE_CHANNEL_COUNT: usize = 32;
/// The size in pixels whose logarithm is zero.
const UNIT_SIZE: f64 = 64.0;
/// The proposals in a row of the input tensor, which is the kernel's tile.
const ROW_LENGTH: usize = 4;
/// The proposals that pass through the layers together, which bounds the input tensor.
const CHUNK_SIZE: usize = 96;
/// Proposals that an earlier head has moved this close together are one object.
const MIN_DUPLICATE_IOU: f32 = 0.6;
/// The limit on the pooled values per proposal.
const MAX_FEATURE_COUNT: usize = 1 << 16;

/// Adjusts, rescores and classifies each proposal from the feature maps around it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RoiHead {
    /// If given, the backbone runs on a crop of this size around each proposal. Otherwise the head
    /// reads the maps of the whole image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crop_size: Option<usize>,
    /// The size of the pooled region relative to the proposal.
    pub context: f32,
    /// For each feature map, the number of samples along each side of the region.
    pub grid_sizes: Vec<usize>,
    /// The input is the pooled features. The last output has four box offsets, the logit of the
    /// box's quality, and a logit for each class.
    pub layers: Vec<Layer>,
    /// Proposals with a lower raw score are dropped before the head runs.
    pub min_score: f32,
    /// The exponent of the earlier raw score and class probabilities. The head's get one minus it.
    pub prior_exponent: f64,
}

impl RefinerSpec for RoiHead {
    fn compile(&self, networks: &Networks) -> Result<Box<dyn Refiner>> {
        let (mut head, backbone) =
            (self.clone(), networks.backbone.expect("a head has a backbone"));
        let extractor = if self.crop_size.is_some() {
            // A crop runs only the layers of the maps that are sampled.
            let (sizes, map_count) = (&self.grid_sizes, backbone.outputs.len());
            require!(
                sizes.len() == map_count && sizes.iter().any(|&size| size > 0),
                Model,
                "grid_sizes is {sizes:?}; expected {map_count} numbers that are not all zero"
            );
            head.grid_sizes.retain(|&size| size > 0);
            Arc::new(FeatureExtractor::new(&backbone.select_maps(|index| sizes[index] > 0))?)
        } else {
            networks.image_extractor.clone().ok_or_else(|| {
                Error::Model("it needs a crop_size, since no proposer has an input_size".into())
            })?
        };
        Ok(Box::new(HeadRefiner::new(&head, extractor, networks.class_count)?))
    }

    fn reads_backbone(&self) -> bool {
        true
    }

    fn predicts_classes(&self) -> bool {
        true
    }
}

/// Pools the input of a head. Training calls it before the head has any weights.
pub struct RegionPooler {
    extractor: Arc<FeatureExtractor>,
    crop_size: Option<usize>,
    context: f32,
    grid_sizes: Vec<usize>,
    /// The number of pooled values per box.
    pub channel_count: usize,
}

impl RegionPooler {
    /// Validates the fields of `head` that are not its layers.
    pub fn new(head: &RoiHead, extractor: Arc<FeatureExtractor>) -> Result<Self> {
        let (&RoiHead { crop_size, context, .. }, specs) = (head, extractor.output_specs());
        let grid_sizes = head.grid_sizes.clone();
        require!(
            crop_size.is_none_or(|size| (32..=256).contains(&size))
                && (1.0..=4.0).contains(&context),
            Model,
            "crop_size must be 32 to 256, and context 1 to 4"
        );
        require!(
            grid_sizes.len() == specs.len() && grid_sizes.iter().all(|&size| size <= 8),
            Model,
            "grid_sizes is {grid_sizes:?}; expected a number up to 8 for each feature map"
        );
        let counts = specs
            .iter()
            .zip(&grid_sizes)
            .map(|(spec, size)| size * size * spec.channel_count.next_multiple_of(32));
        let channel_count = counts.sum::<usize>() + SIZE_CHANNEL_COUNT;
        require!(
            channel_count <= MAX_FEATURE_COUNT,
            Model,
            "grid_sizes gives {channel_count} features; the limit is {MAX_FEATURE_COUNT}"
        );
        Ok(Self { extractor, crop_size, context, grid_sizes, channel_count })
    }

    /// Fills `input` with the features of `boxes`, from crops of `pyramid` or else from `maps`.
    pub fn pool_boxes(
        &self,
        pyramid: Option<&Pyramid>,
        maps: Option<&FeatureMaps>,
        boxes: &[BoxXyxy],
        input: &mut Tensor,
        executor: &Executor,
    ) -> Result<()> {
        let (height, pair_count) = (boxes.len().div_ceil(ROW_LENGTH), self.channel_count / 2);
        input.reshape(Shape { width: ROW_LENGTH, height, pair_count, border: 0 });
        let (rows, serial) =
            (input.words_mut().chunks_exact_mut(pair_count), executor.with_threads(1));
        let pool_box = |(words, &xyxy)| self.pool_box(pyramid, maps, xyxy, words, &serial);
        executor.map(rows.zip(boxes), pool_box)?.into_iter().collect()
    }

    /// Fills `words` with the features of the box `xyxy`, as in [`Self::pool_boxes`].
    fn pool_box(
        &self,
        pyramid: Option<&Pyramid>,
        maps: Option<&FeatureMaps>,
        xyxy: BoxXyxy,
        words: &mut [i32],
        executor: &Executor,
    ) -> Result<()> {
        let (region, level) = (xyxy.scale_about_center(self.context), executor.level());
        let word_count = match (self.crop_size, pyramid, maps) {
            (None, _, Some(maps)) => maps.pool_region(region, &self.grid_sizes, words, level),
            (Some(size), Some(pyramid), _) => {
                let [left, top, width, height] =
                    [region.0[0], region.0[1], region.width(), region.height()].map(f64::from);
                let side = size as f64;
                let map = [
                    [width / side, 0.0, left, 0.0, 0.0, 0.0],
                    [0.0, height / side, top, 0.0, 0.0, 0.0],
                ];
                let crops =
                    pyramid.warp_windows(&[map], Size { width: size, height: size }, true, level);
                let (crop, bounds) = (
                    crops.slice(ndarray::s![0, .., .., ..]),
                    BoxXyxy([0.0, 0.0, side as f32, side as f32]),
                );
                self.extractor.visit_plane_maps(crop, executor, |maps| {
                    maps.pool_region(bounds, &self.grid_sizes, words, level)
                })?
            }
            _ => return Err(Error::Input("the head's source of features is missing".into())),
        };
        // A crop's features do not depend on the image's resolution, so neither may these.
        let unit = match (self.crop_size, maps) {
            (None, Some(maps)) => UNIT_SIZE * maps.scale,
            _ => f64::from(xyxy.width() * xyxy.height()).sqrt(),
        };
        let [width, height] = [xyxy.width(), xyxy.height()]
            .map(|side| ((f64::from(side) / unit).ln() as f32 * ACTIVATION_ONE) as i16);
        words[word_count..].fill(0);
        words[word_count] = pack_pair(width, height);
        Ok(())
    }
}

/// A validated [`RoiHead`], ready to run.
struct HeadRefiner {
    pooler: RegionPooler,
    network: Network,
    class_count: usize,
    min_score: f64,
    prior_exponent: f64,
    buffers: BufferPool<(Tensor, Activations)>,
}

impl HeadRefiner {
    /// Validates `head` for `class_count` classes.
    fn new(head: &RoiHead, extractor: Arc<FeatureExtractor>, class_count: usize) -> Result<Self> {
        let (&RoiHead { min_score, prior_exponent, .. }, layers) = (head, &head.layers);
        let pooler = RegionPooler::new(head, extractor)?;
        require!(
            layers.iter().all(|layer| (layer.kernel_size, layer.stride) == (1, 1)),
            Model,
            "each layer must have a kernel_size and a stride of 1"
        );
        // The limits of a network are per image pixel, so a proposal counts as a cell of this size.
        let input = TensorSpec { channel_count: pooler.channel_count, stride: 32 };
        let network = Network::new(&[input], layers, &[layers.len()])?;
        require!(
            network.output_specs()[0].channel_count == CLASS_START + class_count,
            Model,
            "the last layer must have {CLASS_START} outputs, and one for each of {class_count} classes"
        );
        require!(
            min_score >= 0.0 && (0.0..=1.0).contains(&prior_exponent),
            Model,
            "min_score must not be negative, and prior_exponent must be 0 to 1"
        );
        let (min_score, buffers) = (min_score.into(), BufferPool::default());
        Ok(Self { pooler, network, class_count, min_score, prior_exponent, buffers })
    }

    /// Runs the head on `proposals`, and updates them.
    fn refine_chunk(&self, frame: &Frame, proposals: &mut [Proposal]) -> Result<()> {
        let mut pooled = self.buffers.acquire_buffer(Default::default);
        let ((input, activations), Frame { pyramid, maps, executor, .. }) =
            (&mut pooled.buffer, frame);
        let boxes = Vec::from_iter(proposals.iter().map(|proposal| proposal.to_scored_box().xyxy));
        self.pooler.pool_boxes(Some(pyramid), maps.as_ref(), &boxes, input, executor)?;
        self.network.run(&[input], activations, executor)?;
        let output = self.network.get_outputs(activations)[0];
        for (index, proposal) in proposals.iter_mut().enumerate() {
            let values = output.iter_values(index % ROW_LENGTH, index / ROW_LENGTH);
            let values = Vec::from_iter(values.take(CLASS_START + self.class_count));
            self.update_proposal(proposal, &values);
        }
        pooled.release_buffer();
        Ok(())
    }

    /// Applies the head's `outputs` for `proposal` to it.
    fn update_proposal(&self, proposal: &mut Proposal, outputs: &[f32]) {
        let (&[x, y, width, height, quality], class_logits) =
            outputs.split_first_chunk().expect("validated");
        let [log_width, log_height] = [width, height].map(|offset| 0.2 * f64::from(offset));
        proposal.apply_box_offsets([0.1 * f64::from(x), 0.1 * f64::from(y), log_width, log_height]);
        let log_quality = -f64::from(-quality.max(-30.0)).exp().ln_1p();
        proposal.update_score((1.0 - self.prior_exponent) * log_quality, self.prior_exponent);
        let (mut class_logits, prior_exponent) =
            (class_logits.to_vec(), self.prior_exponent as f32);
        for (logit, earlier) in class_logits.iter_mut().zip(&proposal.class_probabilities) {
            let earlier_logit = earlier.max(f32::MIN_POSITIVE).ln();
            *logit = (1.0 - prior_exponent) * *logit + prior_exponent * earlier_logit;
        }
        let max_logit = class_logits.iter().copied().fold(f32::MIN, f32::max);
        let weights = class_logits.iter().map(|logit| (logit - max_logit).exp());
        let total: f32 = weights.clone().sum();
        proposal.class_probabilities = weights.map(|weight| weight / total).collect();
    }
}

impl Refiner for HeadRefiner {
    fn refine_proposals(&self, frame: &Frame, proposals: &mut Vec<Proposal>) -> Result<()> {
        proposals.retain(|proposal| proposal.to_scored_box().raw_score >= self.min_score);
        if proposals.first().is_some_and(|proposal| !proposal.class_probabilities.is_empty()) {
            *proposals = merge_proposals(proposals, &frame.executor)?;
        }
        proposals.chunks_mut(CHUNK_SIZE).try_for_each(|chunk| self.refine_chunk(frame, chunk))
    }
}

/// Returns one proposal per group of duplicates, with the classes of its most similar member.
fn merge_proposals(proposals: &[Proposal], executor: &Executor) -> Result<Vec<Proposal>> {
    let boxes = Vec::from_iter(proposals.iter().map(Proposal::to_scored_box));
    let groups = group_best_boxes(boxes.clone(), MIN_DUPLICATE_IOU, executor)?;
    let nearest_indices = find_nearest_boxes(&groups, &boxes);
    let merge_group = |(group, index): (ScoredBox, usize)| {
        let mut merged = Proposal::from(group);
        merged.class_probabilities.clone_from(&proposals[index].class_probabilities);
        merged
    };
    Ok(groups.into_iter().zip(nearest_indices).map(merge_group).collect())
}

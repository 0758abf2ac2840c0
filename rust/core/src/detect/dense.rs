//! The proposer that predicts a box at each cell of the backbone's feature maps.

use std::borrow::Borrow;

use super::{ScoredBox, group_best_boxes};
use crate::error::require;
use crate::model::{self, ScalePyramid};
use crate::network::{Activations, FeatureMaps, Network, Tensor, TensorSpec};
use crate::scan::buffer_pool::BufferPool;
use crate::{BoxXyxy, Executor, Result, Size};

/// The objectness logit and four distances.
const OUTPUT_COUNT: usize = 5;
/// An image gets one proposal per this many input pixels, or `MIN_PROPOSAL_COUNT`.
const PIXELS_PER_PROPOSAL: usize = 256;
const MIN_PROPOSAL_COUNT: usize = 100;
const CELLS_PER_PROPOSAL: usize = 6;
const CELLS_PER_WORK_ITEM: usize = 2048;
const MAX_LOG_DISTANCE: f32 = 5.0;
const MIN_GROUP_IOU: f32 = 0.7;
/// Each proposal of a pyramid costs a crop, so duplicates are merged more readily.
const MIN_PYRAMID_GROUP_IOU: f32 = 0.4;

/// A validated [`model::DenseProposer`], ready to run.
pub struct DenseProposer {
    network: Network,
    pub(super) min_score: f32,
    min_group_iou: f32,
    buffers: BufferPool<Activations>,
}

impl DenseProposer {
    /// Validates `proposer` for feature maps of `specs`.
    pub fn new(proposer: &model::DenseProposer, specs: &[TensorSpec]) -> Result<Self> {
        let &model::DenseProposer { input_size, pyramid, min_score, .. } = proposer;
        let network = Network::new(specs, &proposer.layers, &proposer.outputs)?;
        require!(
            input_size.is_some() != pyramid.is_some(),
            Model,
            "expected either input_size or pyramid"
        );
        if let Some(size) = input_size {
            require!(
                (32.0..=4096.0).contains(&size),
                Model,
                "input_size is {size}; expected 32 to 4096"
            );
        }
        if let Some(ScalePyramid { object: Size { width, height }, scale_step }) = pyramid {
            require!(
                [width, height].iter().all(|side| (4..=256).contains(side))
                    && (1.4..=16.0).contains(&scale_step),
                Model,
                "the pyramid's object is {width}x{height} and its scale_step {scale_step}; \
                 expected sides of 4 to 256, and 1.4 to 16"
            );
        }
        require!(
            (0.0..1.0).contains(&min_score),
            Model,
            "min_score is {min_score}; expected 0 to 1"
        );
        require!(
            network.output_specs().iter().all(|spec| spec.channel_count == OUTPUT_COUNT),
            Model,
            "each output must have {OUTPUT_COUNT} channels"
        );
        let min_group_iou = if pyramid.is_some() { MIN_PYRAMID_GROUP_IOU } else { MIN_GROUP_IOU };
        Ok(Self { network, min_score, min_group_iou, buffers: BufferPool::default() })
    }

    /// Returns the box and the objectness of each cell of `maps` that reaches `min_score`, in order.
    pub fn predict_cells(
        &self,
        maps: &FeatureMaps<impl Borrow<Tensor>>,
        min_score: f32,
        executor: &Executor,
    ) -> Result<Vec<ScoredBox>> {
        let mut pooled = self.buffers.acquire_buffer(Activations::default);
        let inputs: Vec<&Tensor> = maps.tensors.iter().map(Borrow::borrow).collect();
        self.network.run(&inputs, &mut pooled.buffer, executor)?;
        let (min_logit, mut cells) = ((min_score / (1.0 - min_score)).ln(), Vec::new());
        let outputs = self.network.get_outputs(&pooled.buffer);
        for (tensor, spec) in outputs.into_iter().zip(self.network.output_specs()) {
            let (cell_size, origin) = ((maps.scale * spec.stride as f64) as f32, maps.origin);
            let Size { width, height } = tensor.size();
            let row_count = CELLS_PER_WORK_ITEM.div_ceil(width);
            let bands = executor.map((0..height).step_by(row_count), |top| {
                let positions = tensor.find_pixels(top..height.min(top + row_count), min_logit);
                let decode = |position| decode_cell(tensor, position, cell_size, origin);
                Vec::from_iter(positions.into_iter().map(decode))
            })?;
            cells.extend(bands.into_iter().flatten());
        }
        pooled.release_buffer();
        Ok(cells)
    }

    /// Merges the best of `cells`, from an input of `pixel_count` pixels, into proposals.
    pub fn group_cells(
        &self,
        mut cells: Vec<ScoredBox>,
        pixel_count: usize,
        executor: &Executor,
    ) -> Result<Vec<ScoredBox>> {
        cells.retain(|cell| cell.raw_score >= self.min_score.into());
        retain_best_cells(&mut cells, pixel_count);
        let mut groups = group_best_boxes(cells, self.min_group_iou, executor)?;
        groups.truncate(compute_max_proposal_count(pixel_count));
        Ok(groups)
    }
}

fn compute_max_proposal_count(pixel_count: usize) -> usize {
    (pixel_count / PIXELS_PER_PROPOSAL).max(MIN_PROPOSAL_COUNT)
}

/// Sorts `cells` by descending objectness, and keeps those that are grouped for an input of
/// `pixel_count` pixels.
pub(super) fn retain_best_cells(cells: &mut Vec<ScoredBox>, pixel_count: usize) {
    cells.sort_by(|a, b| b.raw_score.total_cmp(&a.raw_score));
    cells.truncate(CELLS_PER_PROPOSAL * compute_max_proposal_count(pixel_count));
}

/// Returns the box and the objectness of cell (`x`, `y`) of the output `tensor`. Its cells have
/// `cell_size` image pixels, and start at `origin`.
fn decode_cell(
    tensor: &Tensor,
    (x, y): (usize, usize),
    cell_size: f32,
    origin: [f32; 2],
) -> ScoredBox {
    let mut values = tensor.iter_values(x, y);
    let logit = values.next().expect("an output has channels");
    let mut edges = [x, y, x, y].map(|index| index as f32 + 0.5);
    for (index, (edge, value)) in edges.iter_mut().zip(values).enumerate() {
        let sign = if index < 2 { -1.0 } else { 1.0 };
        let distance = value.clamp(-MAX_LOG_DISTANCE, MAX_LOG_DISTANCE).exp();
        *edge = (*edge + sign * distance) * cell_size + origin[index % 2];
    }
    let raw_score = 1.0 / (1.0 + f64::from(-logit.max(-30.0)).exp());
    ScoredBox { xyxy: BoxXyxy(edges), raw_score }
}

//! Linear functions of a block's HOG (Dalal and Triggs, 2005) and covariance (Tuzel, Porikli and
//! Meer, 2008) descriptors, as in the pAUCEns paper's pedestrian detector.
//!
//! The first 36 values are histograms of nine orientations in each quadrant of the block. The other
//! 36, if any, are the correlations between nine statistics of its pixels. Each part is divided by
//! its L1 norm. `docs/model-format.md` has the definitions.

mod descriptor;
mod statistics;
mod tables;
#[cfg(feature = "train")]
mod training;

use std::ops::RangeInclusive;

pub use descriptor::BlockOffsets;
use descriptor::{DescriptorPart, Moments, Scatter, arrange_weights, compute_histograms};
use fearless_simd::{i16x32, prelude::*};
use serde::{Deserialize, Serialize};
use tables::{BlockTables, CELL_SIDE, VECTOR_LANES, WindowTables};

use super::{Feature, Layout, Window};
use crate::Size;
use crate::simd::LANES;

/// The border of a window, in pixels, that only the filters read. It is one whole cell, so that
/// blocks stay aligned with the cell grid.
pub const BLOCK_BORDER: usize = CELL_SIDE;

/// The number of values in each part of a descriptor: the histograms or the correlations.
const PART_LENGTH: usize = 36;

/// The maximum block area, in pixels, for which sums of centered products fit in 32 bits.
const MAX_AREA: usize = 64 * 128;

/// The minimum side of an enumerated block, in pixels.
const MIN_SIDE: usize = 12;
const ASPECT_RATIOS: [(usize, usize); 5] = [(1, 1), (1, 2), (2, 1), (1, 3), (3, 1)];

/// Scales a projection to the 16-bit range, given 8-bit weights and parts with a norm of at most 1.
const VALUE_SCALE: f32 = 127.0;

/// The number of values whose computations [`Projection::compute_window_values`] interleaves.
const BATCH_SIZE: usize = 8;

pub type Hog = Projection<PART_LENGTH>;
pub type HogCov = Projection<{ 2 * PART_LENGTH }>;

/// A rectangle in a window, in pixels, aligned with the grid of 4x4 cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "[u8; 4]", into = "[u8; 4]")]
pub struct Block {
    pub x: u8,
    pub y: u8,
    pub width: u8,
    pub height: u8,
}

impl From<[u8; 4]> for Block {
    fn from([x, y, width, height]: [u8; 4]) -> Self {
        Self { x, y, width, height }
    }
}

impl From<Block> for [u8; 4] {
    fn from(Block { x, y, width, height }: Block) -> Self {
        [x, y, width, height]
    }
}

impl Block {
    /// Returns every block that fits `window`, with sides of at least 12 pixels and an aspect ratio
    /// of 1:1, 1:2, 2:1, 1:3 or 3:1.
    pub fn enumerate_in_window(window: Size) -> Vec<Self> {
        let positions = |len: usize, side: usize| {
            (BLOCK_BORDER..=side.saturating_sub(BLOCK_BORDER + len)).step_by(CELL_SIDE)
        };
        let mut blocks = Vec::new();
        for (width_ratio, height_ratio) in ASPECT_RATIOS {
            for short_side in (MIN_SIDE..window.width.min(window.height)).step_by(CELL_SIDE) {
                let (width, height) = (width_ratio * short_side, height_ratio * short_side);
                for y in positions(height, window.height) {
                    let make_block = |x| Self::from([x, y, width, height].map(|value| value as u8));
                    blocks.extend(positions(width, window.width).map(make_block));
                }
            }
        }
        blocks.retain(|block| block.fits_window(window));
        blocks
    }

    fn to_xywh(self) -> [usize; 4] {
        <[u8; 4]>::from(self).map(usize::from)
    }

    /// Returns whether the block is aligned with the cells, has an area in `1..=MAX_AREA`, and lies
    /// inside the border of `window`.
    fn fits_window(self, window: Size) -> bool {
        let [x, y, width, height] = self.to_xywh();
        self.to_xywh().iter().all(|value| value % CELL_SIDE == 0)
            && (1..=MAX_AREA).contains(&(width * height))
            && x.min(y) >= BLOCK_BORDER
            && x + width + BLOCK_BORDER <= window.width
            && y + height + BLOCK_BORDER <= window.height
    }
}

/// A weighted sum of the `N` values of a block's descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "SerializedProjection", into = "SerializedProjection")]
pub struct Projection<const N: usize> {
    pub block: Block,
    pub weights: [i8; N],
}

/// The representation of a [`Projection`] in a model file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SerializedProjection {
    block: Block,
    weights: Vec<i8>,
}

impl<const N: usize> TryFrom<SerializedProjection> for Projection<N> {
    type Error = String;

    fn try_from(
        SerializedProjection { block, weights }: SerializedProjection,
    ) -> Result<Self, String> {
        let count = weights.len();
        let weights =
            weights.try_into().map_err(|_| format!("a block has {count} weights, not {N}"))?;
        Ok(Self { block, weights })
    }
}

impl<const N: usize> From<Projection<N>> for SerializedProjection {
    fn from(Projection { block, weights }: Projection<N>) -> Self {
        Self { block, weights: weights.into() }
    }
}

/// A feature's weights for the histograms and for the correlations.
#[derive(Clone)]
#[repr(align(64))]
pub struct LaneWeights([[f32; VECTOR_LANES]; 4], [[f32; VECTOR_LANES]; 3]);

/// The histograms of a block in one window, and its correlations if the family uses them.
pub(crate) struct Descriptor<S: Simd>(DescriptorPart<S, 4>, Option<DescriptorPart<S, 3>>);

impl<S: Simd> Descriptor<S> {
    /// Writes the normalized descriptor to the start of `values`.
    #[inline(always)]
    #[cfg(feature = "train")]
    pub fn write_values(&self, values: &mut [f32]) {
        self.0.write_values(values);
        if let Some(correlations) = &self.1 {
            correlations.write_values(&mut values[PART_LENGTH..]);
        }
    }

    /// Returns the dot product of the normalized descriptor and `weights`, truncated to an integer.
    #[inline(always)]
    pub fn compute_projection(&self, simd: S, weights: &LaneWeights) -> i16 {
        let mut value = self.0.compute_dot_product(simd, &weights.0);
        if let Some(correlations) = &self.1 {
            value += correlations.compute_dot_product(simd, &weights.1);
        }
        value as i16
    }
}

impl<const N: usize> Projection<N> {
    /// Returns the descriptor of the block at `corners` in the window of `tables`.
    #[inline(always)]
    pub(crate) fn compute_descriptor<S: Simd>(
        simd: S,
        tables: &WindowTables,
        corners: &BlockOffsets,
    ) -> Descriptor<S> {
        let correlations = if N > PART_LENGTH {
            Some(
                Moments::new(simd, tables, corners).compute_scatter(corners).compute_correlations(),
            )
        } else {
            None
        };
        Descriptor(compute_histograms(simd, tables, corners), correlations)
    }

    /// Returns the weights times `VALUE_SCALE`, in the lane order of a [`Descriptor`].
    pub(crate) fn compute_lane_weights(&self) -> LaneWeights {
        let scaled = self.weights.map(|weight| f32::from(weight) * VALUE_SCALE);
        LaneWeights(
            arrange_weights(&scaled[..PART_LENGTH]),
            arrange_weights(&scaled[PART_LENGTH..]),
        )
    }

    /// Sets `values[i][j]` to the value of `features[i]` in `windows[j]`, for each bit `j` of
    /// `window_mask`, which must not be zero.
    #[inline(always)]
    pub(crate) fn compute_window_values<S: Simd>(
        simd: S,
        features: &[(LaneWeights, BlockOffsets)],
        windows: &[WindowTables],
        window_mask: u64,
        values: &mut [[i16; LANES]],
    ) {
        let Some(first_feature) = features.first() else { return };
        let (mut feature_index, mut remaining_mask) = (0, window_mask);
        let mut batch = [(first_feature, &windows[0], 0); BATCH_SIZE];
        let mut moments = [Moments::new_zeroed(simd); BATCH_SIZE];
        let mut scatters = [Scatter::new_zeroed(simd); BATCH_SIZE];
        let (mut projections, values) = ([0.0; BATCH_SIZE], values.as_flattened_mut());
        while feature_index < features.len() {
            let mut batch_len = 0;
            while batch_len < BATCH_SIZE && feature_index < features.len() {
                let window_index = remaining_mask.trailing_zeros() as usize;
                let value_index = feature_index * LANES + window_index;
                batch[batch_len] = (&features[feature_index], &windows[window_index], value_index);
                (batch_len, remaining_mask) =
                    (batch_len + 1, remaining_mask & (remaining_mask - 1));
                if remaining_mask == 0 {
                    (feature_index, remaining_mask) = (feature_index + 1, window_mask);
                }
            }
            let batch = &batch[..batch_len];
            if N > PART_LENGTH {
                for (index, ((_, corners), tables, _)) in batch.iter().enumerate() {
                    moments[index] = Moments::new(simd, tables, corners);
                }
                for (index, ((_, corners), ..)) in batch.iter().enumerate() {
                    scatters[index] = moments[index].compute_scatter(corners);
                }
                for (index, ((weights, _), ..)) in batch.iter().enumerate() {
                    let correlations = scatters[index].compute_correlations();
                    projections[index] = correlations.compute_dot_product(simd, &weights.1);
                }
            }
            for (projection, ((weights, corners), tables, index)) in projections.iter().zip(batch) {
                let histograms = compute_histograms(simd, tables, corners);
                values[*index] =
                    (histograms.compute_dot_product(simd, &weights.0) + projection) as i16;
            }
        }
    }
}

impl<const N: usize> Feature for Projection<N> {
    type Value = i16;
    type FeatureOffsets = (LaneWeights, BlockOffsets);
    type Tables = BlockTables<N>;
    type Lanes<'t, S: Simd> = WindowTables<'t>;

    /// One descriptor fills several vectors, so a lane group is one window and no work is spent on
    /// rejected neighbors.
    const LANES: usize = 1;
    const STRIDE: usize = CELL_SIDE;
    /// In a narrower window, a vector load from the last rows would read past the window's end.
    const WINDOW_SIDES: RangeInclusive<usize> = 24..=256;

    fn fits_window(&self, window: Window) -> bool {
        self.block.fits_window(window.size)
    }

    fn compute_offsets(&self, layout: Layout) -> Self::FeatureOffsets {
        (self.compute_lane_weights(), BlockOffsets::new(self.block, layout))
    }

    fn new_tables(layout: Layout) -> Self::Tables {
        BlockTables::new(layout)
    }

    #[inline(always)]
    fn fill_tile<S: Simd>(simd: S, tables: &mut Self::Tables, pixels: &[u8], size: Size) {
        tables.fill_tile(simd, pixels, size);
    }

    #[inline(always)]
    fn fill_packed<S: Simd>(simd: S, tables: &mut Self::Tables, windows: &[&[u8]]) {
        tables.fill_window(simd, windows[0]);
    }

    #[inline(always)]
    fn get_lanes<S: Simd>(
        _: S,
        tables: &Self::Tables,
        column: usize,
        row: usize,
    ) -> WindowTables<'_> {
        tables.get_window_tables(column, row)
    }

    #[inline(always)]
    fn compute_values<S: Simd>(
        simd: S,
        tables: &WindowTables,
        (weights, corners): &Self::FeatureOffsets,
    ) -> i16x32<S> {
        i16x32::splat(
            simd,
            Self::compute_descriptor(simd, tables, corners).compute_projection(simd, weights),
        )
    }
}

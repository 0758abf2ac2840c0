//! Aggregated channel features (Dollár, Appel, Belongie and Perona, 2014), in 8 bits.
//!
//! The image is reduced to cells of 2x2 pixels in several channels. A feature is one cell, or the
//! difference of two cells of one channel, so it costs two loads for a vector of windows.
//!
//! | Channel | Content |
//! |---|---|
//! | 0 | Luma |
//! | 1 | Luma minus the mean of the surrounding 5x5 cells, divided by their gradient energy |
//! | 2 | Gradient magnitude, divided by the same energy |
//! | 3 to 8 | The part of that magnitude at each of six orientations |
//! | 9 to 17 | Channels 0 to 8, averaged over the 2x2 cells to the right and below |
//! | 18, 19 | In color, the chroma Cb and Cr |
//! | 20, 21 | Those, averaged likewise |
//!
//! `docs/model-format.md` has the exact arithmetic.

mod gradients;
mod normalization;
mod planes;
#[cfg(feature = "train")]
mod training;

use std::ops::{Range, RangeInclusive};

use fearless_simd::prelude::*;
use planes::{
    BORDER_CELLS, ChannelPlanes, FINE_CHANNEL_COUNT, POOLED_CHANNEL_PAIRS, TableStrides,
    count_channels,
};
use serde::{Deserialize, Serialize};

use super::{Feature, Layout, MAX_LANES, Window};
use crate::Size;
use crate::offsets::TableOffsets;

/// The border of a window, in pixels, that the filters read but that contains no features.
pub const CHANNEL_BORDER: usize = 2 * BORDER_CELLS;

/// The value of cell `first` minus that of cell `second` in `channel`, or the value of `first`
/// alone if they are equal. Positions are `[x, y]`, in cells from the window's top left corner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "[u8; 5]", into = "[u8; 5]")]
pub struct CellDifference {
    pub channel: u8,
    pub first: [u8; 2],
    pub second: [u8; 2],
}

impl From<[u8; 5]> for CellDifference {
    fn from([channel, x, y, second_x, second_y]: [u8; 5]) -> Self {
        Self { channel, first: [x, y], second: [second_x, second_y] }
    }
}

impl From<CellDifference> for [u8; 5] {
    fn from(CellDifference { channel, first, second }: CellDifference) -> Self {
        [channel, first[0], first[1], second[0], second[1]]
    }
}

impl CellDifference {
    /// Returns the feature that has the same value in the horizontally mirrored `window`.
    pub fn to_mirrored(&self, window: Size) -> Self {
        let max_x = (window.width / 2 - self.cell_span()) as u8;
        let flip = |[x, y]: [u8; 2]| [max_x - x, y];
        let fine_channel = self.channel % FINE_CHANNEL_COUNT as u8;
        // Mirroring maps the orientation θ to 180° - θ.
        let channel = if fine_channel > 3 && usize::from(self.channel) < 2 * FINE_CHANNEL_COUNT {
            self.channel - fine_channel + 12 - fine_channel
        } else {
            self.channel
        };
        Self { channel, first: flip(self.first), second: flip(self.second) }
    }

    /// Returns the side of the area that one value covers, in cells: 2 if pooled, otherwise 1.
    fn cell_span(&self) -> usize {
        1 + usize::from(
            POOLED_CHANNEL_PAIRS.iter().any(|&(_, pooled)| pooled == usize::from(self.channel)),
        )
    }

    /// Returns the ranges of valid x and y cell positions for this channel in `window`.
    fn compute_position_ranges(&self, window: Size) -> [Range<u8>; 2] {
        [window.width, window.height].map(|side| {
            BORDER_CELLS as u8..(side / 2 + 1).saturating_sub(BORDER_CELLS + self.cell_span()) as u8
        })
    }
}

impl Feature for CellDifference {
    type Value = i8;
    type FeatureOffsets = TableOffsets<2>;
    type Tables = ChannelPlanes;
    type Lanes<'t, S: Simd> = &'t [i8];

    const LANES: usize = MAX_LANES;
    const STRIDE: usize = 2;
    const WINDOW_SIDES: RangeInclusive<usize> = 2 * CHANNEL_BORDER + 4..=256;

    fn fits_window(&self, window: Window) -> bool {
        let [x_range, y_range] = self.compute_position_ranges(window.size);
        usize::from(self.channel) < count_channels(window)
            && [self.first, self.second]
                .iter()
                .all(|[x, y]| x_range.contains(x) && y_range.contains(y))
    }

    fn compute_offsets(&self, layout: Layout) -> TableOffsets<2> {
        let strides = TableStrides::new(layout);
        let compute_offset = |[x, y]: [u8; 2]| {
            strides.compute_cell_offset(
                self.channel.into(),
                usize::from(x) - BORDER_CELLS,
                usize::from(y) - BORDER_CELLS,
            )
        };
        let second = if self.first == self.second {
            strides.compute_zero_offset()
        } else {
            compute_offset(self.second)
        };
        TableOffsets::new([compute_offset(self.first) as u32, second as u32])
    }

    fn new_tables(layout: Layout) -> ChannelPlanes {
        ChannelPlanes::new(layout)
    }

    #[inline(always)]
    fn fill_tile<S: Simd>(simd: S, planes: &mut ChannelPlanes, pixels: &[u8], size: Size) {
        planes.fill_channels(simd, pixels, size);
    }

    #[inline(always)]
    fn fill_packed<S: Simd>(simd: S, planes: &mut ChannelPlanes, windows: &[&[u8]]) {
        planes.fill_packed(simd, windows);
    }

    #[inline(always)]
    fn get_lanes<S: Simd>(_: S, planes: &ChannelPlanes, column: usize, row: usize) -> &[i8] {
        planes.get_lanes(column, row)
    }

    #[inline(always)]
    fn compute_values<S: Simd>(simd: S, lanes: &&[i8], cells: &TableOffsets<2>) -> S::i8s {
        let load_cell = cells.bind_table::<S, S::i8s>(simd, lanes);
        load_cell(0).saturating_sub(load_cell(1))
    }
}

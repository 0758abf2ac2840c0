//! The five Haar-like features of Viola and Jones (2001), normalized by the window's contrast.
//!
//! A feature is a grid of equal cells with weights that sum to zero. Its value is
//!
//! ```text
//! response = Σ weight · (sum of the cell's pixels)
//! scaled   = floor(response · 2^k)        the largest k with which no image overflows 16 bits
//! value    = floor(scaled · gain / 2^16)  gain = floor(65534 / √(window variance + 4))
//! ```
//!
//! which is 64 to 128 times the difference of mean luma, in standard deviations.

mod tables;
#[cfg(feature = "train")]
mod training;

use std::ops::{Add, RangeInclusive, Sub};

use fearless_simd::{i16x32, i32x16, prelude::*, u16x32};
use serde::{Deserialize, Serialize};
use tables::{HaarLanes, HaarTables, MAX_WINDOW_SIDE, TableStrides};

use super::{Feature, Layout, Window};
use crate::Size;
use crate::offsets::TableOffsets;
use crate::simd::{LANES, multiply_high};

/// The maximum positive weighted area whose response always fits in 16 bits: 128 · 255 < 2^15.
const MAX_NARROW_WEIGHTED_AREA: usize = 128;

/// The arrangement and the weights of a feature's cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HaarShape {
    /// Weights 1, -1 from left to right.
    EdgeX,
    /// Weights 1, -1 from top to bottom.
    EdgeY,
    /// Weights 1, -2, 1 from left to right.
    LineX,
    /// Weights 1, -2, 1 from top to bottom.
    LineY,
    /// Weights 1, -1 above -1, 1.
    Checker,
}

impl HaarShape {
    pub const ALL: [Self; 5] = [Self::EdgeX, Self::EdgeY, Self::LineX, Self::LineY, Self::Checker];

    /// Returns the number of cells as `(columns, rows)`.
    fn grid_size(self) -> (usize, usize) {
        match self {
            Self::EdgeX => (2, 1),
            Self::EdgeY => (1, 2),
            Self::LineX => (3, 1),
            Self::LineY => (1, 3),
            Self::Checker => (2, 2),
        }
    }

    /// Returns the weighted sum of the cells. `corner(i)` must return the integral table's entry
    /// for corner `i` of [`Haar::compute_corners`].
    #[inline(always)]
    fn compute_response<V>(self, corner: impl Fn(usize) -> V) -> V
    where
        V: Copy + Add<Output = V> + Sub<Output = V>,
    {
        #[inline(always)]
        fn subtract_adjacent_cells<V: Copy + Sub<Output = V>>(a: V, b: V, c: V) -> V {
            (b - a) - (c - b)
        }
        match self {
            Self::EdgeX | Self::EdgeY => subtract_adjacent_cells(
                corner(1) - corner(0),
                corner(3) - corner(2),
                corner(5) - corner(4),
            ),
            Self::LineX | Self::LineY => {
                let total = (corner(7) - corner(6)) - (corner(1) - corner(0));
                let middle = (corner(5) - corner(4)) - (corner(3) - corner(2));
                total - (middle + middle + middle)
            }
            Self::Checker => subtract_adjacent_cells(
                subtract_adjacent_cells(corner(0), corner(1), corner(2)),
                subtract_adjacent_cells(corner(3), corner(4), corner(5)),
                subtract_adjacent_cells(corner(6), corner(7), corner(8)),
            ),
        }
    }
}

/// A Haar-like feature: its shape, its top left corner in the window and its cell size, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Haar {
    pub shape: HaarShape,
    pub x: u8,
    pub y: u8,
    pub cell_width: u8,
    pub cell_height: u8,
}

impl Haar {
    /// Returns the sum of weight times area over the cells with positive weights.
    fn compute_weighted_area(&self) -> usize {
        let cells = if matches!(self.shape, HaarShape::EdgeX | HaarShape::EdgeY) { 1 } else { 2 };
        cells * usize::from(self.cell_width) * usize::from(self.cell_height)
    }

    /// Returns whether the response may overflow 16 bits. Such a feature reads the 32-bit table,
    /// which has only even rows and columns.
    fn is_wide(&self) -> bool {
        self.compute_weighted_area() > MAX_NARROW_WEIGHTED_AREA
    }

    fn to_xywh(self) -> [u8; 4] {
        [self.x, self.y, self.cell_width, self.cell_height]
    }

    /// Creates a feature from `xywh`, which is `[x, y, cell_width, cell_height]`. The values are
    /// rounded down to even integers if the feature is wide.
    fn from_snapped_xywh(shape: HaarShape, xywh: [u8; 4]) -> Self {
        let build = |[x, y, cell_width, cell_height]: [u8; 4]| Self {
            shape,
            x,
            y,
            cell_width,
            cell_height,
        };
        build(if build(xywh).is_wide() { xywh.map(|value| value & !1) } else { xywh })
    }

    /// Returns the `(x, y)` corners of the cells, grouped by the grid line that separates the
    /// cells.
    fn compute_corners(&self) -> impl Iterator<Item = (usize, usize)> {
        let [x, y, width, height] = self.to_xywh().map(usize::from);
        let (column_count, row_count) = self.shape.grid_size();
        (0..(column_count + 1) * (row_count + 1)).map(move |index| {
            let (column, row) = match row_count {
                1 => (index / 2, index % 2),
                _ => (index % (column_count + 1), index / (column_count + 1)),
            };
            (x + column * width, y + row * height)
        })
    }
}

/// A [`Haar`] feature resolved to table offsets, with the scaling of its response.
#[derive(Clone, Copy, Debug)]
pub struct HaarOffsets {
    corners: TableOffsets<9>,
    shape: HaarShape,
    /// The right shift of a wide feature's response, or zero for a narrow feature.
    shift: u8,
    /// The multiplier of a narrow feature's response.
    factor: i16,
}

impl Feature for Haar {
    type Value = i16;
    type FeatureOffsets = HaarOffsets;
    type Tables = HaarTables;
    type Lanes<'t, S: Simd> = HaarLanes<'t, S>;

    const LANES: usize = LANES;
    const STRIDE: usize = 2;
    const WINDOW_SIDES: RangeInclusive<usize> = 8..=MAX_WINDOW_SIDE;
    const PACKING_COST: Option<usize> = Some(36);

    fn fits_window(&self, window: Window) -> bool {
        self.compute_weighted_area() > 0
            && self
                .compute_corners()
                .all(|(x, y)| x <= window.size.width && y <= window.size.height)
            && *self == Self::from_snapped_xywh(self.shape, self.to_xywh())
    }

    fn compute_offsets(&self, layout: Layout) -> HaarOffsets {
        let strides = TableStrides::new(layout);
        let mut corners = [0; 9];
        for (offset, (x, y)) in corners.iter_mut().zip(self.compute_corners()) {
            *offset = if self.is_wide() {
                strides.compute_cell_offset(x / 2, y / 2)
            } else {
                strides.compute_pixel_offset(x, y)
            } as u32;
        }
        let weighted_area = self.compute_weighted_area().next_power_of_two();
        HaarOffsets {
            corners: TableOffsets::new(corners),
            shape: self.shape,
            shift: weighted_area.div_ceil(MAX_NARROW_WEIGHTED_AREA).ilog2() as u8,
            factor: (MAX_NARROW_WEIGHTED_AREA / weighted_area) as i16,
        }
    }

    fn new_tables(layout: Layout) -> HaarTables {
        HaarTables::new(layout)
    }

    #[inline(always)]
    fn fill_tile<S: Simd>(simd: S, tables: &mut HaarTables, pixels: &[u8], size: Size) {
        tables.fill_tile(simd, pixels, size);
    }

    #[inline(always)]
    fn fill_packed<S: Simd>(simd: S, tables: &mut HaarTables, windows: &[&[u8]]) {
        tables.fill_packed(simd, windows);
    }

    #[inline(always)]
    fn get_lanes<S: Simd>(
        simd: S,
        tables: &HaarTables,
        column: usize,
        row: usize,
    ) -> HaarLanes<'_, S> {
        tables.get_lanes(simd, column, row)
    }

    #[inline(always)]
    fn compute_values<S: Simd>(
        simd: S,
        lanes: &HaarLanes<'_, S>,
        offsets: &HaarOffsets,
    ) -> i16x32<S> {
        let HaarOffsets { corners, shape, .. } = offsets;
        let scaled = if offsets.shift == 0 {
            let response: u16x32<S> =
                shape.compute_response(corners.bind_table(simd, lanes.pixel_sums));
            response.cast_signed() * offsets.factor
        } else {
            let mut halves = [i32x16::splat(simd, 0); 2];
            for (index, half) in halves.iter_mut().enumerate() {
                let cell_sums = &lanes.cell_sums[index * LANES / 2..];
                *half = shape.compute_response(corners.bind_table(simd, cell_sums));
                *half >>= u32::from(offsets.shift);
            }
            halves[0].narrow(halves[1])
        };
        multiply_high(scaled, lanes.gain)
    }
}

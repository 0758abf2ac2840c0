//! Multi-block local binary patterns (Liao, Zhu, Lei, Zhang and Li, 2007).
//!
//! A feature is a grid of 3x3 equal cells. Its value has one bit per outer cell, clockwise from the
//! top left and starting at the most significant bit. A bit is set if the cell's sum is at least
//! the center cell's. The value is a categorical code, so a split is a set of codes.

#[cfg(feature = "train")]
mod training;

use std::ops::RangeInclusive;

use fearless_simd::{i16x32, prelude::*, u8x16};
use serde::{Deserialize, Serialize};

use super::integral_tables::{IntegralLanes, IntegralTable, Rect, RectStrips, TableStrides};
use super::{Feature, FloatFeature, Layout, SplitRule, ValueType, Window};
use crate::Size;
use crate::offsets::TableOffsets;
use crate::simd::{LANES, store};

/// The row-major indices of the outer cells, in bit order from the least significant bit.
const OUTER_CELLS: [usize; 8] = [3, 6, 7, 8, 5, 2, 1, 0];
const CENTER: usize = 4;
/// The maximum cell area whose sum fits in 15 bits. AVX2 compares only signed values.
const MAX_NARROW_AREA: usize = 128;

/// An LBP feature, defined by the top left cell of its grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lbp(pub Rect);

/// An [`Lbp`] feature resolved to table offsets.
#[derive(Clone, Debug)]
pub enum LbpOffsets {
    /// Cell sums fit in 15 bits. `top` has the offsets of the grid's top corners, and `row_step` is
    /// the distance between corner rows, in entries.
    Narrow { top: TableOffsets<4>, row_step: u32, sharing: RowSharing },
    /// Cell sums may overflow 15 bits, so each cell is summed in strips.
    Wide(Box<[RectStrips; 9]>),
}

/// Describes which lane groups share cells: windows that are one or two cell heights apart
/// vertically have two or one cell rows in common.
#[derive(Clone, Copy, Debug)]
pub struct RowSharing {
    /// The distance to the lane group in the next row, in entries.
    group_stride: u32,
    /// The distance to the next lane group that shares cells, in lane groups.
    group_step: u8,
    /// Whether `group_step` spans two cell heights rather than one.
    is_two_cells: bool,
}

/// The row-major cell sums of a 3x3 grid that slides down the integral table.
struct SlidingGrid<S: Simd> {
    cells: [S::u16s; 9],
    /// For each cell column, the sum of all pixels above the grid's bottom edge.
    columns: [S::u16s; 3],
}

impl<S: Simd> SlidingGrid<S> {
    /// Creates the grid from the table entries at its 4x4 `corners`, in row-major order.
    #[inline(always)]
    fn new(simd: S, corners: [[S::u16s; 4]; 4]) -> Self {
        let zero = S::u16s::splat(simd, 0);
        let mut grid = Self { cells: [zero; 9], columns: [zero; 3] };
        grid.slide_down(corners);
        grid
    }

    /// Moves the grid down by one cell for each row of table entries in `corners`.
    #[inline(always)]
    fn slide_down<const N: usize>(&mut self, corners: [[S::u16s; 4]; N]) {
        for corner_row in corners {
            for x in 0..3 {
                let (column, cells) = (corner_row[x + 1] - corner_row[x], &mut self.cells);
                (cells[x], cells[3 + x]) = (cells[3 + x], cells[6 + x]);
                (cells[6 + x], self.columns[x]) = (column - self.columns[x], column);
            }
        }
    }
}

impl LbpOffsets {
    /// Calls `on_cells` with the index, the state and the nine cell sums of each of `groups`, in
    /// unspecified order. `groups` must be nonempty and ordered top to bottom.
    #[inline(always)]
    fn visit_cell_sums<S: Simd, T>(
        &self,
        simd: S,
        groups: &mut [(IntegralLanes, T)],
        mut on_cells: impl FnMut(usize, &mut T, [S::u16s; 9]),
    ) {
        let (IntegralLanes { table, start: first_offset }, last_index) =
            (groups[0].0, groups.len() - 1);
        match self {
            // Groups from consecutive rows share cells, so each needs 4 or 8 loads instead of 16.
            &Self::Narrow { top, row_step, sharing }
                if last_index > 0
                    && groups[last_index].0.start - first_offset
                        == last_index as u32 * sharing.group_stride =>
            {
                let group_step = usize::from(sharing.group_step);
                for first_index in 0..group_step.min(last_index + 1) {
                    let start = groups[first_index].0.start;
                    let mut grid =
                        SlidingGrid::new(simd, top.load_rows(simd, table, start, row_step));
                    let (mut group_index, mut next_row_offset) =
                        (first_index, start + 4 * row_step);
                    loop {
                        on_cells(group_index, &mut groups[group_index].1, grid.cells);
                        group_index += group_step;
                        if group_index > last_index {
                            break;
                        }
                        if sharing.is_two_cells {
                            grid.slide_down([top.load_vectors(simd, table, next_row_offset)]);
                            next_row_offset += row_step;
                        }
                        grid.slide_down([top.load_vectors(simd, table, next_row_offset)]);
                        next_row_offset += row_step;
                    }
                }
            }
            &Self::Narrow { top, row_step, .. } => {
                for (group_index, (lanes, state)) in groups.iter_mut().enumerate() {
                    let corners = top.load_rows(simd, table, lanes.start, row_step);
                    on_cells(group_index, state, SlidingGrid::new(simd, corners).cells);
                }
            }
            Self::Wide(strips) => {
                for (group_index, (lanes, state)) in groups.iter_mut().enumerate() {
                    on_cells(group_index, state, compute_comparable_sums(simd, strips, *lanes));
                }
            }
        }
    }
}

/// Returns nine values that compare, as signed integers, with the center value as the cells' full sums do.
#[inline(always)]
fn compute_comparable_sums<S: Simd>(
    simd: S,
    strips: &[RectStrips; 9],
    lanes: IntegralLanes,
) -> [S::u16s; 9] {
    let center = strips[CENTER].compute_sums(simd, lanes);
    let mut cells = [S::u16s::splat(simd, 0); 9];
    for (cell, strips) in cells.iter_mut().zip(strips) {
        let [even, odd] = strips.compute_sums(simd, lanes);
        let (low, high) = (even - center[0]).interleave(odd - center[1]);
        *cell = low.saturating_narrow(high).cast_unsigned();
    }
    cells
}

/// Returns the complement of some bits of the code: bit `i` is set if the sum of cell
/// `outer_cells[i]` is less than the center cell's.
#[inline(always)]
fn compute_inverted_bits<S: Simd>(simd: S, cells: &[S::u16s; 9], outer_cells: &[usize]) -> S::i16s {
    let mut code = S::i16s::splat(simd, 0);
    for &cell in outer_cells.iter().rev() {
        let is_less = cells[cell].cast_signed().simd_lt(cells[CENTER].cast_signed());
        code = code + code - is_less.to_vector();
    }
    code
}

impl Feature for Lbp {
    type Value = i16;
    type FeatureOffsets = LbpOffsets;
    type Tables = IntegralTable;
    type Lanes<'t, S: Simd> = IntegralLanes<'t>;

    const VALUE_TYPE: ValueType = ValueType::Categorical;
    const LANES: usize = LANES;
    const STRIDE: usize = 2;
    const SIDE_MULTIPLE: usize = 1;
    const WINDOW_SIDES: RangeInclusive<usize> = 4..=255;
    const PACKING_COST: Option<usize> = Some(48);

    fn fits_window(&self, window: Window) -> bool {
        let [x, y, width, height] = <[u8; 4]>::from(self.0).map(usize::from);
        width * height > 0
            && x + 3 * width <= window.size.width
            && y + 3 * height <= window.size.height
    }

    fn compute_offsets(&self, layout: Layout) -> LbpOffsets {
        let (first_cell, strides) = (self.0, TableStrides::new(layout));
        let corner = |column: usize, row: usize| {
            (
                first_cell.x + column as u8 * first_cell.width,
                first_cell.y + row as u8 * first_cell.height,
            )
        };
        if first_cell.area(false) <= MAX_NARROW_AREA {
            let compute_offset =
                |(x, y): (u8, u8)| strides.compute_corner_offset((x.into(), y.into()), false);
            let top =
                TableOffsets::new([0, 1, 2, 3].map(|column| compute_offset(corner(column, 0))));
            let stride = if let Layout::Tile { stride, .. } = layout { stride as u8 } else { 1 };
            let is_two_cells = first_cell.height % stride != 0;
            let group_step =
                if is_two_cells { first_cell.height } else { first_cell.height / stride };
            let sharing =
                RowSharing { group_stride: compute_offset((0, stride)), group_step, is_two_cells };
            return LbpOffsets::Narrow {
                top,
                row_step: compute_offset((0, first_cell.height)),
                sharing,
            };
        }
        LbpOffsets::Wide(Box::new(std::array::from_fn(|index| {
            let (x, y) = corner(index % 3, index / 3);
            RectStrips::new(Rect { x, y, ..first_cell }, false, strides)
        })))
    }

    fn new_tables(layout: Layout) -> IntegralTable {
        IntegralTable::new(layout)
    }

    #[inline(always)]
    fn fill_tile<S: Simd>(simd: S, tables: &mut IntegralTable, pixels: &[u8], size: Size) {
        tables.fill_tile(simd, pixels, size);
    }

    #[inline(always)]
    fn fill_packed<S: Simd>(simd: S, tables: &mut IntegralTable, windows: &[&[u8]]) {
        tables.fill_packed(simd, windows);
    }

    #[inline(always)]
    fn get_lanes<S: Simd>(
        _: S,
        tables: &IntegralTable,
        column: usize,
        row: usize,
    ) -> IntegralLanes<'_> {
        tables.get_lanes(column, row)
    }

    #[inline(always)]
    fn compute_values<S: Simd>(simd: S, lanes: &IntegralLanes, offsets: &LbpOffsets) -> i16x32<S> {
        let mut codes = [0; LANES];
        for first_lane in (0..LANES).step_by(S::i16s::LEN) {
            offsets.visit_cell_sums(
                simd,
                &mut [(lanes.skip_windows(first_lane), ())],
                #[inline(always)]
                |_, _, cells| {
                    let code = compute_inverted_bits(simd, &cells, &OUTER_CELLS) ^ 0xff;
                    store(code, &mut codes, first_lane);
                },
            );
        }
        i16x32::load_array(simd, codes)
    }
}

impl FloatFeature for Lbp {
    /// A 256-bit set: bit `code % 8` of byte `code / 8` is set if the complement of `code` takes the
    /// high branch.
    type LaneRule = [[u8; 16]; 2];

    const SHARES_ROWS: bool = true;

    fn compile_rule(rule: SplitRule) -> Self::LaneRule {
        let SplitRule::InSet(words) = rule else { unreachable!("validation checks the rule type") };
        let byte = |index: usize| words[7 - index / 4].reverse_bits().to_le_bytes()[index % 4];
        [0, 16].map(|start| std::array::from_fn(|index| byte(start + index)))
    }

    #[inline(always)]
    fn evaluate_split<S: Simd, T>(
        simd: S,
        offsets: &LbpOffsets,
        [lower, upper]: &Self::LaneRule,
        groups: &mut [(IntegralLanes, T)],
        mut on_result: impl FnMut(usize, &mut T, S::mask16s),
    ) {
        /// Repeats `bytes` in each 128-bit block, for use with `look_up_bytes`.
        #[inline(always)]
        fn broadcast_table<S: Simd>(simd: S, bytes: &[u8; 16]) -> S::u8s {
            S::u8s::block_splat(u8x16::load_array_ref(simd, bytes))
        }
        /// Returns the entry of `table` for each byte of `index`.
        #[inline(always)]
        fn look_up_bytes<S: Simd>(table: S::u8s, index: S::i16s) -> S::i16s {
            table.swizzle_dyn_within_blocks(index.bitcast::<S::u8s>()).bitcast()
        }
        let masks = broadcast_table(simd, &[1, 2, 4, 8, 16, 32, 64, 128, 0, 0, 0, 0, 0, 0, 0, 0]);
        let (lower, upper) = (broadcast_table(simd, lower), broadcast_table(simd, upper));
        offsets.visit_cell_sums(
            simd,
            groups,
            #[inline(always)]
            |group_index, state, cells| {
                let index = compute_inverted_bits(simd, &cells, &OUTER_CELLS[3..7]);
                let is_upper =
                    cells[OUTER_CELLS[7]].cast_signed().simd_lt(cells[CENTER].cast_signed());
                let byte = is_upper
                    .select(look_up_bytes::<S>(upper, index), look_up_bytes::<S>(lower, index));
                // Index 8 makes each lane's upper byte select a zero from `masks`.
                let bit_index = compute_inverted_bits(simd, &cells, &OUTER_CELLS[..3]) | 8 << 8;
                let bit = look_up_bytes::<S>(masks, bit_index);
                on_result(group_index, state, (byte & bit).simd_eq(0));
            },
        );
    }
}

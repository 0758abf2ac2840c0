//! Integral tables of orientation votes, of the pixels' statistics and of their products.
//!
//! The tables hold wrapping integers, so a block's sums are exact for any image size. Pixels are
//! first summed per cell, with adjacent cells in adjacent lanes, and only the cell sums are
//! integrated. An entry stores all its sums contiguously, so that a corner takes few loads.

use fearless_simd::{i32x16, prelude::*};

use super::PART_LENGTH;
use super::statistics::{
    ORIENTATION_BIN_COUNT, OrientationHistogram, PixelStatistics, STATISTIC_COUNT, STATISTIC_PAIRS,
};
use crate::Size;
use crate::features::Layout;
use crate::simd::{AlignedVec, allocate_zeros, load, store, transpose_vectors};

/// The side of a cell in pixels. One row of a cell fills one 32-bit lane.
pub(super) const CELL_SIDE: usize = 4;
pub(super) const VECTOR_LANES: usize = 16;

/// Fixed-point units per gray level of an orientation vote.
pub(super) const VOTE_SCALE: f32 = 16.0;

/// The number of sums per entry: the products of [`STATISTIC_PAIRS`], then the statistics from y on.
/// It is a multiple of 8, so that no 256-bit load straddles two cache lines.
pub(super) const MOMENT_COUNT: usize = STATISTIC_PAIRS.len() + STATISTIC_COUNT - 1;

/// The distances between table rows, in `i32` values.
#[derive(Clone, Copy, Debug)]
pub(super) struct RowPitches {
    /// The vote table has an entry every two pixels, because quadrants can meet at half cells.
    pub votes: usize,
    pub moments: usize,
}

impl RowPitches {
    /// Computes the pitches for `layout`. Each row ends in one vector of padding, because entries
    /// are loaded and stored as whole vectors.
    pub fn new(layout: Layout) -> Self {
        let corner_count = compute_pixel_pitch(layout) / CELL_SIDE - 1;
        Self {
            votes: 2 * corner_count * ORIENTATION_BIN_COUNT + VECTOR_LANES,
            moments: corner_count * MOMENT_COUNT + VECTOR_LANES,
        }
    }
}

/// Returns the distance between pixel rows in `layout`, in bytes.
fn compute_pixel_pitch(layout: Layout) -> usize {
    match layout {
        Layout::Tile { pitch, .. } => CELL_SIDE * pitch,
        Layout::Packed { window } => window.size.width,
    }
}

/// The integral tables for descriptors of `N` values. Their origin is the top left corner of the
/// first cell inside the border.
pub struct BlockTables<const N: usize> {
    window: Size,
    pixel_pitch: usize,
    pitches: RowPitches,
    votes: AlignedVec<i32>,
    moments: AlignedVec<i32>,
}

/// The slices of the tables that start at one window's top left corner.
#[derive(Clone, Copy)]
pub struct WindowTables<'t> {
    pub(super) votes: &'t [i32],
    pub(super) moments: &'t [i32],
    /// The `[x, y]` of that corner in the coordinates of the tables' position statistics.
    pub(super) origin: [i32; 2],
}

impl<const N: usize> BlockTables<N> {
    pub(super) fn new(layout: Layout) -> Self {
        let ((window, pixel_rows), pitches) =
            (layout.get_window_and_row_count(), RowPitches::new(layout));
        let cells = pixel_rows / CELL_SIDE - 2;
        Self {
            window: window.size,
            pixel_pitch: compute_pixel_pitch(layout),
            pitches,
            votes: allocate_zeros((2 * cells + 1) * pitches.votes),
            moments: allocate_zeros(if N > PART_LENGTH {
                (cells + 1) * pitches.moments
            } else {
                0
            }),
        }
    }

    /// Returns the tables of the window at `column` and `row`, counted in cells.
    #[inline(always)]
    pub(super) fn get_window_tables(&self, column: usize, row: usize) -> WindowTables<'_> {
        let first_moment =
            if N > PART_LENGTH { row * self.pitches.moments + column * MOMENT_COUNT } else { 0 };
        WindowTables {
            votes: &self.votes[2 * (row * self.pitches.votes + column * ORIENTATION_BIN_COUNT)..],
            moments: &self.moments[first_moment..],
            origin: [column, row].map(|cells| (CELL_SIDE * cells) as i32),
        }
    }

    /// Fills the tables from the row-major `pixels` of one window.
    #[inline(always)]
    pub(super) fn fill_window<S: Simd>(&mut self, simd: S, pixels: &[u8]) {
        self.fill_tile(simd, pixels, self.window);
    }

    /// Fills the tables from the top left `size` of `pixels`. Vector loads may read past the end of
    /// a row, but not past the border.
    #[inline(always)]
    pub(super) fn fill_tile<S: Simd>(&mut self, simd: S, pixels: &[u8], size: Size) {
        let (column_count, pitches) = (size.width / CELL_SIDE - 2, self.pitches);
        let (lane_count, mut cells) = (S::i32s::LEN, CellSums::new(simd));
        let (mut votes, mut moments) = ([[0; _]; _], [[0; _]; _]);
        for row in 0..size.height / CELL_SIDE - 2 {
            let mut vote_row_sums = [i32x16::splat(simd, 0); 2];
            let mut moment_row_sums = [S::i32s::splat(simd, 0); MOMENT_COUNT / 4];
            for first_column in (0..column_count).step_by(lane_count) {
                let corner =
                    (CELL_SIDE * row + CELL_SIDE - 2) * self.pixel_pitch + CELL_SIDE * first_column;
                let patch = load_smoothed_patch(simd, &pixels[corner..], self.pixel_pitch);
                cells.compute_statistics(simd, &patch, first_column, row);
                let cell_count = lane_count.min(column_count - first_column);

                transpose_to_rows::<S>(&cells.votes, 4 * ORIENTATION_BIN_COUNT, &mut votes);
                for (half, row_sum) in vote_row_sums.iter_mut().enumerate() {
                    let (above, below) =
                        self.votes[(2 * row + half) * pitches.votes..].split_at_mut(pitches.votes);
                    for (column, cell_sums) in (first_column..).zip(&votes[..cell_count]) {
                        let start = (2 * column + 1) * ORIENTATION_BIN_COUNT;
                        let entries = start..start + ORIENTATION_BIN_COUNT + VECTOR_LANES;
                        let (above, below) = (&above[entries.clone()], &mut below[entries]);
                        for offset in [0, ORIENTATION_BIN_COUNT] {
                            let sums = &cell_sums[2 * half * ORIENTATION_BIN_COUNT..];
                            accumulate_entry(simd, sums, row_sum, above, below, offset);
                        }
                    }
                }
                if N == PART_LENGTH {
                    continue;
                }
                cells.compute_moments(simd);
                transpose_to_rows::<S>(&cells.moments, MOMENT_COUNT, &mut moments);
                let (above, below) =
                    self.moments[row * pitches.moments..].split_at_mut(pitches.moments);
                for (column, sums) in (first_column..).zip(&moments[..cell_count]) {
                    let start = (column + 1) * MOMENT_COUNT;
                    let entry = start..start + MOMENT_COUNT.next_multiple_of(lane_count);
                    let (above, below) = (&above[entry.clone()], &mut below[entry]);
                    let row_sums = &mut moment_row_sums[..MOMENT_COUNT.div_ceil(lane_count)];
                    for (part, row_sum) in row_sums.iter_mut().enumerate() {
                        accumulate_entry(simd, sums, row_sum, above, below, part * lane_count);
                    }
                }
            }
        }
    }
}

/// Adds a vector of `cell_sums` to `row_sum`, and stores that plus a vector of `above` in `below`,
/// all at `offset`. Lanes past an entry's end overwrite the next one, which must be written later.
#[inline(always)]
fn accumulate_entry<S: Simd, V: SimdInt<S, Element = i32>>(
    simd: S,
    cell_sums: &[i32],
    row_sum: &mut V,
    above: &[i32],
    below: &mut [i32],
    offset: usize,
) {
    *row_sum += load::<S, V>(simd, cell_sums, offset);
    store(load::<S, V>(simd, above, offset) + *row_sum, below, offset);
}

const PIXEL_PAIR_COUNT: usize = CELL_SIDE * CELL_SIDE / 2;

/// Scratch memory for one cell per lane.
struct CellSums<S: Simd> {
    /// The orientation histograms of the cell's four quadrants.
    votes: [S::i32s; 3 * VECTOR_LANES],
    /// Two pixels per lane, so that one instruction multiplies both. The last row is all ones.
    statistics: [[S::i32s; PIXEL_PAIR_COUNT]; STATISTIC_COUNT + 1],
    moments: [S::i32s; 4 * VECTOR_LANES],
}

/// The smoothed pixels of one cell per lane with a one-pixel border, indexed `[y][x]`.
type CellPatch<S> = [[<S as Simd>::i32s; CELL_SIDE + 2]; CELL_SIDE + 2];

impl<S: Simd> CellSums<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let ones = S::i32s::splat(simd, 0x1_0001);
        Self { votes: [ones; _], statistics: [[ones; _]; _], moments: [ones; _] }
    }

    /// Fills `votes` and `statistics` from `patch`, for the cells from `first_column` in `row`.
    #[inline(always)]
    fn compute_statistics(
        &mut self,
        simd: S,
        patch: &CellPatch<S>,
        first_column: usize,
        row: usize,
    ) {
        let left = S::i32s::from_fn(simd, |lane| (CELL_SIDE * (first_column + lane)) as i32);
        let corner = [left, S::i32s::splat(simd, (CELL_SIDE * row) as i32)];
        for quadrant in 0..4 {
            let mut histogram = OrientationHistogram::new(simd);
            for pair in [2 * quadrant, 2 * quadrant + 1] {
                let (x, y) = (quadrant % 2 * 2, quadrant / 2 * 2 + pair % 2);
                let (first, second) = (
                    compute_pixel_statistics::<S>(patch, corner, x, y),
                    compute_pixel_statistics::<S>(patch, corner, x + 1, y),
                );
                histogram.add_pixel(&first);
                histogram.add_pixel(&second);
                for (index, pairs) in self.statistics[..STATISTIC_COUNT].iter_mut().enumerate() {
                    pairs[pair] = first.statistics[index] | second.statistics[index] << 16;
                }
            }
            for bin in 0..ORIENTATION_BIN_COUNT {
                self.votes[quadrant * ORIENTATION_BIN_COUNT + bin] =
                    (histogram.compute_bin(bin) * VOTE_SCALE + 0.5).to_int();
            }
        }
    }

    /// Fills `moments` with each cell's sums of `statistics` and of their pairwise products.
    #[inline(always)]
    fn compute_moments(&mut self, simd: S) {
        for (index, moment) in self.moments[..MOMENT_COUNT].iter_mut().enumerate() {
            let [first, second] = STATISTIC_PAIRS
                .get(index)
                .copied()
                .unwrap_or_else(|| [index + 1 - STATISTIC_PAIRS.len(), STATISTIC_COUNT]);
            let mut sum = S::i32s::splat(simd, 0);
            for (&a, &b) in self.statistics[first].iter().zip(&self.statistics[second]) {
                sum += a.bitcast::<S::i16s>().pairwise_dot_product(b.bitcast::<S::i16s>());
            }
            *moment = sum;
        }
    }
}

/// Returns the statistics of pixel `(x, y)` of the cell in `patch`, whose corner is `[left, top]`.
#[inline(always)]
fn compute_pixel_statistics<S: Simd>(
    patch: &CellPatch<S>,
    [left, top]: [S::i32s; 2],
    x: usize,
    y: usize,
) -> PixelStatistics<S> {
    let neighbors = [patch[y + 1][x], patch[y + 1][x + 2], patch[y][x + 1], patch[y + 2][x + 1]];
    PixelStatistics::new([left + x as i32, top + y as i32], patch[y + 1][x + 1], neighbors)
}

/// Transposes the first `count` of `vectors` into `rows`: `rows[i][j]` becomes lane `i` of
/// `vectors[j]`.
#[inline(always)]
fn transpose_to_rows<S: Simd>(
    vectors: &[S::i32s],
    count: usize,
    rows: &mut [[i32; 4 * VECTOR_LANES]; VECTOR_LANES],
) {
    for start in (0..count).step_by(S::i32s::LEN) {
        transpose_vectors(
            S::i32s::LEN,
            #[inline(always)]
            |index| vectors[start + index],
            #[inline(always)]
            |a, b| a.interleave(b),
            #[inline(always)]
            |index, values| store(values, &mut rows[index], start),
        );
    }
}

/// Returns one cell per lane with its border, smoothed by a 3x3 binomial filter. `pixels` has
/// rows `pitch` bytes apart, and starts two rows above and one cell left of the first cell.
///
/// Without smoothing, second differences would mostly measure resampling artifacts.
#[inline(always)]
fn load_smoothed_patch<S: Simd>(simd: S, pixels: &[u8], pitch: usize) -> CellPatch<S> {
    let zero = S::i32s::splat(simd, 0);
    let mut row_sums = [[zero; CELL_SIDE + 2]; CELL_SIDE + 4];
    for (y, smoothed) in row_sums.iter_mut().enumerate() {
        let mut row = [zero; CELL_SIDE + 4];
        for (x, pixel) in (CELL_SIDE - 2..).zip(&mut row) {
            let quads: S::u8s = load(simd, pixels, y * pitch + x / CELL_SIDE * CELL_SIDE);
            *pixel = (quads.bitcast::<S::i32s>() >> (8 * (x % CELL_SIDE) as u32)) & 0xff;
        }
        for (x, sum) in smoothed.iter_mut().enumerate() {
            *sum = (row[x] + row[x + 1]) + (row[x + 1] + row[x + 2]);
        }
    }
    let mut patch = [[zero; CELL_SIDE + 2]; CELL_SIDE + 2];
    for (y, row) in patch.iter_mut().enumerate() {
        for (x, pixel) in row.iter_mut().enumerate() {
            *pixel = (row_sums[y][x] + (row_sums[y + 1][x] << 1) + row_sums[y + 2][x] + 8) >> 4;
        }
    }
    patch
}

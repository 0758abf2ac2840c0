//! Computes the channel planes, one row of cells at a time.
//!
//! Tiles and packed windows share the same loops over flat rows. Adjacent cells are one entry apart
//! in a tile, and `MAX_LANES` entries apart in packed windows.

use std::cell::Cell;

use fearless_simd::prelude::*;

use super::gradients::{RAW_CHANNEL_COUNT, compute_raw_channels};
use super::normalization::{NEIGHBORHOOD_SIDE, RawRow, normalize_row, sum_columns};
use crate::Size;
use crate::features::lanes::{MAX_LANES, transpose_pixel_pairs};
use crate::features::{Layout, Window};
use crate::simd::{AlignedVec, LANES, allocate_zeros, load, store};

pub(super) const FINE_CHANNEL_COUNT: usize = 9;
const GRAY_CHANNEL_COUNT: usize = 2 * FINE_CHANNEL_COUNT;

/// The `(fine, pooled)` channel indices. The last two pairs are chroma.
pub(super) const POOLED_CHANNEL_PAIRS: [(usize, usize); FINE_CHANNEL_COUNT + 2] = [
    (0, 9),
    (1, 10),
    (2, 11),
    (3, 12),
    (4, 13),
    (5, 14),
    (6, 15),
    (7, 16),
    (8, 17),
    (18, 20),
    (19, 21),
];

/// Returns the number of fine and pooled channels of `window`.
pub(super) fn count_channels(window: Window) -> usize {
    if window.color { 2 * POOLED_CHANNEL_PAIRS.len() } else { GRAY_CHANNEL_COUNT }
}

/// The border without channel values, in cells: one for the gradient, plus the neighborhood radius.
pub(super) const BORDER_CELLS: usize = 1 + NEIGHBORHOOD_SIDE / 2;

/// The strides of the channel planes and of their input pixels in one [`Layout`].
#[derive(Clone, Copy)]
pub(super) struct TableStrides {
    /// Entries between horizontally adjacent cells.
    pub cell: usize,
    /// Entries between the rows of two consecutive channels.
    pub channel: usize,
    /// Pixel pairs between input rows.
    pub pixel_row: usize,
    /// Pixel pairs between input planes.
    pixel_plane: usize,
    channel_count: usize,
    /// The number of lanes in use, of every `MAX_LANES` entries.
    lane_count: usize,
}

impl TableStrides {
    pub(super) fn new(layout: Layout) -> Self {
        let (window, rows) = layout.get_window_and_row_count();
        let (cells, channel_count) = (window.size.width / 2, count_channels(window));
        let (cell, channel, pixel_row, rows) = match layout {
            Layout::Tile { pitch, .. } => (1, pitch, pitch, rows + 1),
            Layout::Packed { .. } => {
                (MAX_LANES, MAX_LANES * (cells - 2 * BORDER_CELLS), MAX_LANES * cells, rows)
            }
        };
        Self {
            cell,
            channel,
            pixel_row,
            pixel_plane: rows * pixel_row,
            channel_count,
            lane_count: MAX_LANES,
        }
    }

    /// Returns the offset of cell `(x, y)` of `channel`. `(0, 0)` is the first cell inside the
    /// border.
    #[inline(always)]
    pub(super) fn compute_cell_offset(self, channel: usize, x: usize, y: usize) -> usize {
        (y * (self.channel_count + 1) + channel) * self.channel + x * self.cell
    }

    /// Yields the offsets of the vectors of `step` entries, up to `len`, that have a lane in use.
    #[inline(always)]
    pub(super) fn iterate_vectors(self, len: usize, step: usize) -> impl Iterator<Item = usize> {
        let mut next_offset = 0;
        std::iter::from_fn(move || {
            let offset = next_offset;
            next_offset += step;
            if next_offset % MAX_LANES >= self.lane_count {
                next_offset = next_offset.next_multiple_of(MAX_LANES);
            }
            (offset < len).then_some(offset)
        })
    }

    /// Returns the offset of an extra all-zero channel. A single-cell feature subtracts it, and so
    /// needs no separate code path.
    pub(super) fn compute_zero_offset(self) -> usize {
        self.compute_cell_offset(self.channel_count, 0, 0)
    }
}

/// The channel values, ordered by row, then channel, then column.
pub struct ChannelPlanes {
    window: Window,
    strides: TableStrides,
    cells: AlignedVec<i8>,
}

// Scratch buffers are per thread, because a trainer holds thousands of packed groups.
thread_local! {
    static RAW_ROWS: Cell<Option<AlignedVec<u16>>> = const { Cell::new(None) };
    static PACKED_PIXELS: Cell<Option<AlignedVec<u8>>> = const { Cell::new(None) };
}

/// Returns `buffer` if it has at least `len` entries, and otherwise a new zeroed buffer.
fn reuse_or_allocate<T: Copy + Default>(
    buffer: Option<AlignedVec<T>>,
    len: usize,
) -> AlignedVec<T> {
    buffer.filter(|buffer| buffer.len() >= len).unwrap_or_else(|| allocate_zeros(len))
}

impl ChannelPlanes {
    pub(super) fn new(layout: Layout) -> Self {
        let (window, pixel_rows) = layout.get_window_and_row_count();
        let strides = TableStrides::new(layout);
        Self {
            window,
            strides,
            cells: allocate_zeros(strides.compute_cell_offset(
                0,
                0,
                pixel_rows / 2 - 2 * BORDER_CELLS,
            )),
        }
    }

    /// Returns the cells of the lane group whose first window is at `column` and `row`.
    #[inline(always)]
    pub(super) fn get_lanes(&self, column: usize, row: usize) -> &[i8] {
        &self.cells[self.strides.compute_cell_offset(0, 0, row) + column..]
    }

    /// Interleaves the pixels of 32 or 64 `windows` and computes their channels.
    #[inline(always)]
    pub(super) fn fill_packed<S: Simd>(&mut self, simd: S, windows: &[&[u8]]) {
        self.strides.lane_count = windows.len();
        let byte_count = self.window.byte_count();
        let mut pixels = reuse_or_allocate(PACKED_PIXELS.take(), byte_count * MAX_LANES);
        for block_start in (0..byte_count).step_by(2 * LANES) {
            // The last block overlaps the previous one, to avoid reading past the windows.
            let start = block_start.min(byte_count - 2 * LANES);
            let block = &mut pixels[start * MAX_LANES..][..2 * LANES * MAX_LANES];
            transpose_pixel_pairs(
                simd,
                windows,
                start,
                #[inline(always)]
                |pair, first_window, pairs| {
                    store(pairs.bitcast::<S::u8s>(), block, 2 * (pair * MAX_LANES + first_window));
                },
            );
        }
        self.fill_channels(simd, &pixels, self.window.size);
        PACKED_PIXELS.set(Some(pixels));
    }

    /// Computes all channels of the top left `size` of `pixels`. In a tile, vector loads read past
    /// the last pixel row.
    #[inline(always)]
    pub(super) fn fill_channels<S: Simd>(&mut self, simd: S, pixels: &[u8], size: Size) {
        let strides = self.strides;
        let len = ((size.width / 2 - 2 * BORDER_CELLS) * strides.cell).next_multiple_of(MAX_LANES);
        let raw_len = (size.width / 2 - 2) * strides.cell;
        let pitch = (len + (NEIGHBORHOOD_SIDE - 1) * strides.cell).next_multiple_of(LANES);
        // A ring buffer of the last five raw rows, then its column sums of luma and magnitude.
        let mut buffer =
            reuse_or_allocate(RAW_ROWS.take(), (NEIGHBORHOOD_SIDE * RAW_CHANNEL_COUNT + 2) * pitch);
        let (ring, column_sums) =
            buffer.split_at_mut(NEIGHBORHOOD_SIDE * RAW_CHANNEL_COUNT * pitch);

        for y in 0..size.height / 2 - 2 {
            let raw = &mut ring[y % NEIGHBORHOOD_SIDE * RAW_CHANNEL_COUNT * pitch..]
                [..RAW_CHANNEL_COUNT * pitch];
            compute_raw_channels(
                simd,
                &pixels[2 * (2 * y + 1) * strides.pixel_row..],
                strides,
                raw_len,
                raw,
            );
            let Some(row) = y.checked_sub(NEIGHBORHOOD_SIDE - 1) else { continue };
            sum_columns(simd, (ring, pitch), strides, raw_len, column_sums);
            let middle = &ring
                [(y - NEIGHBORHOOD_SIDE / 2) % NEIGHBORHOOD_SIDE * RAW_CHANNEL_COUNT * pitch..];
            let raw = RawRow { cells: middle, column_sums, pitch };
            normalize_row(
                simd,
                raw,
                strides,
                len,
                &mut self.cells[strides.compute_cell_offset(0, 0, row)..],
            );
            if self.window.color {
                self.average_chroma(simd, pixels, row, len);
            }
            self.pool_row(simd, row, len);
        }
        RAW_ROWS.set(Some(buffer));
    }

    /// Fills `len` entries of cell row `row` in both chroma channels with the 2x2 means of
    /// `pixels`, minus 128.
    #[inline(always)]
    fn average_chroma<S: Simd>(&mut self, simd: S, pixels: &[u8], row: usize, len: usize) {
        let strides = self.strides;
        let start = 2 * (row + BORDER_CELLS) * strides.pixel_row + BORDER_CELLS * strides.cell;
        for (plane, &(channel, _)) in (1..).zip(&POOLED_CHANNEL_PAIRS[FINE_CHANNEL_COUNT..]) {
            let top = &pixels[2 * (plane * strides.pixel_plane + start)..];
            for offset in strides.iterate_vectors(len, S::i8s::LEN) {
                let mut means = [S::i16s::splat(simd, 0); 2];
                for (mean, offset) in means.iter_mut().zip([offset, offset + S::u16s::LEN]) {
                    let [above, below]: [S::u8s; 2] = [
                        load(simd, top, 2 * offset),
                        load(simd, top, 2 * (offset + strides.pixel_row)),
                    ];
                    *mean = ((above.pairwise_widening_add() + below.pairwise_widening_add()) >> 2)
                        .cast_signed()
                        - 128;
                }
                store(
                    means[0].saturating_narrow(means[1]),
                    &mut self.cells,
                    strides.compute_cell_offset(channel, 0, row) + offset,
                );
            }
        }
    }

    /// Stores the horizontal means of `len` entries of cell row `row` in the pooled channels, and
    /// completes the 2x2 means of the previous row.
    #[inline(always)]
    fn pool_row<S: Simd>(&mut self, simd: S, row: usize, len: usize) {
        let strides = self.strides;
        let cells = &mut self.cells[..];
        let row_stride = strides.compute_cell_offset(0, 0, 1);
        for &(channel, pooled) in &POOLED_CHANNEL_PAIRS[..strides.channel_count / 2] {
            let pooled_offset = strides.compute_cell_offset(pooled - channel, 0, 0);
            let start = strides.compute_cell_offset(channel, 0, row);
            // The row's last cell has no right neighbor, and no feature reads its mean.
            for offset in strides.iterate_vectors(len, S::i8s::LEN) {
                let offset = start + offset;
                let row_mean = average_rounding_up::<S>(
                    load(simd, cells, offset),
                    load(simd, cells, offset + strides.cell),
                );
                store(row_mean, cells, offset + pooled_offset);
                if row > 0 {
                    let above = offset + pooled_offset - row_stride;
                    store(
                        average_rounding_up::<S>(load(simd, cells, above), row_mean),
                        cells,
                        above,
                    );
                }
            }
        }
    }
}

/// Returns the lane-wise mean of `a` and `b`, rounded up.
#[inline(always)]
fn average_rounding_up<S: Simd>(a: S::i8s, b: S::i8s) -> S::i8s {
    (a | b) - ((a ^ b) >> 1)
}

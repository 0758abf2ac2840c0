//! The integral tables that Haar features read, for a tile or for packed windows.

use fearless_simd::{f32x16, i16x32, i32x16, prelude::*, u8x64, u16x32};

use crate::Size;
use crate::features::Layout;
use crate::features::lanes::transpose_pixel_pairs;
use crate::image::integral::{integrate_cells, integrate_pixels};
use crate::simd::{AlignedVec, LANES, allocate_zeros, load, store};

/// The maximum window side in pixels, for which the sum of two pixel rows fits in 16 bits.
pub(super) const MAX_WINDOW_SIDE: usize = 128;

/// Added to each window's variance, so that the gain is finite and no low-contrast window has to be
/// rejected.
const VARIANCE_FLOOR: f32 = 4.0;

/// The gain's numerator, chosen so that a constant window has the gain `i16::MAX`.
const GAIN_SCALE: f32 = 65534.0;

/// The strides of the pixel table and of the 2x2 cell table in one [`Layout`], in entries.
#[derive(Clone, Copy)]
pub(super) struct TableStrides {
    column_pair: usize,
    odd_column: usize,
    row: usize,
    cell_column: usize,
    cell_row: usize,
}

impl TableStrides {
    pub(super) fn new(layout: Layout) -> Self {
        match layout {
            Layout::Tile { pitch, .. } => Self {
                column_pair: 1,
                odd_column: pitch,
                row: 2 * pitch,
                cell_column: 1,
                cell_row: pitch,
            },
            Layout::Packed { window } => Self {
                column_pair: 2 * LANES,
                odd_column: LANES,
                row: LANES * (window.size.width + 1),
                cell_column: LANES,
                cell_row: LANES * (window.size.width / 2 + 1),
            },
        }
    }

    /// Returns the offset of entry `(x, y)` in the pixel table.
    #[inline(always)]
    pub(super) fn compute_pixel_offset(self, x: usize, y: usize) -> usize {
        y * self.row + x / 2 * self.column_pair + x % 2 * self.odd_column
    }

    /// Returns the offset of the entry at `column` and `row` in the cell table.
    #[inline(always)]
    pub(super) fn compute_cell_offset(self, column: usize, row: usize) -> usize {
        row * self.cell_row + column * self.cell_column
    }
}

/// The integral tables of a tile or of packed windows.
pub struct HaarTables {
    window: Size,
    strides: TableStrides,
    /// The wrapping 16-bit integral table, with an entry for every pixel.
    pixel_sums: AlignedVec<u16>,
    /// The 32-bit integral table, with entries at the corners of 2x2 cells.
    cell_sums: AlignedVec<i32>,
    contrast: Contrast,
}

/// The source of each window's normalization gain.
enum Contrast {
    /// For a tile: the integral table of squared pixels, in the layout of `cell_sums`.
    CellSquares(AlignedVec<i32>),
    /// For packed windows: the precomputed gains.
    Gains([i16; LANES]),
}

/// The integral tables of one lane group, starting at its first window, and its gains.
#[derive(Clone, Copy)]
pub struct HaarLanes<'t, S: Simd> {
    pub(super) pixel_sums: &'t [u16],
    pub(super) cell_sums: &'t [i32],
    pub(super) gain: i16x32<S>,
}

impl HaarTables {
    pub(super) fn new(layout: Layout) -> Self {
        let strides = TableStrides::new(layout);
        let (window, rows) = layout.get_window_and_row_count();
        let cells = strides.compute_cell_offset(0, rows / 2 + 1);
        let contrast = match layout {
            Layout::Tile { .. } => Contrast::CellSquares(allocate_zeros(cells)),
            Layout::Packed { .. } => Contrast::Gains([0; LANES]),
        };
        let pixel_sums = allocate_zeros(strides.compute_pixel_offset(0, rows + 1));
        Self {
            window: window.size,
            strides,
            pixel_sums,
            cell_sums: allocate_zeros(cells),
            contrast,
        }
    }

    /// Integrates the top left `size` of the tile `pixels`.
    #[inline(always)]
    pub(super) fn fill_tile<S: Simd>(&mut self, simd: S, pixels: &[u8], size: Size) {
        let Contrast::CellSquares(squares) = &mut self.contrast else {
            unreachable!("fill_tile requires tables with a tile layout")
        };
        let (pitch, column_count) = (self.strides.cell_row, size.width / 2 + 1);
        let pixels = &pixels[..2 * pitch * size.height];
        integrate_pixels(simd, pixels, 2, pitch, column_count, &mut self.pixel_sums);
        integrate_cells(simd, pixels, pitch, column_count, [&mut self.cell_sums, squares]);
    }

    /// Integrates 32 `windows`, one per lane, and computes their gains.
    #[inline(always)]
    pub(super) fn fill_packed<S: Simd>(&mut self, simd: S, windows: &[&[u8]]) {
        let squares = self.integrate_windows(simd, windows);
        let sums = self.integrate_packed_cells(simd);
        self.contrast = Contrast::Gains(compute_gains(simd, sums, squares, self.window).to_array());
    }

    /// Returns the lane group whose first window is at `column` and `row`, with its gains.
    #[inline(always)]
    pub(super) fn get_lanes<S: Simd>(
        &self,
        simd: S,
        column: usize,
        row: usize,
    ) -> HaarLanes<'_, S> {
        let first_cell = self.strides.compute_cell_offset(column, row);
        let cell_sums = &self.cell_sums[first_cell..];
        let gain = match &self.contrast {
            Contrast::Gains(gains) => i16x32::load_array_ref(simd, gains),
            Contrast::CellSquares(squares) => {
                let squares = self.sum_windows(simd, &squares[first_cell..]);
                compute_gains(simd, self.sum_windows(simd, cell_sums), squares, self.window)
            }
        };
        let pixel_sums = &self.pixel_sums[self.strides.compute_pixel_offset(2 * column, 2 * row)..];
        HaarLanes { pixel_sums, cell_sums, gain }
    }

    /// Returns the sum over each of 32 whole windows. `table` has the layout of the cell table and
    /// starts at the first window.
    #[inline(always)]
    fn sum_windows<S: Simd>(&self, simd: S, table: &[i32]) -> [i32x16<S>; 2] {
        let right = self.strides.compute_cell_offset(self.window.width / 2, 0);
        let bottom = self.strides.compute_cell_offset(0, self.window.height / 2);
        let mut totals = [i32x16::splat(simd, 0); 2];
        for (total, offset) in totals.iter_mut().zip([0, LANES / 2]) {
            *total += load::<S, i32x16<S>>(simd, table, offset + bottom + right);
            *total -= load::<S, i32x16<S>>(simd, table, offset + bottom);
            *total -= load::<S, i32x16<S>>(simd, table, offset + right);
            *total += load::<S, i32x16<S>>(simd, table, offset);
        }
        totals
    }

    /// Transposes 32 `windows` into lanes and fills the pixel table. Returns each window's sum of
    /// squared pixels.
    #[inline(always)]
    fn integrate_windows<S: Simd>(&mut self, simd: S, windows: &[&[u8]]) -> [i32x16<S>; 2] {
        let (width, area) = (self.window.width, self.window.area());
        let mut rows = self.pixel_sums.as_chunks_mut::<LANES>().0.chunks_exact_mut(width + 1);
        let mut above = rows.next().expect("the first row holds zeros");
        let zero = u16x32::splat(simd, 0);
        let mut squares = [i32x16::splat(simd, 0); 2];
        // Pixels are transposed in pairs. Those of an incomplete row carry over to the next block,
        // after `LANES` entries of padding for the overlap.
        let mut pairs = [[0; LANES]; MAX_WINDOW_SIDE / 2 + 2 * LANES];
        let mut pair_count = 0;
        for block_start in (0..area).step_by(2 * LANES) {
            // The last block overlaps the previous one, to avoid reading past the windows.
            let start = block_start.min(area - 2 * LANES);
            let overlap = (block_start - start) / 2;
            let block = &mut pairs[LANES + pair_count - overlap..][..LANES];
            transpose_pixel_pairs(
                simd,
                &windows[..LANES],
                start,
                #[inline(always)]
                |pair, first_window, lanes| store(lanes, &mut block[pair], first_window),
            );
            pair_count += LANES - overlap;

            let pairs = &mut pairs[LANES..];
            for (pairs, row) in pairs[..pair_count].chunks_exact(width / 2).zip(&mut rows) {
                let mut total = zero;
                let entries =
                    above[1..].as_chunks::<2>().0.iter().zip(row[1..].as_chunks_mut::<2>().0);
                for (pair, (above, row)) in pairs.iter().zip(entries) {
                    let pair = u16x32::load_array_ref(simd, pair);
                    for (column, pixel) in [pair & 0xff, pair >> 8].into_iter().enumerate() {
                        total += pixel;
                        (u16x32::load_array_ref(simd, &above[column]) + total)
                            .store_array(&mut row[column]);
                    }
                    let (low, high) = pair.bitcast::<u8x64<S>>().widen();
                    for (total, pixels) in squares.iter_mut().zip([low, high]) {
                        *total += pixels.cast_signed().pairwise_dot_product(pixels.cast_signed());
                    }
                }
                above = row;
            }
            let remainder = pair_count % (width / 2);
            pairs.copy_within(pair_count - remainder..pair_count, 0);
            pair_count = remainder;
        }
        squares
    }

    /// Fills the cell table from the pixel table, and returns each window's sum.
    #[inline(always)]
    fn integrate_packed_cells<S: Simd>(&mut self, simd: S) -> [i32x16<S>; 2] {
        let width = self.window.width;
        let pixel_rows = self.pixel_sums.as_chunks::<LANES>().0.chunks_exact(width + 1).step_by(2);
        let mut rows = self.cell_sums.as_chunks_mut::<LANES>().0.chunks_exact_mut(width / 2 + 1);
        let mut above = rows.next().expect("the first row holds zeros");
        for ((top, bottom), row) in pixel_rows.clone().zip(pixel_rows.skip(1)).zip(rows) {
            for column in 1..width / 2 + 1 {
                // Two rows of a window hold at most 256 pixels, so their sum does not wrap.
                let strip = u16x32::load_array_ref(simd, &bottom[2 * column])
                    - u16x32::load_array_ref(simd, &top[2 * column]);
                let (low, high) = strip.widen();
                for (strip, offset) in [(low, 0), (high, LANES / 2)] {
                    let sum =
                        load::<S, i32x16<S>>(simd, &above[column], offset) + strip.cast_signed();
                    store(sum, &mut row[column], offset);
                }
            }
            above = row;
        }
        self.sum_windows(simd, &self.cell_sums)
    }
}

/// Returns the normalization gain of each `window` from its pixel `sums` and its sums of `squares`.
/// Every operation is correctly rounded, so all SIMD levels agree.
#[inline(always)]
fn compute_gains<S: Simd>(
    simd: S,
    sums: [i32x16<S>; 2],
    squares: [i32x16<S>; 2],
    window: Size,
) -> i16x32<S> {
    let inverse_area = 1.0 / window.area() as f32;
    let mut gains = sums;
    for half in 0..2 {
        let mean = sums[half].to_float::<f32x16<S>>() * inverse_area;
        let variance = squares[half].to_float::<f32x16<S>>() * inverse_area - mean * mean;
        let deviation = (variance.max(0.0) + VARIANCE_FLOOR).sqrt();
        gains[half] = (f32x16::splat(simd, GAIN_SCALE) / deviation).to_int();
    }
    gains[0].relaxed_narrow(gains[1])
}

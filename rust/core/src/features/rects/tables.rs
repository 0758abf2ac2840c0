//! The integral tables of rectangle features, and each window's contrast as OpenCV computes it.

use fearless_simd::{prelude::*, u32x16};

use crate::Size;
use crate::features::integral_tables::{IntegralLanes, IntegralTable, RectStrips, TableStrides};
use crate::features::{Layout, Rect};
use crate::image::integral::integrate_row;
use crate::simd::{AlignedVec, LANES, allocate_zeros, load, store};

/// The minimum variance used for normalization. It affects only windows that OpenCV rejects.
const VARIANCE_FLOOR: f64 = 4.0;

/// Returns `window` without its one-pixel border: the area over which OpenCV computes the variance.
pub(crate) fn compute_interior(window: Size) -> Rect {
    Rect { x: 1, y: 1, width: window.width as u8 - 2, height: window.height as u8 - 2 }
}

/// The pixel sums and the sums of squares of a tile or of packed windows.
pub struct RectTables {
    sums: IntegralTable,
    interior: RectStrips,
    /// `1 / (area · standard deviation)` of each window's interior, a row of windows every `pitch`
    /// entries. Each chunk of 32 has its even windows and then its odd ones.
    gains: AlignedVec<f32>,
    pitch: usize,
    /// Scratch for one row of windows: each pixel column's sum of squares, and their prefix sums.
    columns: [AlignedVec<u32>; 2],
}

/// The integral table and the normalization gains of one lane group.
#[derive(Clone, Copy)]
pub struct RectLanes<'t> {
    pub(super) sums: IntegralLanes<'t>,
    pub(super) gains: &'t [f32; LANES],
}

impl RectLanes<'_> {
    /// Returns the gains of one native vector of windows from `first_lane`: the even, then the odd
    /// ones.
    #[inline(always)]
    pub(super) fn load_gains<S: Simd>(&self, simd: S, first_lane: usize) -> [S::f32s; 2] {
        [load(simd, self.gains, first_lane / 2), load(simd, self.gains, (LANES + first_lane) / 2)]
    }

    /// Returns the mask of the first native vector of windows whose gain is at least `min_gain`.
    #[inline(always)]
    pub(crate) fn compare_gains<S: Simd>(&self, simd: S, min_gain: f32) -> u64 {
        (!compare_interleaved::<S>(self.load_gains(simd, 0), min_gain)).to_bitmask()
    }
}

/// Returns the mask of the windows whose value is below `limit`, from the values of the even and of
/// the odd windows.
#[inline(always)]
pub(super) fn compare_interleaved<S: Simd>([even, odd]: [S::f32s; 2], limit: f32) -> S::mask16s {
    let (even, odd) = (even.simd_lt(limit).to_vector(), odd.simd_lt(limit).to_vector());
    S::mask16s::from_vector((even & 0xffff | odd & !0xffff).bitcast())
}

impl RectTables {
    pub(super) fn new(layout: Layout) -> Self {
        let (pitch, rows, columns) = match layout {
            Layout::Tile { stride, pitch, pixel_rows, window } => {
                (pitch, (pixel_rows - window.size.height) / stride + 1, stride * (pitch + LANES))
            }
            Layout::Packed { .. } => (LANES, 1, 0),
        };
        Self {
            sums: IntegralTable::new(layout),
            interior: RectStrips::new(
                compute_interior(layout.window().size),
                false,
                TableStrides::new(layout),
            ),
            gains: allocate_zeros(rows * pitch + LANES / 2),
            pitch,
            columns: [(); 2].map(|()| allocate_zeros(columns)),
        }
    }

    /// Integrates the top left `size` of `pixels`, and computes each window's gain.
    #[inline(always)]
    pub(super) fn fill_tile<S: Simd>(&mut self, simd: S, pixels: &[u8], size: Size) {
        self.sums.fill_tile(simd, pixels, size);
        let Layout::Tile { stride, pitch, window, .. } = self.sums.layout() else {
            unreachable!("fill_tile requires tables with a tile layout")
        };
        let Size { width, height } = window.size;
        let [columns, prefix_sums] = &mut self.columns;
        let columns = &mut columns[..size.width.next_multiple_of(LANES)];
        columns.fill(0);
        let row = |y: usize| &pixels[y * stride * pitch..][..stride * pitch];
        let square = |pixel: u8| u32::from(u16::from(pixel) * u16::from(pixel));
        let zero_row = vec![0; stride * pitch];
        // Update the column sums over a sliding range of rows as high as the interior.
        for y in 1..size.height - 1 {
            let leaving = if y + 1 < height { &zero_row[..] } else { row(y + 2 - height) };
            for ((column, &entering), &leaving) in columns.iter_mut().zip(row(y)).zip(leaving) {
                *column = column.wrapping_add(square(entering)).wrapping_sub(square(leaving));
            }
            let Some(top) = (y + 2).checked_sub(height).filter(|top| top % stride == 0) else {
                continue;
            };
            integrate_row(simd, columns, prefix_sums);
            let (row, column_count) = (top / stride, (size.width - width) / stride + 1);
            for column in (0..column_count).step_by(LANES) {
                let mut squares = [u32x16::splat(simd, 0); 2];
                for (half, squares) in squares.iter_mut().enumerate() {
                    let prefix_sums = &prefix_sums[stride * (column + half * LANES / 2)..];
                    *squares = sum_interior_columns(simd, prefix_sums, width);
                    if stride == 2 {
                        let next = sum_interior_columns(simd, &prefix_sums[LANES / 2..], width);
                        *squares = squares.unzip_low(next);
                    }
                }
                let sums = self.sums.get_lanes(column, row);
                let gains = compute_gains(simd, window.size, &self.interior, sums, squares);
                self.gains[row * pitch + column..][..LANES].copy_from_slice(&gains);
            }
        }
    }

    /// Integrates 32 `windows`, one per lane, and computes their gains.
    #[inline(always)]
    pub(super) fn fill_packed<S: Simd>(&mut self, simd: S, windows: &[&[u8]]) {
        let squares = self.sums.fill_packed(simd, windows);
        let (window, sums) = (self.sums.layout().window().size, self.sums.get_lanes(0, 0));
        let gains = compute_gains(simd, window, &self.interior, sums, squares);
        self.gains[..LANES].copy_from_slice(&gains);
    }

    /// Returns the lane group whose first window is at `column` and `row`.
    #[inline(always)]
    pub(super) fn get_lanes(&self, column: usize, row: usize) -> RectLanes<'_> {
        let start = row * self.pitch + column / LANES * LANES + column % LANES / 2;
        let gains = self.gains[start..].first_chunk().expect("the gains end in padding");
        RectLanes { sums: self.sums.get_lanes(column, row), gains }
    }
}

/// Returns `1 / (area · standard deviation)` of the `interior` of the 32 windows of `lanes`, from its
/// sums of `squares`: the even windows, then the odd ones. Every operation is correctly rounded, so
/// all SIMD levels agree with OpenCV.
#[inline(always)]
fn compute_gains<S: Simd>(
    simd: S,
    window: Size,
    interior: &RectStrips,
    lanes: IntegralLanes,
    [low_squares, high_squares]: [u32x16<S>; 2],
) -> [f32; LANES] {
    let area = f64::from(compute_interior(window).area(false) as u32);
    let (mut sums, mut squares, mut gains) = ([0; LANES], [0; LANES], [0.0; LANES]);
    for first_lane in (0..LANES).step_by(S::u16s::LEN) {
        let [even, odd] = interior.compute_sums(simd, lanes.skip_windows(first_lane));
        store(even, &mut sums, first_lane / 2);
        store(odd, &mut sums, (LANES + first_lane) / 2);
    }
    let (even, odd) = low_squares.deinterleave(high_squares);
    store(even, &mut squares, 0);
    store(odd, &mut squares, LANES / 2);
    for lane in 0..LANES {
        let sum = f64::from(sums[lane]);
        let scaled_variance = area * f64::from(squares[lane]) - sum * sum;
        gains[lane] = (1.0 / scaled_variance.max(VARIANCE_FLOOR * area * area).sqrt()) as f32;
    }
    gains
}

/// Returns the sums over the interior columns of 16 windows of `width` pixels, one pixel apart.
/// `prefix_sums` holds the exclusive prefix sums of the columns.
#[inline(always)]
fn sum_interior_columns<S: Simd>(simd: S, prefix_sums: &[u32], width: usize) -> u32x16<S> {
    load::<S, u32x16<S>>(simd, prefix_sums, width - 1) - load::<S, u32x16<S>>(simd, prefix_sums, 1)
}

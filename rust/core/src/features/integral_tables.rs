//! Wrapping 16-bit integral tables for rectangle sums, on a tile or on packed windows.

use fearless_simd::{prelude::*, u8x32, u16x32, u32x16};
use serde::{Deserialize, Serialize};

use super::Layout;
use super::lanes::interleave_pixels;
use crate::Size;
use crate::image::integral::integrate_pixels;
use crate::offsets::TableOffsets;
use crate::simd::{AlignedVec, LANES, allocate_zeros, load, store};

/// The maximum number of pixels whose sum always fits in 16 bits.
const MAX_NARROW_AREA: usize = 257;

/// A rectangle in a window, in pixels.
///
/// A tilted rectangle has its top corner at `(x, y)`. Its `width` extends down and right, its
/// `height` down and left, and it covers `2 * width * height` pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "[u8; 4]", into = "[u8; 4]")]
pub struct Rect {
    pub x: u8,
    pub y: u8,
    pub width: u8,
    pub height: u8,
}

impl From<[u8; 4]> for Rect {
    fn from([x, y, width, height]: [u8; 4]) -> Self {
        Self { x, y, width, height }
    }
}

impl From<Rect> for [u8; 4] {
    fn from(Rect { x, y, width, height }: Rect) -> Self {
        [x, y, width, height]
    }
}

impl Rect {
    /// Returns the number of pixels that the rectangle covers.
    pub(crate) fn area(self, tilted: bool) -> usize {
        (usize::from(self.width) * usize::from(self.height)) << u8::from(tilted)
    }

    /// Returns whether the rectangle is nonempty and all its corners lie within `window`.
    pub(super) fn fits_window(self, tilted: bool, window: Size) -> bool {
        let (x_range, y_range) = (0..=window.width as isize, 0..=window.height as isize);
        self.area(tilted) > 0
            && self
                .compute_corners(tilted)
                .iter()
                .all(|(x, y)| x_range.contains(x) && y_range.contains(y))
    }

    /// Returns the `(x, y)` corners `[a, b, c, d]`, whose table entries give the sum
    /// `a - b - c + d`.
    pub(super) fn compute_corners(self, tilted: bool) -> [(isize, isize); 4] {
        let [x, y, w, h] = [self.x, self.y, self.width, self.height].map(isize::from);
        if tilted {
            [(x, y), (x + w, y + w), (x - h, y + h), (x + w - h, y + w + h)]
        } else {
            [(x, y), (x + w, y), (x, y + h), (x + w, y + h)]
        }
    }
}

/// The strides of an integral table in one [`Layout`], in entries.
#[derive(Clone, Copy, Debug)]
pub(super) struct TableStrides {
    column_pair: usize,
    odd_column: usize,
    row: usize,
    /// The offset of the tilted table from the upright table.
    tilted: usize,
}

impl TableStrides {
    pub fn new(layout: Layout) -> Self {
        let (window, rows) = layout.get_window_and_row_count();
        let (column_pair, odd_column, row) = match layout {
            Layout::Tile { stride: 1, pitch, .. } => (2, 1, pitch),
            Layout::Tile { pitch, .. } => (1, pitch, 2 * pitch),
            Layout::Packed { .. } => (2 * LANES, LANES, LANES * (window.size.width + 1)),
        };
        // One padding row absorbs vector accesses past the last row.
        Self { column_pair, odd_column, row, tilted: (rows + 2) * row }
    }

    /// Returns the offset of entry `(x, y)` of a lane group's first window.
    #[inline(always)]
    pub fn compute_pixel_offset(self, x: usize, y: usize) -> usize {
        y * self.row + x / 2 * self.column_pair + x % 2 * self.odd_column
    }

    /// Returns the offset of corner `(x, y)` in the upright table or, if `tilted`, in the tilted
    /// one.
    pub fn compute_corner_offset(self, (x, y): (isize, isize), tilted: bool) -> u32 {
        (self.compute_pixel_offset(x as usize, y as usize) + if tilted { self.tilted } else { 0 })
            as u32
    }
}

/// The upright integral table, followed by the tilted one if the window allows tilted rectangles.
pub struct IntegralTable {
    layout: Layout,
    strides: TableStrides,
    entries: AlignedVec<u16>,
}

impl IntegralTable {
    pub(super) fn new(layout: Layout) -> Self {
        let (strides, table_count) =
            (TableStrides::new(layout), 1 + usize::from(layout.window().tilted));
        Self { layout, strides, entries: allocate_zeros(table_count * strides.tilted) }
    }

    pub(super) fn layout(&self) -> Layout {
        self.layout
    }

    /// Integrates the top left `size` of the tile `pixels`.
    #[inline(always)]
    pub(super) fn fill_tile<S: Simd>(&mut self, simd: S, pixels: &[u8], size: Size) {
        let Layout::Tile { stride, pitch, window, .. } = self.layout else {
            unreachable!("fill_tile requires tables with a tile layout")
        };
        let (pixels, column_count) =
            (&pixels[..stride * pitch * size.height], size.width / stride + 1);
        integrate_pixels(simd, pixels, stride, pitch, column_count, &mut self.entries);
        if window.tilted {
            // Right to left: the last vector of the even columns may run into the odd ones.
            let starts = (1..size.width).step_by(stride * LANES).rev();
            self.fill_tilted(simd, size.height, starts.flat_map(|x| (x..x + stride).rev()));
        }
    }

    /// Integrates 32 `windows`, one per lane. Returns each window's sum of squared pixels,
    /// excluding a one-pixel border, which adds little cost to this pass.
    #[inline(always)]
    pub(super) fn fill_packed<S: Simd>(&mut self, simd: S, windows: &[&[u8]]) -> [u32x16<S>; 2] {
        let window = self.layout.window();
        let Size { width, height } = window.size;
        let pixels = interleave_pixels(simd, windows, width * height);
        let mut rows = self.entries.as_chunks_mut::<LANES>().0.chunks_exact_mut(width + 1);
        let mut above = rows.next().expect("the first row holds zeros");
        let mut squares = SquareSums::new(simd);
        for (y, (pixels, row)) in pixels.chunks_exact(width).zip(rows).take(height).enumerate() {
            let (mut row_sum, mut with_row) = (u16x32::splat(simd, 0), squares);
            for ((pixel, above), entry) in pixels.iter().zip(&above[1..]).zip(&mut row[1..]) {
                let pixel = load_widened(simd, pixel);
                row_sum += pixel;
                (u16x32::load_array_ref(simd, above) + row_sum).store_array(entry);
                with_row.add_pixels(pixel);
            }
            if 0 < y && y < height - 1 {
                let mut border = SquareSums::new(simd);
                border.add_pixels(load_widened(simd, &pixels[0]));
                border.add_pixels(load_widened(simd, &pixels[width - 1]));
                squares = SquareSums {
                    pairs: with_row.pairs - border.pairs,
                    odd: with_row.odd - border.odd,
                };
            }
            above = row;
        }
        if window.tilted {
            self.fill_tilted(simd, height, 1..width);
        }
        (squares.pairs - (squares.odd << 16)).interleave(squares.odd).into()
    }

    /// Fills `columns` of the tilted table from the upright table, for `height` pixel rows.
    ///
    /// Each entry is chosen so that the two-pixel tilted rectangle that ends at it has the correct
    /// sum. Larger rectangles are sums of those, so the values at the table's edges do not matter.
    #[inline(always)]
    fn fill_tilted<S: Simd>(
        &mut self,
        simd: S,
        height: usize,
        columns: impl Iterator<Item = usize> + Clone,
    ) {
        let strides = self.strides;
        let (upright, tilted) = self.entries.split_at_mut(strides.tilted);
        for y in 2..height + 1 {
            for x in columns.clone() {
                let mut sum = u16x32::splat(simd, 0);
                for (table, plus, minus) in [
                    (&*upright, (x, y), (x - 1, y)),
                    (&*upright, (x - 1, y - 2), (x, y - 2)),
                    (&*tilted, (x - 1, y - 1), (x, y - 2)),
                ] {
                    sum += load::<S, u16x32<S>>(
                        simd,
                        table,
                        strides.compute_pixel_offset(plus.0, plus.1),
                    );
                    sum -= load::<S, u16x32<S>>(
                        simd,
                        table,
                        strides.compute_pixel_offset(minus.0, minus.1),
                    );
                }
                sum +=
                    load::<S, u16x32<S>>(simd, tilted, strides.compute_pixel_offset(x + 1, y - 1));
                store(sum, tilted, strides.compute_pixel_offset(x, y));
            }
        }
    }

    /// Returns the lane group whose first window is at `column` and `row` of the window grid.
    #[inline(always)]
    pub(super) fn get_lanes(&self, column: usize, row: usize) -> IntegralLanes<'_> {
        let start = match self.layout {
            Layout::Tile { stride, .. } => stride * row * self.strides.row + column,
            Layout::Packed { .. } => column,
        };
        IntegralLanes { table: &self.entries, start: start as u32 }
    }
}

/// Loads 32 `pixels` and zero-extends them to 16 bits.
#[inline(always)]
fn load_widened<S: Simd>(simd: S, pixels: &[u8; LANES]) -> u16x32<S> {
    let (low, high) = u8x32::load_array_ref(simd, pixels).widen();
    low.combine(high)
}

/// Accumulates the sums of squares of 32 lanes.
///
/// `pairs` sums each two adjacent 16-bit squares as one wrapping 32-bit integer, and `odd` sums the
/// odd lanes alone. The even lanes' sums are `pairs - (odd << 16)`.
#[derive(Clone, Copy)]
struct SquareSums<S: Simd> {
    pairs: u32x16<S>,
    odd: u32x16<S>,
}

impl<S: Simd> SquareSums<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        Self { pairs: u32x16::splat(simd, 0), odd: u32x16::splat(simd, 0) }
    }

    /// Adds the square of each lane of `pixels`.
    #[inline(always)]
    fn add_pixels(&mut self, pixels: u16x32<S>) {
        let pairs: u32x16<S> = (pixels * pixels).bitcast();
        (self.pairs, self.odd) = (self.pairs + pairs, self.odd + (pairs >> 16));
    }
}

/// An integral table and the offset of one lane group in it.
#[derive(Clone, Copy)]
pub struct IntegralLanes<'t> {
    pub(super) table: &'t [u16],
    pub(super) start: u32,
}

impl IntegralLanes<'_> {
    /// Returns the lane group that starts `count` windows later.
    #[inline(always)]
    pub(super) fn skip_windows(self, count: usize) -> Self {
        Self { start: self.start + count as u32, ..self }
    }
}

/// A rectangle of any size, divided into strips whose sums each fit in 16 bits.
#[derive(Clone, Debug)]
pub struct RectStrips {
    /// The offsets of the two endpoints of the first strip's near edge.
    first_edge: TableOffsets<2>,
    /// The offsets of the two endpoints of each strip's far edge.
    strip_edges: Box<[TableOffsets<2>]>,
}

impl RectStrips {
    /// Divides `rect` along its longer side, and resolves the strips' corners with `strides`.
    pub(super) fn new(rect: Rect, tilted: bool, strides: TableStrides) -> Self {
        let [start, mut short_end, mut long_end, _] = rect.compute_corners(tilted);
        let (mut short_side, mut long_side) = (usize::from(rect.width), usize::from(rect.height));
        if short_side > long_side {
            (short_end, long_end, short_side, long_side) =
                (long_end, short_end, long_side, short_side);
        }
        let (dx, dy) = ((long_end.0 - start.0).signum(), (long_end.1 - start.1).signum());
        let edge = |distance: usize| {
            let translate = |(x, y)| (x + distance as isize * dx, y + distance as isize * dy);
            TableOffsets::new(
                [start, short_end].map(|end| strides.compute_corner_offset(translate(end), tilted)),
            )
        };
        let strip_length = MAX_NARROW_AREA / (short_side << u8::from(tilted));
        let strip_edges = (0..long_side)
            .step_by(strip_length)
            .map(|distance| edge(long_side.min(distance + strip_length)))
            .collect();
        Self { first_edge: edge(0), strip_edges }
    }

    /// Returns the rectangle's pixel sum in one native vector of windows: the even, then the odd ones.
    #[inline(always)]
    pub(super) fn compute_sums<S: Simd>(
        &self,
        simd: S,
        IntegralLanes { table, start: group_offset }: IntegralLanes,
    ) -> [S::i32s; 2] {
        let [start, end] = self.first_edge.load_vectors(simd, table, group_offset);
        let (mut sums, mut previous) = ([S::i32s::splat(simd, 0); 2], end - start);
        for edge in &self.strip_edges {
            let [start, end] = edge.load_vectors(simd, table, group_offset);
            let pairs: S::u32s = (end - start - previous).bitcast();
            sums =
                [sums[0] + (pairs & 0xffff).cast_signed(), sums[1] + (pairs >> 16).cast_signed()];
            previous = end - start;
        }
        sums
    }
}

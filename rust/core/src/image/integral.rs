//! Integral tables: entry `(x, y)` sums the pixels left of `x` and above `y`.
//!
//! All tables use wrapping arithmetic. A rectangle's sum, or a signed combination of several, is
//! still exact if the true result fits the entry type. 16-bit entries double the windows per
//! vector.
//!
//! Pixel rows are `stride * pitch` bytes apart, and `pitch` is a multiple of 64. The first table
//! row must hold zeros. In every later row, the entries of the first `column_count` columns,
//! `stride` pixels apart, are filled.

use fearless_simd::prelude::*;

use crate::simd::{compute_prefix_sum, load, store};

/// The running sum of one row, broadcast to all lanes.
struct RunningSum<V>(V);

impl<V> RunningSum<V> {
    /// Returns the row's exclusive prefix sum at each lane of `values`, and adds `values` to the
    /// running sum.
    #[inline(always)]
    fn scan_exclusive<S: Simd>(&mut self, simd: S, values: V) -> V
    where
        V: SimdInt<S>,
    {
        let inclusive = compute_prefix_sum(values);
        let exclusive = self.0 + inclusive - values;
        self.0 += V::splat(simd, inclusive[V::LEN - 1]);
        exclusive
    }
}

/// Stores the vector of `above` at `offset`, plus `values`, in `row` at the same offset.
#[inline(always)]
fn add_to_above<S: Simd, V: SimdInt<S>>(
    simd: S,
    above: &[V::Element],
    row: &mut [V::Element],
    offset: usize,
    values: V,
) {
    store(load::<S, V>(simd, above, offset) + values, row, offset);
}

/// Writes the exclusive prefix sums of `values` to `sums`.
#[inline(always)]
pub fn integrate_row<S: Simd>(simd: S, values: &[u32], sums: &mut [u32]) {
    let mut total = RunningSum(S::u32s::splat(simd, 0));
    for x in (0..values.len()).step_by(S::u32s::LEN) {
        store(total.scan_exclusive(simd, load(simd, values, x)), sums, x);
    }
}

/// Fills `sums` with the 16-bit integral table of `pixels`. At a `stride` of 2, a row holds its
/// `pitch` even columns and then its odd columns, so that adjacent windows read adjacent entries.
#[inline(always)]
pub fn integrate_pixels<S: Simd>(
    simd: S,
    pixels: &[u8],
    stride: usize,
    pitch: usize,
    column_count: usize,
    sums: &mut [u16],
) {
    let len = stride * pitch;
    for (y, pixels) in pixels.chunks_exact(len).enumerate() {
        let (above, row) = sums[y * len..][..2 * len].split_at_mut(len);
        let mut total = RunningSum(S::u16s::splat(simd, 0));
        for x in (0..stride * column_count).step_by(S::u8s::LEN) {
            let pairs: S::u16s = load::<S, S::u8s>(simd, pixels, x).bitcast();
            let (even, odd) = (pairs & 0xff, pairs >> 8);
            let exclusive = total.scan_exclusive(simd, even + odd);
            let ((first, second), offset, gap) = match stride {
                1 => (exclusive.interleave(exclusive + even), x, S::u16s::LEN),
                _ => ((exclusive, exclusive + even), x / 2, pitch),
            };
            add_to_above(simd, above, row, offset, first);
            add_to_above(simd, above, row, offset + gap, second);
        }
    }
}

/// Fills the 32-bit integral tables of `pixels` and of their squares, at every second row and
/// column. Requires a stride of 2; table rows are `pitch` entries apart.
#[inline(always)]
pub fn integrate_cells<S: Simd>(
    simd: S,
    pixels: &[u8],
    pitch: usize,
    column_count: usize,
    [sums, squares]: [&mut [i32]; 2],
) {
    for (y, pixels) in pixels.chunks_exact(4 * pitch).enumerate() {
        let (sums_above, sums) = sums[y * pitch..][..2 * pitch].split_at_mut(pitch);
        let (squares_above, squares) = squares[y * pitch..][..2 * pitch].split_at_mut(pitch);
        let mut sum_total = RunningSum(S::i32s::splat(simd, 0));
        let mut square_total = RunningSum(S::i32s::splat(simd, 0));
        for x in (0..column_count).step_by(S::u16s::LEN) {
            let top = load::<S, S::u8s>(simd, pixels, 2 * x).widen();
            let bottom = load::<S, S::u8s>(simd, pixels, 2 * (pitch + x)).widen();
            for (offset, top, bottom) in [(x, top.0, bottom.0), (x + S::i32s::LEN, top.1, bottom.1)]
            {
                let (top, bottom) = (top.cast_signed(), bottom.cast_signed());
                let sum = (top + bottom).pairwise_widening_add();
                let square = top.pairwise_dot_product(top) + bottom.pairwise_dot_product(bottom);
                add_to_above(simd, sums_above, sums, offset, sum_total.scan_exclusive(simd, sum));
                add_to_above(
                    simd,
                    squares_above,
                    squares,
                    offset,
                    square_total.scan_exclusive(simd, square),
                );
            }
        }
    }
}

//! The luma and the gradient histogram of each cell, before normalization.

use fearless_simd::prelude::*;

use super::planes::TableStrides;
use crate::simd::{load, store};

/// The number of channels before normalization: luma, magnitude and six orientations.
pub(super) const RAW_CHANNEL_COUNT: usize = 8;

/// Writes `len` entries of each raw channel of one cell row to `raw`, skipping the first cell.
/// `pixels` starts one pixel row above the cells.
#[inline(always)]
pub(super) fn compute_raw_channels<S: Simd>(
    simd: S,
    pixels: &[u8],
    strides: TableStrides,
    len: usize,
    raw: &mut [u16],
) {
    let pitch = raw.len() / RAW_CHANNEL_COUNT;
    for offset in strides.iterate_vectors(len, S::u16s::LEN) {
        // The cell's four pixels and the eight that share an edge with them.
        let mut patch = [[S::i16s::splat(simd, 0); 4]; 4];
        for (y, patch) in patch.iter_mut().enumerate() {
            let row =
                &pixels[2 * (y * strides.pixel_row + offset)..][..4 * strides.cell + S::u8s::LEN];
            for x in if y == 0 || y == 3 { 1..3_usize } else { 0..4 } {
                let pairs: S::u16s =
                    load::<S, S::u8s>(simd, row, 2 * x.div_ceil(2) * strides.cell).bitcast();
                patch[x] = if x % 2 == 1 { pairs & 0xff } else { pairs >> 8 }.cast_signed();
            }
        }
        let mut gradients = GradientSums::<S>([S::i16s::splat(simd, 0); 6]);
        for (x, y) in [(1, 1), (2, 1), (1, 2), (2, 2)] {
            gradients
                .add_gradient(patch[y][x + 1] - patch[y][x - 1], patch[y + 1][x] - patch[y - 1][x]);
        }
        let luma = (patch[1][1] + patch[1][2] + patch[2][1] + patch[2][2]) >> 2;
        store(luma.cast_unsigned(), raw, offset);
        for (channel, sum) in (1..).zip(gradients.compute_orientation_bins()) {
            store(sum.cast_unsigned(), raw, channel * pitch + offset);
        }
    }
}

/// Six sums of gradient magnitude, from whose differences the orientation bins follow.
///
/// Three comparisons classify a gradient: `steep` is `|dy| > |dx|`; `diagonal` means that the
/// smaller component is at least a quarter of the larger; `opposite` means that their signs differ.
/// The sums are over all, steep, diagonal, diagonal steep, diagonal opposite, and diagonal opposite
/// steep gradients.
struct GradientSums<S: Simd>([S::i16s; 6]);

impl<S: Simd> GradientSums<S> {
    /// Adds one pixel's gradient `(dx, dy)`, with the magnitude approximated as `max + min / 2`.
    #[inline(always)]
    fn add_gradient(&mut self, dx: S::i16s, dy: S::i16s) {
        let (larger, smaller) = (dx.abs().max(dy.abs()), dx.abs().min(dy.abs()));
        let magnitude = larger + (smaller >> 1);
        let zero = S::i16s::splat(dx.token(), 0);
        let (steep, opposite) = (dy.abs().simd_gt(dx.abs()), (dx ^ dy).simd_lt(zero));
        let diagonal = (smaller << 2).simd_ge(larger).select(magnitude, zero);
        let diagonal_opposite = opposite.select(diagonal, zero);
        let terms = [
            magnitude,
            steep.select(magnitude, zero),
            diagonal,
            steep.select(diagonal, zero),
            diagonal_opposite,
            steep.select(diagonal_opposite, zero),
        ];
        for (sum, term) in self.0.iter_mut().zip(terms) {
            *sum += term;
        }
    }

    /// Returns the total magnitude, then its parts in the bins centered on 0°, 30°, ..., 150°.
    #[inline(always)]
    fn compute_orientation_bins(self) -> [S::i16s; 7] {
        let [all, steep, diagonal, diagonal_steep, opposite, opposite_steep] = self.0;
        let (diagonal_shallow, opposite_shallow) =
            (diagonal - diagonal_steep, opposite - opposite_steep);
        [
            all,
            all - steep - diagonal_shallow,
            diagonal_shallow - opposite_shallow,
            diagonal_steep - opposite_steep,
            steep - diagonal_steep,
            opposite_steep,
            opposite_shallow,
        ]
    }
}

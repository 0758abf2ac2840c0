//! The 8-bit and 16-bit feature value types, and the transposition of windows into lanes.

use fearless_simd::{SimdElement, i16x32, i32x16, prelude::*};

use crate::simd::{
    AlignedVec, LANES, allocate_zeros, count_shuffle_lanes, interleave_shuffle_lanes, pack_pair,
    transpose_vectors,
};

/// The maximum number of windows in a lane group.
pub const MAX_LANES: usize = 2 * LANES;

/// Packing may read this many bytes past a window.
pub(crate) const PACKING_PADDING: usize = 2 * LANES;

/// The type of a family's values, thresholds and leaves.
pub trait LaneValue: SimdElement + Send + Sync + TryFrom<i16> {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
    /// The 16-bit sums of all lanes of a `Vector`, or of half of them.
    type Sums<S: Simd>: SimdInt<S, Element = i16>;

    /// Returns the lanes of `vector` as `i16`. For 16-bit lanes, only the first result is needed.
    fn widen_to_i16<S: Simd>(vector: Self::Vector<S>) -> [Self::Sums<S>; 2];

    /// Returns the value repeated to fill a word. AVX2 broadcasts a word with one load, but needs a
    /// shuffle for narrower values.
    fn repeat_in_word(self) -> i32;

    /// Returns the vector of the value that `word` repeats.
    fn broadcast_word<S: Simd>(simd: S, word: i32) -> Self::Vector<S>;
}

/// 32 lanes at every level: with AVX2, two registers share a Haar feature's offsets and branches,
/// which cost as much as its loads.
impl LaneValue for i16 {
    type Vector<S: Simd> = i16x32<S>;
    type Sums<S: Simd> = i16x32<S>;

    #[inline(always)]
    fn widen_to_i16<S: Simd>(vector: i16x32<S>) -> [i16x32<S>; 2] {
        [vector; 2]
    }

    fn repeat_in_word(self) -> i32 {
        pack_pair(self, self)
    }

    #[inline(always)]
    fn broadcast_word<S: Simd>(simd: S, word: i32) -> i16x32<S> {
        i32x16::splat(simd, word).bitcast()
    }
}

/// One native vector: a narrower lane group keeps fewer rejected windows.
impl LaneValue for i8 {
    type Vector<S: Simd> = S::i8s;
    type Sums<S: Simd> = S::i16s;

    #[inline(always)]
    fn widen_to_i16<S: Simd>(vector: S::i8s) -> [S::i16s; 2] {
        vector.widen().into()
    }

    fn repeat_in_word(self) -> i32 {
        i32::from_ne_bytes([self.cast_unsigned(); 4])
    }

    #[inline(always)]
    fn broadcast_word<S: Simd>(simd: S, word: i32) -> S::i8s {
        S::i32s::splat(simd, word).bitcast()
    }
}

/// Transposes the 32 pixel pairs from byte `start` of each of `windows`. `on_pairs` receives the
/// index of a pair, the index of a window, and that pair of one native vector of windows from there.
#[inline(always)]
pub(super) fn transpose_pixel_pairs<S: Simd>(
    simd: S,
    windows: &[&[u8]],
    start: usize,
    mut on_pairs: impl FnMut(usize, usize, S::u16s),
) {
    let (lane_count, side) = (S::u16s::LEN, count_shuffle_lanes(simd));
    for (part, windows) in windows.chunks_exact(lane_count).enumerate() {
        let mut pixels = [&[0; 2 * LANES]; LANES];
        for (pixels, window) in pixels.iter_mut().zip(&windows[..lane_count]) {
            *pixels = window[start..].first_chunk().expect("windows end in padding");
        }
        for first_pair in (0..LANES).step_by(side) {
            transpose_vectors::<S, S::u16s>(
                side,
                #[inline(always)]
                |row| {
                    let mut bytes = S::u8s::splat(simd, 0);
                    for (index, block) in bytes.as_mut_slice().chunks_mut(2 * side).enumerate() {
                        block.copy_from_slice(
                            &pixels[index * side + row][2 * first_pair..][..2 * side],
                        );
                    }
                    bytes.bitcast()
                },
                #[inline(always)]
                |a, b| interleave_shuffle_lanes(simd, a, b),
                #[inline(always)]
                |pair, pairs| on_pairs(first_pair + pair, part * lane_count, pairs),
            );
        }
    }
}

/// Returns the first `pixel_count` pixels of 32 `windows`, rounded up to a multiple of 64. Lane `i`
/// of entry `j` is pixel `j` of window `i`.
#[inline(always)]
pub(super) fn interleave_pixels<S: Simd>(
    simd: S,
    windows: &[&[u8]],
    pixel_count: usize,
) -> AlignedVec<[u8; LANES]> {
    let mut pixels = allocate_zeros::<[u8; LANES]>(pixel_count.next_multiple_of(2 * LANES));
    for (index, block) in pixels.as_chunks_mut::<{ 2 * LANES }>().0.iter_mut().enumerate() {
        transpose_pixel_pairs(
            simd,
            &windows[..LANES],
            index * 2 * LANES,
            #[inline(always)]
            |pair, first_window, pairs| {
                let bytes = (pairs & 0xff).relaxed_narrow(pairs >> 8);
                for (parity, half) in bytes.as_slice().chunks_exact(S::u16s::LEN).enumerate() {
                    block[2 * pair + parity][first_window..][..half.len()].copy_from_slice(half);
                }
            },
        );
    }
    pixels
}

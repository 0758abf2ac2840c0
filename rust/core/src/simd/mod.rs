//! The selection of the SIMD level, and the few vector operations that `fearless_simd` lacks.
//!
//! Kernels are generic over [`Simd`] and marked `#[inline(always)]`, so that each `dispatch!`
//! compiles them once per level. Dispatch inside a worker, never around one.

#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod avx2;

use std::sync::LazyLock;

use aligned_vec::{AVec, ConstAlign};
pub use fearless_simd::Level;
use fearless_simd::{f32x16, prelude::*, u8x16, u32x16};

use crate::offsets::TableOffsets;
use crate::{Error, Result};

/// The number of 16-bit values in one AVX-512 vector, or in several narrower ones.
pub const LANES: usize = 32;

/// Returns the levels that this processor supports with their `CASCADO_SIMD` names, widest first.
pub fn list_available_levels() -> Vec<(&'static str, Level)> {
    let widest = Level::new();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let levels = [
        ("avx512", widest.as_avx512().map(Level::Avx512)),
        ("avx2", widest.as_avx2().map(Level::Avx2)),
        ("sse4.2", widest.as_sse4_2().map(Level::Sse4_2)),
        ("sse2", widest.as_sse2().map(Level::Sse2)),
    ];
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    let levels = [(if cfg!(target_arch = "aarch64") { "neon" } else { "portable" }, Some(widest))];
    levels.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
}

/// Returns the name and the widest level that the processor and `CASCADO_SIMD` allow. Fails if that
/// variable has an unknown value.
pub fn get_default_level() -> Result<(&'static str, Level)> {
    const LEVEL_NAMES: [&str; 6] = ["avx512", "avx2", "sse4.2", "sse2", "neon", "portable"];
    static DEFAULT_LEVEL: LazyLock<std::result::Result<(&str, Level), String>> =
        LazyLock::new(|| {
            let max_level_name = std::env::var("CASCADO_SIMD").unwrap_or_default().to_lowercase();
            if !max_level_name.is_empty() && !LEVEL_NAMES.contains(&max_level_name.as_str()) {
                return Err(format!(
                    "CASCADO_SIMD is {max_level_name:?}; expected one of {}",
                    LEVEL_NAMES.join(", ")
                ));
            }
            let levels = list_available_levels();
            Ok(*levels.iter().find(|(name, _)| *name == max_level_name).unwrap_or(&levels[0]))
        });
    DEFAULT_LEVEL.clone().map_err(Error::Input)
}

/// A buffer aligned to a cache line, so that full-vector loads do not straddle two lines.
pub(crate) type AlignedVec<T> = AVec<T, ConstAlign<64>>;

/// Returns an aligned buffer of `len` zeros.
pub(crate) fn allocate_zeros<T: Copy + Default>(len: usize) -> AlignedVec<T> {
    let mut buffer = AlignedVec::with_capacity(64, len);
    buffer.resize(len, T::default());
    buffer
}

/// Returns the vector that starts at `values[offset]`.
#[inline(always)]
pub(crate) fn load<S: Simd, V: SimdBase<S>>(simd: S, values: &[V::Element], offset: usize) -> V {
    V::from_slice(simd, &values[offset..offset + V::LEN])
}

/// Writes `vector` to `values`, starting at `offset`.
#[inline(always)]
pub(crate) fn store<S: Simd, V: SimdBase<S>>(vector: V, values: &mut [V::Element], offset: usize) {
    vector.store_slice(&mut values[offset..offset + V::LEN]);
}

/// Writes the first lanes of `vector` to the start of `values`, as many as fit.
#[inline(always)]
pub(crate) fn store_prefix<S: Simd, V: SimdBase<S>>(vector: V, values: &mut [V::Element]) {
    if values.len() >= V::LEN {
        store(vector, values, 0);
    } else {
        values.copy_from_slice(&vector.as_slice()[..values.len()]);
    }
}

/// Returns the indices of the set bits of `bits`, in ascending order.
#[inline(always)]
pub(crate) fn iterate_set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// Packs two adjacent lanes into one word, as the pairwise dot product reads them.
#[inline(always)]
pub(crate) fn pack_pair(even: i16, odd: i16) -> i32 {
    i32::from(even.cast_unsigned()) | i32::from(odd) << 16
}

/// Returns the upper 16 bits of each product `a * b`. Compiles to one instruction per register.
#[inline(always)]
pub(crate) fn multiply_high<S: Simd, V: SimdInt<S, Element = i16>>(mut a: V, b: V) -> V {
    for (a, &b) in a.as_mut_slice().iter_mut().zip(b.as_slice()) {
        *a = ((i32::from(*a) * i32::from(b)) >> 16) as i16;
    }
    a
}

/// Returns `Σ (byte - 128) · weight` over each pair of `bytes`. A lane of `weights` holds the two
/// byte weights of its pair, whose sum must be at most 256.
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86", target_arch = "x86_64")), expect(unused_variables))]
pub(crate) fn dot_byte_pairs<S: Simd>(simd: S, bytes: S::u8s, weights: S::u16s) -> S::i16s {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Level::Avx2(avx2) = simd.level() {
        return avx2::dot_byte_pairs::<S, _, _, _>(avx2, weights, bytes ^ 0x80);
    }
    let (pairs, even, odd) = (bytes.bitcast::<S::u16s>(), weights & 0xff, weights >> 8);
    ((pairs & 0xff) * even + (pairs >> 8) * odd - ((even + odd) << 7)).cast_signed()
}

/// Returns the wrapping sum of lanes `0..=i` in each lane `i`. `vector` has at most 32 lanes.
#[inline(always)]
pub(crate) fn compute_prefix_sum<S: Simd, V: SimdInt<S>>(mut vector: V) -> V {
    let zero = V::Element::default();
    vector += vector.shift_elements_right::<1>(zero);
    vector += vector.shift_elements_right::<2>(zero);
    vector += vector.shift_elements_right::<4>(zero);
    vector += vector.shift_elements_right::<8>(zero);
    vector + vector.shift_elements_right::<16>(zero)
}

/// Returns the number of 16-bit lanes across which the level of `simd` shuffles in one instruction.
#[inline(always)]
pub(crate) fn count_shuffle_lanes<S: Simd>(_: S) -> usize {
    if S::u16s::LEN == 16 { 8 } else { S::u16s::LEN }
}

/// Returns two vectors of `table`, whose blocks of [`count_shuffle_lanes`] start at the first two and
/// at the last two of `starts`. A vector of one block ignores the second start.
#[inline(always)]
pub(crate) fn load_shuffle_blocks<S: Simd>(
    simd: S,
    starts: &TableOffsets<4>,
    table: &[u8],
) -> [S::u8s; 2] {
    if count_shuffle_lanes(simd) == S::u16s::LEN {
        let load_vector = starts.bind_table::<S, S::u8s>(simd, table);
        return [load_vector(0), load_vector(2)];
    }
    let load_block = starts.bind_table::<S, u8x16<S>>(simd, table);
    let (first, second) =
        (load_block(0).combine(load_block(1)), load_block(2).combine(load_block(3)));
    [S::u8s::from_slice(simd, first.as_slice()), S::u8s::from_slice(simd, second.as_slice())]
}

/// Returns byte `indices[i]` of its block of [`count_shuffle_lanes`] in each byte `i`.
#[inline(always)]
pub(crate) fn shuffle_bytes<S: Simd>(simd: S, bytes: S::u8s, indices: S::u8s) -> S::u8s {
    match count_shuffle_lanes(simd) {
        8 => bytes.swizzle_dyn_within_blocks(indices),
        _ => bytes.swizzle_dyn(indices),
    }
}

/// Interleaves `a` and `b` within each block of [`count_shuffle_lanes`] lanes.
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86", target_arch = "x86_64")), expect(unused_variables))]
pub(crate) fn interleave_shuffle_lanes<S: Simd>(
    simd: S,
    a: S::u16s,
    b: S::u16s,
) -> (S::u16s, S::u16s) {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Level::Avx2(avx2) = simd.level() {
        return (
            avx2::unpack_low_words::<S, _, _, _>(avx2, a, b),
            avx2::unpack_high_words::<S, _, _, _>(avx2, a, b),
        );
    }
    a.interleave(b)
}

/// Transposes square matrices of `side` rows, at most 32, by perfect shuffles. `get_row` returns the
/// row at an index, `interleave` shuffles two rows within blocks of `side` lanes, and `on_column`
/// receives each column with its index.
#[inline(always)]
pub(crate) fn transpose_vectors<S: Simd, V: SimdBase<S>>(
    side: usize,
    get_row: impl Fn(usize) -> V,
    interleave: impl Fn(V, V) -> (V, V),
    mut on_column: impl FnMut(usize, V),
) {
    /// Applies one perfect shuffle, unless `side` is less than `min_side`.
    #[inline(always)]
    fn shuffle_rows<V: Copy>(
        rows: [V; LANES],
        side: usize,
        min_side: usize,
        interleave: &impl Fn(V, V) -> (V, V),
    ) -> [V; LANES] {
        let mut shuffled = rows;
        for row in 0..if side >= min_side { side / 2 } else { 0 } {
            (shuffled[2 * row], shuffled[2 * row + 1]) =
                interleave(rows[row], rows[row + side / 2]);
        }
        shuffled
    }
    let mut rows = [get_row(0); LANES];
    for (index, row) in rows[..side].iter_mut().enumerate() {
        *row = get_row(index);
    }
    let rows = shuffle_rows(rows, side, 2, &interleave);
    let rows = shuffle_rows(rows, side, 4, &interleave);
    let rows = shuffle_rows(rows, side, 8, &interleave);
    let rows = shuffle_rows(rows, side, 16, &interleave);
    let columns = shuffle_rows(rows, side, 32, &interleave);
    for (index, &column) in columns[..side].iter().enumerate() {
        on_column(index, column);
    }
}

/// Returns lane `indices[i]` of `values` in each lane `i`. `indices` should be constant.
#[inline(always)]
pub(crate) fn permute_lanes<S: Simd>(values: f32x16<S>, indices: u32x16<S>) -> f32x16<S> {
    // The portable byte shuffle takes over 20 instructions with AVX2, instead of 2 to 6.
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    if let Level::Avx2(avx2) = values.token().level() {
        let permuted = avx2::permute_lanes(
            avx2,
            f32x16::load_array(avx2, values.to_array()),
            u32x16::load_array(avx2, indices.to_array()),
        );
        return f32x16::load_array(values.token(), permuted.to_array());
    }
    values.swizzle_dyn((indices * 0x0404_0404 + 0x0302_0100).to_bytes())
}

/// Calls `kernel` as a separate function at the level of `simd`, so that it shares no registers
/// with the caller. `kernel` must be `#[inline(always)]`.
#[inline(never)]
pub(crate) fn call_out_of_line<S: Simd, R>(simd: S, kernel: impl FnOnce() -> R) -> R {
    simd.vectorize(kernel)
}

/// The name `neon` follows from the target architecture alone, so the level is checked too.
#[cfg(all(test, target_arch = "aarch64"))]
#[test]
fn list_available_levels_returns_neon_on_aarch64() {
    assert!(matches!(list_available_levels()[..], [("neon", Level::Neon(_))]));
}

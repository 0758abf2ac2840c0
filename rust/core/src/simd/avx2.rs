//! The operations for which `fearless_simd` has no fast form at the AVX2 level.

#[cfg(target_arch = "x86")]
use std::arch::x86::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::{Avx2, f32x8, f32x16, kernel, prelude::*, u8x32, u32x8, u32x16};

/// Defines each function as one instruction on two vectors of any element type.
macro_rules! define_binary_operations {
    ($($name:ident => $intrinsic:ident,)+) => {$(
        /// `A`, `B` and `R` must be 256 bits wide.
        #[inline(always)]
        pub fn $name<S: Simd, A, B, R>(avx2: Avx2, a: A, b: B) -> R
        where
            A: SimdBase<S, ByteVector = S::u8s>,
            B: SimdBase<S, ByteVector = S::u8s>,
            R: SimdBase<S, ByteVector = S::u8s>,
        {
            kernel!(
                #[inline(always)]
                fn apply(avx2: Avx2, a: u8x32<Avx2>, b: u8x32<Avx2>) -> u8x32<Avx2> {
                    $intrinsic(a.into(), b.into()).simd_into(avx2)
                }
            );
            let bytes = apply(
                avx2,
                u8x32::from_slice(avx2, a.to_bytes().as_slice()),
                u8x32::from_slice(avx2, b.to_bytes().as_slice()),
            );
            R::from_bytes(S::u8s::from_slice(a.token(), bytes.as_slice()))
        }
    )+};
}

define_binary_operations! {
    unpack_low_words => _mm256_unpacklo_epi16,
    unpack_high_words => _mm256_unpackhi_epi16,
    dot_byte_pairs => _mm256_maddubs_epi16,
}

kernel!(
    #[inline(always)]
    fn permute_half(avx2: Avx2, values: f32x8<Avx2>, indices: u32x8<Avx2>) -> f32x8<Avx2> {
        _mm256_permutevar8x32_ps(values.into(), indices.into()).simd_into(avx2)
    }
);

#[inline(always)]
pub fn permute_lanes(avx2: Avx2, values: f32x16<Avx2>, indices: u32x16<Avx2>) -> f32x16<Avx2> {
    let (low, high) = values.split();
    let mut halves = [low, high];
    for (half, indices) in halves.iter_mut().zip(<[_; 2]>::from(indices.split())) {
        let sources = (permute_half(avx2, low, indices), permute_half(avx2, high, indices));
        *half = indices.simd_lt(8).select(sources.0, sources.1);
    }
    halves[0].combine(halves[1])
}

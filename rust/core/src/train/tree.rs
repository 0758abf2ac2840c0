//! Trees of any shape on binned columns, and the kernel that finds the leaves of a tile of rows.

use fearless_simd::{i8x64, prelude::*, u8x16, u8x64, u64x2};

use crate::simd::{load, store};

/// Leaf indices are bytes.
pub const MAX_LEAF_COUNT: usize = 256;

/// A set of categories is one word, whose bit 0 stands for a missing value.
pub const MAX_CATEGORY_COUNT: usize = 63;

pub(super) const TILE_ROWS: usize = 256;

/// One byte for each row of a tile: a column's bins, or a tree's leaf indices.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct TileBytes(pub [u8; TILE_ROWS]);

/// The test of one split on a column's bins.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BinRule {
    pub column: u32,
    pub first_high_bin: u8,
    pub missing_high: bool,
    /// Unless it is zero, the bins of the high branch, which replace the two fields above.
    pub high_bins: u64,
}

impl BinRule {
    #[inline(always)]
    pub fn is_high(&self, bin: u8) -> bool {
        if self.high_bins != 0 {
            return self.high_bins.wrapping_shr(bin.into()) & 1 != 0;
        }
        // The subtraction wraps the missing bin, 0, around to the top.
        let shift = u8::from(self.missing_high);
        bin.wrapping_sub(shift) >= self.first_high_bin - shift
    }
}

/// Split number `i` of a tree moves the rows of `leaf` that take its high branch to leaf `i + 1`.
#[derive(Clone, Copy, Debug)]
pub(super) struct LeafSplit {
    pub leaf: u8,
    pub rule: BinRule,
}

/// Returns the leaf index of each row of `tile`, which has one entry per column.
///
/// Every split is applied to all rows. On bytes that is faster than following each row's path.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "unrolled loops keep `leaves` in registers")]
pub(super) fn find_leaves<S: Simd>(simd: S, splits: &[LeafSplit], tile: &[TileBytes]) -> TileBytes {
    const VECTOR_COUNT: usize = TILE_ROWS / 64;
    let mut leaves = [u8x64::splat(simd, 0); VECTOR_COUNT];
    for (index, &LeafSplit { leaf, rule }) in splits.iter().enumerate() {
        let bins = &tile[rule.column as usize].0;
        let (leaf, new_leaf) = (u8x64::splat(simd, leaf), u8x64::splat(simd, index as u8 + 1));
        if rule.high_bins == 0 {
            // `BinRule::is_high`, offset by 128 because x86 compares only signed bytes.
            let offset = 128 - u8::from(rule.missing_high);
            let limit = i8x64::splat(simd, rule.first_high_bin.wrapping_add(offset).cast_signed());
            for vector in 0..VECTOR_COUNT {
                let bins: i8x64<S> =
                    (load::<S, u8x64<S>>(simd, bins, 64 * vector) + offset).bitcast();
                let is_moved = leaves[vector].simd_eq(leaf) & !bins.simd_lt(limit);
                leaves[vector] = is_moved.select(new_leaf, leaves[vector]);
            }
        } else {
            let set_bytes: u8x16<S> = u64x2::splat(simd, rule.high_bins).bitcast();
            let bit_masks: u8x16<S> = u64x2::splat(simd, 0x8040_2010_0804_0201).bitcast();
            for vector in 0..VECTOR_COUNT {
                let bins: u8x64<S> = load(simd, bins, 64 * vector);
                let bits = u8x64::block_splat(set_bytes).swizzle_dyn_within_blocks(bins >> 3)
                    & u8x64::block_splat(bit_masks).swizzle_dyn_within_blocks(bins & 7);
                let is_moved = leaves[vector].simd_eq(leaf) & !bits.simd_eq(0);
                leaves[vector] = is_moved.select(new_leaf, leaves[vector]);
            }
        }
    }
    let mut indices = TileBytes([0; TILE_ROWS]);
    for vector in 0..VECTOR_COUNT {
        store(leaves[vector], &mut indices.0, 64 * vector);
    }
    indices
}

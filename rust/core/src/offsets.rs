//! Vector loads at several table offsets with one bounds check. This is the crate's only `unsafe` code.
//!
//! With a check for each load, the rectangle kernel is a quarter slower.

use fearless_simd::prelude::*;

/// `N` offsets into a table. They are immutable, so `max_offset` remains their maximum.
#[derive(Clone, Copy, Debug)]
pub struct TableOffsets<const N: usize> {
    offsets: [u32; N],
    max_offset: u32,
}

impl<const N: usize> TableOffsets<N> {
    pub fn new(offsets: [u32; N]) -> Self {
        Self { offsets, max_offset: offsets.into_iter().max().unwrap_or(0) }
    }

    /// Returns a function from the index of an offset to the vector of `table` at that offset. Panics
    /// if any of these vectors is out of bounds.
    #[inline(always)]
    #[expect(unsafe_code, reason = "see the module's comment")]
    pub fn bind_table<S: Simd, V: SimdBase<S>>(
        &self,
        simd: S,
        table: &[V::Element],
    ) -> impl Fn(usize) -> V {
        assert!(i64::from(self.max_offset) <= table.len() as i64 - V::LEN as i64);
        #[inline(always)]
        move |index| {
            let offset = self.offsets[index] as usize;
            // SAFETY: the assertion shows that a vector at the maximum offset is in bounds.
            V::from_slice(simd, unsafe { table.get_unchecked(offset..offset + V::LEN) })
        }
    }

    /// Returns the native vector of `table` at `start` plus each offset. Panics if one is out of bounds.
    #[inline(always)]
    pub fn load_vectors<S: Simd>(&self, simd: S, table: &[u16], start: u32) -> [S::u16s; N] {
        self.load_rows::<S, 1>(simd, table, start, 0)[0]
    }

    /// Returns [`Self::load_vectors`] for `M` rows, which begin at `start` and lie `step` entries
    /// apart.
    #[inline(always)]
    #[expect(unsafe_code, reason = "see the module's comment")]
    pub fn load_rows<S: Simd, const M: usize>(
        &self,
        simd: S,
        table: &[u16],
        start: u32,
        step: u32,
    ) -> [[S::u16s; N]; M] {
        let extent =
            (M as i64 - 1) * i64::from(step) + i64::from(self.max_offset) + S::u16s::LEN as i64;
        assert!(i64::from(start) <= table.len() as i64 - extent);
        let mut rows = [[S::u16s::splat(simd, 0); N]; M];
        for (row, vectors) in rows.iter_mut().enumerate() {
            let start = start as usize + row * step as usize;
            for (vector, offset) in vectors.iter_mut().zip(self.offsets) {
                let entries = offset as usize..offset as usize + S::u16s::LEN;
                // SAFETY: the assertion shows that a vector at the last row's maximum offset is in
                // bounds.
                let entries = unsafe { table.get_unchecked(start..).get_unchecked(entries) };
                *vector = S::u16s::from_slice(simd, entries);
            }
        }
        rows
    }
}

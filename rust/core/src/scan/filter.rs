//! Rules that reject windows in addition to the cascade's exits.

use fearless_simd::Simd;

use crate::features::Feature;

/// One view's extra rejection rules, as a type parameter of the kernel. A mask has one bit per
/// lane.
pub(crate) trait WindowFilter<F: Feature>: Send + Sync + 'static {
    /// The state that a batch of lane groups passes to the batch on its right.
    type Carry: Copy + Default + Send;

    /// Returns the mask of the windows in `lanes` that are rejected before the first tree.
    fn compute_rejection_mask<S: Simd>(&self, simd: S, lanes: &F::Lanes<'_, S>) -> u64;

    /// Returns the part of `passing_mask` that continues after the first exit, for the lane group at
    /// `index` in its batch. `active_mask` has the windows that reached that exit.
    fn filter_first_exit<S: Simd>(
        &self,
        carry_in: Self::Carry,
        carry_out: &mut Self::Carry,
        index: usize,
        active_mask: u64,
        passing_mask: u64,
    ) -> u64;
}

/// Rejects no window, and compiles to no code.
pub(super) struct NoFilter;

impl<F: Feature> WindowFilter<F> for NoFilter {
    type Carry = ();

    #[inline(always)]
    fn compute_rejection_mask<S: Simd>(&self, _: S, _: &F::Lanes<'_, S>) -> u64 {
        0
    }

    #[inline(always)]
    fn filter_first_exit<S: Simd>(
        &self,
        _: (),
        _: &mut (),
        _: usize,
        _: u64,
        passing_mask: u64,
    ) -> u64 {
        passing_mask
    }
}

//! The active lane groups of a batch, and the application of an exit to them.

use fearless_simd::prelude::*;

use super::LaneGroupState;
use crate::simd::store;

/// A lane group that is still being evaluated.
#[derive(Clone, Copy)]
pub(super) struct ActiveGroup<S: Simd> {
    /// The group's index in its batch.
    pub index: u32,
    pub active_mask: u32,
    pub sums: S::i16s,
}

impl<S: Simd> ActiveGroup<S> {
    /// Assigns the fields one by one. A whole struct would be built on the stack, and stall the
    /// load that copies it.
    #[inline(always)]
    pub fn set_fields(&mut self, index: u32, active_mask: u32, sums: S::i16s) {
        (self.index, self.active_mask, self.sums) = (index, active_mask, sums);
    }

    /// Writes the group's mask and sums to its entry of `batch`, to resume at `next_block`.
    #[inline(always)]
    pub fn store_state(&self, next_block: usize, batch: &mut [LaneGroupState]) {
        let state = &mut batch[self.index as usize];
        (state.next_block, state.active_mask) = (next_block, self.active_mask.into());
        store(self.sums, state.sums.as_mut_slice(), 0);
    }
}

/// Deactivates the lanes of `active_groups` whose sum is below `min_sum`, without moving any group.
///
/// Returns whether that completes the exit, in which case `resets_sums` zeroes the sums. It does
/// not if `max_survivors` is positive or over a quarter of the groups are inactive; the caller must
/// then call [`apply_exit`].
#[inline(always)]
pub(super) fn apply_exit_in_place<S: Simd, Lanes>(
    simd: S,
    (min_sum, max_survivors, resets_sums): (i16, u32, bool),
    active_groups: &mut [(Lanes, ActiveGroup<S>)],
) -> bool {
    let mut active_count = 0;
    for (_, group) in &mut *active_groups {
        group.active_mask &= group.sums.simd_ge(min_sum).to_bitmask() as u32;
        active_count += usize::from(group.active_mask != 0);
    }
    let is_complete = max_survivors == 0 && 4 * active_count >= 3 * active_groups.len();
    if is_complete && resets_sums {
        active_groups.iter_mut().for_each(|(_, group)| group.sums = S::i16s::splat(simd, 0));
    }
    is_complete
}

/// Deactivates the lanes whose sum is below `min_sum`, moves the groups with more than
/// `max_survivors` active lanes to the front of `active_groups`, and returns their count.
///
/// `resets_sums` zeroes their sums. Each other group with an active lane is passed to `on_suspend`.
#[inline(always)]
pub(super) fn apply_exit<S: Simd, Lanes: Copy>(
    simd: S,
    (min_sum, max_survivors, resets_sums): (i16, u32, bool),
    active_groups: &mut [(Lanes, ActiveGroup<S>)],
    mut on_suspend: impl FnMut(ActiveGroup<S>),
) -> usize {
    let (sum_mask, mut kept_count) = (S::i16s::splat(simd, i16::from(resets_sums) - 1), 0);
    for position in 0..active_groups.len() {
        let ActiveGroup { index, active_mask, sums } = active_groups[position].1;
        let active_mask = active_mask & sums.simd_ge(min_sum).to_bitmask() as u32;
        if (1..=max_survivors).contains(&active_mask.count_ones()) {
            on_suspend(ActiveGroup { index, active_mask, sums });
        }
        active_groups[kept_count].0 = active_groups[position].0;
        active_groups[kept_count].1.set_fields(index, active_mask, sums & sum_mask);
        kept_count += usize::from(active_mask.count_ones() > max_survivors);
    }
    kept_count
}

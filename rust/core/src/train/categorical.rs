//! Ordering of categorical codes, which reduces the search for a subset to that for a threshold.

use super::stump::{BIN_COUNT, WeightHistogram};

/// The fraction of a code's weight that is added to each code at Hamming distance 1. Most codes are
/// rare, and without smoothing would be ranked on one or two samples.
const NEIGHBOR_WEIGHT: f32 = 0.1;

/// Returns the rank of each code in the histogram `codes`, and the histogram of those ranks. A rank
/// is the code's smoothed fraction of positive weight, scaled to 0..=255.
#[inline(always)]
pub(super) fn rank_codes(codes: &WeightHistogram) -> ([u8; BIN_COUNT], WeightHistogram) {
    let (mut unsmoothed, mut ranks) = ([[0.0; BIN_COUNT]; 2], [0; BIN_COUNT]);
    for (code, &weight) in codes.0.iter().enumerate() {
        (unsmoothed[0][code], unsmoothed[1][code]) =
            (weight as i32 as f32, (weight >> 32) as i32 as f32);
    }
    let mut smoothed = unsmoothed;
    for (smoothed, unsmoothed) in smoothed.iter_mut().zip(&unsmoothed) {
        for (code, weight) in smoothed.iter_mut().enumerate() {
            *weight += NEIGHBOR_WEIGHT
                * (unsmoothed[code ^ 1] + unsmoothed[code ^ 2] + unsmoothed[code ^ 4]);
        }
        // The other five neighbors lie in aligned chunks of eight codes, which vectorizes.
        let chunks = unsmoothed.as_chunks::<8>().0;
        for (chunk_index, weights) in smoothed.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            for neighbors in [1, 2, 4, 8, 16].map(|bit| chunks[chunk_index ^ bit]) {
                (0..8).for_each(|code| weights[code] += NEIGHBOR_WEIGHT * neighbors[code]);
            }
        }
    }
    for (rank, (positive, negative)) in ranks.iter_mut().zip(smoothed[0].iter().zip(&smoothed[1])) {
        *rank = (255.0 * positive / (positive + negative + 1.0)) as u8;
    }
    let mut histogram = WeightHistogram([0; BIN_COUNT]);
    for (&rank, weight) in ranks.iter().zip(codes.0) {
        histogram.0[usize::from(rank)] += weight;
    }
    (ranks, histogram)
}

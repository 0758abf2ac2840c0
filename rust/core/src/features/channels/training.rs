//! Random generation, mutation and tuple conversion of channel features.

use rand::{Rng, RngExt};

use super::CellDifference;
use super::planes::{POOLED_CHANNEL_PAIRS, count_channels};
use crate::features::{Feature, MutableFeature, TupleFeature, Window};

impl CellDifference {
    /// Returns the pooled channel for a fine channel, and the fine channel for a pooled one.
    fn find_paired_channel(&self) -> u8 {
        let own_channel = usize::from(self.channel);
        let pair = POOLED_CHANNEL_PAIRS
            .iter()
            .find(|&&(fine, pooled)| fine == own_channel || pooled == own_channel);
        pair.map_or(own_channel, |(fine, pooled)| fine + pooled - own_channel) as u8
    }
}

impl MutableFeature for CellDifference {
    const BIN_WIDTH: i16 = 1;

    fn generate_random(window: Window, rng: &mut impl Rng) -> Self {
        let mut feature = Self {
            channel: rng.random_range(0..count_channels(window) as u8),
            first: [0; 2],
            second: [0; 2],
        };
        feature.first =
            feature.compute_position_ranges(window.size).map(|range| rng.random_range(range));
        let ranges = feature.compute_position_ranges(window.size);
        feature.second = match rng.random_range(0..4) {
            0 => feature.first,
            1 => ranges.map(|range| rng.random_range(range)),
            // Sample near `first`: in a large window, few uniform pairs form a local filter.
            _ => [0, 1].map(|axis| {
                let position = feature.first[axis].saturating_add_signed(rng.random_range(-3..=3));
                position.clamp(ranges[axis].start, ranges[axis].end - 1)
            }),
        };
        feature
    }

    fn generate_mutation(&self, window: Window, rng: &mut impl Rng) -> Self {
        loop {
            let (mut mutation, random_feature) = (*self, Self::generate_random(window, rng));
            let mut perturb = |cell: [u8; 2]| {
                cell.map(|position| position.saturating_add_signed(rng.random_range(-1..=1)))
            };
            let perturbed = [perturb(self.first), perturb(self.second)];
            match rng.random_range(0..6) {
                0 => mutation.first = random_feature.first,
                1 => mutation.second = random_feature.second,
                2 => mutation.channel = self.find_paired_channel(),
                3 => mutation.first = perturbed[0],
                4 => mutation.second = perturbed[1],
                _ => [mutation.first, mutation.second] = perturbed,
            }
            if mutation.fits_window(window) {
                return mutation;
            }
        }
    }
}

impl TupleFeature for CellDifference {
    /// The channel and the two cells, as in the model file.
    type Tuple = (u8, u8, u8, u8, u8);

    fn from_tuple(tuple: Self::Tuple) -> Result<Self, String> {
        Ok(<[u8; 5]>::from(tuple).into())
    }

    fn to_tuple(self) -> Self::Tuple {
        <[u8; 5]>::from(self).into()
    }
}

//! Stump search on block descriptors. Discriminants are fitted to a random tenth of the blocks on a
//! subsample of the windows, then those of a shortlist are refitted on all windows.

use fearless_simd::{dispatch, prelude::*};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::discriminant::{DescriptorSample, fit_discriminant, normalize_class_weights};
use super::stump::{BIN_COUNT, WeightHistogram};
use super::subsample::WeightedSubsample;
use super::weights::to_fixed_point;
use super::windows::{ScoredStump, find_centered_split};
use super::{SearchParams, SplitCriterion, Stump, StumpPool, WindowSet};
use crate::features::{Block, BlockOffsets, Feature, Layout, Projection, SplitRule};
use crate::simd::Level;
use crate::{Executor, Result};

const BLOCK_SAMPLING_DIVISOR: usize = 10;
const SHORTLIST_SIZE: usize = 8;

/// A subset of a [`WindowSet`], with the weight of each window.
struct WeightedWindows<'a, const N: usize> {
    tables: Vec<&'a <Projection<N> as Feature>::Tables>,
    layout: Layout,
    normalized_weights: Vec<f32>,
    fixed_weights: Vec<u64>,
}

impl<const N: usize> WindowSet<Projection<N>> {
    /// Returns the best stump found on a feature outside `excluded`, or `None` if no candidate
    /// splits the windows. `weights` has one entry per window, whose sign is the class.
    pub fn find_best_stump(
        &mut self,
        weights: &[f64],
        criterion: SplitCriterion,
        excluded: &[Projection<N>],
        search: SearchParams,
        executor: &Executor,
    ) -> Result<Option<Stump<Projection<N>>>> {
        self.validate_weights(weights)?;
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(search.seed);
        let blocks = Block::enumerate_in_window(self.window().size);
        let candidates = blocks
            .sample(&mut rng, blocks.len().div_ceil(BLOCK_SAMPLING_DIVISOR).max(SHORTLIST_SIZE));

        let subsample = self.subsample_windows(weights, search.subsample_size, rng.random())?;
        let compute_gain = |&block: &Block| {
            Some((block, subsample.fit_stump(block, criterion, executor.level())?.split.gain))
        };
        let mut ranking: Vec<_> = executor
            .map(candidates.collect::<Vec<_>>().into_iter(), compute_gain)?
            .into_iter()
            .flatten()
            .collect();
        ranking.sort_by(|a, b| b.1.total_cmp(&a.1));

        let all_windows = self.subsample_windows(weights, weights.len(), 0.0)?;
        let shortlist = executor.map(ranking.iter().take(SHORTLIST_SIZE), |&(block, _)| {
            all_windows.fit_stump(block, criterion, executor.level())
        })?;
        let allowed = shortlist
            .into_iter()
            .flatten()
            .filter(|scored| !excluded.contains(&scored.stump.feature));
        Ok(allowed.min_by(|a, b| b.split.gain.total_cmp(&a.split.gain)).map(|best| best.stump))
    }

    /// Returns the stump of minimum weighted error on each of up to `size` random blocks.
    pub fn build_pool(
        &self,
        weights: &[f64],
        size: usize,
        seed: u64,
        executor: &Executor,
    ) -> Result<StumpPool<Stump<Projection<N>>>> {
        self.validate_weights(weights)?;
        let (blocks, all_windows) = (
            Block::enumerate_in_window(self.window().size),
            self.select_windows(0..weights.len(), weights)?,
        );
        let candidates: Vec<_> =
            blocks.sample(&mut Xoshiro256PlusPlus::seed_from_u64(seed), size).collect();
        self.build_pool_from(&candidates, executor, |blocks| {
            let fit_stump = |&&block: &&Block| {
                all_windows.fit_stump(block, SplitCriterion::Edge, executor.level())
            };
            blocks.iter().filter_map(fit_stump).collect()
        })
    }

    /// Returns about `count` windows, sampled in proportion to `weights` from the offset `phase`.
    fn subsample_windows(
        &self,
        weights: &[f64],
        count: usize,
        phase: f64,
    ) -> Result<WeightedWindows<'_, N>> {
        let mut subsample = WeightedSubsample::new(weights, count, phase);
        let weights = subsample.compute_weights(weights);
        self.select_windows(subsample.indices().iter().copied(), &weights)
    }

    /// Returns the windows at the indices `windows`, with one of `weights` for each index.
    fn select_windows(
        &self,
        windows: impl Iterator<Item = usize>,
        weights: &[f64],
    ) -> Result<WeightedWindows<'_, N>> {
        Ok(WeightedWindows {
            tables: windows.map(|window| &self.lane_groups()[window]).collect(),
            layout: Layout::Packed { window: self.window() },
            normalized_weights: normalize_class_weights(weights),
            fixed_weights: to_fixed_point(weights)?,
        })
    }
}

impl<const N: usize> WeightedWindows<'_, N> {
    /// Returns the best stump on the discriminant of `block`, or `None` if all weight is in one
    /// bin.
    fn fit_stump(
        &self,
        block: Block,
        criterion: SplitCriterion,
        level: Level,
    ) -> Option<ScoredStump<Projection<N>>> {
        let (feature, values) = dispatch!(level, simd => self.fit_projection(simd, block));
        let (min_value, max_value) =
            (i32::from(*values.iter().min()?), i32::from(*values.iter().max()?));
        let shift = ((max_value - min_value) as usize / BIN_COUNT + 1).next_power_of_two().ilog2();
        let bins: Vec<_> =
            values.iter().map(|&value| ((i32::from(value) - min_value) >> shift) as u8).collect();
        let split = find_centered_split(
            &WeightHistogram::new(&bins, &self.fixed_weights),
            criterion,
            level,
        )?;
        let threshold = (min_value + ((split.bin as i32) << shift)) as i16;
        Some(ScoredStump {
            stump: Stump { feature, rule: SplitRule::AtLeast(threshold.into()) },
            split,
            bins,
            ranks: None,
        })
    }

    /// Returns the discriminant of `block`, quantized to 8 bits, and its value in each window.
    #[inline(always)]
    fn fit_projection<S: Simd>(&self, simd: S, block: Block) -> (Projection<N>, Vec<i16>) {
        let offsets = BlockOffsets::new(block, self.layout);
        let mut descriptors = Vec::with_capacity(self.tables.len());
        for tables in &self.tables {
            let tables = Projection::get_lanes(simd, tables, 0, 0);
            descriptors.push(Projection::<N>::compute_descriptor(simd, &tables, &offsets));
        }
        let mut samples: Vec<DescriptorSample> = vec![[0.0; _]; descriptors.len()];
        for (sample, descriptor) in samples.iter_mut().zip(&descriptors) {
            descriptor.write_values(sample);
        }
        let direction: [f64; N] = fit_discriminant(simd, &mut samples, &self.normalized_weights);
        let largest = direction.iter().fold(f64::MIN_POSITIVE, |max, weight| weight.abs().max(max));
        let weights = direction.map(|weight| (weight / largest * 127.0).round() as i8);
        let feature = Projection { block, weights };
        let (lane_weights, mut values) =
            (feature.compute_lane_weights(), Vec::with_capacity(descriptors.len()));
        for descriptor in &descriptors {
            values.push(descriptor.compute_projection(simd, &lane_weights));
        }
        (feature, values)
    }
}

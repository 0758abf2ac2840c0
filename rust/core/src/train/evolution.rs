//! Evolutionary stump search, for feature families that are too large to enumerate. Random features
//! and mutations of the best are scored on a subsample, then a shortlist on all windows.

use std::collections::HashSet;

use fearless_simd::dispatch;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::categorical::rank_codes;
use super::stump::WeightHistogram;
use super::weights::HistogramUpdate;
use super::windows::{FEATURE_BATCH_SIZE, ScoredStump, evaluate_features, find_centered_split};
use super::{SearchParams, SplitCriterion, Stump, StumpPool, WindowSet};
use crate::features::{MutableFeature, SplitRule, ValueType};
use crate::simd::{LANES, Level};
use crate::{Executor, Result};

/// Rounds of mutation per search, and the number of best features that each round mutates.
const GENERATION_COUNT: usize = 4;
const PARENT_COUNT: usize = 8;

/// The number of best features that are rescored on all windows.
const SHORTLIST_SIZE: usize = 4;

/// The most features per work item. A subsample's tables exceed the caches, and the features of a
/// batch share their loads from memory.
const MAX_BATCH_SIZE: usize = 128;

impl<F: MutableFeature> WindowSet<F> {
    /// Returns the best stump found on a feature outside `excluded`, or `None` if no candidate
    /// splits the windows. `weights` has one entry per window, whose sign is the class.
    pub fn find_best_stump(
        &mut self,
        weights: &[f64],
        criterion: SplitCriterion,
        excluded: &[F],
        search: SearchParams,
        executor: &Executor,
    ) -> Result<Option<Stump<F>>> {
        let all_weights = HistogramUpdate::from_fixed_point(self.validate_weights(weights)?);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(search.seed);
        let subsample_weights = HistogramUpdate::new(&self.update_subsample(
            weights,
            search,
            rng.random(),
            executor,
        )?)?;
        let (window, level) = (self.window(), executor.level());

        let mut evaluated: HashSet<F> = excluded.iter().copied().collect();
        let mut ranking: Vec<(F, f64)> = Vec::new();
        for generation in 0..=GENERATION_COUNT {
            let count = search.candidate_count.div_ceil(if generation == 0 {
                2
            } else {
                2 * GENERATION_COUNT
            });
            let candidates: Vec<F> = (0..count)
                .map(|index| match ranking.get(index % PARENT_COUNT) {
                    Some((parent, _)) => parent.generate_mutation(window, &mut rng),
                    None => F::generate_random(window, &mut rng),
                })
                .filter(|&feature| evaluated.insert(feature))
                .collect();
            let batch_size = candidates
                .len()
                .div_ceil(executor.threads())
                .clamp(FEATURE_BATCH_SIZE, MAX_BATCH_SIZE);
            let batches = executor.map(candidates.chunks(batch_size), |features| {
                self.fit_stumps(
                    self.subsample_groups(),
                    features,
                    &subsample_weights,
                    criterion,
                    level,
                )
                .map(|scored| (scored.stump.feature, scored.split.gain))
                .collect::<Vec<_>>()
            })?;
            ranking.extend(batches.into_iter().flatten());
            ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
            ranking.truncate(PARENT_COUNT);
        }

        let shortlist = executor.map(ranking.iter().take(SHORTLIST_SIZE), |&(feature, _)| {
            self.fit_stumps(self.lane_groups(), &[feature], &all_weights, criterion, level).next()
        })?;
        let best =
            shortlist.into_iter().flatten().min_by(|a, b| b.split.gain.total_cmp(&a.split.gain));
        Ok(best.map(|best| best.stump))
    }

    /// Returns the stump of minimum weighted error on each of up to `size` random features.
    pub fn build_pool(
        &self,
        weights: &[f64],
        size: usize,
        seed: u64,
        executor: &Executor,
    ) -> Result<StumpPool<Stump<F>>> {
        let weights = HistogramUpdate::from_fixed_point(self.validate_weights(weights)?);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut seen = HashSet::new();
        let features: Vec<F> = (0..size)
            .map(|_| F::generate_random(self.window(), &mut rng))
            .filter(|&feature| seen.insert(feature))
            .collect();
        self.build_pool_from(&features, executor, |features| {
            self.fit_stumps(
                self.lane_groups(),
                features,
                &weights,
                SplitCriterion::Edge,
                executor.level(),
            )
            .collect()
        })
    }

    /// Yields the best stump on each of `features` over the windows in `groups`, whose fixed-point
    /// weights are `weights`. Skips a feature that puts all weight in one bin.
    fn fit_stumps(
        &self,
        groups: &[F::Tables],
        features: &[F],
        weights: &HistogramUpdate,
        criterion: SplitCriterion,
        level: Level,
    ) -> impl Iterator<Item = ScoredStump<F>> {
        let rows = evaluate_features(self.window(), groups, features, level, quantize_values::<F>);
        let size = self.window().size;
        features.iter().zip(rows).filter_map(move |(&feature, bins)| {
            let (mut histogram, mut ranks) = (WeightHistogram::from_update(&bins, weights), None);
            if F::VALUE_TYPE == ValueType::Categorical {
                let ranked = dispatch!(level, _simd => rank_codes(&histogram));
                (ranks, histogram) = (Some(ranked.0), ranked.1);
            }
            let split = find_centered_split(&histogram, criterion, level)?;
            let rule = match ranks {
                Some(ranks) => SplitRule::from_codes(|code| usize::from(ranks[code]) >= split.bin),
                None => {
                    let units = (split.bin as i16 - 128) * F::BIN_WIDTH;
                    SplitRule::AtLeast(f32::from(units) * feature.compute_value_unit(size))
                }
            };
            Some(ScoredStump { stump: Stump { feature, rule }, split, bins, ranks })
        })
    }
}

/// Returns the 8-bit bin of each of `values`. A categorical code is its own bin.
#[inline(always)]
fn quantize_values<F: MutableFeature>(values: [i16; LANES]) -> [u8; LANES] {
    let mut bins = [0; LANES];
    for (bin, value) in bins.iter_mut().zip(values) {
        *bin = match F::VALUE_TYPE {
            ValueType::Categorical => value as u8,
            _ => ((value >> F::BIN_WIDTH.ilog2()).clamp(-128, 127) + 128) as u8,
        };
    }
    bins
}

//! Greedy asymmetric feature selection (Yu, Fang, Tao and Yin, AAAI 2016).
//!
//! The chosen learners vote with equal weight. The threshold θ is the highest vote count that
//! misses no more positives than allowed, and the objective f is the number of negatives below it.
//! One more vote moves θ by at most one, so only the samples with θ or θ − 1 votes can change
//! class, and two passes of AND and popcount give a candidate's f. With sample weights, each count
//! is a sum of weights instead.
//!
//! Contrary to the paper, f is neither monotone nor submodular, so every step scores every
//! candidate: lazy evaluation would be incorrect.

use fearless_simd::{Simd, dispatch};

use super::VoteMatrix;
use super::votes::{SparseWeights, pack_bits};
use crate::error::require;
use crate::{Executor, Result};

/// Candidates per work item.
const CANDIDATES_PER_CHUNK: usize = 512;

/// How a step chooses among the candidates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SafsRule {
    /// Maximizes f. Ties go to the lowest individual class-balanced error, then to the lowest
    /// index. Each learner is selected at most once.
    Paper,
    /// Among the candidates whose f is within `slack` times the negatives' weight of the maximum,
    /// minimizes `Σ_pos exp(-step · votes) · Σ_neg exp(step · votes)`. f alone often ties, and
    /// depends on the few lowest positives. A learner may be selected again, which doubles its
    /// vote.
    Smoothed { slack: f64, step: f64 },
}

/// The state of a greedy selection over a fixed [`VoteMatrix`].
pub struct Safs {
    votes: VoteMatrix,
    positive: Vec<bool>,
    weights: Option<Vec<f64>>,
    /// Each sample's current vote count.
    counts: Vec<i32>,
    candidates: Vec<usize>,
    miss_rate: f64,
}

/// The weight of one class at each vote count.
struct VoteHistogram {
    min_count: i32,
    weights: Vec<f64>,
}

impl VoteHistogram {
    /// Returns the total weight of the samples with fewer than `count` votes.
    fn sum_below(&self, count: i32) -> f64 {
        self.weights.iter().take((count - self.min_count).max(0) as usize).sum()
    }

    fn total(&self) -> f64 {
        self.weights.iter().sum()
    }

    fn max_count(&self) -> i32 {
        self.min_count + self.weights.len() as i32 - 1
    }
}

impl Safs {
    /// Starts a selection that may miss the fraction `miss_rate` of the positives. `counts` holds
    /// each sample's initial vote count. `weights` of `None` means all ones.
    pub fn new(
        votes: VoteMatrix,
        positive: Vec<bool>,
        weights: Option<Vec<f64>>,
        counts: Vec<i32>,
        miss_rate: f64,
    ) -> Result<Self> {
        let sample_count = votes.sample_count();
        let lengths =
            [positive.len(), counts.len(), weights.as_ref().map_or(sample_count, Vec::len)];
        require!(
            lengths == [sample_count; 3],
            Input,
            "expected {sample_count} labels, counts and weights"
        );
        require!(
            (0.0..1.0).contains(&miss_rate),
            Input,
            "miss_rate is {miss_rate}; expected from 0 to below 1"
        );
        require!(
            positive.contains(&true) && positive.contains(&false),
            Input,
            "SAFS needs samples of both classes"
        );
        require!(
            counts.iter().all(|count| count.unsigned_abs() < 1 << 20),
            Input,
            "a value of counts is out of range; expected an absolute value below 2^20"
        );
        Ok(Self {
            candidates: (0..votes.learner_count()).collect(),
            votes,
            positive,
            weights,
            counts,
            miss_rate,
        })
    }

    /// Adds the votes of the best candidate under `rule` and returns its index, or `None` if none
    /// is left.
    pub fn select_next_learner(
        &mut self,
        rule: SafsRule,
        executor: &Executor,
    ) -> Result<Option<usize>> {
        let rejected = self.count_rejections(executor)?;
        let Some(max_rejected) = rejected.iter().copied().reduce(f64::max) else { return Ok(None) };
        let slack = match rule {
            SafsRule::Paper => 1e-12,
            SafsRule::Smoothed { slack, .. } => slack,
        } * self.compute_histogram(false).total();
        let shortlist: Vec<usize> = (self.candidates.iter().zip(&rejected))
            .filter(|&(_, &rejected)| max_rejected - rejected <= slack)
            .map(|(&learner, _)| learner)
            .collect();
        let losses = match rule {
            SafsRule::Paper => self.compute_individual_errors(&shortlist, executor)?,
            SafsRule::Smoothed { step, .. } => {
                self.compute_exponential_losses(&shortlist, step, executor)?
            }
        };
        let best = shortlist.into_iter().zip(losses).min_by(|a, b| a.1.total_cmp(&b.1));
        let Some((chosen, _)) = best else { return Ok(None) };

        if rule == SafsRule::Paper {
            self.candidates.retain(|&learner| learner != chosen);
        }
        let row = self.votes.get_row(chosen);
        for (sample, count) in self.counts.iter_mut().enumerate() {
            *count += (row[sample / 64] >> (sample % 64) & 1) as i32;
        }
        Ok(Some(chosen))
    }

    /// Returns the objective f after adding each remaining candidate, in index order.
    pub fn count_rejections(&self, executor: &Executor) -> Result<Vec<f64>> {
        let (positives, negatives) = (self.compute_histogram(true), self.compute_histogram(false));
        let max_misses = (self.miss_rate + 1e-12).min(1.0 - 1e-12) * positives.total();
        let is_within_miss_rate = |&count: &i32| positives.sum_below(count) <= max_misses;
        let theta = (positives.min_count..=positives.max_count())
            .take_while(is_within_miss_rate)
            .last()
            .unwrap_or(positives.min_count);

        let unvoted_positives = self.sum_without_vote(true, theta, &self.candidates, executor)?;
        let remaining_misses = max_misses - positives.sum_below(theta);
        let mut rejected = vec![0.0; self.candidates.len()];
        // A learner raises θ if the positives at θ that it does not vote for fit in the miss rate.
        for (raises_theta, vote_count) in [(true, theta), (false, theta - 1)] {
            let indices: Vec<usize> = (0..unvoted_positives.len())
                .filter(|&index| (unvoted_positives[index] <= remaining_misses) == raises_theta)
                .collect();
            let learners: Vec<usize> =
                indices.iter().map(|&index| self.candidates[index]).collect();
            let already_rejected = negatives.sum_below(vote_count);
            for (index, newly_rejected) in indices
                .into_iter()
                .zip(self.sum_without_vote(false, vote_count, &learners, executor)?)
            {
                rejected[index] = already_rejected + newly_rejected;
            }
        }
        Ok(rejected)
    }

    /// Yields `(is_positive, vote_count, weight)` for each sample.
    fn iter_samples(&self) -> impl ExactSizeIterator<Item = (bool, i32, f64)> {
        let weight = |sample: usize| self.weights.as_ref().map_or(1.0, |weights| weights[sample]);
        (self.positive.iter().zip(&self.counts).enumerate())
            .map(move |(sample, (&positive, &count))| (positive, count, weight(sample)))
    }

    /// Returns the weight at each vote count of the positives (`class` is true) or the negatives.
    fn compute_histogram(&self, class: bool) -> VoteHistogram {
        let members = || self.iter_samples().filter(|sample| sample.0 == class);
        let (min_count, max_count) = members()
            .fold((i32::MAX, i32::MIN), |(min_count, max_count), (_, count, _)| {
                (min_count.min(count), max_count.max(count))
            });
        let mut weights = vec![0.0; (max_count - min_count) as usize + 1];
        members().for_each(|(_, count, weight)| weights[(count - min_count) as usize] += weight);
        VoteHistogram { min_count, weights }
    }

    /// Returns, for each of `learners`, the weight of the samples of `class` with `vote_count`
    /// votes that it does not vote for.
    fn sum_without_vote(
        &self,
        class: bool,
        vote_count: i32,
        learners: &[usize],
        executor: &Executor,
    ) -> Result<Vec<f64>> {
        let is_member = |positive, count| (positive == class) & (count == vote_count);
        if self.weights.is_some() {
            let (total, voted) =
                self.sum_scaled_weights(learners, executor, |positive, count| {
                    f64::from(is_member(positive, count))
                })?;
            return Ok(voted.into_iter().map(|voted| total - voted).collect());
        }
        let mask =
            pack_bits(self.iter_samples().map(|(positive, count, _)| is_member(positive, count)));
        let chunks = executor.map(learners.chunks(CANDIDATES_PER_CHUNK), |learners| {
            let mut counts = Vec::with_capacity(learners.len());
            dispatch!(executor.level(), simd => for &learner in learners {
                counts.push(count_without_vote(simd, &mask, self.votes.get_row(learner)) as f64);
            });
            counts
        })?;
        Ok(chunks.concat())
    }

    /// Returns the sum of `weight · factor(is_positive, vote_count)` over all samples, and for each
    /// of `learners` over the samples that it votes for.
    fn sum_scaled_weights(
        &self,
        learners: &[usize],
        executor: &Executor,
        factor: impl Fn(bool, i32) -> f64,
    ) -> Result<(f64, Vec<f64>)> {
        let terms: Vec<f64> = self
            .iter_samples()
            .map(|(positive, count, weight)| weight * factor(positive, count))
            .collect();
        let terms = SparseWeights::new(&terms, executor.level());
        Ok((terms.total, self.votes.sum_weighted_votes(learners, &terms, executor)?))
    }

    /// Returns, for each of `learners`, a value that increases with its class-balanced error.
    /// Without sample weights, ties are exact.
    fn compute_individual_errors(
        &self,
        learners: &[usize],
        executor: &Executor,
    ) -> Result<Vec<f64>> {
        let costs = [self.compute_histogram(true).total(), -self.compute_histogram(false).total()];
        Ok(self
            .sum_scaled_weights(learners, executor, |positive, _| costs[usize::from(positive)])?
            .1)
    }

    /// Returns the loss of [`SafsRule::Smoothed`] after adding each of `learners`, up to a common
    /// factor.
    fn compute_exponential_losses(
        &self,
        learners: &[usize],
        step: f64,
        executor: &Executor,
    ) -> Result<Vec<f64>> {
        let mut losses = vec![1.0; learners.len()];
        for (class, sign) in [(true, -1.0), (false, 1.0)] {
            // Exponents are relative to the class's worst vote count, to prevent overflow.
            let histogram = self.compute_histogram(class);
            let worst = if class { histogram.min_count } else { histogram.max_count() };
            let terms: Vec<f64> = (0..histogram.weights.len())
                .map(|distance| (-step * distance as f64).exp())
                .collect();
            let term = |positive, count: i32| {
                if positive == class { terms[count.abs_diff(worst) as usize] } else { 0.0 }
            };
            let (total, voted) = self.sum_scaled_weights(learners, executor, term)?;
            let change = (sign * step).exp_m1();
            losses.iter_mut().zip(voted).for_each(|(loss, voted)| *loss *= total + change * voted);
        }
        Ok(losses)
    }
}

/// Counts the bits set in `mask` and clear in `votes`. `S` enables the popcount instruction.
#[inline(always)]
fn count_without_vote<S: Simd>(_: S, mask: &[u64], votes: &[u64]) -> u64 {
    let mut count = 0;
    for (members, votes) in mask.iter().zip(votes) {
        count += u64::from((members & !votes).count_ones());
    }
    count
}

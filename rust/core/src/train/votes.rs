//! A bit matrix of the binary votes of learners on samples.

use fearless_simd::{dispatch, prelude::*, u8x64};

use super::stump::BinSplit;
use crate::error::require;
use crate::simd::{Level, load, store};
use crate::{Executor, Result};

/// Bits per work item.
const CHUNK_BITS: usize = 1 << 22;
/// The range of the number of rows that share one pass over the sample weights.
const MIN_CHUNK_ROWS: usize = 16;
const MAX_CHUNK_ROWS: usize = 256;
/// The number of blocks of 64 weights that stay in the first-level cache.
const CACHED_BLOCK_COUNT: usize = 32;
/// The number of native vectors of sums that stay in registers.
const SUM_VECTOR_COUNT: usize = 8;

/// One row of bits per learner. The bits past the last sample are zero.
#[derive(Clone, Debug)]
pub struct VoteMatrix {
    sample_count: usize,
    rows: Vec<Vec<u64>>,
}

/// Returns `bits` packed into 64-bit words, least significant bit first.
pub(super) fn pack_bits(mut bits: impl ExactSizeIterator<Item = bool>) -> Vec<u64> {
    let word_count = bits.len().div_ceil(64);
    let word = |_| {
        bits.by_ref()
            .take(64)
            .enumerate()
            .fold(0, |word, (index, bit)| word | u64::from(bit) << index)
    };
    (0..word_count).map(word).collect()
}

impl VoteMatrix {
    pub fn new(sample_count: usize) -> Self {
        Self { sample_count, rows: Vec::new() }
    }

    /// Creates a matrix from one row per learner, each packed as by [`pack_bits`].
    pub(super) fn from_rows(sample_count: usize, rows: Vec<Vec<u64>>) -> Self {
        Self { sample_count, rows }
    }

    pub fn sample_count(&self) -> usize {
        self.sample_count
    }

    pub fn learner_count(&self) -> usize {
        self.rows.len()
    }

    /// Appends a learner with one of `votes` per sample.
    pub fn push_row(&mut self, votes: &[bool]) -> Result<()> {
        require!(
            votes.len() == self.sample_count,
            Input,
            "got {} votes for {} samples",
            votes.len(),
            self.sample_count
        );
        self.rows.push(pack_bits(votes.iter().copied()));
        Ok(())
    }

    /// Appends the learner that votes for the positive branch of `split`. `bins` has one bin per
    /// sample.
    pub(super) fn push_split(&mut self, bins: &[u8], split: BinSplit, level: Level) {
        let (blocks, rest) = bins[..self.sample_count].as_chunks::<64>();
        let flip = if split.high_is_positive { 0 } else { u64::MAX };
        let mut row = Vec::with_capacity(self.sample_count.div_ceil(64));
        dispatch!(level, simd => for block in blocks {
            row.push(u8x64::load_array_ref(simd, block).simd_ge(split.bin as u8).to_bitmask() ^ flip);
        });
        row.extend(pack_bits(
            rest.iter().map(|&bin| (usize::from(bin) >= split.bin) == split.high_is_positive),
        ));
        self.rows.push(row);
    }

    /// Appends the learners of `other`, which must have the same samples.
    pub(super) fn append_rows(&mut self, other: Self) {
        self.rows.extend(other.rows);
    }

    /// Returns the votes of the learner at index `learner`, packed as by [`pack_bits`].
    pub(super) fn get_row(&self, learner: usize) -> &[u64] {
        &self.rows[learner]
    }

    /// Returns, for each sample, `Σ weight · vote` over the learners, with votes as ±1.
    pub fn compute_scores(&self, weights: &[f64], executor: &Executor) -> Result<Vec<f64>> {
        require!(
            weights.len() == self.learner_count(),
            Input,
            "got {} weights for {} learners",
            weights.len(),
            self.learner_count()
        );
        let min_score: f64 = -weights.iter().sum::<f64>();
        let mut scores = vec![min_score; self.sample_count.next_multiple_of(64)];
        let chunk_words = (CHUNK_BITS / 64 / weights.len().max(1)).max(8);
        executor.map(scores.chunks_mut(64 * chunk_words).enumerate(), |(chunk, scores)| {
            dispatch!(executor.level(), simd => {
                for (word, scores) in (chunk * chunk_words..).zip(scores.as_chunks_mut().0) {
                    self.add_votes(simd, word, weights, scores);
                }
            });
        })?;
        scores.truncate(self.sample_count);
        Ok(scores)
    }

    /// Returns, for each learner from `first_learner` on, `Σ weight · vote` over the samples, with
    /// votes as ±1.
    pub fn compute_edges(
        &self,
        weights: &[f64],
        first_learner: usize,
        executor: &Executor,
    ) -> Result<Vec<f64>> {
        require!(
            weights.len() == self.sample_count,
            Input,
            "got {} weights for {} samples",
            weights.len(),
            self.sample_count
        );
        let weights = SparseWeights::new(weights, executor.level());
        let learners: Vec<_> = (first_learner..self.learner_count()).collect();
        let sums = self.sum_weighted_votes(&learners, &weights, executor)?;
        Ok(sums.into_iter().map(|sum| 2.0 * sum - weights.total).collect())
    }

    /// Returns, for each of `learners`, the total weight of the samples that it votes for.
    pub(super) fn sum_weighted_votes(
        &self,
        learners: &[usize],
        weights: &SparseWeights,
        executor: &Executor,
    ) -> Result<Vec<f64>> {
        let chunk_rows =
            (CHUNK_BITS / self.sample_count.max(1)).clamp(MIN_CHUNK_ROWS, MAX_CHUNK_ROWS);
        let chunks = executor.map(learners.chunks(chunk_rows), |learners| {
            let rows = Vec::from_iter(learners.iter().map(|&learner| self.get_row(learner)));
            dispatch!(executor.level(), simd => weights.sum_masked(simd, &rows))
        })?;
        Ok(chunks.concat())
    }

    /// Adds twice each learner's weight to the `scores` of the samples in `word` that it votes for.
    #[inline(always)]
    fn add_votes<S: Simd>(&self, simd: S, word: usize, weights: &[f64], scores: &mut [f64; 64]) {
        let terms = self.rows.iter().zip(weights).map(|(row, weight)| (row[word], 2.0 * weight));
        add_masked_terms(
            simd,
            scores,
            terms,
            #[inline(always)]
            |term, _| S::f64s::splat(simd, term),
        );
    }
}

/// For each `(bits, term)` of `terms`, adds the term to the `sums` whose bit is set. `get_vector`
/// returns a term's values for the vector of sums at an index.
#[inline(always)]
fn add_masked_terms<S: Simd, T: Copy>(
    simd: S,
    sums: &mut [f64; 64],
    terms: impl Iterator<Item = (u64, T)> + Clone,
    get_vector: impl Fn(T, usize) -> S::f64s,
) {
    let len = S::f64s::LEN;
    for start in (0..64).step_by(SUM_VECTOR_COUNT * len) {
        let mut vectors = [S::f64s::splat(simd, 0.0); SUM_VECTOR_COUNT];
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = load(simd, sums, start + index * len);
        }
        for (bits, term) in terms.clone() {
            let bits = S::u64s::splat(simd, bits >> start);
            for (index, vector) in vectors.iter_mut().enumerate() {
                let lane_bits = S::u64s::from_fn(simd, |lane| 1 << (index * len + lane));
                let updated = *vector + get_vector(term, start + index * len);
                *vector = (bits & lane_bits).simd_eq(0).select(*vector, updated);
            }
        }
        for (index, vector) in vectors.into_iter().enumerate() {
            store(vector, sums, start + index * len);
        }
    }
}

/// Sample weights in blocks of 64, without the blocks that are all zero.
pub(super) struct SparseWeights {
    blocks: Vec<(usize, [f64; 64])>,
    pub total: f64,
}

impl SparseWeights {
    pub fn new(weights: &[f64], level: Level) -> Self {
        let pad_block = |chunk: &[f64]| {
            let mut block = [0.0; 64];
            block[..chunk.len()].copy_from_slice(chunk);
            block
        };
        let nonzero_chunks = weights
            .chunks(64)
            .enumerate()
            .filter(|(_, chunk)| chunk.iter().any(|&weight| weight != 0.0));
        let mut sparse = Self {
            blocks: nonzero_chunks.map(|(word, chunk)| (word, pad_block(chunk))).collect(),
            total: 0.0,
        };
        let all_ones = vec![u64::MAX; weights.len().div_ceil(64)];
        sparse.total = dispatch!(level, simd => sparse.sum_masked(simd, &[&all_ones])[0]);
        sparse
    }

    /// Returns, for each of `rows`, the sum of the weights whose bit is set. It always adds 64
    /// partial sums in the same order, so that rounding is identical at every SIMD level.
    #[inline(always)]
    fn sum_masked<S: Simd>(&self, simd: S, rows: &[&[u64]]) -> Vec<f64> {
        let mut sums = vec![[0.0; 64]; rows.len()];
        for blocks in self.blocks.chunks(CACHED_BLOCK_COUNT) {
            for (sums, row) in sums.iter_mut().zip(rows) {
                let terms = blocks.iter().map(|(word, block)| (row[*word], block));
                add_masked_terms(
                    simd,
                    sums,
                    terms,
                    #[inline(always)]
                    |block, index| load(simd, block, index),
                );
            }
        }
        let sum_lane = |sums: &[f64; 64], lane| sums[lane..].iter().step_by(8).sum::<f64>();
        sums.iter().map(|sums| (0..8).map(|lane| sum_lane(sums, lane)).sum()).collect()
    }
}

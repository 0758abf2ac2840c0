//! The trees of one fold: boosting on the logistic loss, and extremely randomized trees. Both are
//! fitted to the sample weights of an FPR range.

use fearless_simd::{dispatch, f32x8, i32x8, prelude::*};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::binned_search::{BinSearch, Candidate, Subsample, SubsampleSearch};
use super::grower::{TreeLimits, grow_tree};
use super::split_search::{HistogramSearch, L2_PENALTY, RandomSearch};
use super::stump::BIN_COUNT;
use super::tree::{LeafSplit, MAX_LEAF_COUNT, TILE_ROWS, TileBytes, find_leaves};
use super::tree_sampling::{CoarseColumn, RowGradients, TiledTable};
use crate::simd::{load, store};
use crate::{Executor, Result};

/// Negatives that rank below this multiple of the FPR range have their weight scaled by
/// `OUT_OF_RANGE_WEIGHT`. The ranks are estimated on `QUANTILE_ROW_COUNT` of them.
const RANGE_MULTIPLE: f32 = 2.0;
const OUT_OF_RANGE_WEIGHT: f32 = 0.1;
const QUANTILE_ROW_COUNT: usize = 512;

/// The columns per tree, and the random splits per leaf, as multiples of the root of the column
/// count.
const COLUMNS_PER_ROOT: f32 = 4.0;
const CANDIDATES_PER_ROOT: f32 = 2.0;

/// The tiles per work item of a pass over all rows.
const CHUNK_TILES: usize = 64;
const CHUNK_ROWS: usize = CHUNK_TILES * TILE_ROWS;

/// The Newton step is unbounded in a leaf whose rows are all misclassified by a wide margin.
const MAX_STEP: f32 = 4.0;

pub(super) struct Fold {
    /// The trees of each call that added some.
    pub groups: Vec<Vec<GrownTree>>,
    /// For each row of whole tiles. The sign is the class, and rows outside training have 0.
    weights: Vec<f32>,
    /// The boosted log-odds of each row.
    scores: Vec<f32>,
    /// Negatives at equal steps of their cumulative weight.
    quantile_rows: Vec<usize>,
    max_fpr: f32,
    training_count: usize,
    /// The total gain of the boosted splits on each column.
    column_gains: Vec<f32>,
    rng: Xoshiro256PlusPlus,
}

pub(super) struct GrownTree {
    pub splits: Vec<LeafSplit>,
    pub leaves: Vec<f32>,
    gains: Vec<f32>,
}

/// The settings and the buffers that the trees of one group share.
struct TreeFitter<Search> {
    search: Search,
    /// The target size of each tree's subsample.
    row_count: f32,
    /// Below 1, even the rows with the largest gradients are left out of some trees.
    max_probability: f32,
    max_bin_count: usize,
    max_leaf_count: usize,
    l2_penalty: f32,
    learning_rate: f32,
    buffers: Buffers,
}

#[derive(Default)]
struct Buffers {
    subsample: Subsample,
    /// Every row's leaf in the last tree.
    leaf_indices: Vec<TileBytes>,
}

impl Fold {
    pub fn new(
        mut weights: Vec<f32>,
        column_count: usize,
        max_fpr: f32,
        rng: Xoshiro256PlusPlus,
    ) -> Self {
        weights.resize(weights.len().next_multiple_of(TILE_ROWS), 0.0);
        let sum_class = |sign: f32| weights.iter().map(move |one| f64::from((sign * one).max(0.0)));
        let (positive_total, negative_total): (f64, f64) =
            (sum_class(1.0).sum(), sum_class(-1.0).sum());
        let training_count = weights.iter().filter(|&&weight| weight != 0.0).count();
        let step = negative_total / training_count.clamp(1, QUANTILE_ROW_COUNT) as f64;
        let (mut quantile_rows, mut cumulative) = (vec![], step / 2.0);
        for (row, &weight) in weights.iter().enumerate().filter(|&(_, &weight)| weight < 0.0) {
            cumulative -= f64::from(weight);
            while cumulative >= step {
                quantile_rows.push(row);
                cumulative -= step;
            }
        }
        let log_odds = ((positive_total + 0.5) / (negative_total + 0.5)).ln() as f32;
        Self {
            groups: vec![],
            scores: vec![log_odds; weights.len()],
            weights,
            quantile_rows,
            max_fpr,
            training_count,
            column_gains: vec![0.0; column_count],
            rng,
        }
    }

    /// Adds a group of `round_count` boosted trees, and returns their sum on each row.
    pub fn add_boosted_trees(
        &mut self,
        table: &TiledTable,
        round_count: usize,
        learning_rate: f32,
        max_leaf_count: usize,
        executor: &Executor,
    ) -> Result<Vec<f32>> {
        let mut fitter = TreeFitter {
            search: HistogramSearch::default(),
            row_count: (self.training_count as f32 / 2.0).clamp(100.0, 30_000.0),
            max_probability: 0.9,
            max_bin_count: if self.training_count < 20_000 { 16 } else { 32 },
            max_leaf_count,
            l2_penalty: L2_PENALTY,
            learning_rate,
            buffers: Buffers::default(),
        };
        let zeros = vec![0.0; self.weights.len()];
        let mut rows = RowGradients { gradients: zeros.clone(), hessians: zeros };
        let (mut trees, initial_scores) = (vec![], self.scores.clone());
        for _ in 0..round_count {
            self.compute_gradients(&mut rows, executor)?;
            let tree =
                fitter.fit_tree(table, &rows, &self.column_gains, &mut self.rng, executor)?;
            tree.add_outputs(&fitter.buffers.leaf_indices, &mut self.scores, executor)?;
            tree.add_gains(1.0, &mut self.column_gains);
            trees.push(tree);
        }
        self.groups.push(trees);
        Ok(initial_scores.into_iter().zip(&self.scores).map(|(old, new)| new - old).collect())
    }

    /// Adds a group of `tree_count` randomized trees, and returns their mean on each row.
    pub fn add_random_trees(
        &mut self,
        table: &TiledTable,
        tree_count: usize,
        executor: &Executor,
    ) -> Result<Vec<f32>> {
        let candidate_count = scale_column_root(table, CANDIDATES_PER_ROOT);
        let mut fitter = TreeFitter {
            search: RandomSearch { candidate_count },
            row_count: 8000.0,
            max_probability: 1.0,
            max_bin_count: BIN_COUNT,
            max_leaf_count: MAX_LEAF_COUNT,
            l2_penalty: 0.1,
            learning_rate: 1.0 / tree_count as f32,
            buffers: Buffers::default(),
        };
        let cutoff = self.find_cutoff();
        let samples = self.weights.iter().zip(&self.scores);
        let gradients: Vec<f32> =
            samples.map(|(&weight, &score)| apply_range(weight, score, cutoff)).collect();
        let hessians = gradients.iter().map(|gradient| gradient.abs()).collect();
        let rows = RowGradients { gradients, hessians };
        let (mut trees, mut outputs) = (vec![], vec![0.0; self.weights.len()]);
        for _ in 0..tree_count {
            let tree =
                fitter.fit_tree(table, &rows, &self.column_gains, &mut self.rng, executor)?;
            tree.add_outputs(&fitter.buffers.leaf_indices, &mut outputs, executor)?;
            trees.push(tree);
        }
        self.groups.push(trees);
        Ok(outputs)
    }

    /// Returns the score below which a negative is out of range.
    fn find_cutoff(&self) -> f32 {
        let mut scores: Vec<f32> = self.quantile_rows.iter().map(|&row| self.scores[row]).collect();
        let rank = (RANGE_MULTIPLE * self.max_fpr * scores.len() as f32) as usize;
        if rank >= scores.len() {
            return f32::NEG_INFINITY;
        }
        *scores.select_nth_unstable_by(rank, |a, b| b.total_cmp(a)).1
    }

    /// Writes the derivatives of the logistic log-likelihood, under the weights of the FPR range.
    fn compute_gradients(&self, rows: &mut RowGradients, executor: &Executor) -> Result<()> {
        let cutoff = self.find_cutoff();
        let inputs = self.weights.chunks(CHUNK_ROWS).zip(self.scores.chunks(CHUNK_ROWS));
        let outputs =
            rows.gradients.chunks_mut(CHUNK_ROWS).zip(rows.hessians.chunks_mut(CHUNK_ROWS));
        executor.map(inputs.zip(outputs), |((weights, scores), (gradients, hessians))| {
            dispatch!(executor.level(), simd => {
                for row in 0..gradients.len() {
                    gradients[row] = apply_range(weights[row], scores[row], cutoff);
                }
                for vector in 0..gradients.len() / 8 {
                    let weights: f32x8<_> = load(simd, gradients, 8 * vector);
                    let scores: f32x8<_> = load(simd, scores, 8 * vector);
                    let margins = weights.simd_lt(0.0).select(-scores, scores);
                    // The predicted probability of the wrong class.
                    let errors = f32x8::splat(simd, 1.0) / (approximate_exp(margins) + 1.0);
                    store(weights * errors, gradients, 8 * vector);
                    store((weights * errors).abs() * (-errors + 1.0), hessians, 8 * vector);
                }
            })
        })?;
        Ok(())
    }
}

/// Returns the signed `weight` of a row, reduced if it is a negative with a `score` below `cutoff`.
#[inline(always)]
fn apply_range(weight: f32, score: f32, cutoff: f32) -> f32 {
    weight * if (weight < 0.0) & (score < cutoff) { OUT_OF_RANGE_WEIGHT } else { 1.0 }
}

/// Returns `factor` times the root of the number of columns that vary, rounded up.
fn scale_column_root(table: &TiledTable, factor: f32) -> usize {
    (factor * (table.varying_columns.len() as f32).sqrt()).ceil() as usize
}

impl<Search: BinSearch> TreeFitter<Search> {
    /// Grows a tree on a subsample of `rows`, and fits its leaves to all of them.
    fn fit_tree(
        &mut self,
        table: &TiledTable,
        rows: &RowGradients,
        column_gains: &[f32],
        rng: &mut Xoshiro256PlusPlus,
        executor: &Executor,
    ) -> Result<GrownTree> {
        let Buffers { subsample, leaf_indices } = &mut self.buffers;
        let indices = dispatch!(executor.level(), simd => {
            rows.sample_rows(simd, self.row_count, self.max_probability, rng, subsample)
        });
        let column_count = scale_column_root(table, COLUMNS_PER_ROOT);
        let columns = table.sample_columns(column_count, column_gains, rng).into_iter();
        let mut columns: Vec<_> =
            columns.map(|index| CoarseColumn::new(table, index, self.max_bin_count, rng)).collect();
        columns.shuffle(rng);
        if self.max_bin_count < BIN_COUNT {
            // A block's histograms cost as much as its column with the most bins.
            columns.sort_by_key(|column| column.bin_count);
        }
        let (mut splits, mut gains) = (vec![], vec![]);
        if !indices.is_empty() {
            table.gather_bins(&indices, &columns, subsample, executor)?;
            let limits = TreeLimits { max_leaf_count: self.max_leaf_count, max_depth: u32::MAX };
            let (search, totals) = (&mut self.search, [0; MAX_LEAF_COUNT]);
            let grown = dispatch!(executor.level(), simd => {
                let mut search = SubsampleSearch { simd, subsample, search, rng, totals };
                grow_tree(&mut search, indices.len(), limits)
            });
            for (leaf, Candidate { rule, gain, .. }) in grown {
                let rule = columns[rule.column as usize].to_table_rule(rule);
                splits.push(LeafSplit { leaf: leaf as u8, rule });
                gains.push(self.learning_rate * (gain / subsample.unit).max(0.0));
            }
        }
        leaf_indices.resize(rows.gradients.len() / TILE_ROWS, TileBytes([0; TILE_ROWS]));
        let chunks = leaf_indices.chunks_mut(CHUNK_TILES).enumerate();
        let chunk_sums = executor.map(chunks, |(chunk, leaf_indices)| {
            dispatch!(executor.level(), simd => for (tile, leaves) in leaf_indices.iter_mut().enumerate() {
                *leaves = find_leaves(simd, &splits, table.get_tile(chunk * CHUNK_TILES + tile));
            });
            sum_by_leaf(rows, chunk * CHUNK_TILES, leaf_indices, splits.len() + 1)
        })?;
        let compute_step = |leaf: usize| {
            let [gradient, hessian] =
                chunk_sums.iter().map(|sums| sums[leaf]).fold([0.0; 2], add_pairs);
            self.learning_rate * (gradient / (hessian + self.l2_penalty)).clamp(-MAX_STEP, MAX_STEP)
        };
        let leaves = (0..=splits.len()).map(compute_step).collect();
        Ok(GrownTree { splits, leaves, gains })
    }
}

/// Returns the sums of the gradients and the hessians in each of `leaf_count` leaves, over the
/// tiles of `rows` from `first_tile` on.
#[expect(clippy::needless_range_loop, reason = "`part` also selects the row")]
fn sum_by_leaf(
    rows: &RowGradients,
    first_tile: usize,
    leaf_indices: &[TileBytes],
    leaf_count: usize,
) -> Vec<[f32; 2]> {
    // Four sums per leaf shorten the dependency between rows of the same leaf.
    let mut sums = [[[0.0; 2]; 4]; MAX_LEAF_COUNT];
    for (tile, TileBytes(leaves)) in (first_tile..).zip(leaf_indices) {
        let gradients = &rows.gradients.as_chunks::<TILE_ROWS>().0[tile];
        let hessians = &rows.hessians.as_chunks::<TILE_ROWS>().0[tile];
        for batch in 0..TILE_ROWS / 4 {
            for part in 0..4 {
                let row = 4 * batch + part;
                let sum = &mut sums[usize::from(leaves[row])][part];
                *sum = add_pairs(*sum, [gradients[row], hessians[row]]);
            }
        }
    }
    sums[..leaf_count].iter().map(|parts| parts.iter().copied().fold([0.0; 2], add_pairs)).collect()
}

#[inline(always)]
fn add_pairs(a: [f32; 2], b: [f32; 2]) -> [f32; 2] {
    [a[0] + b[0], a[1] + b[1]]
}

impl GrownTree {
    /// Adds the value of each row's leaf to `outputs`.
    fn add_outputs(
        &self,
        leaf_indices: &[TileBytes],
        outputs: &mut [f32],
        executor: &Executor,
    ) -> Result<()> {
        let mut leaves = [0.0; MAX_LEAF_COUNT];
        leaves[..self.leaves.len()].copy_from_slice(&self.leaves);
        let chunks = outputs.chunks_mut(CHUNK_ROWS).zip(leaf_indices.chunks(CHUNK_TILES));
        executor.map(chunks, |(outputs, leaf_indices)| {
            let tiles = outputs.as_chunks_mut::<TILE_ROWS>().0.iter_mut().zip(leaf_indices);
            for (outputs, TileBytes(indices)) in tiles {
                for row in 0..TILE_ROWS {
                    outputs[row] += leaves[usize::from(indices[row])];
                }
            }
        })?;
        Ok(())
    }

    /// Adds `scale` times the gain of each split to its column's entry in `column_gains`.
    pub fn add_gains(&self, scale: f32, column_gains: &mut [f32]) {
        for (split, gain) in self.splits.iter().zip(&self.gains) {
            column_gains[split.rule.column as usize] += scale * gain;
        }
    }
}

/// Returns the exponential of `values`, clamped to ±16, within 0.02%. It is the same at every SIMD
/// level.
#[inline(always)]
fn approximate_exp<S: Simd>(values: f32x8<S>) -> f32x8<S> {
    let exponents = values.max(-16.0).min(16.0) * std::f32::consts::LOG2_E;
    let integers = exponents.floor();
    let fractions = exponents - integers;
    let powers = ((fractions * 0.078_02 + 0.226_07) * fractions + 0.695_83) * fractions + 1.0;
    (powers.bitcast::<i32x8<S>>() + (integers.to_int::<i32x8<S>>() << 23)).bitcast()
}

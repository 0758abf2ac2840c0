//! Boosted and randomized trees for each fold of a table, with their outputs on the rows that the
//! fold withholds. Python weighs the groups of trees by those outputs.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::fold::Fold;
use super::tree::{LeafSplit, MAX_CATEGORY_COUNT, MAX_LEAF_COUNT};
use super::tree_sampling::TiledTable;
use super::{BinnedTable, ColumnStump, TableTree, TreeSplit};
use crate::error::require;
use crate::{Executor, Result};

const MIN_ROWS_FOR_SHARED_PASSES: usize = 30_000;

/// One ensemble per fold, each fitted to the rows that the fold does not withhold. Folds have their
/// own random generators and sum in a fixed order, so the thread count does not affect the trees.
pub struct FoldEnsemble {
    table: TiledTable,
    /// The withheld samples, each with the index of its fold.
    withheld: Vec<(u32, u8)>,
    folds: Vec<Fold>,
}

impl FoldEnsemble {
    /// Starts `fold_count` folds without trees. Each sample of `table` has a weight, which is
    /// negative for a negative and about 1 in magnitude, and the index of the fold that withholds
    /// it, if there is such a fold. The trees focus on the false-positive rates up to `max_fpr`.
    pub fn new(
        table: &BinnedTable,
        is_categorical: Vec<bool>,
        weights: &[f32],
        fold_indices: &[u8],
        fold_count: u8,
        max_fpr: f32,
        seed: u64,
    ) -> Result<Self> {
        let (sample_count, column_count) = (table.sample_count(), table.iterate_columns().count());
        require!(
            weights.len() == sample_count
                && fold_indices.len() == sample_count
                && is_categorical.len() == column_count
                && sample_count.min(column_count) > 0,
            Input,
            "expected {sample_count} weights and fold indices, and {column_count} column types"
        );
        require!(
            weights.iter().all(|one| one.is_finite()),
            Input,
            "the weights are not all finite"
        );
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let create_fold = |fold| {
            let pairs = weights.iter().zip(fold_indices);
            let weights =
                pairs.map(|(&weight, &index)| weight * f32::from(u8::from(index != fold)));
            Fold::new(
                weights.collect(),
                column_count,
                max_fpr,
                Xoshiro256PlusPlus::from_rng(&mut rng),
            )
        };
        let folds = (0..fold_count).map(create_fold).collect();
        let samples = (0..).zip(fold_indices.iter().copied());
        let withheld = samples.filter(|&(_, fold)| fold < fold_count).collect();
        Ok(Self { table: TiledTable::new(table, is_categorical), withheld, folds })
    }

    /// Adds a group of `round_count` boosted trees per fold, and returns each withheld sample's sum
    /// of those that were not fitted to it.
    pub fn add_boosted_trees(
        &mut self,
        round_count: usize,
        learning_rate: f32,
        max_leaf_count: usize,
        executor: &Executor,
    ) -> Result<Vec<f32>> {
        require!(
            (2..=MAX_LEAF_COUNT).contains(&max_leaf_count),
            Input,
            "a tree has 2 to {MAX_LEAF_COUNT} leaves, not {max_leaf_count}"
        );
        self.add_group(executor, |fold, table, executor| {
            fold.add_boosted_trees(table, round_count, learning_rate, max_leaf_count, executor)
        })
    }

    /// Adds a group of `tree_count` randomized trees per fold, and returns each withheld sample's
    /// mean of those that were not fitted to it. It estimates the weighted mean of labels of ±1.
    pub fn add_random_trees(&mut self, tree_count: usize, executor: &Executor) -> Result<Vec<f32>> {
        self.add_group(executor, |fold, table, executor| {
            fold.add_random_trees(table, tree_count, executor)
        })
    }

    /// Returns the mean of the folds' ensembles, in which each group is scaled by its entry in
    /// `coefficients`, and the gain of each column. Groups without a coefficient are left out.
    pub fn to_trees(&self, coefficients: &[f64]) -> (Vec<TableTree>, Vec<f32>) {
        let (mut trees, mut gains) = (vec![], vec![0.0; self.table.binnings.len()]);
        let groups = self.folds.iter().flat_map(|fold| fold.groups.iter().zip(coefficients));
        for (group, coefficient) in groups.filter(|&(_, &coefficient)| coefficient != 0.0) {
            let scale = coefficient / self.folds.len() as f64;
            for tree in group {
                tree.add_gains(scale.abs() as f32, &mut gains);
                trees.push(TableTree {
                    splits: tree.splits.iter().map(|&split| self.to_tree_split(split)).collect(),
                    leaves: tree.leaves.iter().map(|&leaf| f64::from(leaf) * scale).collect(),
                });
            }
        }
        (trees, gains)
    }

    fn to_tree_split(&self, LeafSplit { leaf, rule }: LeafSplit) -> TreeSplit {
        let (column, mut categories) = (rule.column as usize, 0);
        let binning = &self.table.binnings[column];
        if rule.high_bins != 0 {
            let codes: [f64; MAX_CATEGORY_COUNT + 1] =
                std::array::from_fn(|bit| if bit == 0 { f64::NAN } else { bit as f64 - 1.0 });
            for (bit, bin) in binning.find_bins(&codes).into_iter().enumerate() {
                categories |= u64::from(rule.is_high(bin)) << bit;
            }
        }
        let threshold = binning.get_lower_bound(usize::from(rule.first_high_bin));
        let stump = ColumnStump { column, threshold, missing_high: rule.missing_high };
        TreeSplit { leaf, stump, categories }
    }

    /// Runs `grow_trees` on each fold. It returns one output per row, and the result has each
    /// withheld sample's from its fold.
    fn add_group(
        &mut self,
        executor: &Executor,
        grow_trees: impl Fn(&mut Fold, &TiledTable, &Executor) -> Result<Vec<f32>> + Sync,
    ) -> Result<Vec<f32>> {
        if self.table.varying_columns.is_empty() {
            return Ok(vec![0.0; self.withheld.len()]);
        }
        // Threads beyond one per fold share that fold's passes over the rows of a large table.
        let is_large = self.withheld.len() >= MIN_ROWS_FOR_SHARED_PASSES;
        let fold_threads = if is_large { executor.threads() / self.folds.len().max(1) } else { 1 };
        let fold_executor = executor.with_threads(fold_threads);
        let outputs = executor
            .map(self.folds.iter_mut(), |fold| grow_trees(fold, &self.table, &fold_executor))?;
        let outputs: Vec<_> = outputs.into_iter().collect::<Result<_>>()?;
        let samples = self.withheld.iter();
        Ok(samples.map(|&(row, fold)| outputs[usize::from(fold)][row as usize]).collect())
    }
}

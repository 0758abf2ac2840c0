//! Tests of the trees on tables: their evaluation, and their growth in folds.

use cascado_core::Executor;
use cascado_core::train::{ColumnStump, FoldEnsemble, Forest, TableTree, TreeSplit};
use ndarray::{Array2, ArrayView1};
use rand::RngExt;

use crate::generators::{TestRng, make_executors, make_rng};
use crate::learning::{is_high, make_binned_table, make_table_with_special_values};

const FOLD_COUNT: u8 = 3;

/// Returns the value of the leaf that `row` reaches, by applying the splits of `tree` in order.
fn evaluate_tree(tree: &TableTree, row: ArrayView1<f64>) -> f64 {
    let mut leaf = 0;
    for (index, split) in tree.splits.iter().enumerate() {
        let value = row[split.stump.column];
        let bit = if value.is_nan() { 0 } else { value.clamp(0.0, 62.0) as u32 + 1 };
        let is_moved = match split.categories {
            0 => is_high(split.stump, value),
            set => set >> bit & 1 != 0,
        };
        if leaf == usize::from(split.leaf) && is_moved {
            leaf = index + 1;
        }
    }
    tree.leaves[leaf]
}

/// Returns a table of 11 columns. The first has category codes, and the second many values.
fn make_table(row_count: usize, rng: &mut TestRng) -> Array2<f64> {
    let mut table = make_table_with_special_values(row_count, 11, rng);
    for mut row in table.rows_mut() {
        row[0] = if rng.random_bool(0.1) { f64::NAN } else { rng.random_range(0..63).into() };
        row[1] += rng.random::<f64>();
    }
    table
}

/// Returns a weight of ±1 for each row of `table`, whose sign depends on four columns.
fn make_weights(table: &Array2<f64>) -> Vec<f32> {
    let is_positive =
        |row: ArrayView1<f64>| (row[0] % 3.0 == 1.0) ^ (row[1] + row[2] > 2.0 || row[3].is_nan());
    table.rows().into_iter().map(|row| if is_positive(row) { 1.0 } else { -1.0 }).collect()
}

/// Returns the out-of-fold outputs of 8 boosted and of 2 randomized trees, and all folds' trees.
/// Row `i` is in fold `i % FOLD_COUNT`.
fn grow_folds(
    table: &Array2<f64>,
    weights: &[f32],
    executor: &Executor,
) -> ([Vec<f32>; 2], Vec<TableTree>) {
    let folds: Vec<u8> = (0..FOLD_COUNT).cycle().take(weights.len()).collect();
    let is_categorical = (0..table.ncols()).map(|column| column == 0).collect();
    let binned = make_binned_table(table, executor);
    let mut ensemble =
        FoldEnsemble::new(&binned, is_categorical, weights, &folds, FOLD_COUNT, 0.1, 7).unwrap();
    let boosted = ensemble.add_boosted_trees(8, 0.3, 20, executor).unwrap();
    let random = ensemble.add_random_trees(2, executor).unwrap();
    ([boosted, random], ensemble.to_trees(&[FOLD_COUNT.into(); 2]).0)
}

#[test]
fn forest_scores_match_tree_traversal() {
    let rng = &mut make_rng(6);
    for (split_count, row_count) in [(1, 1), (1, 9), (1, 40), (0, 3), (3, 5), (255, 19), (31, 4500)]
    {
        let table = make_table(row_count, rng);
        let make_tree = |_| {
            let make_split = |index| {
                let column = rng.random_range(usize::from(split_count == 1)..11);
                let threshold = if rng.random_bool(0.1) {
                    f64::NEG_INFINITY
                } else {
                    rng.random_range(-5..15).into()
                };
                TreeSplit {
                    leaf: rng.random_range(0..=index),
                    stump: ColumnStump { column, threshold, missing_high: rng.random() },
                    categories: if column == 0 && rng.random() { rng.random() } else { 0 },
                }
            };
            let splits = (0..split_count).map(make_split).collect();
            TableTree { splits, leaves: (0..=split_count).map(|_| rng.random()).collect() }
        };
        let trees: Vec<_> = (0..12).map(make_tree).collect();
        let score = |row| trees.iter().map(|tree| evaluate_tree(tree, row)).sum::<f64>() + 0.25;
        let expected: Vec<f64> = table.rows().into_iter().map(score).collect();
        let forest = Forest::new(trees.clone()).unwrap();
        for executor in make_executors() {
            assert_eq!(forest.compute_scores(table.view(), 0.25, &executor).unwrap(), expected);
        }
    }
}

#[test]
fn forest_rejects_split_of_missing_leaf() {
    let stump = ColumnStump { column: 0, threshold: 0.0, missing_high: false };
    let splits = vec![TreeSplit { leaf: 1, stump, categories: 0 }];
    assert!(Forest::new(vec![TableTree { splits, leaves: vec![0.0; 2] }]).is_err());
}

#[test]
fn fold_outputs_match_exported_trees() {
    let table = make_table(1500, &mut make_rng(1));
    let weights = make_weights(&table);
    let ([boosted, random], trees) = grow_folds(&table, &weights, &Executor::serial().unwrap());
    assert!(trees.iter().flat_map(|tree| &tree.splits).any(|split| split.categories != 0));
    for (index, row) in table.rows().into_iter().enumerate() {
        let fold_trees = &trees[index % usize::from(FOLD_COUNT) * 10..][..10];
        let expected: f64 = fold_trees.iter().map(|tree| evaluate_tree(tree, row)).sum();
        assert!((f64::from(boosted[index] + random[index]) - expected).abs() < 1e-4);
    }
}

#[test]
fn fold_outputs_ignore_withheld_labels() {
    let (table, executor) = (make_table(600, &mut make_rng(2)), Executor::serial().unwrap());
    let mut weights = make_weights(&table);
    let (original, _) = grow_folds(&table, &weights, &executor);
    weights.iter_mut().step_by(FOLD_COUNT.into()).for_each(|weight| *weight = -*weight);
    let (flipped, _) = grow_folds(&table, &weights, &executor);
    for (original, flipped) in original.iter().zip(&flipped) {
        assert_ne!(original, flipped);
        assert!(original.iter().zip(flipped).step_by(FOLD_COUNT.into()).all(|(a, b)| a == b));
    }
}

#[test]
fn fold_trees_are_equal_at_every_level_and_thread_count() {
    let serial = Executor::serial().unwrap();
    // Only a large table's passes are shared among a fold's threads.
    let cases = [(700, make_executors().collect()), (33_000, vec![serial.with_threads(6)])];
    for (row_count, executors) in cases {
        let table = make_table(row_count, &mut make_rng(3));
        let weights = make_weights(&table);
        let expected = grow_folds(&table, &weights, &serial);
        assert!(executors.iter().all(|one| grow_folds(&table, &weights, one) == expected));
    }
}

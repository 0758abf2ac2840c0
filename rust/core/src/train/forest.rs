//! Evaluation of a tree ensemble on the rows of a table.

use std::ops::Range;

use fearless_simd::{dispatch, f64x8, prelude::*};
use ndarray::{ArrayView2, Axis};

use super::ColumnStump;
use super::binning::{BATCH_ROWS, Binning};
use super::paths::PathForest;
use super::tree::{
    BinRule, LeafSplit, MAX_CATEGORY_COUNT, MAX_LEAF_COUNT, TILE_ROWS, TileBytes, find_leaves,
};
use crate::error::require;
use crate::{Executor, Result};

/// Table rows per SIMD vector of values, and per work item.
const ROWS_PER_VECTOR: usize = 8;
const CHUNK_ROWS: usize = 4096;

/// Vectors scored together, which hides the latency of each sum's dependency chain.
const VECTORS_PER_BATCH: usize = 4;

/// With fewer rows, following each row's paths is faster than applying every split to a tile.
const MIN_TILE_ROWS: usize = 20;

/// Split number `i` of a tree moves the rows of `leaf` that take its high branch to leaf `i + 1`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TreeSplit {
    pub leaf: u8,
    pub stump: ColumnStump,
    /// Unless it is zero, the column holds category codes, and this set replaces the stump's
    /// threshold: code `c` takes the high branch if bit `c + 1` is set, and NaN if bit 0 is.
    pub categories: u64,
}

/// A tree on a table's columns. It has one more leaf than splits.
#[derive(Clone, Debug, PartialEq)]
pub struct TableTree {
    pub splits: Vec<TreeSplit>,
    pub leaves: Vec<f64>,
}

/// A sum of trees, compiled for scoring.
pub struct Forest {
    /// The table's columns that are used, in ascending order. The splits index this list.
    columns: Vec<usize>,
    trees: CompiledTrees,
    /// The sum of the trees that have no split.
    constant: f64,
}

enum CompiledTrees {
    /// Stumps and their leaves. Binning a row would cost more than comparing its values.
    Stumps(Vec<(ColumnStump, [f64; 2])>),
    Binned(BinnedTrees),
}

/// Trees whose thresholds are the boundaries of `binnings`.
struct BinnedTrees {
    binnings: Vec<Binning>,
    /// The splits of all trees, and the range of each tree's.
    splits: Vec<LeafSplit>,
    ranges: Vec<Range<usize>>,
    /// The leaves of all trees, and padding so that any byte is a valid index from a tree's first.
    leaves: Vec<f64>,
    /// The same trees for scoring a few rows, unless they have too many columns for that form.
    paths: Option<PathForest>,
}

impl Forest {
    /// Compiles `trees`. Fails if one is malformed, or if a column has more thresholds than bins.
    pub fn new(mut trees: Vec<TableTree>) -> Result<Self> {
        for TableTree { splits, leaves } in &trees {
            require!(
                leaves.len() == splits.len() + 1
                    && leaves.len() <= MAX_LEAF_COUNT
                    && splits.iter().enumerate().all(|(index, one)| usize::from(one.leaf) <= index),
                Input,
                "{} splits and {} leaves do not form a tree of up to {MAX_LEAF_COUNT} leaves",
                splits.len(),
                leaves.len()
            );
        }
        let constant_trees = trees.extract_if(.., |tree| tree.splits.is_empty());
        let constant = constant_trees.fold(0.0, |sum, tree| sum + tree.leaves[0]);
        let mut columns: Vec<usize> =
            trees.iter().flat_map(|tree| &tree.splits).map(|split| split.stump.column).collect();
        columns.sort_unstable();
        columns.dedup();
        for TreeSplit { stump, .. } in trees.iter_mut().flat_map(|tree| &mut tree.splits) {
            stump.column = columns.partition_point(|&column| column < stump.column);
        }
        let stumps = trees.iter().map(|tree| match (&tree.splits[..], &tree.leaves[..]) {
            (&[TreeSplit { stump, categories: 0, .. }], &[low, high]) => Some((stump, [low, high])),
            _ => None,
        });
        let trees = match stumps.collect() {
            Some(stumps) => CompiledTrees::Stumps(stumps),
            None => CompiledTrees::Binned(BinnedTrees::new(&trees, columns.len())?),
        };
        Ok(Self { columns, trees, constant })
    }

    /// Returns, for each of `rows`, `offset` plus the sum of its leaves, added in tree order.
    pub fn compute_scores<T: Copy + Into<f64> + Sync>(
        &self,
        rows: ArrayView2<T>,
        offset: f64,
        executor: &Executor,
    ) -> Result<Vec<f64>> {
        let columns = &self.columns[..];
        require!(
            columns.last().is_none_or(|&last| last < rows.ncols()),
            Input,
            "a split uses a column beyond the table's {} columns",
            rows.ncols()
        );
        let mut scores = vec![0.0; rows.nrows()];
        let chunks = rows.axis_chunks_iter(Axis(0), CHUNK_ROWS).zip(scores.chunks_mut(CHUNK_ROWS));
        executor.map(chunks, |(rows, scores)| {
            match &self.trees {
                CompiledTrees::Stumps(stumps) => {
                    dispatch!(executor.level(), simd => if scores.len() <= ROWS_PER_VECTOR {
                        score_stumps::<_, _, 1>(simd, stumps, columns, rows, scores);
                    } else {
                        score_stumps::<_, _, VECTORS_PER_BATCH>(simd, stumps, columns, rows, scores);
                    });
                }
                CompiledTrees::Binned(BinnedTrees { binnings, paths: Some(paths), .. })
                    if scores.len() < MIN_TILE_ROWS =>
                {
                    for (score, row) in scores.iter_mut().zip(rows.rows()) {
                        *score = paths.score_row(binnings.iter().zip(columns).map(
                            |(binning, &column)| binning.find_bins(&[row[column].into()])[0],
                        ));
                    }
                }
                CompiledTrees::Binned(trees) => {
                    let mut tile = vec![TileBytes([0; TILE_ROWS]); columns.len()];
                    let tiles = rows.axis_chunks_iter(Axis(0), TILE_ROWS);
                    for (rows, scores) in tiles.zip(scores.chunks_mut(TILE_ROWS)) {
                        trees.fill_tile(columns, rows, &mut tile);
                        dispatch!(executor.level(), simd => trees.score_tile(simd, &tile, scores));
                    }
                }
            }
            scores.iter_mut().for_each(|score| *score += offset + self.constant);
        })?;
        Ok(scores)
    }
}

impl BinnedTrees {
    fn new(trees: &[TableTree], column_count: usize) -> Result<Self> {
        let mut thresholds = vec![Vec::new(); column_count];
        let mut is_categorical = vec![false; column_count];
        for split in trees.iter().flat_map(|tree| &tree.splits) {
            is_categorical[split.stump.column] |= split.categories != 0;
            thresholds[split.stump.column].push(split.stump.threshold);
        }
        let binnings = thresholds.into_iter().zip(&is_categorical).map(|(thresholds, &is_set)| {
            let between_codes = (1..MAX_CATEGORY_COUNT).map(|code| code as f64 - 0.5);
            Binning::from_thresholds(if is_set { between_codes.collect() } else { thresholds })
        });
        let binnings: Vec<_> = binnings.collect::<Result<_>>()?;

        let (mut splits, mut ranges, mut leaves) = (vec![], vec![], vec![]);
        let mut paths = (column_count <= PathForest::MAX_COLUMN_COUNT).then(PathForest::default);
        for tree in trees {
            let root = splits.len();
            for &TreeSplit { leaf, stump, categories } in &tree.splits {
                let ColumnStump { column, threshold, missing_high } = stump;
                // Rounding up lets a threshold between any two codes stand beside sets.
                let threshold = if is_categorical[column] { threshold.ceil() } else { threshold };
                let first_high_bin = binnings[column].find_bins(&[threshold])[0].max(1);
                let column = column as u32;
                let rule = BinRule { column, first_high_bin, missing_high, high_bins: categories };
                splits.push(LeafSplit { leaf, rule });
            }
            if let Some(paths) = &mut paths {
                paths.push_tree(&splits[root..], &tree.leaves);
            }
            ranges.push(root..splits.len());
            leaves.extend(&tree.leaves);
        }
        leaves.extend([0.0; MAX_LEAF_COUNT]);
        Ok(Self { binnings, splits, ranges, leaves, paths })
    }

    /// Writes the bins of `columns` of up to `TILE_ROWS` `rows` to `tile`.
    fn fill_tile<T: Copy + Into<f64>>(
        &self,
        columns: &[usize],
        rows: ArrayView2<T>,
        tile: &mut [TileBytes],
    ) {
        for ((&column, binning), bins) in columns.iter().zip(&self.binnings).zip(tile) {
            let mut values = [0.0; TILE_ROWS];
            values.iter_mut().zip(rows.column(column)).for_each(|(to, &from)| *to = from.into());
            let batches = values.as_chunks::<BATCH_ROWS>().0.iter().zip(bins.0.as_chunks_mut().0);
            for (values, bins) in batches.take(rows.nrows().div_ceil(BATCH_ROWS)) {
                *bins = binning.find_bins(values);
            }
        }
    }

    /// Adds the leaves of the first rows of `tile` to their `scores`.
    #[inline(always)]
    fn score_tile<S: Simd>(&self, simd: S, tile: &[TileBytes], scores: &mut [f64]) {
        let mut remaining = &self.leaves[..];
        for range in &self.ranges {
            let splits = &self.splits[range.clone()];
            let leaves: &[f64; MAX_LEAF_COUNT] = remaining.first_chunk().expect("it is padded");
            let indices = find_leaves(simd, splits, tile).0;
            for row in 0..scores.len().min(TILE_ROWS) {
                scores[row] += leaves[usize::from(indices[row])];
            }
            remaining = &remaining[splits.len() + 1..];
        }
    }
}

/// Writes the sum of `stumps` on each of `rows` to `scores`, `N` vectors at a time.
#[inline(always)]
fn score_stumps<S: Simd, T: Copy + Into<f64>, const N: usize>(
    simd: S,
    stumps: &[(ColumnStump, [f64; 2])],
    columns: &[usize],
    rows: ArrayView2<T>,
    scores: &mut [f64],
) {
    let mut values = vec![[[0.0; ROWS_PER_VECTOR]; N]; columns.len()];
    let batches = rows.axis_chunks_iter(Axis(0), N * ROWS_PER_VECTOR);
    for (rows, scores) in batches.zip(scores.chunks_mut(N * ROWS_PER_VECTOR)) {
        for (lane, row) in rows.rows().into_iter().enumerate() {
            for (values, &column) in values.iter_mut().zip(columns) {
                values.as_flattened_mut()[lane] = row[column].into();
            }
        }
        let mut sums = [f64x8::splat(simd, 0.0); N];
        for &(stump, [low, high]) in stumps {
            let (low, high) = (f64x8::splat(simd, low), f64x8::splat(simd, high));
            for (sum, values) in sums.iter_mut().zip(&values[stump.column]) {
                let values = f64x8::load_array_ref(simd, values);
                // Every comparison with NaN is false, so the operator routes missing values.
                *sum += if stump.missing_high {
                    values.simd_lt(stump.threshold).select(low, high)
                } else {
                    values.simd_ge(stump.threshold).select(high, low)
                };
            }
        }
        for (scores, sum) in scores.chunks_mut(ROWS_PER_VECTOR).zip(sums) {
            scores.copy_from_slice(&sum.to_array()[..scores.len()]);
        }
    }
}

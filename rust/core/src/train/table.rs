//! Stump search on a numeric table.

use ndarray::{ArrayView2, Axis};

use super::binning::{BATCH_ROWS, Binning, MISSING_BIN};
use super::stump::{BIN_COUNT, BinSplit, WeightHistogram};
use super::votes::pack_bits;
use super::weights::{HistogramUpdate, WeightHistory};
use super::{SplitCriterion, StumpPool, VoteMatrix};
use crate::error::require;
use crate::simd::Level;
use crate::{Executor, Result};

/// Columns interleaved in one block. One pass over the weights fills all their histograms, and the
/// updates of one row are independent.
const BLOCK_COLUMNS: usize = 8;

/// With fewer blocks, finding the changed weights costs more than it saves.
const MIN_BLOCKS_FOR_HISTORY: usize = 8;

/// A row takes the high branch if its value is at least `threshold`, or is NaN and `missing_high`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ColumnStump {
    pub column: usize,
    pub threshold: f64,
    pub missing_high: bool,
}

/// Up to `BLOCK_COLUMNS` binned columns, stored row by row.
struct ColumnBlock {
    binnings: Vec<Binning>,
    rows: Vec<[u8; BLOCK_COLUMNS]>,
    /// One histogram per column, under the weights of the last search.
    histograms: Box<[WeightHistogram; BLOCK_COLUMNS]>,
}

/// A table of shape `(samples, columns)`, with each column quantized to 8-bit bins.
pub struct BinnedTable {
    sample_count: usize,
    blocks: Vec<ColumnBlock>,
    history: WeightHistory,
}

impl BinnedTable {
    /// Bins the given `rows` of `values`, which become the samples in that order. Columns with more
    /// distinct values than bins are divided at the quantiles of `quantile_rows`.
    pub fn new<T: Copy + Into<f64> + Sync>(
        values: ArrayView2<T>,
        rows: &[usize],
        quantile_rows: &[usize],
        executor: &Executor,
    ) -> Result<Self> {
        require!(
            rows.iter().chain(quantile_rows).all(|&row| row < values.nrows()),
            Input,
            "a row index is out of range for a table of {} rows",
            values.nrows()
        );
        let blocks = executor.map(values.axis_chunks_iter(Axis(1), BLOCK_COLUMNS), |values| {
            let binnings: Vec<_> = values
                .columns()
                .into_iter()
                .map(|column| Binning::new(column, rows, quantile_rows))
                .collect();
            let mut binned = vec![[0; BLOCK_COLUMNS]; rows.len()];
            let mut batch = [[0.0; BATCH_ROWS]; BLOCK_COLUMNS];
            for (binned, rows) in binned.chunks_mut(BATCH_ROWS).zip(rows.chunks(BATCH_ROWS)) {
                for (row_index, &row) in rows.iter().enumerate() {
                    let row = values.row(row);
                    (0..row.len())
                        .zip(&mut batch)
                        .for_each(|(lane, column)| column[row_index] = row[lane].into());
                }
                for (lane, (binning, column)) in binnings.iter().zip(&batch).enumerate() {
                    binned
                        .iter_mut()
                        .zip(binning.find_bins(column))
                        .for_each(|(bins, bin)| bins[lane] = bin);
                }
            }
            ColumnBlock {
                binnings,
                rows: binned,
                histograms: Box::new([const { WeightHistogram([0; BIN_COUNT]) }; BLOCK_COLUMNS]),
            }
        })?;
        Ok(Self { sample_count: rows.len(), blocks, history: WeightHistory::default() })
    }

    /// Returns the table of the given `samples`, with the same bins.
    pub fn select_samples(&self, samples: &[usize]) -> Result<Self> {
        require!(
            samples.iter().all(|&sample| sample < self.sample_count),
            Input,
            "a sample index is out of range for a table of {} samples",
            self.sample_count
        );
        let blocks = self.blocks.iter().map(|block| ColumnBlock {
            binnings: block.binnings.clone(),
            rows: samples.iter().map(|&sample| block.rows[sample]).collect(),
            histograms: block.histograms.clone(),
        });
        let history = WeightHistory::default();
        Ok(Self { sample_count: samples.len(), blocks: blocks.collect(), history })
    }

    pub(super) fn sample_count(&self) -> usize {
        self.sample_count
    }

    /// Yields each column's binning, and the bin of each sample.
    pub(super) fn iterate_columns(
        &self,
    ) -> impl Iterator<Item = (&Binning, impl Iterator<Item = u8>)> {
        self.blocks.iter().flat_map(|block| {
            let lanes = block.binnings.iter().enumerate();
            lanes.map(|(lane, binning)| (binning, block.rows.iter().map(move |bins| bins[lane])))
        })
    }

    /// Returns the best stump under the signed `weights` whose threshold is not in `excluded`. Ties
    /// go to the lowest column, then to the lowest threshold.
    pub fn find_best_stump(
        &mut self,
        weights: &[f64],
        criterion: SplitCriterion,
        excluded: &[ColumnStump],
        executor: &Executor,
    ) -> Result<Option<ColumnStump>> {
        let stumps = self.find_stump_per_column(weights, criterion, excluded, executor)?;
        Ok(stumps.into_iter().min_by(|a, b| b.1.gain.total_cmp(&a.1.gain)).map(|(stump, _)| stump))
    }

    /// Yields whether each sample takes the high branch of `stump`, which must come from this
    /// table.
    pub fn compute_branches(
        &self,
        stump: ColumnStump,
    ) -> Result<impl ExactSizeIterator<Item = bool>> {
        let lane = stump.column % BLOCK_COLUMNS;
        let block = self
            .blocks
            .get(stump.column / BLOCK_COLUMNS)
            .filter(|block| lane < block.binnings.len());
        let block = block
            .ok_or_else(|| crate::Error::Input(format!("there is no column {}", stump.column)))?;
        let [first_high] = block.binnings[lane].find_bins(&[stump.threshold]);
        Ok(block.rows.iter().map(move |bins| {
            let bin = (u64::from_le_bytes(*bins) >> (8 * lane)) as u8;
            (bin >= first_high) | (stump.missing_high & (usize::from(bin) == MISSING_BIN))
        }))
    }

    /// Returns the stump of minimum error under `weights` on each column that is not constant.
    pub fn build_pool(
        &mut self,
        weights: &[f64],
        executor: &Executor,
    ) -> Result<StumpPool<ColumnStump>> {
        let best = self.find_stump_per_column(weights, SplitCriterion::Edge, &[], executor)?;
        let rows = executor.map(best.iter(), |&(stump, split)| {
            Ok(pack_bits(self.compute_branches(stump)?.map(|high| high == split.high_is_positive)))
        })?;
        Ok(StumpPool {
            stumps: best.iter().map(|&(stump, _)| stump).collect(),
            votes_high: best.iter().map(|(_, split)| split.high_is_positive).collect(),
            votes: VoteMatrix::from_rows(
                self.sample_count,
                rows.into_iter().collect::<Result<_>>()?,
            ),
        })
    }

    /// Updates the histograms to `weights`, and returns the best stump outside `excluded` of each
    /// column that has one.
    fn find_stump_per_column(
        &mut self,
        weights: &[f64],
        criterion: SplitCriterion,
        excluded: &[ColumnStump],
        executor: &Executor,
    ) -> Result<Vec<(ColumnStump, BinSplit)>> {
        require!(
            weights.len() == self.sample_count,
            Input,
            "got {} weights for {} samples",
            weights.len(),
            self.sample_count
        );
        // An interrupted search must leave an empty history, since some histograms would be stale.
        let mut history = std::mem::take(&mut self.history);
        let update = if self.blocks.len() < MIN_BLOCKS_FOR_HISTORY {
            HistogramUpdate::new(weights)
        } else {
            history.compute_update(weights)
        }?;
        let mut excluded = excluded.to_vec();
        excluded.sort_by_key(|stump| stump.column);
        let blocks = executor.map(self.blocks.iter_mut().enumerate(), |(index, block)| {
            block.update_histograms(&update);
            let columns =
                (index * BLOCK_COLUMNS..).zip(&block.binnings).zip(block.histograms.iter());
            let best = columns.filter_map(|((column, binning), histogram)| {
                let excluded_splits =
                    &excluded[excluded.partition_point(|stump| stump.column < column)..];
                let excluded_splits = &excluded_splits
                    [..excluded_splits.partition_point(|stump| stump.column == column)];
                find_column_stump(
                    column,
                    binning,
                    histogram,
                    criterion,
                    excluded_splits,
                    executor.level(),
                )
            });
            best.collect::<Vec<_>>()
        })?;
        self.history = history;
        Ok(blocks.concat())
    }
}

/// Returns the best stump on `column` outside `excluded_splits`. Missing values are tried on both
/// branches; if they have no weight, they take the heavier one.
fn find_column_stump(
    column: usize,
    binning: &Binning,
    histogram: &WeightHistogram,
    criterion: SplitCriterion,
    excluded_splits: &[ColumnStump],
    level: Level,
) -> Option<(ColumnStump, BinSplit)> {
    let excluded_splits: Vec<usize> = excluded_splits
        .iter()
        .map(|stump| binning.find_bins(&[stump.threshold])[0].into())
        .collect();
    let find_split_from = |first_bin, histogram: &WeightHistogram| {
        histogram.find_best_split(
            criterion,
            level,
            first_bin..binning.last_bin + 1,
            &excluded_splits,
        )
    };
    let missing_weight = histogram.0[MISSING_BIN];
    let (split, missing_high) = if missing_weight == 0 {
        find_split_from(2, histogram).map(|split| (split, split.high_is_heavier))?
    } else {
        let low = find_split_from(1, histogram).map(|split| (split, false));
        let mut moved = histogram.clone();
        moved.0[MISSING_BIN] = 0;
        moved.0[BIN_COUNT - 1] += missing_weight;
        let high = find_split_from(2, &moved).map(|split| (split, true));
        low.into_iter().chain(high).min_by(|a, b| b.0.gain.total_cmp(&a.0.gain))?
    };
    Some((
        ColumnStump { column, threshold: binning.get_lower_bound(split.bin), missing_high },
        split,
    ))
}

impl ColumnBlock {
    fn update_histograms(&mut self, update: &HistogramUpdate) {
        let Self { rows, histograms, .. } = self;
        if !matches!(update, HistogramUpdate::Changes(_)) {
            histograms.iter_mut().for_each(|histogram| histogram.0.fill(0));
        }
        let mut add = |bins: [u8; BLOCK_COLUMNS], weight: u64| {
            for (histogram, bin) in histograms.iter_mut().zip(bins) {
                let sum = &mut histogram.0[usize::from(bin)];
                *sum = sum.wrapping_add(weight);
            }
        };
        match update {
            HistogramUpdate::Dense(weights) => {
                rows.iter().zip(weights).for_each(|(&bins, &weight)| add(bins, weight))
            }
            HistogramUpdate::Sparse(weights) | HistogramUpdate::Changes(weights) => {
                weights.iter().for_each(|&(row, weight)| add(rows[row], weight))
            }
        }
    }
}

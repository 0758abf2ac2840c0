//! The random choice of the rows, the columns and the bins that one tree is grown on.

use fearless_simd::{dispatch, f32x8, prelude::*, u32x8};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt};

use super::BinnedTable;
use super::binned_search::{BLOCK_LANES, BlockLayout, Subsample, pack_gradient};
use super::binning::Binning;
use super::stump::BIN_COUNT;
use super::tree::{BinRule, MAX_CATEGORY_COUNT, TILE_ROWS, TileBytes};
use crate::{Executor, Result};

/// The sums of a subsample's gradients stay below this, which leaves room for rounding up.
const FIXED_POINT_TOTAL: f32 = (1 << 30) as f32;

/// The fraction of the columns' sampling weight that follows their gains. The rest is uniform.
const GAIN_FRACTION: f32 = 0.5;

/// A binned table as tiles of rows, each stored column by column.
pub(super) struct TiledTable {
    pub binnings: Vec<Binning>,
    pub is_categorical: Vec<bool>,
    /// The columns with more than one bin in use.
    pub varying_columns: Vec<u32>,
    bins: Vec<TileBytes>,
}

impl TiledTable {
    /// Copies `table`. Rows beyond its end are missing in every column.
    pub fn new(table: &BinnedTable, mut is_categorical: Vec<bool>) -> Self {
        let column_count = is_categorical.len();
        let tile_count = table.sample_count().div_ceil(TILE_ROWS);
        let mut bins = vec![TileBytes([0; TILE_ROWS]); tile_count * column_count];
        let (mut binnings, mut varying_columns) = (Vec::with_capacity(column_count), vec![]);
        for (column, (binning, mut column_bins)) in table.iterate_columns().enumerate() {
            let (mut min_bin, mut max_bin) = (u8::MAX, 0);
            for tile in bins[column..].iter_mut().step_by(column_count) {
                for (to, bin) in tile.0.iter_mut().zip(&mut column_bins) {
                    (*to, min_bin, max_bin) = (bin, min_bin.min(bin), max_bin.max(bin));
                }
            }
            varying_columns.extend((min_bin < max_bin).then_some(column as u32));
            // With up to two categories, every set is a threshold.
            is_categorical[column] &= (3..=MAX_CATEGORY_COUNT).contains(&binning.last_bin);
            binnings.push(binning.clone());
        }
        Self { binnings, is_categorical, varying_columns, bins }
    }

    /// Returns the bins of tile `index`, with one entry per column.
    #[inline(always)]
    pub fn get_tile(&self, index: usize) -> &[TileBytes] {
        &self.bins[index * self.binnings.len()..][..self.binnings.len()]
    }

    /// Returns about `count` columns in whole blocks, which repeat columns if there are too few.
    /// A column's chance grows with its entry in `gains`.
    pub fn sample_columns(
        &self,
        count: usize,
        gains: &[f32],
        rng: &mut Xoshiro256PlusPlus,
    ) -> Vec<u32> {
        let mean_gain = gains.iter().sum::<f32>() / gains.len() as f32 + f32::MIN_POSITIVE;
        let draw_key = |&column: &u32| {
            let weight = 1.0 - GAIN_FRACTION + GAIN_FRACTION * gains[column as usize] / mean_gain;
            u64::from((rng.random::<f32>() / weight).to_bits()) << 32 | u64::from(column)
        };
        let mut keys: Vec<u64> = self.varying_columns.iter().map(draw_key).collect();
        let count = count.min(keys.len()).next_multiple_of(BLOCK_LANES);
        if count < keys.len() {
            keys.select_nth_unstable(count);
            keys.truncate(count);
        }
        keys.sort_unstable();
        keys.iter().cycle().take(count).map(|&key| key as u32).collect()
    }

    /// Copies the bins of `rows` in `columns`, which fill whole blocks, to `subsample`.
    pub fn gather_bins(
        &self,
        rows: &[u32],
        columns: &[CoarseColumn],
        subsample: &mut Subsample,
        executor: &Executor,
    ) -> Result<()> {
        let blocks = columns.as_chunks::<BLOCK_LANES>().0;
        subsample.bins.resize(rows.len() * blocks.len(), [0; BLOCK_LANES]);
        let items = blocks.iter().zip(subsample.bins.chunks_mut(rows.len()));
        subsample.blocks = executor.map(items, |(columns, bins)| {
            dispatch!(executor.level(), _ => self.gather_block(rows, columns, bins))
        })?;
        Ok(())
    }

    /// Writes the coarse bins of `rows` in one block of `columns` to `bins`.
    #[inline(always)]
    fn gather_block(
        &self,
        rows: &[u32],
        columns: &[CoarseColumn; BLOCK_LANES],
        bins: &mut [[u8; BLOCK_LANES]],
    ) -> BlockLayout {
        let mut layout = BlockLayout { bin_count: 0, is_categorical: [false; BLOCK_LANES] };
        let (mut scales, mut phases) = ([0; BLOCK_LANES], [0; BLOCK_LANES]);
        for (lane, column) in columns.iter().enumerate() {
            (scales[lane], phases[lane]) = (column.scale, column.phase);
            layout.bin_count = layout.bin_count.max(column.bin_count);
            layout.is_categorical[lane] = self.is_categorical[column.index as usize];
        }
        for (position, &row) in rows.iter().enumerate() {
            let (tile, mut word) = (self.get_tile(row as usize / TILE_ROWS), 0);
            for (lane, column) in columns.iter().enumerate() {
                let bin = tile[column.index as usize].0[row as usize % TILE_ROWS];
                word |= u64::from(bin) << (8 * lane);
            }
            bins[position] = word.to_le_bytes();
        }
        if scales != [256; BLOCK_LANES] {
            for bins in bins {
                for lane in 0..BLOCK_LANES {
                    bins[lane] = coarsen_bin(bins[lane], scales[lane], phases[lane]);
                }
            }
        }
        layout
    }
}

/// A column whose bins are merged in runs from a random offset. Each tree then searches few bins,
/// and the ensemble still has every threshold.
#[derive(Clone, Copy)]
pub(super) struct CoarseColumn {
    index: u32,
    last_bin: u16,
    pub bin_count: usize,
    /// The coarse bins per 256 bins, and the offset in the same unit.
    scale: u16,
    phase: u16,
}

impl CoarseColumn {
    /// Reduces column `index` of `table` to `max_bin_count` bins, unless it is categorical.
    pub fn new(
        table: &TiledTable,
        index: u32,
        max_bin_count: usize,
        rng: &mut Xoshiro256PlusPlus,
    ) -> Self {
        let last_bin = table.binnings[index as usize].last_bin;
        let unchanged = Self {
            index,
            last_bin: last_bin as u16,
            bin_count: last_bin + 1,
            scale: 256,
            phase: 0,
        };
        if last_bin < max_bin_count || table.is_categorical[index as usize] {
            return unchanged;
        }
        let scale = ((max_bin_count - 2) * BIN_COUNT / (last_bin - 1)) as u16;
        Self { bin_count: max_bin_count, scale, phase: rng.random::<u8>().into(), ..unchanged }
    }

    /// Returns the equivalent of `rule`, on this column's coarse bins, on the table's bins.
    pub fn to_table_rule(self, rule: BinRule) -> BinRule {
        let position = (256 * u16::from(rule.first_high_bin.max(1) - 1)).saturating_sub(self.phase);
        let first_high_bin = (1 + position.div_ceil(self.scale)).min(self.last_bin) as u8;
        BinRule { column: self.index, first_high_bin, ..rule }
    }
}

/// Returns the coarse bin of `bin`. The missing bin stays apart.
#[inline(always)]
fn coarsen_bin(bin: u8, scale: u16, phase: u16) -> u8 {
    ((u16::from(bin.saturating_sub(1)) * scale + phase) >> 8) as u8 + bin.min(1)
}

/// The first and the negated second derivative of the objective for each row of whole tiles. No
/// hessian exceeds the magnitude of its gradient.
pub(super) struct RowGradients {
    pub gradients: Vec<f32>,
    pub hessians: Vec<f32>,
}

impl RowGradients {
    /// Selects about `count` rows or fewer, each with a probability in proportion to its gradient,
    /// and returns them. Their gradients, divided by that probability, go to `subsample`.
    #[inline(always)]
    pub fn sample_rows<S: Simd>(
        &self,
        simd: S,
        count: f32,
        max_probability: f32,
        rng: &mut Xoshiro256PlusPlus,
        subsample: &mut Subsample,
    ) -> Vec<u32> {
        let vectors = self.gradients.as_chunks::<8>().0;
        let mut totals = f32x8::splat(simd, 0.0);
        for gradients in vectors {
            totals += f32x8::load_array_ref(simd, gradients).abs();
        }
        let rate = count / totals.to_array().iter().sum::<f32>().max(1e-20);

        // One linear congruential generator per lane.
        let mut states = u32x8::load_array(simd, [(); 8].map(|()| rng.next_u32()));
        let mut rows = Vec::with_capacity(count as usize + 64);
        for (word, vectors) in vectors.as_chunks::<8>().0.iter().enumerate() {
            let mut selected = 0;
            for (vector, gradients) in vectors.iter().enumerate() {
                states = states * 747_796_405 + 2_891_336_453;
                let draws = f32x8::from_bits(states >> 9 | 1f32.to_bits()) - 1.0;
                let limits =
                    (f32x8::load_array_ref(simd, gradients).abs() * rate).min(max_probability);
                selected |= draws.simd_lt(limits).to_bitmask() << (8 * vector);
            }
            while selected != 0 {
                rows.push(64 * word as u32 + selected.trailing_zeros());
                selected &= selected - 1;
            }
        }

        let divide = |&row: &u32| {
            let gradient = self.gradients[row as usize];
            let factor = 1.0 / (gradient.abs() * rate).min(max_probability);
            (gradient * factor, self.hessians[row as usize] * factor)
        };
        let unbiased: Vec<(f32, f32)> = rows.iter().map(divide).collect();
        let total: f32 = unbiased.iter().map(|(gradient, _)| gradient.abs()).sum();
        let unit = FIXED_POINT_TOTAL / total.max(1e-6);
        subsample.unit = unit;
        subsample.gradients.clear();
        subsample.gradients.extend(unbiased.iter().map(|&(gradient, hessian)| {
            let magnitude = (gradient.abs() * unit) as i32 + 1;
            let gradient = if gradient < 0.0 { -magnitude } else { magnitude };
            pack_gradient(gradient, (hessian * unit) as i32 + 1)
        }));
        rows
    }
}

//! The division of each cell by the gradient energy of its neighborhood.

use fearless_simd::prelude::*;

use super::gradients::RAW_CHANNEL_COUNT;
use super::planes::TableStrides;
use crate::simd::{load, multiply_high, store};

/// The side, in cells, of the neighborhood that normalizes a cell.
pub(super) const NEIGHBORHOOD_SIDE: usize = 5;

/// Added to a neighborhood's energy. It equals a gradient of two gray levels in each pixel.
const ENERGY_FLOOR: u16 = 200;

/// The gain's numerator. It maps a cell with its neighborhood's mean magnitude to 56 of 255.
const GAIN_SCALE: f32 = 1400.0 * 4096.0;

/// Writes to `sums` the sums over the rows of `ring`, for `len` entries of luma and of magnitude.
/// Channels are `pitch` entries apart in both.
#[inline(always)]
pub(super) fn sum_columns<S: Simd>(
    simd: S,
    (ring, pitch): (&[u16], usize),
    strides: TableStrides,
    len: usize,
    sums: &mut [u16],
) {
    for start in [0, pitch] {
        for offset in strides.iterate_vectors(len, S::u16s::LEN) {
            let offset = start + offset;
            store(sum_neighbors(simd, &ring[offset..], RAW_CHANNEL_COUNT * pitch), sums, offset);
        }
    }
}

/// Returns the sum of the first `NEIGHBORHOOD_SIDE` vectors of `values`, `step` entries apart.
#[inline(always)]
fn sum_neighbors<S: Simd>(simd: S, values: &[u16], step: usize) -> S::u16s {
    let values = &values[..(NEIGHBORHOOD_SIDE - 1) * step + S::u16s::LEN];
    let mut sum = S::u16s::splat(simd, 0);
    for index in 0..NEIGHBORHOOD_SIDE {
        sum += load::<S, S::u16s>(simd, values, index * step);
    }
    sum
}

/// The middle row of the ring buffer and the buffer's column sums, with channels `pitch` apart.
#[derive(Clone, Copy)]
pub(super) struct RawRow<'a> {
    pub cells: &'a [u16],
    pub column_sums: &'a [u16],
    pub pitch: usize,
}

/// Normalizes `len` entries of the row `raw`, and writes the nine fine channels to `cells`.
#[inline(always)]
pub(super) fn normalize_row<S: Simd>(
    simd: S,
    raw: RawRow,
    strides: TableStrides,
    len: usize,
    cells: &mut [i8],
) {
    for start in strides.iterate_vectors(len, S::i8s::LEN) {
        let (low, high) = (
            Neighborhood::new(simd, raw, strides, start),
            Neighborhood::new(simd, raw, strides, start + S::u16s::LEN),
        );
        let center = &raw.cells[start + NEIGHBORHOOD_SIDE / 2 * strides.cell..];
        let mut targets = cells[start..].chunks_mut(strides.channel);
        let [left, right] = load_halves(simd, center);
        store_next_channel::<S>(&mut targets, left - 128, right - 128);
        store_next_channel::<S>(
            &mut targets,
            low.compute_contrast(left),
            high.compute_contrast(right),
        );
        for magnitudes in center.chunks(raw.pitch).take(RAW_CHANNEL_COUNT).skip(1) {
            let [left, right] = load_halves(simd, magnitudes);
            store_next_channel::<S>(
                &mut targets,
                low.normalize_magnitude(left),
                high.normalize_magnitude(right),
            );
        }
    }
}

/// Saturates `low` and `high` to 8 bits, and stores them at the start of the next row of `targets`.
#[inline(always)]
fn store_next_channel<S: Simd>(
    targets: &mut std::slice::ChunksMut<i8>,
    low: S::i16s,
    high: S::i16s,
) {
    store::<S, S::i8s>(
        low.saturating_narrow(high),
        targets.next().expect("every channel has a row"),
        0,
    );
}

/// Loads the first two vectors of `values`, as signed integers.
#[inline(always)]
fn load_halves<S: Simd>(simd: S, values: &[u16]) -> [S::i16s; 2] {
    let values = &values[..S::i8s::LEN];
    [
        load::<S, S::u16s>(simd, values, 0).cast_signed(),
        load::<S, S::u16s>(simd, values, S::u16s::LEN).cast_signed(),
    ]
}

/// The luma sum and the normalization gain of the 5x5 neighborhoods of one vector of cells.
struct Neighborhood<S: Simd> {
    luma: S::i16s,
    gain: S::i16s,
}

impl<S: Simd> Neighborhood<S> {
    /// Sums the neighborhoods whose left columns start at `offset` in `raw`.
    #[inline(always)]
    fn new(simd: S, raw: RawRow, strides: TableStrides, offset: usize) -> Self {
        let luma = sum_neighbors(simd, &raw.column_sums[offset..], strides.cell).cast_signed();
        let energy = sum_neighbors(simd, &raw.column_sums[raw.pitch + offset..], strides.cell);
        Self { luma, gain: compute_gain(simd, energy) }
    }

    /// Returns a cell's `luma` minus the neighborhood's mean, scaled by the gain.
    #[inline(always)]
    fn compute_contrast(&self, luma: S::i16s) -> S::i16s {
        let difference = luma * (NEIGHBORHOOD_SIDE * NEIGHBORHOOD_SIDE) as i16 - self.luma;
        multiply_high(difference << 1, self.gain)
    }

    /// Returns a cell's `magnitude` scaled by the gain, minus 128.
    #[inline(always)]
    fn normalize_magnitude(&self, magnitude: S::i16s) -> S::i16s {
        multiply_high(magnitude << 4, self.gain) - 128
    }
}

/// Returns `GAIN_SCALE / (energy + ENERGY_FLOOR)`, truncated. The division is correctly rounded, so
/// all SIMD levels agree.
#[inline(always)]
fn compute_gain<S: Simd>(simd: S, energy: S::u16s) -> S::i16s {
    let (low, high) = energy.saturating_add(ENERGY_FLOOR).widen();
    let mut gains = [low.cast_signed(), high.cast_signed()];
    for gain in &mut gains {
        *gain = (S::f32s::splat(simd, GAIN_SCALE) / gain.to_float::<S::f32s>()).to_int();
    }
    gains[0].relaxed_narrow(gains[1])
}

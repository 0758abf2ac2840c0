//! Plain, pointwise and depthwise convolutions in 16-bit integers.
//!
//! One pairwise dot product multiplies twice as many values as a vector of floats holds. A block of
//! output channels is summed in two vectors, of the even and of the odd channels, so that packing
//! the result needs no shuffle. Integer sums make the result the same at every vector level.

use std::sync::OnceLock;

use fearless_simd::{dispatch, prelude::*};

use super::tensor::{ACTIVATION_ONE, Shape, Tensor};
use crate::model::Layer;
use crate::simd::{AlignedVec, allocate_zeros, call_out_of_line, load, pack_pair, store};
use crate::{Executor, Result};

/// The pixels that share each load of weights. Five are no faster on AVX2, and six spill.
pub(super) const TILE_SIZE: usize = 4;
/// The approximate number of pixels in one work item, whose input stays in cache.
const BAND_SIZE: usize = 96;
/// Threads share a small layer in this many work items each, so that they finish together.
const BANDS_PER_THREAD: usize = 4;
/// With fewer multiplications, a work item is too short to be worth passing to another thread.
const MIN_BAND_OPERATIONS: usize = 1 << 18;
/// Adding this to a float rounds it to an integer, which is then its lowest 16 bits.
const ROUNDING_OFFSET: f32 = 12_582_912.0;

/// A validated [`Layer`], ready to run.
pub(super) struct Convolution {
    pub layer: Layer,
    input_channel_count: usize,
    /// For vectors of 4, 8 and 16 words.
    packed: [OnceLock<PackedWeights>; 3],
}

/// The parameters in the order in which a kernel reads them: for each block of output channels, a
/// vector for its even and a vector for its odd channels.
struct PackedWeights {
    weights: AlignedVec<i32>,
    scales: Vec<f32>,
    biases: Vec<f32>,
}

/// The parameters of the output channels that fill one vector of words.
struct Block<'a, S: Simd> {
    /// The offset of these channels in an output pixel.
    first_word: usize,
    weights: &'a [i32],
    scales: [S::f32s; 2],
    biases: [S::f32s; 2],
}

/// The word offsets of one output pixel's first tap, its residual and itself.
#[derive(Clone, Copy)]
struct PixelOffsets {
    input: usize,
    residual: usize,
    output: usize,
}

/// The operands for a band of output rows.
struct Band<'a> {
    input: &'a Tensor,
    residual: Option<&'a Tensor>,
    pixels: &'a [PixelOffsets],
    output: &'a mut [i32],
}

impl Convolution {
    pub fn new(layer: Layer, input_channel_count: usize) -> Self {
        Self { layer, input_channel_count, packed: Default::default() }
    }

    /// Returns the number of weights with the padding of the widest vectors, which is also the
    /// number of multiplications per output pixel.
    pub fn count_padded_weights(&self) -> usize {
        let Layer { kernel_size, scales, .. } = &self.layer;
        scales.len().next_multiple_of(32) * kernel_size.pow(2) * 2 * self.count_pairs_per_tap()
    }

    /// Returns the number of input words that one output channel reads at each kernel position.
    fn count_pairs_per_tap(&self) -> usize {
        match (self.layer.depthwise, self.layer.kernel_size) {
            (true, _) => 1,
            (false, 1) => self.input_channel_count.div_ceil(2),
            (false, _) => super::count_pairs(self.input_channel_count),
        }
    }

    /// Returns the rows per work item for an output of `shape` on `threads` threads.
    fn count_band_rows(&self, Shape { width, height, .. }: Shape, threads: usize) -> usize {
        let row_count = BAND_SIZE.div_ceil(width);
        if threads == 1 {
            return row_count;
        }
        let min_row_count = MIN_BAND_OPERATIONS.div_ceil(width * self.count_padded_weights());
        row_count.min(height.div_ceil(BANDS_PER_THREAD * threads)).max(min_row_count)
    }

    /// Gives `output` its `shape`, and fills it. `residual` has `2^residual_shift` times its stride.
    pub fn run(
        &self,
        input: &Tensor,
        (residual, residual_shift): (Option<&Tensor>, u32),
        (output, shape): (&mut Tensor, Shape),
        executor: &Executor,
    ) -> Result<()> {
        let (width, layer) = (shape.width, &self.layer);
        let (pitch, row_count) = (shape.pitch(), self.count_band_rows(shape, executor.threads()));
        let input_origin = (layer.kernel_size / 2) * (input.shape.pitch() + input.shape.pair_count);
        let residual_shape = residual.map_or(shape, |tensor| tensor.shape);
        executor.run_workers(output.reshape_into_bands(shape, row_count).enumerate(), |bands| {
            let mut pixels = Vec::new();
            for (index, output) in bands {
                pixels.clear();
                for (row, y) in (index * row_count..).take(output.len() / pitch).enumerate() {
                    let first = PixelOffsets {
                        input: input.shape.offset_of(0, y * layer.stride) - input_origin,
                        residual: residual_shape.offset_of(0, y >> residual_shift),
                        output: row * pitch + shape.border * shape.pair_count,
                    };
                    let input_step = layer.stride * input.shape.pair_count;
                    pixels.extend((0..width).map(move |x| PixelOffsets {
                        input: first.input + x * input_step,
                        residual: first.residual + (x >> residual_shift) * shape.pair_count,
                        output: first.output + x * shape.pair_count,
                    }));
                }
                // The last tile repeats a pixel, which is then written twice with the same value.
                pixels.resize(pixels.len().next_multiple_of(TILE_SIZE), pixels[pixels.len() - 1]);
                let band = Band { input, residual, pixels: &pixels, output };
                dispatch!(executor.level(), simd => self.run_band(simd, band));
            }
        })?;
        Ok(())
    }

    #[inline(always)]
    fn run_band<S: Simd>(&self, simd: S, mut band: Band) {
        let lanes = S::i32s::LEN;
        let packed =
            self.packed[lanes.ilog2() as usize - 2].get_or_init(|| self.pack_weights(lanes));
        let block_count = packed.scales.len() / (2 * lanes);
        let block_size = packed.weights.len() / block_count;
        for (index, weights) in packed.weights.chunks_exact(block_size).enumerate() {
            let block = Block {
                first_word: index * lanes,
                weights,
                scales: load_halves(simd, &packed.scales[2 * lanes * index..]),
                biases: load_halves(simd, &packed.biases[2 * lanes * index..]),
            };
            let (pair_count, band) = (band.input.shape.pair_count, &mut band);
            match (self.layer.depthwise, self.layer.kernel_size, pair_count) {
                // Unrolling a depthwise kernel spills its sums.
                (true, _, _) => self.run_block::<S, true, 0, 0>(simd, &block, band),
                (false, 1, _) => self.run_block::<S, false, 1, 0>(simd, &block, band),
                (false, 3, 2) => self.run_block::<S, false, 3, 6>(simd, &block, band),
                (false, _, _) => self.run_block::<S, false, 0, 0>(simd, &block, band),
            }
        }
    }

    /// Computes one `block` of output channels for all of `band`.
    ///
    /// `KERNEL_SIZE` and `ROW_LENGTH`, the input words per kernel row, unroll short loops. They are
    /// 0 if unknown at compile time.
    #[inline(always)]
    fn run_block<
        S: Simd,
        const DEPTHWISE: bool,
        const KERNEL_SIZE: usize,
        const ROW_LENGTH: usize,
    >(
        &self,
        simd: S,
        block: &Block<S>,
        band: &mut Band,
    ) {
        call_out_of_line(
            simd,
            #[inline(always)]
            || {
                let (lanes, shape, words) = (S::i32s::LEN, band.input.shape, &band.input.words[..]);
                let &Block { first_word, weights, scales, biases } = block;
                let (pitch, output) = (shape.pitch(), &mut *band.output);
                let size = if KERNEL_SIZE > 0 { KERNEL_SIZE } else { self.layer.kernel_size };
                let step_count = match ROW_LENGTH {
                    _ if DEPTHWISE => size,
                    0 => weights.len() / (2 * lanes * size),
                    _ => ROW_LENGTH,
                };
                let min =
                    ROUNDING_OFFSET + if self.layer.relu { 0.0 } else { -f32::from(i16::MAX) };
                let residual = band.residual.map(|tensor| &tensor.words[..]);
                for tile in band.pixels.as_chunks::<TILE_SIZE>().0 {
                    let mut sums = [[S::i32s::splat(simd, 0); 2]; TILE_SIZE];
                    // Slices of equal length share their bounds checks.
                    let (start, length) = if DEPTHWISE {
                        (first_word, (size - 1) * (pitch + shape.pair_count) + lanes)
                    } else {
                        (0, (size - 1) * pitch + step_count)
                    };
                    let mut windows = [words; TILE_SIZE];
                    for (window, pixel) in windows.iter_mut().zip(tile) {
                        *window = &words[pixel.input + start..][..length];
                    }
                    for y in 0..size {
                        let row_weights =
                            &weights[y * step_count * 2 * lanes..][..step_count * 2 * lanes];
                        let steps = (0..step_count).zip(row_weights.chunks_exact(2 * lanes));
                        if DEPTHWISE {
                            for (x, step_weights) in steps {
                                let step_weights = load_halves(simd, step_weights);
                                for (sums, window) in sums.iter_mut().zip(windows) {
                                    let values =
                                        load(simd, window, y * pitch + x * shape.pair_count);
                                    accumulate_products::<S>(sums, values, step_weights);
                                }
                            }
                        } else {
                            // The taps of a kernel row are adjacent in memory.
                            let mut rows = windows;
                            for row in &mut rows {
                                *row = &row[y * pitch..][..step_count];
                            }
                            for (index, step_weights) in steps {
                                let step_weights = load_halves(simd, step_weights);
                                for (sums, row) in sums.iter_mut().zip(rows) {
                                    accumulate_products::<S>(
                                        sums,
                                        S::i32s::splat(simd, row[index]),
                                        step_weights,
                                    );
                                }
                            }
                        }
                    }
                    for (sums, pixel) in sums.into_iter().zip(tile) {
                        let mut even = S::f32s::float_from(sums[0]) * scales[0] + biases[0];
                        let mut odd = S::f32s::float_from(sums[1]) * scales[1] + biases[1];
                        if let Some(words) = residual {
                            let pairs: S::i32s = load(simd, words, pixel.residual + first_word);
                            even += S::f32s::float_from(pairs << 16 >> 16);
                            odd += S::f32s::float_from(pairs >> 16);
                        }
                        let max = ROUNDING_OFFSET + f32::from(i16::MAX);
                        let even: S::i32s = even.max(min).min(max).bitcast();
                        let odd: S::i32s = odd.max(min).min(max).bitcast();
                        store((even & 0xffff) | (odd << 16), output, pixel.output + first_word);
                    }
                }
            },
        );
    }

    /// Returns the parameters for vectors of `lanes` words. Padding channels get zeros.
    fn pack_weights(&self, lanes: usize) -> PackedWeights {
        let Layer { kernel_size, depthwise, weights, scales, biases, .. } = &self.layer;
        let (tap_count, pairs_per_tap) = (kernel_size * kernel_size, self.count_pairs_per_tap());
        let (channel_count, step_count) = (scales.len(), tap_count * pairs_per_tap);
        let padded_count = channel_count.next_multiple_of(2 * lanes);
        let mut packed = PackedWeights {
            weights: allocate_zeros(padded_count * step_count),
            scales: vec![0.0; padded_count],
            biases: vec![ROUNDING_OFFSET; padded_count],
        };
        for (channel, kernel) in weights.chunks_exact(weights.len() / channel_count).enumerate() {
            let (block, position) =
                (channel / (2 * lanes), channel % 2 * lanes + channel / 2 % lanes);
            packed.scales[block * 2 * lanes + position] = scales[channel];
            packed.biases[block * 2 * lanes + position] += biases[channel] * ACTIVATION_ONE;
            for (tap, values) in kernel.chunks_exact(kernel.len() / tap_count).enumerate() {
                for (index, pair) in values.chunks(2).enumerate() {
                    let (first, second) = (pair[0].into(), pair.get(1).map_or(0, |&w| w.into()));
                    // A depthwise weight is paired with a zero for the other channel of its word.
                    let is_swapped = *depthwise && channel % 2 == 1;
                    let step = block * step_count + tap * pairs_per_tap + index;
                    packed.weights[step * 2 * lanes + position] =
                        if is_swapped { pack_pair(0, first) } else { pack_pair(first, second) };
                }
            }
        }
        packed
    }
}

/// Returns the first two vectors of `values`, which are for the even and the odd output channels.
#[inline(always)]
fn load_halves<S: Simd, V: SimdBase<S>>(simd: S, values: &[V::Element]) -> [V; 2] {
    [load(simd, values, 0), load(simd, values, V::LEN)]
}

/// Adds the pairwise products of `values` with the even and the odd channels' `weights` to `sums`.
#[inline(always)]
fn accumulate_products<S: Simd>(sums: &mut [S::i32s; 2], values: S::i32s, weights: [S::i32s; 2]) {
    let values: S::i16s = values.bitcast();
    sums[0] += values.pairwise_dot_product(weights[0].bitcast::<S::i16s>());
    sums[1] += values.pairwise_dot_product(weights[1].bitcast::<S::i16s>());
}

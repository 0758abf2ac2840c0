//! Runs a backbone on an image, and pools its feature maps over boxes.

use std::borrow::Borrow;
use std::ops::Range;

use fearless_simd::{dispatch, prelude::*};
use ndarray::{ArrayView3, Axis, CowArray, Ix3, s};

use super::{
    ACTIVATION_ONE, Activations, IMAGE_SPEC, MAX_BORDER, Network, Shape, Tensor, TensorSpec,
};
use crate::error::require;
use crate::model::Backbone;
use crate::scan::buffer_pool::BufferPool;
use crate::simd::{Level, load, pack_pair, store};
use crate::{BoxXyxy, Executor, Result, Size};

/// Resampling a band of the input has a fixed cost, of about half this many rows.
const MIN_BAND_HEIGHT: usize = 32;

/// A validated [`Backbone`], ready to run.
pub struct FeatureExtractor {
    network: Network,
    buffers: BufferPool<(Tensor, Activations)>,
}

/// The outputs of a backbone for one image. `T` is a tensor, or a reference to one.
pub struct FeatureMaps<T = Tensor> {
    pub tensors: Vec<T>,
    pub specs: Vec<TensorSpec>,
    /// Image pixels per pixel of the backbone's input.
    pub scale: f64,
    /// The `[x, y]` in the image of the top-left corner of the backbone's input.
    pub origin: [f32; 2],
}

impl FeatureExtractor {
    /// Validates `backbone`.
    pub fn new(backbone: &Backbone) -> Result<Self> {
        let network = Network::new(&[IMAGE_SPEC], &backbone.layers, &backbone.outputs)?;
        Ok(Self { network, buffers: BufferPool::default() })
    }

    /// Returns the specification of each feature map.
    pub fn output_specs(&self) -> Vec<TensorSpec> {
        self.network.output_specs()
    }

    /// Returns the maps of (3, height, width) YCbCr `planes`, of `scale` image pixels per pixel.
    pub fn compute_maps(
        &self,
        planes: ArrayView3<u8>,
        scale: f64,
        executor: &Executor,
    ) -> Result<FeatureMaps> {
        self.visit_plane_maps(planes, executor, |maps| FeatureMaps { scale, ..maps.into_owned() })
    }

    /// Returns `visit` of the maps of `planes`, as in [`Self::compute_maps`] but without a copy.
    pub(crate) fn visit_plane_maps<R>(
        &self,
        planes: ArrayView3<u8>,
        executor: &Executor,
        visit: impl FnOnce(FeatureMaps<&Tensor>) -> R,
    ) -> Result<R> {
        let (plane_count, height, width) = planes.dim();
        require!(
            plane_count == 3 && !planes.is_empty(),
            Input,
            "planes has the shape {:?}; expected (3, height, width) with at least one pixel",
            planes.shape()
        );
        let planes = planes.as_standard_layout();
        let read_band = |rows: Range<usize>| planes.slice(s![.., rows, ..]).into();
        self.visit_maps(Size { width, height }, read_band, executor, visit)
    }

    /// Returns `visit` of the maps of an input of `size`, at a scale of 1. `read_band` returns the
    /// three planes of a range of the input's rows, and each row must be contiguous.
    pub(super) fn visit_maps<'a, R>(
        &self,
        Size { width, height }: Size,
        read_band: impl Fn(Range<usize>) -> CowArray<'a, u8, Ix3> + Sync,
        executor: &Executor,
        visit: impl FnOnce(FeatureMaps<&Tensor>) -> R,
    ) -> Result<R> {
        let mut pooled = self.buffers.acquire_buffer(Default::default);
        let (input, activations) = &mut pooled.buffer;
        let shape = Shape { width, height, pair_count: 2, border: MAX_BORDER };
        let row_count = height.div_ceil(2 * executor.threads()).max(MIN_BAND_HEIGHT);
        executor.map(
            input.reshape_into_bands(shape, row_count).enumerate(),
            |(index, words)| {
                let planes = read_band(index * row_count..height.min((index + 1) * row_count));
                for (rows, words) in planes.axis_iter(Axis(1)).zip(words.chunks_mut(shape.pitch()))
                {
                    let [luma, blue, red] = [0, 1, 2].map(|plane| {
                        rows.index_axis_move(Axis(0), plane)
                            .to_slice()
                            .expect("rows are contiguous")
                    });
                    let pixels = &mut words.as_chunks_mut().0[MAX_BORDER..];
                    dispatch!(executor.level(), _simd => pack_pixels(luma, blue, red, pixels));
                }
            },
        )?;
        self.network.run(&[input], activations, executor)?;
        let (tensors, specs) = (self.network.get_outputs(activations), self.output_specs());
        let result = visit(FeatureMaps { tensors, specs, scale: 1.0, origin: [0.0; 2] });
        pooled.release_buffer();
        Ok(result)
    }
}

/// Converts a row of each plane to the backbone's four input channels.
#[inline(always)]
fn pack_pixels(luma: &[u8], blue: &[u8], red: &[u8], pixels: &mut [[i32; 2]]) {
    let center = |value: u8| (i16::from(value) - 128) * (ACTIVATION_ONE as i16 / 32);
    for (((pixel, &y), &cb), &cr) in pixels.iter_mut().zip(luma).zip(blue).zip(red) {
        *pixel = [pack_pair(center(y), center(cb)), pack_pair(center(cr), ACTIVATION_ONE as i16)];
    }
}

impl FeatureMaps<&Tensor> {
    /// Returns the maps with copies of their tensors.
    pub(super) fn into_owned(self) -> FeatureMaps {
        let Self { tensors, specs, scale, origin } = self;
        FeatureMaps { tensors: tensors.into_iter().cloned().collect(), specs, scale, origin }
    }
}

impl<T: Borrow<Tensor>> FeatureMaps<T> {
    /// Writes bilinear samples on a grid over `region` of each map to the start of `words`.
    ///
    /// `region` is in image pixels. Samples outside a map fade to zero. The order is (map, y, x,
    /// channel), with the channels padded to a multiple of 32. Returns the number of words.
    pub(crate) fn pool_region(
        &self,
        region: BoxXyxy,
        grid_sizes: &[usize],
        words: &mut [i32],
        level: Level,
    ) -> usize {
        let mut start = 0;
        for ((tensor, spec), &size) in self.tensors.iter().zip(&self.specs).zip(grid_sizes) {
            let tensor: &Tensor = tensor.borrow();
            let (shape, cell_size) = (tensor.shape, self.scale * spec.stride as f64);
            // Returns the first of a sample's two cells, counted from the border, and the weight
            // of the second. Two cells outside the map, both are zero.
            let locate = |axis: usize, index: usize, cell_count: usize| {
                let [first, last] =
                    [axis, axis + 2].map(|edge| f64::from(region.0[edge] - self.origin[axis]));
                let position = first + (last - first) * (index as f64 + 0.5) / size as f64;
                let cell =
                    (position / cell_size - 0.5).clamp(-1.0, cell_count as f64) + MAX_BORDER as f64;
                (cell as usize, cell.fract() as f32)
            };
            for index in 0..size * size {
                let (x, x_weight) = locate(0, index % size, shape.width);
                let (y, y_weight) = locate(1, index / size, shape.height);
                let corner = y * shape.pitch() + x * shape.pair_count;
                let taps = [
                    (corner, (1.0 - x_weight) * (1.0 - y_weight)),
                    (corner + shape.pair_count, x_weight * (1.0 - y_weight)),
                    (corner + shape.pitch(), (1.0 - x_weight) * y_weight),
                    (corner + shape.pitch() + shape.pair_count, x_weight * y_weight),
                ];
                let output = &mut words[start..][..shape.pair_count];
                dispatch!(level, simd => blend_pixels(simd, &tensor.words, taps, output));
                start += shape.pair_count;
            }
        }
        start
    }
}

/// Writes to `output` the sum of the pixels of `words` at the offsets and with the weights of `taps`.
#[inline(always)]
fn blend_pixels<S: Simd>(simd: S, words: &[i32], taps: [(usize, f32); 4], output: &mut [i32]) {
    const WEIGHT_BITS: u32 = 12;
    for start in (0..output.len()).step_by(S::i32s::LEN) {
        let mut sums = [S::i32s::splat(simd, 1 << (WEIGHT_BITS - 1)); 2];
        for (offset, weight) in taps {
            let values: S::i16s = load::<S, S::i32s>(simd, words, offset + start).bitcast();
            let weight = (weight * (1 << WEIGHT_BITS) as f32) as i32;
            sums[0] +=
                values.pairwise_dot_product(S::i32s::splat(simd, weight).bitcast::<S::i16s>());
            sums[1] += values
                .pairwise_dot_product(S::i32s::splat(simd, weight << 16).bitcast::<S::i16s>());
        }
        store((sums[0] >> WEIGHT_BITS) & 0xffff | (sums[1] >> WEIGHT_BITS) << 16, output, start);
    }
}

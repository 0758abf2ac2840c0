//! Bilinear sampling through a quadratic map, with the filter and edge handling of
//! [`super::resize`].
//!
//! Computing positions and interpolating are vectorized, but gathering pixels is scalar. Each is a
//! separate pass, because a vector load stalls on recent scalar stores to the same address.

use fearless_simd::{dispatch, f32x16, i32x16, prelude::*, u16x32, u32x16};

use super::plane::Plane;
use super::resize::{Rounding, Taps, interpolate_linear};
use crate::Size;
use crate::simd::{LANES, Level, load, store};

/// Maps a window's `(x, y, 1, x², xy, y²)` to image coordinates, with one row per axis. The
/// quadratic terms can approximate an out-of-plane rotation, such as that of a face.
pub type WindowMap = [[f64; 6]; 2];

/// The maximum distance from the origin, in source pixels. No window extends further, and 256 times
/// this value is exact in single precision.
const MAX_DISTANCE: f64 = 32_768.0;

/// One axis of a [`WindowMap`], in units of 1/256 pixel from `origin`, a source pixel near the
/// window.
struct AxisMap {
    origin: u32,
    terms: [f32; 6],
    limits: [f32; 2],
    /// The index of the last pixel that has a successor, relative to `origin`.
    last_pair: i32,
}

impl AxisMap {
    /// Converts one row of a map, `terms`, for a source axis of `source_len` pixels.
    fn new(mut terms: [f64; 6], source_len: usize) -> Self {
        let last = (source_len - 1) as f64;
        let origin = terms[2].max(0.0).min(last).floor();
        terms[2] -= origin + 0.5;
        Self {
            origin: origin as u32,
            terms: terms.map(|term| (256.0 * term) as f32),
            limits: [-origin.min(MAX_DISTANCE), (last - origin).min(MAX_DISTANCE)]
                .map(|end| 256.0 * end as f32),
            last_pair: (last.max(1.0) - 1.0 - origin) as i32,
        }
    }

    /// Returns, for the window coordinates `x` and `y`, the indices of the source pixels at or
    /// before the mapped positions, and the weights of the next pixels in units of 1/256.
    #[inline(always)]
    fn compute_taps<S: Simd>(&self, x: f32x16<S>, y: f32x16<S>) -> (u32x16<S>, i32x16<S>) {
        let [a, b, c, xx, xy, yy] = self.terms;
        let position = (x * xx + y * xy + a) * x + (y * yy + b) * y + c;
        let clamped = position.max(self.limits[0]).min(self.limits[1]);
        let fixed_point: i32x16<S> = (clamped + 0.5).floor().to_int();
        let pixels = (fixed_point >> 8).min(self.last_pair);
        (pixels.cast_unsigned() + self.origin, fixed_point - (pixels << 8))
    }
}

/// Returns the taps with which `map` samples a `window` from an image of `source_size`, or `None`
/// unless it only scales and translates each axis. Resampling with them equals a [`Warper`]'s result,
/// and needs no gather.
pub(super) fn compute_upright_taps(
    map @ [x_terms, y_terms]: WindowMap,
    source_size: Size,
    window: Size,
    level: Level,
) -> Option<Taps> {
    let is_affine = x_terms[3..] == [0.0; 3] && y_terms[3..] == [0.0; 3];
    if !(is_affine && x_terms[1] == 0.0 && y_terms[0] == 0.0 && (0.0..=2.0).contains(&x_terms[0])) {
        return None;
    }
    let compute_axis = |axis: usize, source_len, len: usize| {
        let (axis_map, mut taps) =
            (AxisMap::new(map[axis], source_len), Vec::with_capacity(len + LANES));
        dispatch!(level, simd => for start in (0..len).step_by(LANES / 2) {
            let centers = f32x16::from_fn(simd, |lane| (start + lane) as f32 + 0.5);
            let (pixels, weights) = axis_map.compute_taps(centers, centers);
            let pairs = pixels.to_array().into_iter().zip(weights.to_array());
            taps.extend(pairs.map(|(pixel, weight)| (pixel as usize, weight as u16)));
        });
        taps.truncate(len);
        taps
    };
    Some(Taps {
        width: window.width,
        columns: compute_axis(0, source_size.width, window.width.next_multiple_of(LANES)),
        rows: compute_axis(1, source_size.height, window.height),
        rounding: Rounding::PerAxis,
    })
}

/// Scratch buffers for warping windows of one size, with an entry per pixel, padded to whole
/// vectors.
pub(crate) struct Warper {
    centers: [Vec<f32>; 2],
    offsets: Vec<u32>,
    weights: [Vec<u16>; 2],
    /// For the upper and the lower source row, each pixel packed with its right neighbor.
    pairs: [Vec<u16>; 2],
}

impl Warper {
    /// Allocates the buffers for windows of size `window`.
    pub fn new(window: Size) -> Self {
        let len = window.area().next_multiple_of(LANES);
        let mut centers = [Vec::with_capacity(len), Vec::with_capacity(len)];
        let row: Vec<_> = (0..window.width).map(|x| x as f32 + 0.5).collect();
        for y in 0..window.height {
            centers[0].extend_from_slice(&row);
            centers[1].resize(centers[0].len(), y as f32 + 0.5);
        }
        centers.iter_mut().for_each(|axis| axis.resize(len, 0.5));
        let allocate_pair = || [vec![0; len], vec![0; len]];
        Self { centers, offsets: vec![0; len], weights: allocate_pair(), pairs: allocate_pair() }
    }

    /// Computes the offsets and weights with which [`Self::sample_plane`] applies `map` to planes
    /// of `source_size`.
    #[inline(always)]
    pub fn set_map<S: Simd>(&mut self, simd: S, map: WindowMap, source_size: Size) {
        let (x_axis, y_axis) =
            (AxisMap::new(map[0], source_size.width), AxisMap::new(map[1], source_size.height));
        for start in (0..self.offsets.len()).step_by(LANES) {
            let mut weights = [[i32x16::splat(simd, 0); 2]; 2];
            for (half, index) in [start, start + LANES / 2].into_iter().enumerate() {
                let (x, y) =
                    (load(simd, &self.centers[0], index), load(simd, &self.centers[1], index));
                let (column, row);
                (column, weights[0][half]) = x_axis.compute_taps(x, y);
                (row, weights[1][half]) = y_axis.compute_taps(x, y);
                store(row * source_size.width as u32 + column, &mut self.offsets, index);
            }
            for ([low, high], target) in weights.into_iter().zip(&mut self.weights) {
                store(low.relaxed_narrow(high).cast_unsigned(), target, start);
            }
        }
    }

    /// Writes the row-major window that the last [`Self::set_map`] samples from `source` to
    /// `target`.
    #[inline(always)]
    pub(super) fn sample_plane<S: Simd>(&mut self, simd: S, source: &Plane, target: &mut [u8]) {
        let below = source.get_pixels_from_row(usize::from(source.size().height > 1));
        let above = &source.get_pixels_from_row(0)[..below.len()];
        let [tops, bottoms] = &mut self.pairs;
        for ((&offset, top), bottom) in self.offsets.iter().zip(&mut *tops).zip(&mut *bottoms) {
            let load_pair = |row: &[u8]| {
                u16::from_le_bytes(
                    row[offset as usize..offset as usize + 2]
                        .try_into()
                        .expect("the slice has two bytes"),
                )
            };
            (*top, *bottom) = (load_pair(above), load_pair(below));
        }
        for index in (0..tops.len()).step_by(LANES) {
            let [top, bottom, x_weights, y_weights]: [u16x32<S>; 4] = [
                load(simd, tops, index),
                load(simd, bottoms, index),
                load(simd, &self.weights[0], index),
                load(simd, &self.weights[1], index),
            ];
            let top = interpolate_linear(top & 0xff, top >> 8, x_weights) >> 8;
            let bottom = interpolate_linear(bottom & 0xff, bottom >> 8, x_weights) >> 8;
            store(interpolate_linear(top, bottom, y_weights) >> 8, tops, index);
        }
        for (pixel, &value) in target.iter_mut().zip(&*tops) {
            *pixel = value as u8;
        }
    }
}

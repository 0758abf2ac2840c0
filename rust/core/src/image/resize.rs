//! Bilinear resampling with replicated edge pixels.
//!
//! A pixel's value depends only on its position and the ratio, not on the requested region. A tile
//! of a pyramid level and a single window cropped from that level are therefore bit-identical.

use fearless_simd::{dispatch, prelude::*};

use super::plane::Plane;
use crate::Size;
use crate::offsets::TableOffsets;
use crate::simd::{
    LANES, Level, count_shuffle_lanes, dot_byte_pairs, load_shuffle_blocks, pack_pair,
    shuffle_bytes,
};

/// A rectangle of a rescaled image, in pixels. It may extend past the image's edges.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub left: isize,
    pub top: isize,
    pub size: Size,
}

/// The index of the last source pixel whose center is at or before the target pixel's, and the
/// weight of the next source pixel, from 0 to 256.
pub(super) type Tap = (usize, u16);

/// How a target pixel is rounded.
#[derive(Clone, Copy)]
pub(super) enum Rounding {
    /// To 8 bits after each axis.
    PerAxis,
    /// Only at the end, as OpenCV's `INTER_LINEAR_EXACT` does.
    Once,
}

/// The taps of the columns and of the rows of a target image. The columns' indices must not decrease.
pub(super) struct Taps {
    pub width: usize,
    /// Padded from `width` to a multiple of `LANES`.
    pub columns: Vec<Tap>,
    pub rows: Vec<Tap>,
    pub rounding: Rounding,
}

impl Taps {
    /// Returns the taps of `region` of an image of `source_size`, downscaled by `ratio`.
    pub fn new_smooth(source_size: Size, ratio: f64, region: Region) -> Self {
        Self::from_fn(source_size, region, Rounding::PerAxis, |_, center, last_index| {
            let fixed_point = ((center * ratio - 0.5).clamp(0.0, last_index) * 256.0 + 0.5) as i64;
            ((fixed_point >> 8) as usize, (fixed_point & 0xff) as u16)
        })
    }

    /// Returns OpenCV's taps of `region` of an image of `source_size`, resized to `resized_size`.
    /// There is no low-pass filter, so the result aliases, but OpenCV's cascades need these pixels.
    pub fn new_exact(source_size: Size, resized_size: Size, region: Region) -> Self {
        let ratios = [
            1.0 / (resized_size.width as f64 / source_size.width as f64),
            1.0 / (resized_size.height as f64 / source_size.height as f64),
        ];
        Self::from_fn(source_size, region, Rounding::Once, |axis, center, last_index| {
            let position = (ratios[axis] * center - 0.5).clamp(0.0, last_index);
            let index = position as i64;
            // Adding 2^52 rounds to even, without the library call that SSE2 needs.
            let weight = (256.0 * (position - index as f64) + 2_f64.powi(52)).to_bits();
            (index as usize, weight as u16)
        })
    }

    /// `compute_tap` receives an axis, a target pixel's center and the last source index.
    fn from_fn(
        source_size: Size,
        Region { left, top, size }: Region,
        rounding: Rounding,
        compute_tap: impl Fn(usize, f64, f64) -> Tap,
    ) -> Self {
        let compute_axis = |axis, start: isize, len: usize, source_len: usize| {
            let last_index = (source_len - 1) as f64;
            let indices = start..start + len as isize;
            indices.map(|index| compute_tap(axis, index as f64 + 0.5, last_index)).collect()
        };
        Self {
            width: size.width,
            columns: compute_axis(0, left, size.width.next_multiple_of(LANES), source_size.width),
            rows: compute_axis(1, top, size.height, source_size.height),
            rounding,
        }
    }
}

/// One load from each of two source rows, and its contribution to a vector of target columns.
#[derive(Clone, Copy)]
struct Segment<S: Simd> {
    /// The starts of the two shuffle blocks in the upper row, then in the lower one.
    starts: TableOffsets<4>,
    /// The byte shuffle that puts each target column's two source pixels into one 16-bit lane.
    pairs: S::u8s,
    /// The weights of those pixels. They are zero in the lanes of other segments.
    weights: S::u16s,
}

/// Replaces `segments` with the loads for the first vector of `columns`, from two rows that are
/// `row_step` bytes apart. A ratio of at most two needs one segment.
#[inline(always)]
fn compute_segments<S: Simd>(
    simd: S,
    columns: &[Tap],
    row_step: u32,
    segments: &mut Vec<Segment<S>>,
) {
    let (columns, block_len) = (&columns[..S::u16s::LEN], count_shuffle_lanes(simd));
    let mut next_lanes = [0, block_len];
    segments.clear();
    while next_lanes != [block_len, S::u16s::LEN] {
        let (mut starts, mut pairs, mut weights) = ([0; 2], [0; LANES], [0; LANES]);
        for block in 0..S::u16s::LEN / block_len {
            let (lane, end) = (&mut next_lanes[block], (block + 1) * block_len);
            let start = columns[(*lane).min(end - 1)].0;
            while *lane < end && columns[*lane].0 + 1 < start + 2 * block_len {
                let (index, weight) = ((columns[*lane].0 - start) as u16, columns[*lane].1);
                // A weight of 256 does not fit a byte, so that pixel is read twice.
                (pairs[*lane], weights[*lane]) = match weight {
                    0 | 256 => ((index + weight / 256) * 0x0101, 0x8080),
                    _ => (index * 0x0101 + 0x0100, (256 - weight) | weight << 8),
                };
                *lane += 1;
            }
            starts[block] = start as u32;
        }
        let [first, second] = starts;
        segments.push(Segment {
            starts: TableOffsets::new([first, second, first + row_step, second + row_step]),
            pairs: S::u16s::from_slice(simd, &pairs[..S::u16s::LEN]).bitcast(),
            weights: S::u16s::from_slice(simd, &weights[..S::u16s::LEN]),
        });
    }
}

/// Returns `from * 256 + (to - from) * weight + 128` for 8-bit values in 16-bit lanes. Its upper
/// bytes are the rounded interpolation.
#[inline(always)]
pub(super) fn interpolate_linear<S: Simd, V: SimdInt<S, Element = u16>>(
    from: V,
    to: V,
    weight: V,
) -> V {
    (from << 8) + (to - from) * weight + 128
}

/// The offset of a target row's upper source row, and the weights of the two rows as by
/// [`pack_pair`].
type RowTap = (u32, i32);

/// Fills one vector of columns of `target`, whose rows are `pitch` bytes apart.
#[inline(always)]
fn resample_columns<S: Simd>(
    simd: S,
    source: &[u8],
    (segments, rows, rounding): (&[Segment<S>], &[RowTap], Rounding),
    target: &mut [u8],
    pitch: usize,
) {
    let upper_bytes = S::u8s::from_fn(simd, |byte| ((2 * byte + 1) % S::u8s::LEN) as u8);
    for (&(start, weights), row) in rows.iter().zip(target.chunks_mut(pitch)) {
        // Both rows after the horizontal pass, minus 128, with eight fractional bits.
        let [mut top, mut bottom] = [S::i16s::splat(simd, 0); 2];
        for segment in segments {
            let [upper, lower] =
                load_shuffle_blocks(simd, &segment.starts, &source[start as usize..]);
            top += dot_byte_pairs(simd, shuffle_bytes(simd, upper, segment.pairs), segment.weights);
            bottom +=
                dot_byte_pairs(simd, shuffle_bytes(simd, lower, segment.pairs), segment.weights);
        }
        let pixels = match rounding {
            Rounding::PerAxis => interpolate_linear(
                (top.cast_unsigned() + 0x8080) >> 8,
                (bottom.cast_unsigned() + 0x8080) >> 8,
                S::u16s::splat(simd, (weights >> 16) as u16),
            ),
            Rounding::Once => {
                let weights: S::i16s = S::i32s::splat(simd, weights).bitcast();
                let (low, high) = top.interleave(bottom);
                let (low, high) =
                    (low.pairwise_dot_product(weights), high.pairwise_dot_product(weights));
                (low >> 8).saturating_narrow(high >> 8).cast_unsigned() + 0x8080
            }
        };
        let pixels = pixels.bitcast::<S::u8s>().swizzle_dyn(upper_bytes);
        row[..S::u16s::LEN].copy_from_slice(&pixels.as_slice()[..S::u16s::LEN]);
    }
}

/// Writes the pixels that `taps` sample from each of `planes` to the next of `targets`, with rows
/// `pitch` bytes apart. It stores whole vectors, so `pitch` must be at least `taps.columns.len()`.
pub(super) fn resample_planes<'a>(
    planes: &[Plane],
    taps: &Taps,
    targets: impl Iterator<Item = &'a mut [u8]>,
    pitch: usize,
    level: Level,
) {
    let Size { width, height } = planes[0].size();
    let row_step = if height > 1 { width as u32 } else { 0 };
    let locate_row = |&(y, weight): &Tap| {
        // The last row is read as the lower one of its pair.
        let (y, weight) = if y > 0 && y + 1 == height { (y - 1, 256) } else { (y, weight as i16) };
        (y as u32 * row_step, pack_pair(256 - weight, weight))
    };
    let rows = Vec::from_iter(taps.rows.iter().map(locate_row));
    let sources = planes.iter().map(|plane| plane.get_pixels_from_row(0));
    let mut planes = Vec::from_iter(sources.zip(targets));
    dispatch!(level, simd => resample_rows(simd, taps, (&rows, row_step), &mut planes, pitch));
}

/// Implements [`resample_planes`] on each `(source, target)` of `planes`.
#[inline(always)]
fn resample_rows<S: Simd>(
    simd: S,
    taps: &Taps,
    (rows, row_step): (&[RowTap], u32),
    planes: &mut [(&[u8], &mut [u8])],
    pitch: usize,
) {
    let mut segments = Vec::new();
    for x in (0..taps.width).step_by(S::u16s::LEN) {
        compute_segments(simd, &taps.columns[x..], row_step, &mut segments);
        for (source, target) in &mut *planes {
            let target = target.get_mut(x..).unwrap_or_default();
            // Most vectors need one or two segments, which then stay in registers.
            match (&segments[..], taps.rounding) {
                (&[only], Rounding::PerAxis) => resample_columns(
                    simd,
                    source,
                    (&[only], rows, Rounding::PerAxis),
                    target,
                    pitch,
                ),
                (&[only], Rounding::Once) => {
                    resample_columns(simd, source, (&[only], rows, Rounding::Once), target, pitch)
                }
                (&[first, second], Rounding::Once) => resample_columns(
                    simd,
                    source,
                    (&[first, second], rows, Rounding::Once),
                    target,
                    pitch,
                ),
                (segments, rounding) => {
                    resample_columns(simd, source, (segments, rows, rounding), target, pitch)
                }
            }
        }
    }
}

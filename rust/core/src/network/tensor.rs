//! The 16-bit fixed-point tensors that flow through a network.

use std::ops::Range;

use crate::Size;
use crate::simd::{AlignedVec, allocate_zeros};

/// The stored integer that stands for 1.0. Activations saturate at ±256.
pub const ACTIVATION_ONE: f32 = 128.0;

/// Returns the even and the odd channel of a word.
#[inline(always)]
pub(crate) fn unpack_pair(pair: i32) -> [i16; 2] {
    [pair as i16, (pair >> 16) as i16]
}

/// A (height, width, channels) array inside a border of zeros, which is the convolutions' padding.
pub struct Tensor {
    /// At least the words of `shape`. It never shrinks, so a pyramid's levels share it at no cost.
    pub(super) words: AlignedVec<i32>,
    pub(super) shape: Shape,
}

/// The memory layout of a [`Tensor`].
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Shape {
    pub width: usize,
    pub height: usize,
    /// The number of words per pixel: half the channels, rounded up to whole vectors.
    pub pair_count: usize,
    /// The width of the border in pixels.
    pub border: usize,
}

impl Shape {
    /// Returns the number of words from one row to the next.
    pub fn pitch(self) -> usize {
        (self.width + 2 * self.border) * self.pair_count
    }

    /// Returns the number of words, with those of the border.
    pub fn count_words(self) -> usize {
        (self.height + 2 * self.border) * self.pitch()
    }

    /// Returns the index of the first word of pixel (`x`, `y`).
    pub fn offset_of(self, x: usize, y: usize) -> usize {
        (y + self.border) * self.pitch() + (x + self.border) * self.pair_count
    }
}

impl Default for Tensor {
    fn default() -> Self {
        Self { words: allocate_zeros(0), shape: Shape::default() }
    }
}

impl Clone for Tensor {
    fn clone(&self) -> Self {
        let words = AlignedVec::from_slice(64, &self.words[..self.shape.count_words()]);
        Self { words, shape: self.shape }
    }
}

impl Tensor {
    /// Gives the tensor `shape` and a zero border, and reuses its memory. Pixels are unspecified.
    pub(crate) fn reshape(&mut self, shape: Shape) {
        self.reshape_into_bands(shape, shape.height.max(1)).for_each(drop);
    }

    /// Does [`Self::reshape`], and returns the words of each `row_count` rows with their borders.
    /// Those are zeroed by the thread that takes the band, so every band must be taken.
    #[expect(clippy::manual_inspect, reason = "`inspect` cannot write to a band")]
    pub(super) fn reshape_into_bands(
        &mut self,
        shape: Shape,
        row_count: usize,
    ) -> impl ExactSizeIterator<Item = &mut [i32]> {
        if shape.count_words() > self.words.len() {
            // `resize` alone may double the capacity.
            self.words.reserve_exact(shape.count_words() - self.words.len());
            self.words.resize(shape.count_words(), 0);
        }
        let (has_changed, pitch) =
            (std::mem::replace(&mut self.shape, shape) != shape, shape.pitch());
        let (top, rest) = self.words_mut().split_at_mut(shape.border * pitch);
        let (rows, bottom) = rest.split_at_mut(shape.height * pitch);
        if has_changed {
            top.fill(0);
            bottom.fill(0);
        }
        rows.chunks_mut(row_count * pitch).map(move |band| {
            let side_length = shape.border * shape.pair_count;
            if has_changed && side_length > 0 {
                for row in band.chunks_exact_mut(pitch) {
                    row[..side_length].fill(0);
                    row[pitch - side_length..].fill(0);
                }
            }
            band
        })
    }

    /// Copies the pixels of `source` in the ranges `[columns, rows]` to the pixels from `[x, y]`.
    pub(super) fn copy_pixels(
        &mut self,
        [x, y]: [usize; 2],
        source: &Self,
        [columns, rows]: [Range<usize>; 2],
    ) {
        let length = columns.len() * self.shape.pair_count;
        for (target_y, source_y) in (y..).zip(rows) {
            let row = &source.words[source.shape.offset_of(columns.start, source_y)..][..length];
            self.words[self.shape.offset_of(x, target_y)..][..length].copy_from_slice(row);
        }
    }

    /// The width and the height, without the border.
    pub fn size(&self) -> Size {
        Size { width: self.shape.width, height: self.shape.height }
    }

    /// Returns the packed channels of pixel (`x`, `y`).
    #[inline(always)]
    pub(crate) fn pixel(&self, x: usize, y: usize) -> &[i32] {
        &self.words[self.shape.offset_of(x, y)..][..self.shape.pair_count]
    }

    /// Returns all words, with those of the border.
    pub(crate) fn words_mut(&mut self) -> &mut [i32] {
        &mut self.words[..self.shape.count_words()]
    }

    /// Returns the channels of pixel (`x`, `y`) as real numbers, followed by the padding channels.
    pub(crate) fn iter_values(&self, x: usize, y: usize) -> impl Iterator<Item = f32> {
        let channels = self.pixel(x, y).iter().copied().flat_map(unpack_pair);
        channels.map(|value| f32::from(value) / ACTIVATION_ONE)
    }

    /// Returns the `(x, y)` of each pixel of `rows` whose first channel is at least `min_value`.
    pub(crate) fn find_pixels(&self, rows: Range<usize>, min_value: f32) -> Vec<(usize, usize)> {
        let (shape, min_stored) = (self.shape, (min_value * ACTIVATION_ONE).ceil() as i32);
        let mut positions = Vec::new();
        for y in rows {
            let row = &self.words[shape.offset_of(0, y)..shape.offset_of(shape.width, y)];
            for (x, pixel) in row.chunks_exact(shape.pair_count).enumerate() {
                if i32::from(unpack_pair(pixel[0])[0]) >= min_stored {
                    positions.push((x, y));
                }
            }
        }
        positions
    }

    /// Returns the first `channel_count` stored integers of each pixel, row by row.
    pub fn to_values(&self, channel_count: usize) -> Vec<i16> {
        let Shape { width, height, .. } = self.shape;
        let mut values = Vec::with_capacity(width * height * channel_count + 1);
        for index in 0..width * height {
            let pairs = &self.pixel(index % width, index / width)[..channel_count.div_ceil(2)];
            values.extend(pairs.iter().copied().flat_map(unpack_pair));
            values.truncate((index + 1) * channel_count);
        }
        values
    }
}

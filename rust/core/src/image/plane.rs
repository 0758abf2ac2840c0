//! A single 8-bit image plane, with parallel construction, downsampling and transposition.

use std::collections::VecDeque;
use std::sync::Mutex;

use fearless_simd::{dispatch, prelude::*};

use crate::simd::{load, store_prefix};
use crate::{Executor, Result, Size};

/// Padding bytes after the last pixel, so that a vector load may start at any pixel.
const PADDING_BYTES: usize = 128;

/// Pixels per work item of a whole-image pass.
const PIXELS_PER_WORK_ITEM: usize = 1 << 15;

/// The memory of dropped planes, oldest first. Zeroing new memory cannot be shared among threads, and
/// takes as long as converting the image. It is only used with `try_lock`, which is safe after a fork.
static SPARE_BUFFERS: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());
const MIN_SPARE_BYTES: usize = 1 << 16;
const MAX_TOTAL_SPARE_BYTES: usize = 1 << 24;

/// One 8-bit value per pixel, in row-major order.
#[derive(Clone, Debug)]
pub(super) struct Plane {
    size: Size,
    pixels: Vec<u8>,
}

impl Plane {
    pub fn size(&self) -> Size {
        self.size
    }

    /// Returns the pixels from the start of row `y` to the end of the plane, including the padding.
    pub fn get_pixels_from_row(&self, y: usize) -> &[u8] {
        &self.pixels[y * self.size.width..]
    }

    /// Returns the plane of the rounded means of 2x2 blocks. An odd last row or column is dropped.
    pub fn downsample_by_two(&self, executor: &Executor) -> Result<Self> {
        let size = Size { width: self.size.width / 2, height: self.size.height / 2 };
        let [plane] = Self::from_rows(size, executor, |y, [target]| {
            let rows = [self.get_pixels_from_row(2 * y), self.get_pixels_from_row(2 * y + 1)];
            dispatch!(executor.level(), simd => average_blocks(simd, rows, target));
        })?;
        Ok(plane)
    }

    /// Returns a copy with rows and columns exchanged.
    pub fn to_transposed(&self, executor: &Executor) -> Result<Self> {
        let Size { width, height } = self.size;
        let size = Size { width: height, height: width };
        let [plane] = Self::from_rows(size, executor, |x, [column]| {
            for (pixel, row) in column.iter_mut().zip(self.pixels.chunks_exact(width)) {
                *pixel = row[x];
            }
        })?;
        Ok(plane)
    }

    /// Returns the plane of `size` that has the rows of all `strips`, from top to bottom. Only the
    /// last strip may have another height.
    pub fn from_strips(size: Size, strips: &[&Self], executor: &Executor) -> Result<Self> {
        let strip_height = strips[0].size.height;
        let [plane] = Self::from_rows(size, executor, |y, [row]| {
            let pixels = strips[y / strip_height].get_pixels_from_row(y % strip_height);
            row.copy_from_slice(&pixels[..size.width]);
        })?;
        Ok(plane)
    }

    /// Creates `N` planes of `size` by calling `fill_rows(y, rows)` for each row, in parallel.
    pub fn from_rows<const N: usize>(
        size: Size,
        executor: &Executor,
        fill_rows: impl Fn(usize, [&mut [u8]; N]) + Sync,
    ) -> Result<[Self; N]> {
        let mut planes = std::array::from_fn(|_| {
            let length = size.area() + PADDING_BYTES;
            take_spare_buffer(length).unwrap_or_else(|| vec![0; length])
        });
        let width = size.width.max(1);
        let row_count = PIXELS_PER_WORK_ITEM.div_ceil(width);
        let chunks = planes.each_mut().map(|it| it[..size.area()].chunks_mut(row_count * width));
        executor.map(zip_all(chunks).enumerate(), |(index, chunks)| {
            for (y, rows) in zip_all(chunks.map(|chunk| chunk.chunks_mut(width))).enumerate() {
                fill_rows(index * row_count + y, rows);
            }
        })?;
        Ok(planes.map(|pixels| Self { size, pixels }))
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        if (MIN_SPARE_BYTES..=MAX_TOTAL_SPARE_BYTES).contains(&self.pixels.len())
            && let Ok(mut buffers) = SPARE_BUFFERS.try_lock()
        {
            buffers.push_back(std::mem::take(&mut self.pixels));
            while buffers.iter().map(Vec::len).sum::<usize>() > MAX_TOTAL_SPARE_BYTES {
                buffers.pop_front();
            }
        }
    }
}

/// Returns the memory of a dropped plane of `length` bytes, if there is one. Its padding is zero.
fn take_spare_buffer(length: usize) -> Option<Vec<u8>> {
    let mut buffers = (length >= MIN_SPARE_BYTES).then(|| SPARE_BUFFERS.try_lock())?.ok()?;
    let index = buffers.iter().rposition(|buffer| buffer.len() == length)?;
    buffers.remove(index)
}

/// Returns arrays of the corresponding items of `iterators`, which have equal lengths.
fn zip_all<I: ExactSizeIterator, const N: usize>(
    mut iterators: [I; N],
) -> impl ExactSizeIterator<Item = [I::Item; N]> {
    (0..iterators[0].len())
        .map(move |_| iterators.each_mut().map(|it| it.next().expect("the lengths are equal")))
}

/// Fills `target` with the rounded means of the 2x2 blocks of the rows `top` and `bottom`.
#[inline(always)]
fn average_blocks<S: Simd>(simd: S, [top, bottom]: [&[u8]; 2], target: &mut [u8]) {
    let len = S::u8s::LEN;
    for (index, chunk) in target.chunks_mut(len).enumerate() {
        let mut means = [S::u16s::splat(simd, 0); 2];
        for (part, mean) in means.iter_mut().enumerate() {
            let x = (2 * index + part) * len;
            let (above, below): (S::u8s, S::u8s) = (load(simd, top, x), load(simd, bottom, x));
            *mean = (above.pairwise_widening_add() + below.pairwise_widening_add() + 2) >> 2;
        }
        store_prefix(means[0].relaxed_narrow(means[1]), chunk);
    }
}

//! The planar YCbCr image type, and its conversion from interleaved gray or color pixels.

use fearless_simd::{dispatch, prelude::*};
use ndarray::{Array3, ArrayView2, ArrayView3, Axis};

use super::plane::Plane;
use crate::error::require;
use crate::simd::{load, pack_pair, store_prefix};
use crate::{Executor, Result, Size};

/// The red, green and blue weights and the offset of one plane, with 15 fractional bits.
type Coefficients = ([i16; 3], i32);

/// For Y, Cb and Cr (ITU-R BT.601). Y equals OpenCV's gray. The chroma offsets round ties down,
/// which keeps the results below 256.
const YCBCR_COEFFICIENTS: [Coefficients; 3] = [
    ([9798, 19235, 3735], 1 << 14),
    ([-5529, -10855, 16384], (257 << 14) - 1),
    ([16384, -13720, -2664], (257 << 14) - 1),
];

/// For three and for four channels, the byte shuffle that expands each pixel to 32 bits. A shuffle
/// that is computed in the kernel gets recomputed in its inner loop.
static PIXEL_SHUFFLES: [[u8; 64]; 2] = {
    let (mut shuffles, mut byte) = ([[0; 64]; 2], 0);
    while byte < 64 {
        (shuffles[0][byte], shuffles[1][byte]) = ((byte - byte / 4) as u8, byte as u8);
        byte += 1;
    }
    shuffles
};

/// The pixels that [`Image::new_reduced`] converts at a time, whose planes stay in cache.
const PIXELS_PER_STRIP: usize = 1 << 15;

/// JPEG and video compression leave this much noise on a constant plane.
const NOISE_TOLERANCE: u8 = 2;

/// The Cb and Cr value of a gray pixel.
pub(super) const NEUTRAL_CHROMA: u8 = 128;

/// The maximum number of pixels in an image, also after upscaling.
pub const MAX_PIXELS: usize = 1_000_000_000;

/// The order of a color image's first three channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColorOrder {
    Rgb,
    Bgr,
}

/// An image with a luma plane and, if `color` is set, two chroma planes.
#[derive(Clone, Debug)]
pub struct Image {
    /// Gray input stores only the luma plane, even if `color` is set.
    pub(super) planes: Vec<Plane>,
    pub(super) color: bool,
}

/// Returns the number of planes of an image or a window: 3 if `color`, otherwise 1.
pub fn count_planes(color: bool) -> usize {
    if color { YCBCR_COEFFICIENTS.len() } else { 1 }
}

impl Image {
    /// Converts `pixels` of shape `(height, width, channels)` in any memory layout.
    ///
    /// One or two channels are gray, and three or four are color in `order`; alpha is ignored.
    /// `color` requests the chroma planes. Returns an error for any other channel count, or for
    /// more than [`MAX_PIXELS`] pixels.
    pub fn new(
        mut pixels: ArrayView3<u8>,
        order: ColorOrder,
        color: bool,
        executor: &Executor,
    ) -> Result<Self> {
        Self::check_shape(pixels)?;
        let (height, _, channels) = pixels.dim();
        // Transposed and mirrored views are read in memory order, which is much faster.
        let [row_stride, column_stride] = [0, 1].map(|axis| pixels.strides()[axis].abs());
        if (1..column_stride).contains(&row_stride) && height > 1 {
            let mut image = Self::new(pixels.permuted_axes([1, 0, 2]), order, color, executor)?;
            for plane in &mut image.planes {
                *plane = plane.to_transposed(executor)?;
            }
            return Ok(image);
        }
        let is_mirrored = pixels.strides()[1] < 0;
        if is_mirrored {
            pixels.invert_axis(Axis(1));
        }
        let mut is_reversed = order == ColorOrder::Bgr;
        // `bgr[..., ::-1]` is common, and contiguous once reversed again.
        if channels == 3 && pixels.strides()[2] < 0 {
            pixels.invert_axis(Axis(2));
            is_reversed = !is_reversed;
        }
        let mut coefficients = YCBCR_COEFFICIENTS;
        if is_reversed {
            coefficients.iter_mut().for_each(|(weights, _)| weights.reverse());
        }
        let planes = if color && channels > 2 {
            convert_planes(pixels, coefficients, is_mirrored, executor)?.into()
        } else {
            convert_planes(pixels, [coefficients[0]], is_mirrored, executor)?.into()
        };
        Ok(Self { planes, color })
    }

    /// Returns the size of `pixels`, or the error of [`Self::new`] for their shape.
    pub(crate) fn check_shape(pixels: ArrayView3<u8>) -> Result<Size> {
        let (height, width, channels) = pixels.dim();
        require!(
            (1..=4).contains(&channels),
            Input,
            "an image has 1 to 4 channels, not {channels}"
        );
        require!(
            width.saturating_mul(height) <= MAX_PIXELS,
            Input,
            "the image is {width}x{height}, over the limit of {MAX_PIXELS} pixels"
        );
        Ok(Size { width, height })
    }

    /// Returns the image of [`Self::new`] after `halving_count` calls of
    /// [`Self::downsample_by_two`]. The larger images exist only a strip at a time.
    pub(super) fn new_reduced(
        pixels: ArrayView3<u8>,
        order: ColorOrder,
        color: bool,
        halving_count: usize,
        executor: &Executor,
    ) -> Result<Self> {
        if halving_count == 0 {
            return Self::new(pixels, order, color, executor);
        }
        let (Size { width, height }, serial) =
            (Self::check_shape(pixels)?, executor.with_threads(1));
        let row_count = PIXELS_PER_STRIP.div_ceil(width).next_multiple_of(1 << halving_count);
        let strips = executor.map(pixels.axis_chunks_iter(Axis(0), row_count), |strip| {
            let image = Self::new(strip, order, color, &serial)?;
            (0..halving_count).try_fold(image, |image, _| image.downsample_by_two(&serial))
        })?;
        let strips = strips.into_iter().collect::<Result<Vec<_>>>()?;
        let size = Size { width: width >> halving_count, height: height >> halving_count };
        let planes = (0..strips[0].planes.len()).map(|index| {
            let strips = Vec::from_iter(strips.iter().map(|strip| &strip.planes[index]));
            Plane::from_strips(size, &strips, executor)
        });
        Ok(Self { planes: planes.collect::<Result<_>>()?, color })
    }

    /// Returns the rounded means of 2x2 blocks. An odd last row or column is dropped.
    pub(super) fn downsample_by_two(&self, executor: &Executor) -> Result<Self> {
        let planes = self.planes.iter().map(|plane| plane.downsample_by_two(executor));
        Ok(Self { planes: planes.collect::<Result<_>>()?, color: self.color })
    }

    /// Returns whether the image has contrast but no color. A blank image is not gray.
    pub fn is_gray(&self) -> bool {
        let luma = &self.planes[0];
        luma.size().area() > 0
            && !is_constant(luma, luma.get_pixels_from_row(0)[0])
            && !self.has_color()
    }

    /// Returns whether the chroma of any pixel differs from that of gray by more than noise.
    pub(super) fn has_color(&self) -> bool {
        self.planes[1..].iter().any(|plane| !is_constant(plane, NEUTRAL_CHROMA))
    }

    /// Creates an image from a copy of the gray `pixels`, of shape `(height, width)`.
    pub fn from_gray(pixels: ArrayView2<u8>, executor: &Executor) -> Result<Self> {
        Self::new(pixels.insert_axis(Axis(2)), ColorOrder::Rgb, false, executor)
    }

    pub fn size(&self) -> Size {
        self.planes[0].size()
    }

    /// Returns the pixels as an array of shape `(planes, height, width)`.
    pub fn to_array(&self) -> Array3<u8> {
        let size = self.size();
        let mut pixels = Vec::with_capacity(count_planes(self.color) * size.area());
        for plane in &self.planes {
            pixels.extend_from_slice(&plane.get_pixels_from_row(0)[..size.area()]);
        }
        pixels.resize(count_planes(self.color) * size.area(), NEUTRAL_CHROMA);
        Array3::from_shape_vec((count_planes(self.color), size.height, size.width), pixels)
            .expect("the pixel count matches the shape")
    }
}

/// Returns whether all pixels of `plane` are within `NOISE_TOLERANCE` of `value`.
fn is_constant(plane: &Plane, value: u8) -> bool {
    let pixels = &plane.get_pixels_from_row(0)[..plane.size().area()];
    pixels.iter().all(|pixel| pixel.abs_diff(value) <= NOISE_TOLERANCE)
}

/// Returns a plane of `pixels` for each of `coefficients`, with each row reversed if `is_mirrored`.
fn convert_planes<const N: usize>(
    pixels: ArrayView3<u8>,
    coefficients: [Coefficients; N],
    is_mirrored: bool,
    executor: &Executor,
) -> Result<[Plane; N]> {
    let (height, width, channels) = pixels.dim();
    Plane::from_rows(Size { width, height }, executor, |y, mut targets| {
        let row = pixels.index_axis(Axis(0), y);
        if channels <= 2 {
            ndarray::aview_mut1(targets[0]).assign(&row.column(0));
        } else {
            let row = row.as_standard_layout();
            let colors = row.as_slice().expect("the layout is standard");
            dispatch!(executor.level(), simd => convert_color_row(simd, colors, channels, &coefficients, &mut targets));
        }
        if is_mirrored {
            for target in targets {
                dispatch!(executor.level(), _simd => target.reverse());
            }
        }
    })
}

/// Fills each of `targets` with `(weights · pixel + offset) >> 15`, by its `coefficients`, for each
/// pixel of `colors`, which has `channels` interleaved bytes per pixel.
#[inline(always)]
fn convert_color_row<S: Simd, const N: usize>(
    simd: S,
    colors: &[u8],
    channels: usize,
    coefficients: &[Coefficients; N],
    targets: &mut [&mut [u8]; N],
) {
    let shuffle: S::u8s = load(simd, &PIXEL_SHUFFLES[channels - 3], 0);
    let (part_length, mut padded) = (S::i32s::LEN * channels, [0; 4 * 64]);
    // The weights of the even and of the odd bytes. The fourth byte has zero weight.
    let mut weights = [[S::i16s::splat(simd, 0); 2]; N];
    for (weights, &([first, second, third], _)) in weights.iter_mut().zip(coefficients) {
        weights[0] = S::i32s::splat(simd, pack_pair(first, third)).bitcast();
        weights[1] = S::i32s::splat(simd, pack_pair(second, 0)).bitcast();
    }
    for x in (0..targets[0].len()).step_by(S::u8s::LEN) {
        let mut bytes = &colors[x * channels..];
        if bytes.len() < 3 * part_length + S::u8s::LEN {
            padded[..bytes.len()].copy_from_slice(bytes);
            bytes = &padded;
        }
        let mut parts = [[S::i16s::splat(simd, 0); 2]; 4];
        for (index, part) in parts.iter_mut().enumerate() {
            let bytes: S::u8s = load(simd, bytes, index * part_length);
            let pairs: S::u16s = bytes.swizzle_dyn(shuffle).bitcast();
            *part = [(pairs & 0xff).cast_signed(), (pairs >> 8).cast_signed()];
        }
        for plane in 0..N {
            let mut values = [S::u32s::splat(simd, 0); 4];
            for (values, [even, odd]) in values.iter_mut().zip(parts) {
                let sum = even.pairwise_dot_product(weights[plane][0])
                    + odd.pairwise_dot_product(weights[plane][1]);
                *values = ((sum + coefficients[plane].1) >> 15).cast_unsigned();
            }
            let (low, high) =
                (values[0].relaxed_narrow(values[1]), values[2].relaxed_narrow(values[3]));
            store_prefix(low.relaxed_narrow(high), &mut targets[plane][x..]);
        }
    }
}

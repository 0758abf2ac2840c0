//! The image pyramid, from which tiles, regions and warped windows are resampled.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use fearless_simd::dispatch;
use ndarray::{Array3, Array4, ArrayView3};

use super::color::NEUTRAL_CHROMA;
use super::resize::{Taps, resample_planes};
use super::warp::{Warper, compute_upright_taps};
use super::{ColorOrder, Image, MAX_PIXELS, Region, WindowMap, count_planes};
use crate::error::require;
use crate::simd::{LANES, Level};
use crate::{Executor, Result, Size};

/// An image at every scale. Only the octaves (scales 1, 2, 4, ...) are stored; the levels between
/// them are resampled on demand, one tile at a time.
pub struct Pyramid<'a> {
    size: Size,
    /// The octaves after `fine_octaves`. There is at least one.
    octaves: Vec<Image>,
    /// The first octaves, each of which is converted only if it is read.
    fine_octaves: Vec<LazyOctave<'a>>,
}

type LazyOctave<'a> = LazyLock<Image, Box<dyn FnOnce() -> Image + Send + 'a>>;

/// The method and the scale with which a pyramid level is resampled.
#[derive(Clone, Copy, Debug)]
pub enum Resampling {
    /// From the nearest larger octave, at this many image pixels per level pixel.
    Smooth(f64),
    /// From the full image to this size, bit-identical to OpenCV's detector.
    Exact(Size),
}

impl<'a> Pyramid<'a> {
    /// Builds the octaves of `image` for scales up to `max_scale` image pixels per level pixel.
    /// Returns an error if `image` is empty.
    pub fn new(image: Image, max_scale: f64, executor: &Executor) -> Result<Self> {
        Self::from_octaves(image.size(), Vec::new(), image, max_scale, executor)
    }

    /// Returns the same pyramid as [`Self::new`] of [`Image::new`], for scales up to the end of
    /// `scales`. An octave that `scales` does not need costs nothing unless it is read.
    pub fn from_pixels(
        pixels: ArrayView3<'a, u8>,
        order: ColorOrder,
        color: bool,
        scales: RangeInclusive<f64>,
        executor: &Executor,
    ) -> Result<Self> {
        let size = Image::check_shape(pixels)?;
        let first_index = compute_octave_index(size, *scales.start());
        let image = Image::new_reduced(pixels, order, color, first_index, executor)?;
        // Workers wait for an octave that one of them converts, so that one cannot use their help.
        let serial = Executor::serial()?.with_level(executor.level());
        let fine_octaves = (0..first_index).map(|index| {
            LazyOctave::new(Box::new(move || {
                Image::new_reduced(pixels, order, color, index, &serial)
                    .expect("the shape is valid, and the executor has no interrupt")
            }))
        });
        Self::from_octaves(size, fine_octaves.collect(), image, *scales.end(), executor)
    }

    /// Adds the octaves up to `max_scale` to `image`, which is the octave after `fine_octaves`.
    fn from_octaves(
        size: Size,
        fine_octaves: Vec<LazyOctave<'a>>,
        image: Image,
        max_scale: f64,
        executor: &Executor,
    ) -> Result<Self> {
        require!(size.area() > 0, Input, "the image is empty ({}x{})", size.width, size.height);
        let mut octaves = vec![image];
        for _ in fine_octaves.len()..compute_octave_index(size, max_scale) {
            octaves.push(octaves[octaves.len() - 1].downsample_by_two(executor)?);
        }
        Ok(Self { size, octaves, fine_octaves })
    }

    /// The size of the full image.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Returns [`Image::is_gray`] of the full image.
    pub fn is_gray(&self) -> bool {
        // Averaging creates no color, so a coarse octave settles it for nearly all color images.
        !self.octaves[0].has_color() && self.get_octave(0).is_gray()
    }

    /// Returns `region` of the level that `resampling` defines, with shape
    /// `(planes, height, width)`. The pixels equal those that the scanner reads.
    pub fn crop_region(&self, resampling: Resampling, region: Region, level: Level) -> Array3<u8> {
        let (Size { width, height }, plane_count) = (region.size, self.plane_count());
        let pitch = width.next_multiple_of(64).max(64);
        let mut pixels = vec![0; plane_count * height * pitch];
        let planes = pixels.chunks_mut((height * pitch).max(1));
        self.render_region(resampling, region, planes, pitch, level);
        for row in 0..plane_count * height {
            pixels.copy_within(row * pitch..row * pitch + width, row * width);
        }
        pixels.truncate(plane_count * height * width);
        Array3::from_shape_vec((plane_count, height, width), pixels).expect("the shape fits")
    }

    /// Returns one window for each of `maps`, with shape `(maps, planes, height, width)`, sampled
    /// with the same filter as the levels. `color` requires a color image.
    pub fn warp_windows(
        &self,
        maps: &[WindowMap],
        window: Size,
        color: bool,
        level: Level,
    ) -> Array4<u8> {
        self.warp_windows_with(&mut None, maps, window, color, level)
    }

    /// Implements [`Self::warp_windows`], with scratch buffers in `warper` that can be reused
    /// across calls with the same `window`.
    pub(crate) fn warp_windows_with(
        &self,
        warper: &mut Option<Warper>,
        maps: &[WindowMap],
        window: Size,
        color: bool,
        level: Level,
    ) -> Array4<u8> {
        let shape = (maps.len(), count_planes(color), window.height, window.width);
        let mut windows = Array4::from_elem(shape, NEUTRAL_CHROMA);
        if windows.is_empty() {
            return windows;
        }
        let pitch = window.width.next_multiple_of(LANES);
        let padded_len = pitch * window.height;
        let mut padded = vec![0; count_planes(color) * padded_len];
        for (mut planes, map) in windows.outer_iter_mut().zip(maps) {
            let (center_x, center_y) = (window.width as f64 / 2.0, window.height as f64 / 2.0);
            let [(a, b), (c, d)] = map.map(|[x, y, _, xx, xy, yy]| {
                (x + 2.0 * xx * center_x + xy * center_y, y + xy * center_x + 2.0 * yy * center_y)
            });
            let (octave, octave_scale) = self.select_octave((a * d - b * c).abs().sqrt());
            let map = map.map(|terms| terms.map(|term| term / octave_scale));
            let targets = planes.as_slice_mut().expect("a new array is contiguous");
            let targets = targets.chunks_exact_mut(window.area()).take(octave.planes.len());
            if let Some(taps) = compute_upright_taps(map, octave.size(), window, level) {
                let padded_planes = padded.chunks_exact_mut(padded_len).take(targets.len());
                resample_planes(&octave.planes, &taps, padded_planes, pitch, level);
                let rows = targets.flat_map(|target| target.chunks_exact_mut(window.width));
                for (row, padded_row) in rows.zip(padded.chunks_exact(pitch)) {
                    row.copy_from_slice(&padded_row[..window.width]);
                }
                continue;
            }
            let warper = warper.get_or_insert_with(|| Warper::new(window));
            dispatch!(level, simd => warper.set_map(simd, map, octave.size()));
            for (target, plane) in targets.zip(&octave.planes) {
                dispatch!(level, simd => warper.sample_plane(simd, plane, target));
            }
        }
        windows
    }

    pub fn plane_count(&self) -> usize {
        count_planes(self.octaves[0].color)
    }

    /// Writes each plane of `region` of the level that `resampling` defines to the next of
    /// `targets`, with rows `pitch` bytes apart. Stops when the planes or `targets` are exhausted.
    pub(crate) fn render_region(
        &self,
        resampling: Resampling,
        region: Region,
        mut targets: std::slice::ChunksMut<u8>,
        pitch: usize,
        level: Level,
    ) {
        let (octave, taps) = match resampling {
            Resampling::Smooth(scale) => {
                let (octave, octave_scale) = self.select_octave(scale);
                // The limit applies only beyond the last octave, which is one pixel wide or
                // high, or is the last that `max_scale` required.
                let ratio = (scale / octave_scale).min(2.0);
                (octave, Taps::new_smooth(octave.size(), ratio, region))
            }
            Resampling::Exact(size) => {
                (self.get_octave(0), Taps::new_exact(self.size, size, region))
            }
        };
        let stored_count = self.octaves[0].planes.len().min(self.plane_count());
        resample_planes(&octave.planes, &taps, targets.by_ref().take(stored_count), pitch, level);
        for target in targets.take(self.plane_count() - stored_count) {
            target[..region.size.height * pitch].fill(NEUTRAL_CHROMA);
        }
    }

    /// Returns the smallest octave whose scale is at most `scale`, and that octave's scale. For a
    /// `scale` below 1, returns the full image.
    fn select_octave(&self, scale: f64) -> (&Image, f64) {
        let last_index = self.fine_octaves.len() + self.octaves.len() - 1;
        let index = compute_octave_index(self.size, scale).min(last_index);
        (self.get_octave(index), f64::from(1 << index))
    }

    /// Returns the octave of scale `2^index`.
    fn get_octave(&self, index: usize) -> &Image {
        match index.checked_sub(self.fine_octaves.len()) {
            Some(index) => &self.octaves[index],
            None => &self.fine_octaves[index],
        }
    }
}

/// Checks that an image of `size` is within [`MAX_PIXELS`] at `scale` image pixels per pixel, which
/// is the scale of objects that are `min_size` pixels tall.
pub(crate) fn check_scaled_size(size: Size, scale: f64, min_size: f64) -> Result<()> {
    let Size { width, height } = size;
    require!(
        width.max(1) as f64 * height.max(1) as f64 / scale.powi(2) <= MAX_PIXELS as f64,
        Input,
        "a {width}x{height} image scanned from {min_size} pixels is over the limit of {MAX_PIXELS} \
         pixels; raise min_size"
    );
    Ok(())
}

/// Returns the index of the smallest non-empty octave of an image of `size` whose scale is at most
/// `scale`, or zero if there is none.
fn compute_octave_index(size: Size, scale: f64) -> usize {
    (scale as usize).min(size.width).min(size.height).max(1).ilog2() as usize
}

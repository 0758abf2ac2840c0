//! Hard-negative mining: scans images, and crops the false positives instead of grouping them.

use ndarray::{Array4, ArrayView3};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use crate::features::Window;
use crate::image::{ColorOrder, Image, Pyramid, count_planes};
use crate::model::View;
use crate::scan::{Grid, Hit};
use crate::{BoxXyxy, Detector, Error, Executor, Result, ScanOptions, opencv};

/// A window is not a negative if its IoU with a labelled object is at least this.
const MAX_OBJECT_IOU: f32 = 0.3;

/// A window is not a negative if at least this fraction of it lies inside an ignore region.
const MAX_IGNORED_FRACTION: f32 = 0.25;

/// One image to search for false positives.
pub struct MiningImage<'a> {
    /// Gray or RGB, as `(height, width, channels)`.
    pub pixels: ArrayView3<'a, u8>,
    pub objects_xyxy: Vec<BoxXyxy>,
    pub ignored_xyxy: Vec<BoxXyxy>,
    /// The minimum object height to scan for, in pixels. Varying it yields new windows of the
    /// image.
    pub min_size: f64,
    /// Seeds the choice of false positives when there are more than `max_per_image`.
    pub seed: u64,
}

/// The mined negatives, and the counts of the scan that found them.
pub struct MiningResult {
    /// The sampled false positives, of shape `(count, planes, height, width)`.
    pub windows: Array4<u8>,
    pub scanned_count: usize,
    /// All windows that passed the cascade, those on labelled objects included.
    pub passed_count: usize,
}

/// Returns a uniform sample of up to `max_per_image` background windows from each of `images` that
/// pass the cascade of `view`. A view for OpenCV is scanned on OpenCV's pyramid levels.
pub fn mine_windows(
    view: &View,
    images: &[MiningImage],
    scales_per_octave: f64,
    max_per_image: usize,
    executor: &Executor,
) -> Result<MiningResult> {
    let scanner = opencv::build_mining_scanner(view)?;
    let serial = executor.with_threads(1);
    let mine_image = |source: &MiningImage| -> Result<(Vec<u8>, usize, usize)> {
        let (pixels, image_size) = (source.pixels, Image::check_shape(source.pixels)?);
        let grid = Grid::new(view, image_size, scales_per_octave, Some(source.min_size), None)?;
        let grid = opencv::build_mining_grid(view, image_size, grid);
        let scales = grid.pyramid_scales().unwrap_or(1.0..=1.0);
        let pyramid = Pyramid::from_pixels(pixels, ColorOrder::Rgb, view.color, scales, &serial)?;
        let new_reservoir = || HitReservoir {
            source,
            grid: &grid,
            capacity: max_per_image,
            entries: vec![],
            max_key: u64::MAX,
            hit_count: 0,
        };
        let mut reservoir = scanner
            .scan_grid(&pyramid, &grid, new_reservoir, &serial)?
            .pop()
            .expect("one thread has one sink");
        reservoir.truncate_to_capacity();
        let mut pixels = Vec::new();
        for &(_, hit) in &reservoir.entries {
            let (resampling, window) = grid.locate_window(hit);
            pixels.extend_from_slice(
                pyramid
                    .crop_region(resampling, window, serial.level())
                    .as_slice()
                    .expect("contiguous"),
            );
        }
        Ok((
            pixels,
            grid.level_shapes().map(|(columns, rows)| columns * rows).sum(),
            reservoir.hit_count,
        ))
    };

    MiningResult::from_parts(view.feature_window(), executor.map(images.iter(), mine_image)?)
}

/// Returns up to `max_per_image` background proposals from each of `images`, warped to the last
/// refiner's window: those with the highest logits of at least `min_logit`. The result's
/// `scanned_count` counts all proposals.
pub fn mine_proposals(
    detector: &Detector,
    images: &[MiningImage],
    min_logit: f64,
    max_per_image: usize,
    executor: &Executor,
) -> Result<MiningResult> {
    let refiner = detector
        .model()
        .reviews
        .last()
        .ok_or(Error::Input("the model has no refiner to mine proposals for".into()))?;
    let window = refiner.feature_window();
    let serial = executor.with_threads(1);
    let mine_image = |source: &MiningImage| {
        let options = ScanOptions { min_size: Some(source.min_size), ..Default::default() };
        let Some(frame) =
            detector.prepare_frame(source.pixels, ColorOrder::Rgb, &options, &serial)?
        else {
            return Ok((Vec::new(), 0, 0));
        };
        let mut proposals = detector.run_chain(&frame)?;
        let scanned_count = proposals.len();
        proposals.retain(|proposal| {
            proposal.logit >= min_logit && source.is_background(proposal.to_scored_box().xyxy)
        });
        proposals.sort_by(|a, b| b.logit.total_cmp(&a.logit));
        let maps: Vec<_> = proposals
            .iter()
            .take(max_per_image)
            .map(|proposal| proposal.compute_window_map(refiner))
            .collect();
        let windows = frame.pyramid.warp_windows(&maps, window.size, window.color, serial.level());
        Ok((windows.into_raw_vec_and_offset().0, scanned_count, proposals.len()))
    };
    MiningResult::from_parts(window, executor.map(images.iter(), mine_image)?)
}

impl MiningResult {
    /// Concatenates `parts`, which hold each image's `(pixels, scanned_count, passed_count)`.
    fn from_parts(window: Window, parts: Vec<Result<(Vec<u8>, usize, usize)>>) -> Result<Self> {
        let (mut pixels, mut scanned_count, mut passed_count) = (Vec::new(), 0, 0);
        for part in parts {
            let (part_pixels, part_scanned_count, part_passed_count) = part?;
            pixels.extend(part_pixels);
            scanned_count += part_scanned_count;
            passed_count += part_passed_count;
        }
        let count = pixels.len() / window.byte_count();
        let shape = (count, count_planes(window.color), window.size.height, window.size.width);
        let windows =
            Array4::from_shape_vec(shape, pixels).expect("each window has byte_count pixels");
        Ok(Self { windows, scanned_count, passed_count })
    }
}

impl MiningImage<'_> {
    /// Returns whether `xyxy` overlaps no object or ignore region enough to be excluded from
    /// mining.
    fn is_background(&self, xyxy: BoxXyxy) -> bool {
        self.objects_xyxy.iter().all(|&object| xyxy.iou(object) < MAX_OBJECT_IOU)
            && self
                .ignored_xyxy
                .iter()
                .all(|&region| xyxy.compute_ioa(region) < MAX_IGNORED_FRACTION)
    }
}

/// A uniform sample of background hits in bounded memory. It keeps the `capacity` hits with the
/// lowest keys. A key is a hash of the hit's position, so insertion order does not matter.
struct HitReservoir<'a, 'p> {
    source: &'a MiningImage<'p>,
    grid: &'a Grid,
    capacity: usize,
    entries: Vec<(u64, Hit)>,
    /// A hit with a higher key cannot enter the sample.
    max_key: u64,
    hit_count: usize,
}

impl HitReservoir<'_, '_> {
    /// Keeps the `capacity` entries with the lowest keys, and lowers `max_key` accordingly.
    fn truncate_to_capacity(&mut self) {
        self.entries.sort_unstable_by_key(|(key, hit)| (*key, hit.scan_order()));
        if let Some(&(first_dropped_key, _)) = self.entries.get(self.capacity) {
            self.max_key = first_dropped_key;
            self.entries.truncate(self.capacity);
        }
    }
}

impl Extend<Hit> for HitReservoir<'_, '_> {
    fn extend<I: IntoIterator<Item = Hit>>(&mut self, hits: I) {
        for hit in hits {
            self.hit_count += 1;
            let position =
                u64::from(hit.level) << 52 ^ u64::from(hit.row) << 26 ^ u64::from(hit.column);
            let key = Xoshiro256PlusPlus::seed_from_u64(self.source.seed ^ position).next_u64();
            if key <= self.max_key
                && self.source.is_background(self.grid.compute_box(hit, [0.0; 4]))
            {
                self.entries.push((key, hit));
                if self.entries.len() / 2 > self.capacity {
                    self.truncate_to_capacity();
                }
            }
        }
    }
}

//! The window positions of a scan on each pyramid level, and their division into work items.

use std::ops::{Range, RangeInclusive};

use crate::error::require;
use crate::features::MAX_LANES;
use crate::geometry::IndexRect;
use crate::image::{Region, Resampling, check_scaled_size};
use crate::model::View;
use crate::{BoxXyxy, Result, Size};

/// A tile's width in pixels. Tiles are small enough that a lane group's tables stay in cache.
pub(crate) const TILE_WIDTH: usize = 8 * MAX_LANES;
/// A tile's height in windows.
pub(crate) const TILE_ROWS: usize = 80;

/// How far an object may extend past the image's edge by default, as a fraction of its size.
const DEFAULT_OVERHANG: f64 = 1.0 / 12.0;
/// How far outside a region the centers of its windows may lie, as a fraction of the object's size.
/// An object's hits spread about this far from its center.
const REGION_MARGIN: f64 = 0.25;

/// A window that passed the whole cascade.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hit {
    /// The index of the view in its scanner.
    pub view: u8,
    pub level: u16,
    pub row: u32,
    pub column: u32,
    /// The last stage's sum.
    pub sum: f64,
}

impl Hit {
    /// Returns the sort key of scan order: view, level, row and column.
    pub fn scan_order(&self) -> (u8, u16, u32, u32) {
        (self.view, self.level, self.row, self.column)
    }
}

/// The windows of one pyramid level.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GridLevel {
    /// Image pixels per level pixel.
    pub scale: f64,
    pub resampling: Resampling,
    /// The distance between neighboring windows, in level pixels.
    pub stride: usize,
    pub column_count: usize,
    pub row_count: usize,
}

/// A rectangular block of neighboring windows on one level.
#[derive(Clone, Debug)]
pub(crate) struct Tile {
    pub level: u16,
    pub stride: usize,
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

/// All the windows of one view on one image.
#[derive(Clone, Debug)]
pub struct Grid {
    window: Size,
    object_xyxy: [f64; 4],
    /// The `[x, y]` of the first window's top-left corner on every level. It may be outside the
    /// image.
    origin: [isize; 2],
    levels: Vec<GridLevel>,
    /// The boxes, in image pixels, to which the scan is restricted.
    region: Option<Vec<BoxXyxy>>,
}

impl Grid {
    /// Creates the grid of `view` on an image of `image_size`.
    ///
    /// It covers object heights in pixels from `min_height`, by default the view's object height,
    /// to `max_height` or the largest that fits the image. Fails if the first level would have more
    /// than `MAX_PIXELS` pixels.
    pub fn new(
        view: &View,
        image_size: Size,
        scales_per_octave: f64,
        min_height: Option<f64>,
        max_height: Option<f64>,
    ) -> Result<Self> {
        let object = view.object_xyxy.0.map(f64::from);
        let object_size = [object[2] - object[0], object[3] - object[1]];
        let image_extent = [image_size.width as f64, image_size.height as f64];
        let first_scale = min_height.map_or(1.0, |height| height / object_size[1]);
        require!(first_scale > 0.0, Input, "min_size must be positive");
        check_scaled_size(image_size, first_scale, first_scale * object_size[1])?;
        let last_scale = (image_extent[0] / object_size[0])
            .min(image_extent[1] / object_size[1])
            .min(max_height.unwrap_or(f64::INFINITY) / object_size[1]);

        let overhang = view.overhang.unwrap_or(DEFAULT_OVERHANG);
        let origin = [0, 1].map(|axis| -(object[axis] + overhang * object_size[axis]).round());
        // A level detects objects up to half a step above and below its own size, so the first
        // level is half a step above the minimum size.
        let octave_step = 1.0 / scales_per_octave;
        let first_scale =
            (first_scale * (octave_step / 2.0).exp2()).min(last_scale.max(first_scale));
        let stride = view.family().stride();
        let levels = (0..)
            .map(|level| first_scale * (f64::from(level) * octave_step).exp2())
            .take_while(|&scale| scale <= last_scale * (1.0 + 1e-9))
            .map(|scale| {
                let [column_count, row_count] = [0, 1].map(|axis| {
                    let last_position = image_extent[axis] / scale + overhang * object_size[axis]
                        - object[axis + 2];
                    ((last_position - origin[axis]) / stride as f64).round() as usize + 1
                });
                GridLevel {
                    scale,
                    resampling: Resampling::Smooth(scale),
                    stride,
                    column_count,
                    row_count,
                }
            })
            .collect();
        Ok(Self {
            window: view.window,
            object_xyxy: object,
            origin: origin.map(|start| start as isize),
            levels,
            region: None,
        })
    }

    /// Creates a grid of `levels` that starts at each level's top-left corner, and whose object box
    /// is the whole `window`.
    pub(crate) fn from_levels(window: Size, levels: Vec<GridLevel>) -> Self {
        let object_xyxy = [0.0, 0.0, window.width as f64, window.height as f64];
        Self { window, object_xyxy, origin: [0; 2], levels, region: None }
    }

    /// Restricts the scan to the windows of objects whose centers lie in the boxes of `region`, in
    /// image pixels. Some more may be scanned. Each window keeps its position and its pixels.
    pub fn with_region(self, region: Option<Vec<BoxXyxy>>) -> Self {
        Self { region, ..self }
    }

    /// Returns the image pixels per pixel of the smallest level, or zero if no window fits the
    /// image.
    pub fn max_scale(&self) -> f64 {
        self.levels.last().map_or(0.0, |level| level.scale)
    }

    /// Returns the scales at which the pyramid is read, or `None` if no window fits the image.
    pub(crate) fn pyramid_scales(&self) -> Option<RangeInclusive<f64>> {
        let get_scale = |level: &GridLevel| match level.resampling {
            Resampling::Smooth(scale) => scale,
            Resampling::Exact(_) => 1.0,
        };
        Some(get_scale(self.levels.first()?)..=get_scale(self.levels.last()?))
    }

    /// Returns how many objects of the smallest scanned size fit in the image side by side.
    pub(crate) fn object_capacity(&self) -> usize {
        let [left, top, right, bottom] = self.object_xyxy;
        self.levels.first().map_or(0, |level| {
            let scanned_area = level.column_count * level.row_count * level.stride.pow(2);
            (scanned_area as f64 / ((right - left) * (bottom - top))) as usize
        })
    }

    /// Returns each level's image pixels per level pixel.
    #[cfg(feature = "train")]
    pub(crate) fn scales(&self) -> Vec<f32> {
        self.levels.iter().map(|level| level.scale as f32).collect()
    }

    /// Returns `(column_count, row_count)` of the windows on each level.
    pub fn level_shapes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.levels.iter().map(|level| (level.column_count, level.row_count))
    }

    /// Returns the resampling of the level of `hit`, and its window's region in level pixels.
    pub fn locate_window(&self, hit: Hit) -> (Resampling, Region) {
        let (column, row) = (hit.column as usize, hit.row as usize);
        self.locate_tile(&self.build_tile(hit.level, column..column + 1, row..row + 1))
    }

    /// Returns the object box of `hit` in image pixels, with `refinement_xyxy`, in window pixels,
    /// added to its edges.
    pub fn compute_box(&self, hit: Hit, refinement_xyxy: [f32; 4]) -> BoxXyxy {
        let Region { left, top, .. } = self.locate_window(hit).1;
        let scale = self.levels[usize::from(hit.level)].scale;
        let corner = [left as f64, top as f64];
        BoxXyxy([0, 1, 2, 3].map(|edge| {
            ((corner[edge % 2] + self.object_xyxy[edge] + f64::from(refinement_xyxy[edge])) * scale)
                as f32
        }))
    }

    /// Returns the resampling of the level of `tile`, and the region that its windows cover, in
    /// level pixels.
    pub(crate) fn locate_tile(&self, tile: &Tile) -> (Resampling, Region) {
        let region = Region {
            left: self.origin[0] + (tile.stride * tile.columns.start) as isize,
            top: self.origin[1] + (tile.stride * tile.rows.start) as isize,
            size: Size {
                width: tile.stride * (tile.columns.len() - 1) + self.window.width,
                height: tile.stride * (tile.rows.len() - 1) + self.window.height,
            },
        };
        (self.levels[usize::from(tile.level)].resampling, region)
    }

    /// Returns the work items: sequences of tiles that one thread scans in order. Each is a whole
    /// row of tiles if `joins_rows` is set, and otherwise one tile. Large levels come first, so
    /// that the small tiles at the end balance the threads' load.
    pub(crate) fn build_work_items(&self, joins_rows: bool) -> Vec<Vec<Tile>> {
        let mut items = Vec::new();
        for (index, level) in (0..).zip(&self.levels) {
            let selected = self.select_windows(level);
            let Some(bounds) = selected.iter().cloned().reduce(IndexRect::compute_hull) else {
                continue;
            };
            for rows in split_range_evenly(bounds.rows, TILE_ROWS, 1) {
                let shrink_tile = |columns| {
                    let tile = IndexRect { columns, rows: rows.clone() };
                    let parts = selected.iter().filter_map(|it| it.compute_intersection(&tile));
                    let IndexRect { columns, rows } = parts.reduce(IndexRect::compute_hull)?;
                    Some(self.build_tile(index, columns, rows))
                };
                let tiles = split_range_evenly(
                    bounds.columns.clone(),
                    TILE_WIDTH / level.stride,
                    MAX_LANES,
                )
                .filter_map(shrink_tile);
                if joins_rows {
                    items.push(tiles.collect());
                } else {
                    items.extend(tiles.map(|tile| vec![tile]));
                }
            }
        }
        items
    }

    /// Returns the windows of `level` for each box of the region, or else all of them.
    fn select_windows(&self, level: &GridLevel) -> Vec<IndexRect> {
        let (counts, stride) = ([level.column_count, level.row_count], level.stride as f64);
        let Some(region) = &self.region else {
            return Vec::from_iter(IndexRect::new(counts.map(|count| 0..count)));
        };
        let select_range = |xyxy: &BoxXyxy, axis: usize| {
            let (start, end) = (self.object_xyxy[axis], self.object_xyxy[axis + 2]);
            let first_center = self.origin[axis] as f64 + start.midpoint(end);
            let margin = (REGION_MARGIN * (end - start)).max(stride);
            let [first, last] = [(axis, -margin), (axis + 2, margin)].map(|(edge, margin)| {
                (f64::from(xyxy.0[edge]) / level.scale + margin - first_center) / stride
            });
            first.ceil() as usize..counts[axis].min((last + 1.0) as usize)
        };
        let select_rect = |xyxy| IndexRect::new([0, 1].map(|axis| select_range(xyxy, axis)));
        region.iter().filter_map(select_rect).collect()
    }

    fn build_tile(&self, level: u16, columns: Range<usize>, rows: Range<usize>) -> Tile {
        Tile { level, stride: self.levels[usize::from(level)].stride, columns, rows }
    }
}

/// Splits `range` into the fewest ranges of similar length, at most `max_len`. All lengths but the
/// last are multiples of `alignment`.
fn split_range_evenly(
    range: Range<usize>,
    max_len: usize,
    alignment: usize,
) -> impl Iterator<Item = Range<usize>> {
    let (len, end) = (range.len(), range.end);
    let range_len = len.div_ceil(len.div_ceil(max_len)).next_multiple_of(alignment);
    range.step_by(range_len).map(move |start| start..end.min(start + range_len))
}

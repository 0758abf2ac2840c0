//! Runs a backbone on an image or a region of it, in overlapping tiles if that is large.
//!
//! The backbone's inner tensors take twenty times the memory of its maps. So only the maps are kept
//! for the whole image, and the later layers see no tiles: a box may have any size and position.

use std::ops::Range;

use super::{
    FeatureExtractor, FeatureMaps, MAX_BORDER, MAX_STRIDE, Shape, Tensor, check_byte_count,
    count_pairs,
};
use crate::geometry::IndexRect;
use crate::image::{Pyramid, Region, Resampling};
use crate::{BoxXyxy, Executor, Result, Size};

/// An input with more pixels than the square of this is divided into tiles, with sides up to this.
const MAX_TILE_SIDE: usize = 1024;
/// The context that a tile reads beyond each side of its own pixels. It is a multiple of every
/// stride, so the cells of all tiles lie on one grid.
const MARGIN: usize = MAX_STRIDE;
/// The least context that is read around a region, in input pixels. The receptive field is far
/// larger, so scores change a little, but exact ones would cost nearly as much as the whole image.
const REGION_MARGIN: f64 = 32.0;

/// The input pixels of a tile along one axis.
#[derive(Clone)]
struct TileSpan {
    /// The pixels whose cells the tile contributes to the maps.
    inner: Range<usize>,
    /// `inner` with its margins.
    outer: Range<usize>,
}

/// Divides the `pixels` of an axis into the fewest spans, of about equal length.
fn split_axis(pixels: Range<usize>) -> impl Iterator<Item = TileSpan> + Clone {
    let (Range { start, end }, length) = (pixels.clone(), pixels.len());
    let count = length.saturating_sub(2 * MARGIN).div_ceil(MAX_TILE_SIDE - 2 * MARGIN).max(1);
    // The first and the last span have one margin only, and so more pixels of their own.
    let get_edge = move |index: usize| match index {
        0 => 0,
        _ if index == count => length,
        _ => MARGIN + ((length - 2 * MARGIN) * index / count).next_multiple_of(MAX_STRIDE),
    };
    (0..count).map(move |index| {
        let inner = start + get_edge(index)..start + get_edge(index + 1);
        let outer = inner.start.saturating_sub(MARGIN).max(start)..end.min(inner.end + MARGIN);
        TileSpan { inner, outer }
    })
}

/// Returns the tiles of `part`, as their spans along x and y.
fn split_part(IndexRect { columns, rows }: IndexRect) -> impl Iterator<Item = [TileSpan; 2]> {
    let column_spans = split_axis(columns);
    split_axis(rows).flat_map(move |y| column_spans.clone().map(move |x| [x, y.clone()]))
}

/// Returns disjoint rectangles of an input of `size` that cover `boxes` with a margin. They start at
/// multiples of `alignment`. `boxes` are in image pixels, of which `scale` make an input pixel.
fn cover_boxes(boxes: &[BoxXyxy], size: Size, scale: f64, alignment: usize) -> Vec<IndexRect> {
    let pad_box = |xyxy: &BoxXyxy| {
        IndexRect::new([(0, size.width), (1, size.height)].map(|(axis, length)| {
            let [first, last] = [axis, axis + 2].map(|edge| f64::from(xyxy.0[edge]) / scale);
            (first - REGION_MARGIN) as usize / alignment * alignment
                ..length.min((last + REGION_MARGIN) as usize)
        }))
    };
    let mut parts: Vec<IndexRect> = Vec::new();
    for mut part in boxes.iter().filter_map(pad_box) {
        while let Some(index) = parts.iter().position(|it| it.compute_intersection(&part).is_some())
        {
            part = part.compute_hull(parts.swap_remove(index));
        }
        parts.push(part);
    }
    parts
}

impl FeatureExtractor {
    /// Returns the maps of the level of `pyramid` with `scale` image pixels per pixel.
    ///
    /// If `region` is given, they are computed only around its boxes, and are zero between those.
    /// A box must then overlap the image.
    pub fn compute_level_maps(
        &self,
        pyramid: &Pyramid,
        scale: f64,
        region: Option<&[BoxXyxy]>,
        executor: &Executor,
    ) -> Result<FeatureMaps> {
        let (specs, mut tensors, mut byte_count) = (self.output_specs(), Vec::new(), 0);
        let parts = self.list_parts(pyramid.size(), scale, region);
        let bounds = parts.iter().cloned().reduce(IndexRect::compute_hull);
        let IndexRect { columns, rows } = bounds.expect("a box overlaps the image");
        let (start, width, height) = ([columns.start, rows.start], columns.len(), rows.len());
        if parts.len() == 1 && width * height <= MAX_TILE_SIDE.pow(2) {
            return self.visit_part_maps(pyramid, scale, [columns, rows], executor, |maps| {
                maps.into_owned()
            });
        }
        for spec in &specs {
            let [width, height] = [width, height].map(|side| side.div_ceil(spec.stride));
            let pair_count = count_pairs(spec.channel_count);
            let shape = Shape { width, height, pair_count, border: MAX_BORDER };
            byte_count += shape.count_words() * size_of::<i32>();
            check_byte_count(byte_count)?;
            tensors.push_mut(Tensor::default()).reshape(shape);
        }
        // All threads share each tile, so that memory does not grow with their number.
        for spans in parts.into_iter().flat_map(split_part) {
            let outer = spans.each_ref().map(|span| span.outer.clone());
            self.visit_part_maps(pyramid, scale, outer, executor, |tile| {
                for ((tensor, source), spec) in tensors.iter_mut().zip(tile.tensors).zip(&specs) {
                    let corner =
                        [0, 1].map(|axis| (spans[axis].inner.start - start[axis]) / spec.stride);
                    let cells = spans.each_ref().map(|TileSpan { inner, outer }| {
                        (inner.start - outer.start) / spec.stride
                            ..(inner.end - outer.start).div_ceil(spec.stride)
                    });
                    tensor.copy_pixels(corner, source, cells);
                }
            })?;
        }
        let origin = start.map(|index| (index as f64 * scale) as f32);
        Ok(FeatureMaps { tensors, specs, scale, origin })
    }

    /// Passes the maps of [`Self::compute_level_maps`] to `visit` one tile at a time, which bounds
    /// the memory. Each comes with the box, in image pixels, that no other tile covers. It has no
    /// outer limit.
    pub(crate) fn visit_tile_maps(
        &self,
        pyramid: &Pyramid,
        scale: f64,
        region: Option<&[BoxXyxy]>,
        executor: &Executor,
        mut visit: impl FnMut(FeatureMaps<&Tensor>, BoxXyxy) -> Result<()>,
    ) -> Result<()> {
        let parts = self.list_parts(pyramid.size(), scale, region);
        parts.into_iter().flat_map(split_part).try_for_each(|spans| {
            let [[left, right], [top, bottom]] =
                spans.each_ref().map(|TileSpan { inner, outer }| {
                    [(inner.start, outer.start, f32::MIN), (inner.end, outer.end, f32::MAX)].map(
                        |(edge, limit, unbounded)| {
                            if edge == limit { unbounded } else { (edge as f64 * scale) as f32 }
                        },
                    )
                });
            self.visit_part_maps(pyramid, scale, spans.map(|it| it.outer), executor, |maps| {
                visit(maps, BoxXyxy([left, top, right, bottom]))
            })?
        })
    }

    /// Returns the rectangles that are computed of an image of `size` at `scale`, for `region`.
    fn list_parts(&self, size: Size, scale: f64, region: Option<&[BoxXyxy]>) -> Vec<IndexRect> {
        let [width, height] =
            [size.width, size.height].map(|side| ((side as f64 / scale).round() as usize).max(1));
        let max_stride = self.output_specs().iter().map(|spec| spec.stride).fold(1, usize::max);
        match region {
            Some(boxes) => cover_boxes(boxes, Size { width, height }, scale, max_stride),
            None => vec![IndexRect { columns: 0..width, rows: 0..height }],
        }
    }

    /// Returns `visit` of the maps of the `[columns, rows]` of the level of `pyramid` at `scale`.
    fn visit_part_maps<R>(
        &self,
        pyramid: &Pyramid,
        scale: f64,
        [columns, rows]: [Range<usize>; 2],
        executor: &Executor,
        visit: impl FnOnce(FeatureMaps<&Tensor>) -> R,
    ) -> Result<R> {
        let size = Size { width: columns.len(), height: rows.len() };
        let resample_band = |band: Range<usize>| {
            let (left, top) = (columns.start as isize, (rows.start + band.start) as isize);
            let region = Region { left, top, size: Size { height: band.len(), ..size } };
            pyramid.crop_region(Resampling::Smooth(scale), region, executor.level()).into()
        };
        let origin = [columns.start, rows.start].map(|index| (index as f64 * scale) as f32);
        self.visit_maps(size, resample_band, executor, |maps| {
            visit(FeatureMaps { scale, origin, ..maps })
        })
    }
}

#[test]
fn split_axis_covers_each_pixel_once_within_side_limit() {
    for length in 1..20_000 {
        let mut end = 0;
        for TileSpan { inner, outer } in split_axis(0..length) {
            assert!(inner.start == end && !inner.is_empty(), "length {length}");
            assert!(outer.len() <= MAX_TILE_SIDE && outer.start % MAX_STRIDE == 0);
            end = inner.end;
        }
        assert_eq!(end, length);
    }
}

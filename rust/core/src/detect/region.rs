//! The part of an image to which a call restricts its detections.

use ndarray::{ArrayRef2, Axis};

use crate::error::require;
use crate::{BoxXyxy, Result, Size};

/// A mask is covered with squares of this many pixels per side.
const MASK_CELL_SIZE: usize = 8;

/// The part of an image to search. A detection is returned if its center lies in it.
///
/// The image keeps its scale and its coordinates, and pixels around the region serve as context.
#[derive(Clone, Copy, Debug)]
pub enum SearchRegion<'a> {
    /// The union of these boxes, in image pixels. Unless there are none, one must overlap the image.
    Boxes(&'a [BoxXyxy]),
    /// The nonzero pixels of this array, which has the image's `(height, width)`.
    Mask(&'a ArrayRef2<u8>),
}

/// A [`SearchRegion`] that has been checked against an image.
pub(crate) struct ImageRegion<'a> {
    /// Boxes that cover the region. An edge at the image's border is moved to infinity, since a
    /// detection may overhang the image.
    pub cover: Vec<BoxXyxy>,
    mask: Option<&'a ArrayRef2<u8>>,
}

impl<'a> ImageRegion<'a> {
    /// Validates `region` for an image of `image_size`. Any valid region fits an empty image.
    pub fn new(region: SearchRegion<'a>, image_size: Size) -> Result<Self> {
        let Size { width, height } = image_size;
        let (boxes, mask) = match region {
            SearchRegion::Boxes(boxes) => {
                check_boxes(boxes)?;
                (boxes.to_vec(), None)
            }
            SearchRegion::Mask(_) if image_size.area() == 0 => (Vec::new(), None),
            SearchRegion::Mask(mask) => {
                let (mask_height, mask_width) = mask.dim();
                require!(
                    (mask_width, mask_height) == (width, height),
                    Input,
                    "the region's mask is {mask_width}x{mask_height}, but the image is \
                     {width}x{height}"
                );
                (cover_mask(mask), Some(mask))
            }
        };
        let image = BoxXyxy([0.0, 0.0, width as f32, height as f32]);
        let extend_edges = |xyxy: &BoxXyxy| {
            BoxXyxy([0, 1, 2, 3].map(|edge| match xyxy.0[edge] {
                value if edge < 2 && value <= 0.0 => f32::NEG_INFINITY,
                value if edge >= 2 && value >= image.0[edge] => f32::INFINITY,
                value => value,
            }))
        };
        let cover = Vec::from_iter(boxes.iter().filter(|it| it.overlaps(image)).map(extend_edges));
        require!(
            !cover.is_empty() || boxes.is_empty() || image_size.area() == 0,
            Input,
            "the region {:?} lies outside the {width}x{height} image",
            boxes[0].0
        );
        Ok(Self { cover, mask })
    }

    /// Returns whether `xyxy` overlaps a box of the cover.
    pub fn overlaps(&self, xyxy: BoxXyxy) -> bool {
        self.cover.iter().any(|it| it.overlaps(xyxy))
    }

    /// Returns whether the center of `xyxy` lies in the region.
    pub fn contains_center(&self, xyxy: BoxXyxy) -> bool {
        let [x, y] = xyxy.center();
        match self.mask {
            Some(mask) => {
                mask[[(y as usize).min(mask.nrows() - 1), (x as usize).min(mask.ncols() - 1)]] != 0
            }
            None => self.cover.iter().any(|it| it.contains_center(xyxy)),
        }
    }
}

/// Checks that each of `boxes` has an area, and that they are not fractions of the image's size.
fn check_boxes(boxes: &[BoxXyxy]) -> Result<()> {
    for xyxy in boxes {
        require!(
            xyxy.width() > 0.0 && xyxy.height() > 0.0,
            Input,
            "the region has the box {:?}; expected left < right and top < bottom, in the order \
             left, top, right, bottom",
            xyxy.0
        );
    }
    let is_fractional = |xyxy: &BoxXyxy| xyxy.0.iter().all(|edge| (0.0..=1.0).contains(edge));
    require!(
        boxes.is_empty() || !boxes.iter().all(is_fractional),
        Input,
        "the region has the box {:?}; expected pixels, not fractions of the image's size",
        boxes[0].0
    );
    Ok(())
}

/// Returns one box for each horizontal run of the cells of `mask` that have a nonzero pixel.
fn cover_mask(mask: &ArrayRef2<u8>) -> Vec<BoxXyxy> {
    let mut boxes = Vec::new();
    for (row, band) in mask.axis_chunks_iter(Axis(0), MASK_CELL_SIZE).enumerate() {
        let columns = band.fold_axis(Axis(0), 0, |bits, pixel| bits | pixel);
        let cells = columns.as_slice().expect("a new array is contiguous").chunks(MASK_CELL_SIZE);
        let is_set = Vec::from_iter(cells.map(|cell| cell.iter().fold(0, |a, b| a | b) != 0));
        let mut start = 0;
        for run in is_set.chunk_by(bool::eq) {
            let edges = [start, row, start + run.len(), row + 1];
            boxes.extend(run[0].then(|| BoxXyxy(edges.map(|it| (it * MASK_CELL_SIZE) as f32))));
            start += run.len();
        }
    }
    boxes
}

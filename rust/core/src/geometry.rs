//! Sizes and bounding boxes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A width and a height, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    /// Returns the pixel count.
    pub fn area(self) -> usize {
        self.width * self.height
    }
}

/// A box as its left, top, right and bottom edges. Pixel `(0, 0)` covers `[0, 0, 1, 1]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BoxXyxy(pub [f32; 4]);

impl BoxXyxy {
    /// The `[x, y]` of the center.
    pub(crate) fn center(self) -> [f32; 2] {
        [0, 1].map(|axis| self.0[axis].midpoint(self.0[axis + 2]))
    }

    /// Returns whether the center of `other` lies in this box, without its right and bottom edge.
    pub(crate) fn contains_center(self, other: Self) -> bool {
        (0..2).all(|axis| (self.0[axis]..self.0[axis + 2]).contains(&other.center()[axis]))
    }

    /// Returns `right - left`, with no pixel added.
    pub fn width(self) -> f32 {
        self.0[2] - self.0[0]
    }

    /// Returns `bottom - top`, with no pixel added.
    pub fn height(self) -> f32 {
        self.0[3] - self.0[1]
    }

    /// Returns the area in square pixels.
    pub fn area(self) -> f32 {
        self.width() * self.height()
    }

    /// Returns whether both sides are positive. Far from the origin, the edges of a tiny box round
    /// to the same value.
    pub(crate) fn has_area(self) -> bool {
        self.width() > 0.0 && self.height() > 0.0
    }

    /// Returns the intersection over union with `other`.
    pub fn iou(self, other: Self) -> f32 {
        let intersection = self.compute_intersection_area(other);
        intersection / (self.area() + other.area() - intersection)
    }

    /// Returns the intersection over area: the fraction of this box that lies inside `other`.
    pub fn compute_ioa(self, other: Self) -> f32 {
        self.compute_intersection_area(other) / self.area()
    }

    /// Returns whether the intersection with `other` has an area. Edges may be infinite.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.compute_intersection_area(other) > 0.0
    }

    fn compute_intersection_area(self, other: Self) -> f32 {
        let (a, b) = (self.0, other.0);
        let width = a[2].min(b[2]) - a[0].max(b[0]);
        let height = a[3].min(b[3]) - a[1].max(b[1]);
        width.max(0.0) * height.max(0.0)
    }

    /// Returns the box with the same center, and with its width and height times `factor`.
    pub(crate) fn scale_about_center(self, factor: f32) -> Self {
        let [x, y] = [self.width(), self.height()].map(|side| side * (factor - 1.0) / 2.0);
        let [left, top, right, bottom] = self.0;
        Self([left - x, top - y, right + x, bottom + y])
    }
}

/// A non-empty rectangle of the indices of pixels or of windows.
#[derive(Clone, Debug)]
pub(crate) struct IndexRect {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

impl IndexRect {
    /// Returns the rectangle of `columns` and `rows`, or `None` if either is empty.
    pub fn new([columns, rows]: [Range<usize>; 2]) -> Option<Self> {
        (!columns.is_empty() && !rows.is_empty()).then_some(Self { columns, rows })
    }

    /// Returns the indices that are also in `other`, or `None` if there are none.
    pub fn compute_intersection(&self, other: &Self) -> Option<Self> {
        let pairs = [(&self.columns, &other.columns), (&self.rows, &other.rows)];
        Self::new(pairs.map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)))
    }

    /// Returns the smallest rectangle that contains this one and `other`.
    pub fn compute_hull(self, other: Self) -> Self {
        let pairs = [(self.columns, other.columns), (self.rows, other.rows)];
        let [columns, rows] = pairs.map(|(a, b)| a.start.min(b.start)..a.end.max(b.end));
        Self { columns, rows }
    }
}

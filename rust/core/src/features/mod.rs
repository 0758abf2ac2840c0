//! The feature families and their traits.
//!
//! Each family computes its values once, for a whole lane group of windows. The scanner and the
//! trainer share that code and differ only in the [`Layout`] of the windows.

mod blocks;
mod channels;
mod haar;
mod integral_tables;
mod lanes;
mod lbp;
mod rects;
mod split_rule;
#[cfg(feature = "train")]
mod training;

use std::fmt::Debug;
use std::hash::Hash;
use std::ops::RangeInclusive;

#[cfg(feature = "train")]
pub(crate) use blocks::BlockOffsets;
pub use blocks::{BLOCK_BORDER, Block, Hog, HogCov, Projection};
pub use channels::{CHANNEL_BORDER, CellDifference};
use fearless_simd::prelude::*;
pub use haar::{Haar, HaarShape};
pub use integral_tables::Rect;
pub(crate) use lanes::PACKING_PADDING;
pub use lanes::{LaneValue, MAX_LANES};
pub use lbp::Lbp;
pub use rects::Rects;
pub(crate) use rects::{RectLanes, compute_interior};
pub(crate) use split_rule::serialize_number;
pub use split_rule::{SplitRule, ValueType};
#[cfg(feature = "train")]
pub use training::{MutableFeature, TupleFeature};

use crate::Size;
use crate::image::count_planes;

/// Invokes `$callback!` with the list of feature families, followed by `$arguments`.
///
/// Each entry has the family's name, its feature type, its key in a model file and its tree
/// evaluator. The enums, the dispatch and the kernels of the crate are generated from this list.
macro_rules! with_family_list {
    ($($callback:ident)::+ $(, $($arguments:tt)+)?) => {
        $($callback)::+! {
            [
                Haar(Haar, "haar", IntegerTrees),
                Channels(CellDifference, "cells", IntegerTrees),
                Hog(Hog, "hog", CachedTrees),
                HogCov(HogCov, "hog_cov", CachedTrees),
                Lbp(Lbp, "lbp", FloatTrees),
                Rects(Rects, "rects", FloatTrees),
            ]
            $($($arguments)+)?
        }
    };
}
pub(crate) use with_family_list;

/// The size and the planes of the window that a cascade classifies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: Size,
    /// Whether two chroma planes follow the luma plane.
    pub color: bool,
    /// Whether rectangles may be tilted, which requires a second integral table.
    pub tilted: bool,
}

impl Window {
    /// Returns the number of bytes in all planes of one window.
    pub fn byte_count(self) -> usize {
        count_planes(self.color) * self.size.area()
    }
}

/// The memory layout of the windows of one lane group.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// Adjacent windows in a tile of a pyramid level, `stride` pixels apart. Pixel rows are
    /// `stride * pitch` bytes apart, and each plane has one padding row below its `pixel_rows`.
    Tile { window: Window, stride: usize, pitch: usize, pixel_rows: usize },
    /// Windows from arbitrary positions, whose pixels were copied and interleaved.
    Packed { window: Window },
}

impl Layout {
    pub fn window(self) -> Window {
        self.get_window_and_row_count().0
    }

    /// Returns the window and the number of pixel rows that the tables cover.
    fn get_window_and_row_count(self) -> (Window, usize) {
        match self {
            Self::Tile { window, pixel_rows, .. } => (window, pixel_rows),
            Self::Packed { window } => (window, window.size.height),
        }
    }
}

/// A feature's value in each window of one vector. Its length divides a lane group's, or else the
/// group has one window.
pub type ValueVector<F, S> = <<F as Feature>::Value as LaneValue>::Vector<S>;

/// One feature of a family. The associated items describe the family as a whole.
pub trait Feature: Copy + Debug + Eq + Hash + Send + Sync {
    type Value: LaneValue;
    /// The feature resolved to table offsets for one [`Layout`].
    type FeatureOffsets: Clone + Send + Sync;
    /// The data that the family precomputes from pixels, such as integral tables.
    type Tables: Send + Sync;
    /// The part of the tables that belongs to one lane group.
    type Lanes<'t, S: Simd>: Copy;

    const VALUE_TYPE: ValueType = ValueType::Integer;
    /// The number of windows in a lane group.
    const LANES: usize;
    /// The distance between adjacent windows on both axes, in pixels. A [`FloatFeature`] also
    /// supports a stride of 1.
    const STRIDE: usize;
    /// The window's width and height must be multiples of this value.
    const SIDE_MULTIPLE: usize = Self::STRIDE;
    /// The valid range of the window's width and height, in pixels.
    const WINDOW_SIDES: RangeInclusive<usize>;

    /// The cost of packing 1000 pixels, in split evaluations on a lane group, or `None` if
    /// compaction never saves time.
    const PACKING_COST: Option<usize> = None;

    /// Returns whether the feature is valid for the size and the planes of `window`.
    fn fits_window(&self, window: Window) -> bool;

    /// Returns the quantization step of [`Self::compute_values`]. A float value is rounded down to
    /// a multiple of this step.
    fn compute_value_unit(&self, _window: Size) -> f32 {
        1.0
    }

    /// Resolves the feature to offsets into tables of `layout`.
    fn compute_offsets(&self, layout: Layout) -> Self::FeatureOffsets;

    /// Allocates zeroed tables for `layout`.
    fn new_tables(layout: Layout) -> Self::Tables;

    /// Fills tile tables from the top left `size` of each plane of `pixels`.
    fn fill_tile<S: Simd>(simd: S, tables: &mut Self::Tables, pixels: &[u8], size: Size);

    /// Fills packed `tables` from `windows`, which has the row-major pixels of one window per lane.
    /// Each slice must be padded to at least a multiple of 64 bytes. A family of 64 lanes also
    /// accepts 32 windows.
    fn fill_packed<S: Simd>(simd: S, tables: &mut Self::Tables, windows: &[&[u8]]);

    /// Returns the lane group whose first window is at `column` and `row` of the tile's window
    /// grid. Packed tables have one row of windows.
    fn get_lanes<S: Simd>(
        simd: S,
        tables: &Self::Tables,
        column: usize,
        row: usize,
    ) -> Self::Lanes<'_, S>;

    /// Returns the value of the feature with `offsets` for each window of `lanes`.
    fn compute_values<S: Simd>(
        simd: S,
        lanes: &Self::Lanes<'_, S>,
        offsets: &Self::FeatureOffsets,
    ) -> ValueVector<Self, S>;
}

/// A family with 32 lanes whose trees have floating-point leaves. The scanner evaluates its splits on
/// one native vector of windows, so [`Feature::get_lanes`] must accept any multiple of 8 as `column`.
pub trait FloatFeature: Feature {
    /// A [`SplitRule`] compiled for vector evaluation.
    type LaneRule: Copy + Send + Sync;

    /// Whether [`Self::evaluate_split`] is faster on lane groups from consecutive rows.
    const SHARES_ROWS: bool = false;

    /// Compiles `rule`, which must match the family's [`ValueType`].
    fn compile_rule(rule: SplitRule) -> Self::LaneRule;

    /// Evaluates one split on all `groups`, which are ordered top to bottom in the same tables.
    ///
    /// Calls `on_result` with each group's index, its caller-defined state `T`, and the mask of the
    /// windows that take the low branch. The kernels are load-bound, so the split's parameters are
    /// loaded once for many groups.
    fn evaluate_split<S: Simd, T>(
        simd: S,
        offsets: &Self::FeatureOffsets,
        rule: &Self::LaneRule,
        groups: &mut [(Self::Lanes<'_, S>, T)],
        on_result: impl FnMut(usize, &mut T, S::mask16s),
    );
}

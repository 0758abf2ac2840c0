//! Mining for a view that is made for OpenCV, which must see the windows that OpenCV will.

use super::{build_grid, build_scanner};
use crate::model::View;
use crate::scan::{Grid, Scanner};
use crate::{Result, Size};

/// Returns the scanner of `view` for the grids of [`build_mining_grid`]. It skips no window.
pub(crate) fn build_mining_scanner(view: &View) -> Result<Scanner> {
    if view.opencv { build_scanner(view, false) } else { Scanner::new(std::slice::from_ref(view)) }
}

/// Returns `grid` or, if `view` is made for OpenCV, OpenCV's grid with the same scales.
pub(crate) fn build_mining_grid(view: &View, image_size: Size, grid: Grid) -> Grid {
    if view.opencv { build_grid(view.window, image_size, &grid.scales()) } else { grid }
}

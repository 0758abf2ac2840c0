//! Random generation, mutation and tuple conversion of rectangle features.
//!
//! A generated feature compares a rectangle with one cell whose size divides the rectangle's. A
//! cell inside the rectangle gives the classic edge, line and center-surround features. A cell
//! outside it compares two separate regions at the same cost.

use rand::{Rng, RngExt};

use super::Rects;
use crate::features::training::perturb_values;
use crate::features::{Feature, MutableFeature, Rect, TupleFeature, Window};

/// The rectangle's size in cells, as `[columns, rows]`. Repeated entries are sampled more often.
const GRIDS: [[u8; 2]; 9] =
    [[1, 1], [1, 1], [2, 1], [1, 2], [3, 1], [1, 3], [2, 2], [3, 3], [1, 1]];

impl Rects {
    /// Creates the feature that compares `cell` with the rectangle of `grid` cells at `corner`.
    /// Returns `None` if it does not fit `window` or is always zero.
    fn from_cell_and_grid(
        cell: Rect,
        corner: [u8; 2],
        grid: [u8; 2],
        tilted: bool,
        window: Window,
    ) -> Option<Self> {
        let (width, height) = (cell.width.checked_mul(grid[0])?, cell.height.checked_mul(grid[1])?);
        let grid_rect = Rect { x: corner[0], y: corner[1], width, height };
        let feature =
            Self::new(&[(grid_rect, -1.0), (cell, (grid[0] * grid[1]).into())], tilted).ok()?;
        (grid_rect != cell && feature.fits_window(window)).then_some(feature)
    }
}

/// Returns `corner` translated by `columns` and `rows` times the size of `cell`, along the tilted
/// axes if `tilted`. Returns `None` if a coordinate is outside the range of `u8`.
fn translate_corner(
    corner: [u8; 2],
    cell: Rect,
    [columns, rows]: [i16; 2],
    tilted: bool,
) -> Option<[u8; 2]> {
    let (dx, dy) = (columns * i16::from(cell.width), rows * i16::from(cell.height));
    let shift = if tilted { [dx - dy, dx + dy] } else { [dx, dy] };
    let translate = |axis: usize| u8::try_from(i16::from(corner[axis]) + shift[axis]).ok();
    Some([translate(0)?, translate(1)?])
}

impl MutableFeature for Rects {
    const BIN_WIDTH: i16 = 1;

    fn generate_random(window: Window, rng: &mut impl Rng) -> Self {
        let sides = [window.size.width as u8, window.size.height as u8];
        loop {
            let (grid, tilted) =
                (GRIDS[rng.random_range(0..GRIDS.len())], window.tilted && rng.random());
            // The minimum of two samples favors small cells, which have more valid positions.
            let [width, height] = [0, 1].map(|axis| {
                let sizes = 1..=((sides[axis] / grid[axis]) >> u8::from(tilted)).max(1);
                rng.random_range(sizes.clone()).min(rng.random_range(sizes))
            });
            for _ in 0..8 {
                let [[x, y], random_corner] =
                    [(); 2].map(|()| sides.map(|side| rng.random_range(0..side)));
                let cell = Rect { x, y, width, height };
                let enclosing_corner =
                    translate_corner([x, y], cell, grid.map(|cells| -i16::from(cells / 2)), tilted);
                let corner = if grid == [1, 1] { Some(random_corner) } else { enclosing_corner };
                if let Some(feature) = corner
                    .and_then(|corner| Self::from_cell_and_grid(cell, corner, grid, tilted, window))
                {
                    return feature;
                }
            }
        }
    }

    fn generate_mutation(&self, window: Window, rng: &mut impl Rng) -> Self {
        let [grid_rect, cell, _] = self.rects;
        let grid = [grid_rect.width / cell.width.max(1), grid_rect.height / cell.height.max(1)];
        // Limit the attempts: a feature that training did not generate may have no valid mutation.
        for _ in 0..64 {
            let [x, y, width, height, grid_x, grid_y] = perturb_values(
                [cell.x, cell.y, cell.width, cell.height, grid_rect.x, grid_rect.y],
                1,
                rng,
            );
            let cell = Rect { x, y, width, height };
            if let Some(feature) =
                Self::from_cell_and_grid(cell, [grid_x, grid_y], grid, self.tilted, window)
            {
                return feature;
            }
        }
        Self::generate_random(window, rng)
    }
}

/// `(x, y, width, height)` and a weight.
type WeightedRect = ((u8, u8, u8, u8), f32);

impl TupleFeature for Rects {
    /// The two rectangles of a feature that training generates, and whether they are tilted.
    type Tuple = (WeightedRect, WeightedRect, bool);

    fn from_tuple((first, second, tilted): Self::Tuple) -> Result<Self, String> {
        let rects = [first, second].map(|(xywh, weight)| (<[u8; 4]>::from(xywh).into(), weight));
        Self::new(&rects, tilted)
    }

    fn to_tuple(self) -> Self::Tuple {
        let rects: Vec<_> = self
            .weighted_rects()
            .map(|(rect, weight)| (<[u8; 4]>::from(rect).into(), weight))
            .collect();
        (rects[0], rects[1], self.tilted)
    }
}

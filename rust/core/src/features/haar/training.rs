//! Random generation, mutation and tuple conversion of Haar features.

use rand::{Rng, RngExt};

use super::{Haar, HaarShape};
use crate::features::training::perturb_values;
use crate::features::{Feature, MutableFeature, TupleFeature, Window};

/// The shapes' names in a model file, in the order of [`HaarShape::ALL`].
const SHAPE_NAMES: [&str; 5] = ["edge_x", "edge_y", "line_x", "line_y", "checker"];

impl MutableFeature for Haar {
    const BIN_WIDTH: i16 = 2;

    fn generate_random(window: Window, rng: &mut impl Rng) -> Self {
        loop {
            let shape = HaarShape::ALL[rng.random_range(0..HaarShape::ALL.len())];
            let (column_count, row_count) = shape.grid_size();
            let mut sample_axis = |cell_count: usize, side: usize| {
                // The minimum of two samples favors small cells, which have more valid positions.
                let sizes = 1..=(side / cell_count).min(255);
                let size = rng.random_range(sizes.clone()).min(rng.random_range(sizes));
                (rng.random_range(0..=side - cell_count * size) as u8, size as u8)
            };
            let ((x, width), (y, height)) = (
                sample_axis(column_count, window.size.width),
                sample_axis(row_count, window.size.height),
            );
            let feature = Self::from_snapped_xywh(shape, [x, y, width, height]);
            if feature.fits_window(window) {
                return feature;
            }
        }
    }

    fn generate_mutation(&self, window: Window, rng: &mut impl Rng) -> Self {
        let step = if self.is_wide() { 2 } else { 1 };
        loop {
            let feature =
                Self::from_snapped_xywh(self.shape, perturb_values(self.to_xywh(), step, rng));
            if feature.fits_window(window) {
                return feature;
            }
        }
    }
}

impl TupleFeature for Haar {
    /// `(shape, x, y, cell_width, cell_height)`, with the shape named as in the model file.
    type Tuple = (String, u8, u8, u8, u8);

    fn from_tuple((name, x, y, cell_width, cell_height): Self::Tuple) -> Result<Self, String> {
        let index = SHAPE_NAMES
            .iter()
            .position(|&known| known == name)
            .ok_or_else(|| format!("shape is {name:?}; expected one of {SHAPE_NAMES:?}"))?;
        Ok(Self { shape: HaarShape::ALL[index], x, y, cell_width, cell_height })
    }

    fn to_tuple(self) -> Self::Tuple {
        (SHAPE_NAMES[self.shape as usize].into(), self.x, self.y, self.cell_width, self.cell_height)
    }
}

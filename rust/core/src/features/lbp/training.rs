//! Random generation, mutation and tuple conversion of LBP features.

use rand::{Rng, RngExt};

use super::Lbp;
use crate::features::training::perturb_values;
use crate::features::{Feature, MutableFeature, Rect, TupleFeature, Window};

impl MutableFeature for Lbp {
    const BIN_WIDTH: i16 = 1;

    fn generate_random(window: Window, rng: &mut impl Rng) -> Self {
        let [(x, width), (y, height)] = [window.size.width, window.size.height].map(|side| {
            let size = rng.random_range(1..=side / 3).min(rng.random_range(1..=side / 3));
            (rng.random_range(0..=side - 3 * size) as u8, size as u8)
        });
        Self(Rect { x, y, width, height })
    }

    fn generate_mutation(&self, window: Window, rng: &mut impl Rng) -> Self {
        loop {
            let feature = Self(perturb_values(self.0.into(), 1, rng).into());
            if feature.fits_window(window) {
                return feature;
            }
        }
    }
}

impl TupleFeature for Lbp {
    /// `(x, y, width, height)` of the top left cell.
    type Tuple = (u8, u8, u8, u8);

    fn from_tuple(cell: Self::Tuple) -> Result<Self, String> {
        Ok(Self(<[u8; 4]>::from(cell).into()))
    }

    fn to_tuple(self) -> Self::Tuple {
        <[u8; 4]>::from(self.0).into()
    }
}

//! The traits that training needs from a feature family.

use rand::{Rng, RngExt};

use super::{Feature, Window};

/// Converts a feature to and from a tuple of plain values, which Python can hash and pickle.
pub trait TupleFeature: Feature {
    type Tuple;

    /// Returns the feature that `tuple` describes, or an error message.
    fn from_tuple(tuple: Self::Tuple) -> Result<Self, String>;

    fn to_tuple(self) -> Self::Tuple;
}

/// A family whose features are searched by random generation and mutation.
pub trait MutableFeature: Feature {
    /// The width of a histogram bin, in value units. The 256 bins must cover all useful thresholds.
    const BIN_WIDTH: i16;

    /// Returns a random feature that fits `window`.
    fn generate_random(window: Window, rng: &mut impl Rng) -> Self;

    /// Returns a random small modification of this feature that fits `window`.
    fn generate_mutation(&self, window: Window, rng: &mut impl Rng) -> Self;
}

/// Returns `values`, each changed by `step` or `-step` with probability 1/2, with saturation.
pub(super) fn perturb_values<const N: usize>(
    values: [u8; N],
    step: i8,
    rng: &mut impl Rng,
) -> [u8; N] {
    values.map(|value| value.saturating_add_signed(step * [-1, 0, 0, 1][rng.random_range(0..4)]))
}

//! Split rules, which map a feature value to the low or the high branch.

use serde::{Deserialize, Serialize, Serializer};

/// The type of a family's values, which also determines its thresholds, leaves and sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    /// Integer values, thresholds and leaves, with 16-bit sums.
    Integer,
    /// Single precision, with sums in double precision.
    Float,
    /// Codes from 0 to 255, with leaves and sums as for `Float`.
    Categorical,
}

/// The set of values that take the high branch of a split.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a threshold, or a set of codes as eight words")]
pub enum SplitRule {
    AtLeast(#[serde(serialize_with = "serialize_number")] f32),
    /// Code `c` is bit `c % 32` of word `c / 32`.
    InSet([u32; 8]),
}

impl SplitRule {
    /// Returns the threshold, or `None` for a set of codes.
    pub fn threshold(self) -> Option<f32> {
        if let Self::AtLeast(threshold) = self { Some(threshold) } else { None }
    }

    /// Creates the set of the codes in `0..256` for which `is_high` returns true.
    pub fn from_codes(is_high: impl Fn(usize) -> bool) -> Self {
        let bits = |word| (0..32).map(|bit| u32::from(is_high(32 * word + bit)) << bit).sum();
        Self::InSet(std::array::from_fn(bits))
    }

    /// Returns whether `value` takes the high branch.
    #[inline(always)]
    pub fn is_high(&self, value: f32) -> bool {
        match self {
            Self::AtLeast(threshold) => value >= *threshold,
            Self::InSet(words) => {
                words[usize::from(value as u8 / 32)] >> (value as u8 % 32) & 1 == 1
            }
        }
    }
}

/// Serializes `number` as an `i32` if that is exact, and otherwise as an `f64`, which round-trips.
pub(crate) fn serialize_number<S: Serializer>(
    number: &f32,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let (integer, double) = (*number as i32, f64::from(*number));
    if f64::from(integer) == double {
        serializer.serialize_i32(integer)
    } else {
        serializer.serialize_f64(double)
    }
}

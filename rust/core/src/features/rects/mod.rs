//! OpenCV's Haar-like features: up to three weighted rectangles, upright or tilted by 45° (Lienhart
//! and Maydt, 2002), normalized by the window's contrast.
//!
//! ```text
//! value = Σ weight · (sum of the rectangle's pixels) · gain        in single precision
//! gain  = 1 / (area · standard deviation)                          of the window without its border
//! ```

mod response;
mod tables;
#[cfg(feature = "train")]
mod training;

use std::ops::RangeInclusive;

use fearless_simd::{i16x32, prelude::*};
use response::RectResponse;
use serde::{Deserialize, Serialize};
pub(crate) use tables::{RectLanes, compute_interior};
use tables::{RectTables, compare_interleaved};

use super::{Feature, FloatFeature, Layout, Rect, SplitRule, ValueType, Window};
use crate::Size;
use crate::simd::{LANES, store};

/// The range of nonzero absolute weights for which no value overflows or underflows.
const WEIGHT_RANGE: RangeInclusive<f32> = 1e-12..=1e12;

/// A weighted sum of one to three rectangles, all upright or all tilted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "SerializedRects", into = "SerializedRects")]
pub struct Rects {
    rects: [Rect; 3],
    weight_bits: [u32; 3],
    rect_count: u8,
    tilted: bool,
}

/// The representation of [`Rects`] in a model file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SerializedRects {
    parts: Vec<(Rect, f32)>,
    tilted: bool,
}

impl TryFrom<SerializedRects> for Rects {
    type Error = String;

    fn try_from(SerializedRects { parts, tilted }: SerializedRects) -> Result<Self, String> {
        Self::new(&parts, tilted)
    }
}

impl From<Rects> for SerializedRects {
    fn from(feature: Rects) -> Self {
        Self { parts: feature.weighted_rects().collect(), tilted: feature.tilted }
    }
}

impl Rects {
    /// Creates a feature from the `(rectangle, weight)` pairs in `parts`. Returns an error message
    /// if their count or a weight is out of range.
    pub fn new(parts: &[(Rect, f32)], tilted: bool) -> Result<Self, String> {
        if !(1..=3).contains(&parts.len()) {
            return Err(format!("there are {} rectangles; expected 1 to 3", parts.len()));
        }
        let (rects, weight_bits) = Default::default();
        let mut feature = Self { rects, weight_bits, rect_count: parts.len() as u8, tilted };
        for (index, &(rect, weight)) in parts.iter().enumerate() {
            if weight != 0.0 && !WEIGHT_RANGE.contains(&weight.abs()) {
                return Err(format!(
                    "a weight is {weight:e}; expected a magnitude from 1e-12 to 1e12"
                ));
            }
            (feature.rects[index], feature.weight_bits[index]) = (rect, weight.to_bits());
        }
        Ok(feature)
    }

    /// Returns each rectangle with its weight.
    #[inline(always)]
    pub fn weighted_rects(&self) -> impl Iterator<Item = (Rect, f32)> + Clone + '_ {
        let part = |index| (self.rects[index], f32::from_bits(self.weight_bits[index]));
        (0..usize::from(self.rect_count)).map(part)
    }

    pub fn is_tilted(&self) -> bool {
        self.tilted
    }
}

/// A [`Rects`] feature resolved to table offsets, with its quantization step.
#[derive(Clone, Debug)]
pub struct RectsOffsets {
    response: RectResponse,
    unit: f32,
}

impl Feature for Rects {
    type Value = i16;
    type FeatureOffsets = RectsOffsets;
    type Tables = RectTables;
    type Lanes<'t, S: Simd> = RectLanes<'t>;

    const VALUE_TYPE: ValueType = ValueType::Float;
    const LANES: usize = LANES;
    const STRIDE: usize = 2;
    const SIDE_MULTIPLE: usize = 1;
    const WINDOW_SIDES: RangeInclusive<usize> = 4..=255;
    const PACKING_COST: Option<usize> = Some(32);

    fn fits_window(&self, window: Window) -> bool {
        (window.tilted || !self.tilted)
            && self.weighted_rects().all(|(rect, _)| rect.fits_window(self.tilted, window.size))
    }

    /// Returns the power of two for which a difference of one standard deviation is 32 to 64 units.
    fn compute_value_unit(&self, window: Size) -> f32 {
        let weighted_areas = self
            .weighted_rects()
            .map(|(rect, weight)| rect.area(self.tilted) as f32 * weight.abs());
        let unit = weighted_areas.sum::<f32>().max(1.0)
            / (64 * compute_interior(window).area(false)) as f32;
        f32::from_bits(unit.to_bits() >> 23 << 23)
    }

    fn compute_offsets(&self, layout: Layout) -> RectsOffsets {
        RectsOffsets {
            response: RectResponse::new(self, layout),
            unit: self.compute_value_unit(layout.window().size),
        }
    }

    fn new_tables(layout: Layout) -> RectTables {
        RectTables::new(layout)
    }

    #[inline(always)]
    fn fill_tile<S: Simd>(simd: S, tables: &mut RectTables, pixels: &[u8], size: Size) {
        tables.fill_tile(simd, pixels, size);
    }

    #[inline(always)]
    fn fill_packed<S: Simd>(simd: S, tables: &mut RectTables, windows: &[&[u8]]) {
        tables.fill_packed(simd, windows);
    }

    #[inline(always)]
    fn get_lanes<S: Simd>(_: S, tables: &RectTables, column: usize, row: usize) -> RectLanes<'_> {
        tables.get_lanes(column, row)
    }

    #[inline(always)]
    fn compute_values<S: Simd>(simd: S, lanes: &RectLanes, offsets: &RectsOffsets) -> i16x32<S> {
        let (mut values, inverse_unit) = ([0; LANES], 1.0 / offsets.unit);
        for first_lane in (0..LANES).step_by(S::i16s::LEN) {
            let sums = lanes.sums.skip_windows(first_lane);
            offsets.response.compute_responses(
                simd,
                &mut [(RectLanes { sums, ..*lanes }, ())],
                #[inline(always)]
                |_, _, [even, odd]| {
                    let gains = lanes.load_gains(simd, first_lane);
                    let even: S::i32s = (even * gains[0] * inverse_unit).floor().to_int();
                    let odd: S::i32s = (odd * gains[1] * inverse_unit).floor().to_int();
                    let (low, high) = even.interleave(odd);
                    store(low.saturating_narrow(high), &mut values, first_lane);
                },
            );
        }
        i16x32::load_array(simd, values)
    }
}

impl FloatFeature for Rects {
    type LaneRule = f32;

    fn compile_rule(rule: SplitRule) -> f32 {
        rule.threshold().expect("validation checks the rule type")
    }

    #[inline(always)]
    fn evaluate_split<S: Simd, T>(
        simd: S,
        offsets: &RectsOffsets,
        &threshold: &f32,
        groups: &mut [(RectLanes, T)],
        mut on_result: impl FnMut(usize, &mut T, S::mask16s),
    ) {
        let mut group_index = 0;
        offsets.response.compute_responses(
            simd,
            groups,
            #[inline(always)]
            |lanes, state, [even, odd]| {
                let gains = lanes.load_gains(simd, 0);
                let is_low = compare_interleaved::<S>([even * gains[0], odd * gains[1]], threshold);
                on_result(group_index, state, is_low);
                group_index += 1;
            },
        );
    }
}

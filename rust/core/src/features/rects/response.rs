//! Computes a feature's weighted sum of rectangles with the fewest loads.
//!
//! Nearly all features have integer weights and a response that fits in 16 bits. Wrapping 16-bit
//! lanes then give exactly the single-precision result, and shared corners are loaded once.

use fearless_simd::prelude::*;

use super::Rects;
use super::tables::RectLanes;
use crate::features::Layout;
use crate::features::integral_tables::{RectStrips, TableStrides};
use crate::offsets::TableOffsets;

/// The maximum weighted area whose pixel sum fits in 15 bits.
const MAX_NARROW_WEIGHTED_AREA: i32 = i16::MAX as i32 / 255;
/// The maximum weighted area whose pixel sum fits in the 24-bit significand of an `f32`.
const MAX_EXACT_WEIGHTED_AREA: f32 = ((1 << 24) / 255) as f32;

/// The kernel that computes a feature's response. Offsets are in the order of their factors.
#[derive(Clone, Debug)]
#[repr(u8)]
pub(super) enum RectResponse {
    /// Factors -2, -1, -1, 1, 1, 2: two halves.
    Edge(TableOffsets<6>),
    /// Factors -k, -k, -1, -1, 1, 1, k, k: any other two rectangles.
    Pair(u16, TableOffsets<8>),
    /// Factors -2 four times, 1 four times and 4, all times a sign: four quadrants.
    Checker(u16, TableOffsets<9>),
    /// The general case: each rectangle is summed in strips and weighted in single precision.
    General(Box<[(RectStrips, f32)]>),
}

impl RectResponse {
    /// Resolves `feature` for `layout`, with a 16-bit kernel if one applies.
    pub fn new(feature: &Rects, layout: Layout) -> Self {
        let strides = TableStrides::new(layout);
        let resolve_rect =
            |(rect, weight)| (RectStrips::new(rect, feature.tilted, strides), weight);
        Self::try_new_narrow(feature, strides)
            .unwrap_or_else(|| Self::General(feature.weighted_rects().map(resolve_rect).collect()))
    }

    /// Merges the shared corners of `feature`, and returns the 16-bit kernel for their factors.
    /// Returns `None` if no kernel matches or the response does not fit in 16 bits.
    fn try_new_narrow(feature: &Rects, strides: TableStrides) -> Option<Self> {
        if !fits_16_bits(feature) {
            return None;
        }
        let (mut terms, mut count) = ([(0, 0); 12], 0);
        for (rect, weight) in feature.weighted_rects() {
            for (corner, sign) in
                rect.compute_corners(feature.tilted).into_iter().zip([1, -1, -1, 1])
            {
                let offset = strides.compute_corner_offset(corner, feature.tilted);
                let index =
                    terms[..count].iter().position(|term| term.1 == offset).unwrap_or(count);
                terms[index] = (terms[index].0 + sign * weight as i32, offset);
                count = count.max(index + 1);
            }
        }
        let (mut factors, mut offsets, mut len) = ([0; 12], [0; 12], 0);
        terms[..count].sort_unstable_by_key(|term| term.0);
        for &term in terms.iter().filter(|term| term.0 != 0) {
            ((factors[len], offsets[len]), len) = (term, len + 1);
        }
        let offsets = &mut offsets[..len];
        Some(match factors[..len] {
            [-2, -1, -1, 1, 1, 2] => Self::Edge(TableOffsets::new(offsets.try_into().ok()?)),
            [a, b, -1, -1, 1, 1, c, k] if [-a, -b, c] == [k; 3] => {
                Self::Pair(k as u16, TableOffsets::new(offsets.try_into().ok()?))
            }
            [-2, -2, -2, -2, 1, 1, 1, 1, 4] => {
                Self::Checker(1, TableOffsets::new(offsets.try_into().ok()?))
            }
            [-4, -1, -1, -1, -1, 2, 2, 2, 2] => {
                offsets.reverse();
                Self::Checker(1_u16.wrapping_neg(), TableOffsets::new(offsets.try_into().ok()?))
            }
            _ => return None,
        })
    }

    /// Calls `on_responses` with each of `groups` in order, and the responses of its first native vector
    /// of windows: the even, then the odd ones.
    #[inline(always)]
    pub fn compute_responses<S: Simd, T>(
        &self,
        simd: S,
        groups: &mut [(RectLanes, T)],
        mut on_responses: impl FnMut(&RectLanes, &mut T, [S::f32s; 2]),
    ) {
        match *self {
            Self::Edge(ref corners) => compute_narrow_responses(
                corners,
                simd,
                groups,
                on_responses,
                #[inline(always)]
                |[a, b, c, d, e, f]| (d + e) - (b + c) + ((f - a) << 1),
            ),
            Self::Pair(factor, ref corners) => compute_narrow_responses(
                corners,
                simd,
                groups,
                on_responses,
                #[inline(always)]
                |[a, b, c, d, e, f, g, h]| (e + f) - (c + d) + ((g + h) - (a + b)) * factor,
            ),
            Self::Checker(sign, ref corners) => compute_narrow_responses(
                corners,
                simd,
                groups,
                on_responses,
                #[inline(always)]
                |[a, b, c, d, e, f, g, h, center]| {
                    ((e + f) + (g + h) + (((center << 1) - (a + b) - (c + d)) << 1)) * sign
                },
            ),
            Self::General(ref parts) => {
                for (lanes, state) in groups {
                    let mut response = [S::f32s::splat(simd, 0.0); 2];
                    for &(ref strips, weight) in parts {
                        for (response, sum) in
                            response.iter_mut().zip(strips.compute_sums(simd, lanes.sums))
                        {
                            *response += sum.to_float::<S::f32s>() * weight;
                        }
                    }
                    on_responses(lanes, state, response);
                }
            }
        }
    }
}

/// Implements [`RectResponse::compute_responses`] in 16 bits. `combine` maps the table entries at
/// `corners` to the response.
#[inline(always)]
fn compute_narrow_responses<S: Simd, T, const N: usize>(
    corners: &TableOffsets<N>,
    simd: S,
    groups: &mut [(RectLanes, T)],
    mut on_responses: impl FnMut(&RectLanes, &mut T, [S::f32s; 2]),
    combine: impl Fn([S::u16s; N]) -> S::u16s,
) {
    let (corners, table) = (*corners, groups[0].0.sums.table);
    for (lanes, state) in groups {
        let responses = combine(corners.load_vectors(simd, table, lanes.sums.start)).cast_signed();
        // Unlike widening, this needs no shuffle.
        let even = responses.pairwise_dot_product(S::i32s::splat(simd, 1).bitcast::<S::i16s>());
        let odd = responses.bitcast::<S::i32s>() >> 16;
        on_responses(lanes, state, [even.to_float(), odd.to_float()]);
    }
}

/// Returns whether the response of `feature` is an integer within ±2¹⁵ for every image, with no
/// rounding in any intermediate result.
fn fits_16_bits(feature: &Rects) -> bool {
    let tilted = feature.tilted;
    let mut signed_areas = [0.0; 2];
    for (rect, weight) in feature.weighted_rects() {
        if weight as i32 as f32 != weight {
            return false;
        }
        signed_areas[usize::from(weight > 0.0)] += rect.area(tilted) as f32 * weight.abs();
    }
    if signed_areas[0] + signed_areas[1] > MAX_EXACT_WEIGHTED_AREA {
        return false;
    }
    // Most features fit even if no overlap cancels.
    if signed_areas.iter().all(|&area| area <= MAX_NARROW_WEIGHTED_AREA as f32) {
        return true;
    }
    // On axes (u, v) parallel to their sides, the rectangles form a grid of constant-weight cells.
    let mut spans = [([0..0, 0..0], 0), ([0..0, 0..0], 0), ([0..0, 0..0], 0)];
    for (span, (rect, weight)) in spans.iter_mut().zip(feature.weighted_rects()) {
        let [x, y, width, height] = <[u8; 4]>::from(rect).map(i32::from);
        let (u, v, step) = if tilted { (y + x, y - x, 2) } else { (x, y, 1) };
        *span = ([u..u + step * width, v..v + step * height], weight as i32);
    }
    let [u_bounds, v_bounds] = [0, 1].map(|axis| {
        let mut boundaries: [i32; 6] = std::array::from_fn(|index| {
            let span = &spans[index / 2].0[axis];
            [span.start, span.end][index % 2]
        });
        boundaries.sort_unstable();
        boundaries
    });
    let mut areas_by_sign = [0; 2];
    for (u, v) in u_bounds.windows(2).flat_map(|u| v_bounds.windows(2).map(move |v| (u, v))) {
        let covering = spans.iter().filter(|([u_bounds, v_bounds], _)| {
            u_bounds.contains(&u[0]) && v_bounds.contains(&v[0])
        });
        let weight: i32 = covering.map(|span| span.1).sum();
        areas_by_sign[usize::from(weight > 0)] += weight.abs() * (u[1] - u[0]) * (v[1] - v[0]);
    }
    areas_by_sign.iter().all(|&area| area <= MAX_NARROW_WEIGHTED_AREA << u8::from(tilted))
}

//! Computes a block's histograms and correlations from the integral tables. The lanes of a vector
//! hold different values of one window.

use fearless_simd::{f32x8, f32x16, i16x32, i32x8, i32x16, prelude::*, u32x16};

use super::statistics::{ORIENTATION_BIN_COUNT, STATISTIC_COUNT, STATISTIC_PAIRS};
use super::tables::{CELL_SIDE, MOMENT_COUNT, RowPitches, VECTOR_LANES, VOTE_SCALE, WindowTables};
use super::{BLOCK_BORDER, Block, PART_LENGTH};
use crate::features::Layout;
use crate::simd::{load, pack_pair, permute_lanes};

/// Added to the histograms' norm, in gray levels per pixel, so that a constant block gives zeros.
const VOTE_FLOOR: f32 = 0.5;

/// Added to each variance to avoid division by zero. It equals the variance of rounding to
/// integers.
const VARIANCE_FLOOR: f32 = 1.0 / 12.0;

/// Added to the correlations' norm to avoid division by zero.
const CORRELATION_FLOOR: f32 = 0.01;

/// The lane of x in a vector with one value per statistic. The others then fill its upper half.
const FIRST_STATISTIC_LANE: usize = VECTOR_LANES - STATISTIC_COUNT;

/// The unnormalized histograms or correlations of a block, and their norm. Unused lanes are finite.
#[derive(Clone, Copy)]
pub struct DescriptorPart<S: Simd, const VECTORS: usize> {
    vectors: [f32x16<S>; VECTORS],
    norm: f32,
}

impl<S: Simd, const VECTORS: usize> DescriptorPart<S, VECTORS> {
    /// Returns the dot product of the normalized values and `weights`.
    #[inline(always)]
    pub fn compute_dot_product(&self, simd: S, weights: &[[f32; VECTOR_LANES]; VECTORS]) -> f32 {
        let mut sum = self.vectors[0] * f32x16::load_array_ref(simd, &weights[0]);
        for (&values, weights) in self.vectors[1..].iter().zip(&weights[1..]) {
            sum += values * f32x16::load_array_ref(simd, weights);
        }
        sum_lanes(sum) / self.norm
    }

    /// Writes the 36 normalized values to the start of `values`.
    #[inline(always)]
    #[cfg(feature = "train")]
    pub fn write_values(&self, values: &mut [f32]) {
        let targets = values[..PART_LENGTH].chunks_mut(count_values_per_vector(VECTORS));
        for (target, &vector) in targets.zip(&self.vectors) {
            target.copy_from_slice(&(vector * (1.0 / self.norm)).as_slice()[..target.len()]);
        }
    }
}

/// Returns the number of values per vector in a part of `vector_count` vectors. Each of the four
/// histograms has its own vector, and the correlations are contiguous.
const fn count_values_per_vector(vector_count: usize) -> usize {
    if vector_count == 4 { ORIENTATION_BIN_COUNT } else { VECTOR_LANES }
}

/// Returns `weights` in the lane order of a [`DescriptorPart`], with zeros in the unused lanes.
pub(super) fn arrange_weights<const VECTORS: usize>(
    weights: &[f32],
) -> [[f32; VECTOR_LANES]; VECTORS] {
    let mut lanes = [[0.0; VECTOR_LANES]; VECTORS];
    for (lanes, weights) in lanes.iter_mut().zip(weights.chunks(count_values_per_vector(VECTORS))) {
        lanes[..weights.len()].copy_from_slice(weights);
    }
    lanes
}

/// A block, resolved to table offsets for one [`Layout`].
#[derive(Clone, Copy, Debug)]
pub struct BlockOffsets {
    /// The vote table offsets of the block's left edge at its top, middle and bottom.
    votes: [u32; 3],
    /// The distance between horizontally adjacent quadrant corners in the vote table.
    vote_step: u32,
    /// The moment table offsets of the block's left edge at its top and bottom.
    moments: [u32; 2],
    /// The distance between the block's left and right edge in the moment table.
    moment_step: u32,
    area: i32,
    /// The mean x and y in the window, packed as in [`Moments::means`].
    center: [i32; 2],
    /// The terms that `VOTE_FLOOR` and `VARIANCE_FLOOR` add to sums over the block.
    vote_floor: f32,
    variance_floor: f32,
    inverse_area: f32,
}

impl BlockOffsets {
    /// Resolves `block` to offsets into tables of `layout`.
    pub fn new(block: Block, layout: Layout) -> Self {
        let [x, y, width, height] = block.to_xywh();
        let (x, y, pitches) = (x - BLOCK_BORDER, y - BLOCK_BORDER, RowPitches::new(layout));
        let vote_offset =
            |x: usize, y: usize| ((y * pitches.votes + x * ORIENTATION_BIN_COUNT) / 2) as u32;
        let moment_offset =
            |x: usize, y: usize| ((y * pitches.moments + x * MOMENT_COUNT) / CELL_SIDE) as u32;
        Self {
            votes: [y, y + height / 2, y + height].map(|y| vote_offset(x, y)),
            vote_step: vote_offset(width / 2, 0),
            moments: [y, y + height].map(|y| moment_offset(x, y)),
            moment_step: moment_offset(width, 0),
            area: (width * height) as i32,
            center: [x + width / 2 - 1, y + height / 2 - 1]
                .map(|mean| pack_pair(mean as i16, (width * height / 2) as i16)),
            vote_floor: VOTE_FLOOR * VOTE_SCALE * (width * height) as f32,
            variance_floor: VARIANCE_FLOOR * (width * height) as f32,
            inverse_area: 1.0 / (width * height) as f32,
        }
    }
}

/// Returns the orientation histograms of the four quadrants of the block at `corners`.
#[inline(always)]
pub(super) fn compute_histograms<S: Simd>(
    simd: S,
    tables: &WindowTables,
    corners: &BlockOffsets,
) -> DescriptorPart<S, 4> {
    let mut strips = [[i32x16::splat(simd, 0); 2]; 3];
    let step = corners.vote_step as usize;
    for (strips, left) in strips.iter_mut().zip(corners.votes) {
        // One bounds check serves the row's three loads.
        let row = &tables.votes[left as usize..left as usize + 2 * step + VECTOR_LANES];
        *strips = [subtract_entries(simd, row, 0, step), subtract_entries(simd, row, step, step)];
    }
    let mut quadrants = [f32x16::splat(simd, 0.0); 4];
    for (index, quadrant) in quadrants.iter_mut().enumerate() {
        *quadrant = (strips[index / 2 + 1][index % 2] - strips[index / 2][index % 2]).to_float();
    }
    let totals = (quadrants[0] + quadrants[1]) + (quadrants[2] + quadrants[3]);
    let norm = sum_lanes(keep_first_lanes(totals, ORIENTATION_BIN_COUNT)) + corners.vote_floor;
    DescriptorPart { vectors: quadrants, norm }
}

/// The sums over a block: the first of three steps to its correlations.
///
/// Each step ends in a long dependency chain, so a caller with several blocks runs one step on all
/// of them before the next.
#[derive(Clone, Copy)]
pub(super) struct Moments<S: Simd> {
    /// The sums of products, in the order of [`STATISTIC_PAIRS`].
    products: [i32x16<S>; 3],
    /// From `FIRST_STATISTIC_LANE`, each statistic's integer mean and its sum's remainder, as the bits of
    /// two `i16`. One permutation then moves both, and their products are 16-bit multiplications.
    means: f32x16<S>,
}

impl<S: Simd> Moments<S> {
    #[inline(always)]
    pub fn new_zeroed(simd: S) -> Self {
        Self { products: [i32x16::splat(simd, 0); 3], means: f32x16::splat(simd, 0.0) }
    }

    /// Returns the moments of the block at `corners` in the window of `tables`.
    #[inline(always)]
    pub fn new(simd: S, tables: &WindowTables, corners: &BlockOffsets) -> Self {
        let BlockOffsets { area, inverse_area, .. } = *corners;
        let step = corners.moment_step as usize;
        let (mut products, mut sums) = ([i32x16::splat(simd, 0); 3], i32x8::splat(simd, 0));
        for left in corners.moments {
            let row = &tables.moments[left as usize..left as usize + step + MOMENT_COUNT];
            for (part, products) in products.iter_mut().enumerate() {
                *products = subtract_entries::<S, i32x16<S>>(simd, row, part * VECTOR_LANES, step)
                    - *products;
            }
            sums = subtract_entries::<S, i32x8<S>>(simd, row, STATISTIC_PAIRS.len(), step) - sums;
        }
        let means: i32x8<S> = (sums.to_float::<f32x8<S>>() * inverse_area).to_int();
        let means = means | (sums - means * area) << 16;
        // The means of x and y are exact, so that rounding is independent of the window's position.
        let x = i32x8::splat(simd, corners.center[0] + tables.origin[0]);
        let y = i32x8::splat(simd, corners.center[1] + tables.origin[1]);
        let is_y = i32x8::from_fn(simd, |lane| lane as i32).simd_eq(0);
        Self { products, means: x.combine(is_y.select(y, means)).bitcast() }
    }

    /// Returns the scatter matrix of the block at `corners`.
    ///
    /// Subtracting the product of two means in single precision would cause catastrophic
    /// cancellation. The sums are therefore first centered exactly on the means' integer parts, and
    /// only the remainder is rounded.
    #[inline(always)]
    pub fn compute_scatter(&self, corners: &BlockOffsets) -> Scatter<S> {
        let Self { products, means } = *self;
        let sums = [
            center_products(products[0], gather_pairs::<S, 0>(means), corners),
            center_products(products[1], gather_pairs::<S, 1>(means), corners),
            center_products(products[2], gather_pairs::<S, 2>(means), corners),
        ];
        let deviations = (sums[2] + corners.variance_floor).sqrt();
        Scatter { sums, inverse_deviations: f32x16::splat(means.token(), 1.0) / deviations }
    }
}

/// Returns the vector of `row` at `offset + step` minus that at `offset`.
#[inline(always)]
fn subtract_entries<S: Simd, V: SimdInt<S>>(
    simd: S,
    row: &[V::Element],
    offset: usize,
    step: usize,
) -> V {
    load::<S, V>(simd, row, offset + step) - load::<S, V>(simd, row, offset)
}

/// Returns the centered sums of `products` for 16 pairs of statistics. A lane of `first` or `second`
/// has the bits of a statistic's integer mean and of its sum's remainder, as two `i16`.
#[inline(always)]
fn center_products<S: Simd>(
    products: i32x16<S>,
    [first, second]: [f32x16<S>; 2],
    corners: &BlockOffsets,
) -> f32x16<S> {
    let (first, second): (i32x16<S>, i16x32<S>) = (first.bitcast(), second.bitcast());
    let swapped = first << 16 | (first.cast_unsigned() >> 16).cast_signed();
    let mean_products = second.pairwise_dot_product((first & 0xffff).bitcast::<i16x32<S>>());
    let cross_products = second.pairwise_dot_product(swapped.bitcast::<i16x32<S>>());
    let remainder_products = second.pairwise_dot_product((first & !0xffff).bitcast::<i16x32<S>>());
    let centered = products - cross_products - mean_products * corners.area;
    centered.to_float::<f32x16<S>>()
        - remainder_products.to_float::<f32x16<S>>() * corners.inverse_area
}

/// The scatter matrix of a block.
#[derive(Clone, Copy)]
pub(super) struct Scatter<S: Simd> {
    /// The sums of centered products, in the order of [`STATISTIC_PAIRS`].
    sums: [f32x16<S>; 3],
    /// From `FIRST_STATISTIC_LANE`, the inverse square roots of the diagonal.
    inverse_deviations: f32x16<S>,
}

impl<S: Simd> Scatter<S> {
    #[inline(always)]
    pub fn new_zeroed(simd: S) -> Self {
        let zero = f32x16::splat(simd, 0.0);
        Self { sums: [zero; 3], inverse_deviations: zero }
    }

    /// Returns the 36 correlations between distinct statistics.
    #[inline(always)]
    pub fn compute_correlations(&self) -> DescriptorPart<S, 3> {
        let pairs = [
            gather_pairs::<S, 0>(self.inverse_deviations),
            gather_pairs::<S, 1>(self.inverse_deviations),
            gather_pairs::<S, 2>(self.inverse_deviations),
        ];
        let mut vectors = self.sums;
        for (vector, [first, second]) in vectors.iter_mut().zip(pairs) {
            *vector *= first * second;
        }
        vectors[2] = keep_first_lanes(vectors[2], PART_LENGTH % VECTOR_LANES);
        let norm = sum_lanes(vectors[0].abs() + vectors[1].abs() + vectors[2].abs());
        DescriptorPart { vectors, norm: norm + CORRELATION_FLOOR }
    }
}

/// Returns the values of the first and of the second statistic of each of the 16 pairs in vector
/// `PART`. `by_statistic` has one value per statistic, from `FIRST_STATISTIC_LANE`.
#[inline(always)]
fn gather_pairs<S: Simd, const PART: usize>(by_statistic: f32x16<S>) -> [f32x16<S>; 2] {
    let [first, second] = const {
        let (mut indices, mut lane) = ([[0; VECTOR_LANES]; 2], 0);
        while lane < VECTOR_LANES {
            let [first, second] = STATISTIC_PAIRS[PART * VECTOR_LANES + lane];
            indices[0][lane] = (FIRST_STATISTIC_LANE + first) as u32;
            indices[1][lane] = (FIRST_STATISTIC_LANE + second) as u32;
            lane += 1;
        }
        indices
    };
    let simd = by_statistic.token();
    [
        permute_lanes(by_statistic, u32x16::load_array(simd, first)),
        permute_lanes(by_statistic, u32x16::load_array(simd, second)),
    ]
}

/// Returns `values` with zeros after the first `count` lanes.
#[inline(always)]
fn keep_first_lanes<S: Simd>(values: f32x16<S>, count: usize) -> f32x16<S> {
    let mask = i32x16::from_fn(values.token(), |lane| -i32::from(lane < count));
    (values.bitcast::<i32x16<S>>() & mask).bitcast()
}

/// Returns the sum of the lanes of `values`, added in the same order at every SIMD level.
#[inline(always)]
fn sum_lanes<S: Simd>(values: f32x16<S>) -> f32 {
    let (low, high) = values.split();
    let (low, high) = (low + high).split();
    let [a, b, c, d] = (low + high).to_array();
    (a + c) + (b + d)
}

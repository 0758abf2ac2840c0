//! The two searches on a table's bins: the best split by histograms, and the best of a few
//! random ones. Each vector holds one candidate for each column of a block.

use fearless_simd::{f32x8, i32x8, i32x16, prelude::*, u64x8};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt};

use super::binned_search::{
    BLOCK_LANES, BinSearch, Candidate, PackedGradient, Subsample, pack_gradient, unpack_gradient,
};
use super::binning::MISSING_BIN;
use super::grower::Leaf;
use super::tree::{BinRule, MAX_CATEGORY_COUNT, MAX_LEAF_COUNT};

const MAX_HISTOGRAM_BINS: usize = MAX_CATEGORY_COUNT + 1;

/// The L2 penalty on the leaves of boosted trees, and their least hessian, for rows of weight 1.
pub(super) const L2_PENALTY: f32 = 0.3;
const MIN_HESSIAN: f32 = 0.01;

/// A leaf with fewer rows is not split, unless it has a quarter of the subsample.
const MIN_SPLIT_ROWS: usize = 12;

/// Added to a category's hessian, which sorts rare categories toward the middle.
const CATEGORY_SMOOTHING: f32 = 2.0;

/// The sums of one block of columns, by bin and then by column.
#[derive(Clone)]
#[repr(align(64))]
struct Histogram([[PackedGradient; BLOCK_LANES]; MAX_HISTOGRAM_BINS]);

/// The second-order gain of the splits of one leaf, in fixed point.
#[derive(Clone, Copy)]
struct SplitObjective {
    gradient: f32,
    hessian: f32,
    l2_penalty: f32,
    min_hessian: f32,
}

impl SplitObjective {
    #[inline(always)]
    fn new(total: PackedGradient, l2_penalty: f32, min_hessian: f32) -> Self {
        let (gradient, hessian) = unpack_gradient(total);
        Self { gradient, hessian, l2_penalty, min_hessian: min_hessian.max(1.0) }
    }

    /// Returns the gain of each split whose low branch has the given sums, or 0 if a branch is
    /// below `min_hessian`.
    #[inline(always)]
    fn compute_gains<S: Simd>(&self, simd: S, gradients: i32x8<S>, hessians: i32x8<S>) -> f32x8<S> {
        let (low, low_hessian): (f32x8<S>, f32x8<S>) = (gradients.to_float(), hessians.to_float());
        let high = f32x8::splat(simd, self.gradient) - low;
        let high_hessian = f32x8::splat(simd, self.hessian) - low_hessian;
        let is_valid = low_hessian.min(high_hessian).simd_ge(self.min_hessian);
        let (low_scale, high_scale) =
            (low_hessian + self.l2_penalty, high_hessian + self.l2_penalty);
        let scores = (low * low * high_scale + high * high * low_scale) / (low_scale * high_scale);
        let parent_score = self.gradient * self.gradient / (self.hessian + self.l2_penalty);
        is_valid.select(scores - parent_score, f32x8::splat(simd, 0.0))
    }

    /// Returns the highest gain in each lane among the splits after each of `bins`, and the first
    /// bin of its high branch. `initial` is added to the low branch.
    #[inline(always)]
    fn scan_bins<S: Simd>(
        &self,
        simd: S,
        bins: &[[PackedGradient; BLOCK_LANES]],
        initial: u64x8<S>,
    ) -> ([f32; BLOCK_LANES], [i32; BLOCK_LANES]) {
        let mut low_totals = initial;
        let (mut best_gains, mut best_bins) = (f32x8::splat(simd, 0.0), i32x8::splat(simd, 0));
        let mut next_bin = best_bins;
        for sums in bins {
            low_totals += u64x8::load_array_ref(simd, sums);
            next_bin += 1;
            let (first, second) = low_totals.bitcast::<i32x16<S>>().split();
            let (hessians, gradients) = first.deinterleave(second);
            let gains = self.compute_gains(simd, gradients, hessians);
            best_bins = gains.simd_gt(best_gains).select(next_bin, best_bins);
            best_gains = best_gains.max(gains);
        }
        (best_gains.to_array(), best_bins.to_array())
    }
}

/// Finds the split with the highest gain. Only the smaller of two siblings is summed; the other's
/// histograms are what remains of their parent's.
#[derive(Default)]
pub(super) struct HistogramSearch {
    /// One histogram per block for each slot.
    histograms: Vec<Vec<Histogram>>,
    slot_by_leaf: Vec<usize>,
}

impl HistogramSearch {
    /// Sums `rows` into the histograms of `slot`.
    #[inline(always)]
    fn fill_histograms(&mut self, subsample: &Subsample, rows: &[u32], slot: usize) {
        let empty = const { &Histogram([[0; BLOCK_LANES]; MAX_HISTOGRAM_BINS]) };
        self.histograms[slot].resize_with(subsample.blocks.len(), || empty.clone());
        for (block, Histogram(sums)) in self.histograms[slot].iter_mut().enumerate() {
            sums[..subsample.blocks[block].bin_count].fill([0; BLOCK_LANES]);
            add_rows(sums, subsample.get_block_bins(block), &subsample.gradients, rows);
        }
    }
}

#[inline(never)]
fn add_rows(
    sums: &mut [[PackedGradient; BLOCK_LANES]; MAX_HISTOGRAM_BINS],
    bins: &[[u8; BLOCK_LANES]],
    gradients: &[PackedGradient],
    rows: &[u32],
) {
    for &row in rows {
        let (bins, gradient) = (&bins[row as usize], gradients[row as usize]);
        for lane in 0..BLOCK_LANES {
            let sum = &mut sums[usize::from(bins[lane]) % MAX_HISTOGRAM_BINS][lane];
            *sum = sum.wrapping_add(gradient);
        }
    }
}

impl BinSearch for HistogramSearch {
    #[inline(always)]
    fn start_tree(&mut self, subsample: &Subsample, root: &Leaf) {
        self.histograms.resize_with(MAX_LEAF_COUNT, Vec::new);
        self.slot_by_leaf.clear();
        self.slot_by_leaf.push(0);
        self.fill_histograms(subsample, root.rows, 0);
    }

    #[inline(always)]
    fn split_leaf<S: Simd>(&mut self, simd: S, subsample: &Subsample, low: &Leaf, high: &Leaf) {
        let (parent_slot, new_slot) = (self.slot_by_leaf[low.index], high.index);
        self.slot_by_leaf.push(new_slot);
        let is_low_smaller = low.rows.len() < high.rows.len();
        if is_low_smaller {
            self.slot_by_leaf.swap(low.index, high.index);
        }
        self.fill_histograms(
            subsample,
            if is_low_smaller { low.rows } else { high.rows },
            new_slot,
        );
        let [parents, children] =
            self.histograms.get_disjoint_mut([parent_slot, new_slot]).expect("the slot is new");
        for (block, layout) in subsample.blocks.iter().enumerate() {
            for bin in 0..layout.bin_count {
                let (sums, part) = (&mut parents[block].0[bin], &children[block].0[bin]);
                (u64x8::load_array_ref(simd, sums) - u64x8::load_array_ref(simd, part))
                    .store_array(sums);
            }
        }
    }

    #[inline(always)]
    fn find_split<S: Simd>(
        &self,
        simd: S,
        subsample: &Subsample,
        leaf: &Leaf,
        total: PackedGradient,
        rng: &mut Xoshiro256PlusPlus,
    ) -> Option<Candidate> {
        let unit = subsample.unit;
        let objective = SplitObjective::new(total, L2_PENALTY * unit, MIN_HESSIAN * unit);
        if leaf.rows.len() < MIN_SPLIT_ROWS.min(subsample.gradients.len() / 4) {
            return None;
        }
        let histograms = &self.histograms[self.slot_by_leaf[leaf.index]];
        let (mut gain, mut rule) = (0.0, BinRule::default());
        for (block, layout) in subsample.blocks.iter().enumerate() {
            let sums = &histograms[block].0[..layout.bin_count];
            let first_column = block * BLOCK_LANES;
            let has_missing = sums[MISSING_BIN] != [0; BLOCK_LANES];
            for &missing_high in &[false, true][..1 + usize::from(has_missing)] {
                let missing = u64x8::load_array_ref(simd, &sums[MISSING_BIN]);
                let zeros = u64x8::splat(simd, 0);
                let initial = if missing_high { zeros - missing } else { zeros };
                let (gains, bins) = objective.scan_bins(simd, &sums[..sums.len() - 1], initial);
                for lane in 0..BLOCK_LANES {
                    if gains[lane] > gain {
                        let (column, first_high_bin) =
                            ((first_column + lane) as u32, bins[lane] as u8);
                        (gain, rule) = (
                            gains[lane],
                            BinRule { column, first_high_bin, missing_high, high_bins: 0 },
                        );
                    }
                }
            }
            if layout.is_categorical.contains(&true) {
                let (gains, sets) =
                    find_category_sets(simd, objective, sums, layout.is_categorical, unit);
                for lane in 0..BLOCK_LANES {
                    if gains[lane] > gain {
                        let (column, high_bins) = ((first_column + lane) as u32, sets[lane]);
                        (gain, rule) =
                            (gains[lane], BinRule { column, high_bins, ..BinRule::default() });
                    }
                }
            }
        }
        if gain == 0.0 {
            return None;
        }
        let (block, lane) =
            (rule.column as usize / BLOCK_LANES, rule.column as usize % BLOCK_LANES);
        let sums = &histograms[block].0[..subsample.blocks[block].bin_count];
        let mut high_sums = sums[rule.first_high_bin.into()..].iter();
        if rule.missing_high && high_sums.all(|sums| sums[lane] == 0) {
            // No threshold lies above a column's last bin, so swap the branches.
            rule = BinRule { first_high_bin: 1, missing_high: false, ..rule };
        }
        let mut low_total: PackedGradient = 0;
        for (bin, sums) in sums.iter().enumerate() {
            low_total = low_total.wrapping_add(sums[lane] * u64::from(!rule.is_high(bin as u8)));
        }
        if rule.high_bins == 0 {
            // The middle of a run of empty bins maximizes the margin to both branches.
            let high_sums = sums[rule.first_high_bin.into()..].iter();
            let empty_count = high_sums.take_while(|sums| sums[lane] == 0).count() as u8;
            rule.first_high_bin += (empty_count + u8::from(rng.random::<bool>())) / 2;
            rule.first_high_bin = rule.first_high_bin.min(sums.len() as u8 - 1);
            if sums[MISSING_BIN][lane] == 0 {
                rule.missing_high = 2.0 * unpack_gradient(low_total).1 < objective.hessian;
            }
        }
        Some(Candidate { rule, low_total, gain, priority: gain })
    }
}

/// Returns the gain and the high bins of the best split of each categorical column of a block. In
/// the order of their smoothed Newton steps, the best set of categories is a threshold.
#[inline(always)]
fn find_category_sets<S: Simd>(
    simd: S,
    objective: SplitObjective,
    sums: &[[PackedGradient; BLOCK_LANES]],
    is_categorical: [bool; BLOCK_LANES],
    unit: f32,
) -> ([f32; BLOCK_LANES], [u64; BLOCK_LANES]) {
    let smoothing = CATEGORY_SMOOTHING * unit;
    let leaf_step = objective.gradient / objective.hessian;
    let mut sorted_sums = [[0; BLOCK_LANES]; MAX_HISTOGRAM_BINS];
    let mut orders = [[0; MAX_HISTOGRAM_BINS]; BLOCK_LANES];
    for lane in (0..BLOCK_LANES).filter(|&lane| is_categorical[lane]) {
        let order = &mut orders[lane][..sums.len()];
        for (bin, (key, sums)) in order.iter_mut().zip(sums).enumerate() {
            let (gradient, hessian) = unpack_gradient(sums[lane]);
            let bits = ((gradient - leaf_step * hessian) / (hessian + smoothing)).to_bits();
            let ordered_bits = bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31);
            // The bin replaces the lowest bits.
            *key = ordered_bits & !0xff | bin as u32;
        }
        order.sort_unstable();
        for (sorted, &key) in sorted_sums.iter_mut().zip(&*order) {
            sorted[lane] = sums[usize::from(key as u8)][lane];
        }
    }
    let (gains, ranks) =
        objective.scan_bins(simd, &sorted_sums[..sums.len() - 1], u64x8::splat(simd, 0));
    let sets = std::array::from_fn(|lane| {
        let high_keys = &orders[lane][ranks[lane] as usize..sums.len()];
        high_keys.iter().fold(0, |set, &key| set | 1 << key as u8)
    });
    (gains, sets)
}

/// Finds the best of `candidate_count` random thresholds on as many random columns, as extremely
/// randomized trees do. The gradients are labels of ±1 times weights, and the hessians are those
/// weights, so the gain is the decrease in Gini impurity.
pub(super) struct RandomSearch {
    pub candidate_count: usize,
}

impl BinSearch for RandomSearch {
    #[inline(always)]
    fn find_split<S: Simd>(
        &self,
        simd: S,
        subsample: &Subsample,
        leaf: &Leaf,
        total: PackedGradient,
        rng: &mut Xoshiro256PlusPlus,
    ) -> Option<Candidate> {
        let objective = SplitObjective::new(total, 0.0, 0.0);
        let impurity = objective.hessian - objective.gradient.abs();
        if impurity <= 0.0 || leaf.rows.len() < 3 {
            return None;
        }
        let block_count = subsample.blocks.len();
        let first_block = rng.random_range(0..block_count as u32) as usize;
        let (mut best, mut remaining_count) = (None::<Candidate>, self.candidate_count);
        for block in (first_block..first_block + block_count).map(|block| block % block_count) {
            let bins = subsample.get_block_bins(block);
            let (mut min_bins, mut max_bins) =
                (i32x8::splat(simd, i32::MAX), i32x8::splat(simd, 0));
            for &row in leaf.rows {
                let bins = widen_bins(simd, &bins[row as usize]);
                (min_bins, max_bins) = (min_bins.min(bins), max_bins.max(bins));
            }
            // The candidates are the first lanes that vary, from a random one on.
            let (mut thresholds, mut lanes, mut lane_count) =
                ([0; BLOCK_LANES], [0; BLOCK_LANES], 0);
            let first_lane = rng.next_u32() as usize % BLOCK_LANES;
            for lane in (first_lane..first_lane + BLOCK_LANES).map(|lane| lane % BLOCK_LANES) {
                lanes[lane_count] = lane;
                lane_count += usize::from(min_bins[lane] < max_bins[lane]);
            }
            let lanes = &lanes[..lane_count.min(remaining_count)];
            if lanes.is_empty() {
                continue;
            }
            for &lane in lanes {
                let (min_bin, fraction) = (min_bins[lane], i32::from(rng.random::<u16>()));
                thresholds[lane] = min_bin + 1 + ((fraction * (max_bins[lane] - min_bin)) >> 16);
            }
            let (mut gradients, mut hessians) = (i32x8::splat(simd, 0), i32x8::splat(simd, 0));
            let threshold_vector = i32x8::load_array(simd, thresholds);
            for &row in leaf.rows {
                let is_low =
                    widen_bins(simd, &bins[row as usize]).simd_lt(threshold_vector).to_vector();
                let packed = subsample.gradients[row as usize];
                gradients += is_low & (packed >> 32) as i32;
                hessians += is_low & packed as i32;
            }
            let gains = objective.compute_gains(simd, gradients, hessians);
            for &lane in lanes {
                if best.is_none_or(|best| gains[lane] > best.gain) {
                    let rule = BinRule {
                        column: (block * BLOCK_LANES + lane) as u32,
                        first_high_bin: thresholds[lane] as u8,
                        ..BinRule::default()
                    };
                    let low_total = pack_gradient(gradients[lane], hessians[lane]);
                    // One random split's gain says little about what further splits can gain.
                    best =
                        Some(Candidate { rule, low_total, gain: gains[lane], priority: impurity });
                }
            }
            remaining_count -= lanes.len();
            if remaining_count == 0 {
                break;
            }
        }
        best
    }
}

#[inline(always)]
fn widen_bins<S: Simd>(simd: S, bins: &[u8; BLOCK_LANES]) -> i32x8<S> {
    let mut wide = [0; BLOCK_LANES];
    for lane in 0..BLOCK_LANES {
        wide[lane] = i32::from(bins[lane]);
    }
    i32x8::load_array(simd, wide)
}

//! Runs a [`TreeRefiner`]: the scanner's kernel on packed windows, one per proposal.

use fearless_simd::dispatch;

use super::{Refiner, RefinerSpec};
use crate::Result;
use crate::detect::{Frame, Networks, Proposal};
use crate::features::{Layout, MAX_LANES, PACKING_PADDING};
use crate::image::{Pyramid, Warper};
use crate::model::{TreeRefiner, TreeSum, compute_summed_area, downcast_features, with_family};
use crate::scan::buffer_pool::BufferPool;
use crate::scan::program::{Program, ScanFeature};
use crate::simd::{LANES, Level};

impl RefinerSpec for TreeRefiner {
    fn compile(&self, _: &Networks) -> Result<Box<dyn Refiner>> {
        Ok(with_family!(self.family(), F => Box::new(CompiledTreeRefiner::<F>::new(self))))
    }

    fn validate(&self, _: &Networks) -> Result<()> {
        with_family!(self.family(), F => self.validate_trees::<F>())
    }

    fn reads_color(&self) -> bool {
        self.color
    }

    fn compute_summed_area(&self) -> usize {
        let sums = self.box_regressors.iter().flat_map(|it| it.signed_sums().map(|(sum, _)| sum));
        let trees = sums.chain([&self.classifier]).flat_map(|sum| &sum.trees);
        compute_summed_area(&self.features, trees)
    }
}

/// A compiled [`TreeSum`]: one program for the window and, with `mirror`, one for its mirror image,
/// each with the weight of its sum.
type CompiledSum<F> = Vec<(Program<F>, f64)>;

/// A [`TreeRefiner`] whose features are resolved to offsets in packed tables.
struct CompiledTreeRefiner<F: ScanFeature> {
    refiner: TreeRefiner,
    layout: Layout,
    box_regressors: Vec<[CompiledSum<F>; 5]>,
    classifier: CompiledSum<F>,
    buffer_pool: BufferPool<(F::Tables, Option<Warper>)>,
}

impl<F: ScanFeature> CompiledTreeRefiner<F> {
    /// Compiles the box regressors and the classifier of `refiner`, which must be valid.
    fn new(refiner: &TreeRefiner) -> Self {
        let features: Vec<F> = downcast_features(&refiner.features);
        let mirrored: Vec<_> = refiner
            .features
            .iter()
            .filter_map(|feature| feature.to_mirrored(refiner.window))
            .collect();
        let mirrored: Vec<F> = downcast_features(&mirrored);
        let layout = Layout::Packed { window: refiner.feature_window() };
        let compile_sum = |(sum, sign): (&TreeSum, f64)| -> CompiledSum<F> {
            let variants = if refiner.mirror {
                vec![(&features, 0.5), (&mirrored, 0.5 * sign)]
            } else {
                vec![(&features, 1.0)]
            };
            let stage = sum.to_stage();
            let compile = |features| Program::new(features, stage.as_slice(), layout);
            variants
                .into_iter()
                .map(|(features, weight)| (compile(features), weight * sum.unit))
                .collect()
        };
        Self {
            box_regressors: refiner
                .box_regressors
                .iter()
                .map(|regressor| regressor.signed_sums().map(compile_sum))
                .collect(),
            classifier: compile_sum((&refiner.classifier, 1.0)),
            refiner: refiner.clone(),
            layout,
            buffer_pool: BufferPool::default(),
        }
    }
}

impl<F: ScanFeature> Refiner for CompiledTreeRefiner<F> {
    fn refine_proposals(&self, frame: &Frame, proposals: &mut Vec<Proposal>) -> Result<()> {
        let Frame { pyramid, executor, .. } = frame;
        if let Some(min_score) = self.refiner.min_score {
            proposals.retain(|proposal| proposal.to_scored_box().raw_score >= min_score);
        }
        executor.map(proposals.chunks_mut(F::LANES), |group| {
            let mut pooled = self.buffer_pool.acquire_buffer(|| (F::new_tables(self.layout), None));
            self.refine_group(pyramid, group, &mut pooled.buffer, executor.level());
            pooled.release_buffer();
        })?;
        Ok(())
    }
}

impl<F: ScanFeature> CompiledTreeRefiner<F> {
    /// Applies each box regressor and then the classifier to `group`, which has at most `F::LANES`
    /// proposals. Their windows are warped from `pyramid` again after each regression step.
    fn refine_group(
        &self,
        pyramid: &Pyramid,
        group: &mut [Proposal],
        (tables, warper): &mut (F::Tables, Option<Warper>),
        level: Level,
    ) {
        let (refiner, window_count) = (&self.refiner, group.len());
        let lane_count = window_count.next_multiple_of(LANES).min(F::LANES);
        let mut pack_windows = |tables: &mut _, group: &[Proposal]| {
            let maps: Vec<_> =
                group.iter().map(|proposal| proposal.compute_window_map(refiner)).collect();
            let pixels =
                pyramid.warp_windows_with(warper, &maps, refiner.window, refiner.color, level);
            let (window_bytes, mut pixels) =
                (pixels.len() / group.len(), pixels.into_raw_vec_and_offset().0);
            pixels.reserve_exact(PACKING_PADDING);
            pixels.extend([0; PACKING_PADDING]);
            let windows: [_; MAX_LANES] =
                std::array::from_fn(|lane| &pixels[lane % group.len() * window_bytes..]);
            dispatch!(level, simd => F::fill_packed(simd, tables, &windows[..lane_count]));
        };
        for regressor in &self.box_regressors {
            pack_windows(tables, group);
            let outputs =
                regressor.each_ref().map(|sum| evaluate_sum(sum, tables, window_count, level));
            for (lane, proposal) in group.iter_mut().enumerate() {
                proposal.apply_regression(
                    outputs.each_ref().map(|output| output[lane]),
                    refiner.object_size,
                );
            }
        }
        pack_windows(tables, group);
        for (proposal, logit) in
            group.iter_mut().zip(evaluate_sum(&self.classifier, tables, window_count, level))
        {
            proposal.update_score(logit, refiner.prior_exponent);
        }
    }
}

/// Returns the weighted sum of the programs of `compiled_sum` for the first `window_count` windows in
/// the packed `tables`.
fn evaluate_sum<F: ScanFeature>(
    compiled_sum: &CompiledSum<F>,
    tables: &F::Tables,
    window_count: usize,
    level: Level,
) -> [f64; MAX_LANES] {
    let mut totals = [0.0; MAX_LANES];
    for (program, weight) in compiled_sum {
        let sums =
            dispatch!(level, simd => program.compute_packed_sums(simd, tables, window_count));
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total += weight * sum;
        }
    }
    totals
}

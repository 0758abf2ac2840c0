//! Systematic sampling in proportion to weight, which keeps every weighted sum unbiased.

/// A subsample is replaced once the variance of its estimates has grown by this factor.
const MAX_VARIANCE_RATIO: f64 = 1.5;

#[derive(Default)]
pub(super) struct WeightedSubsample {
    indices: Vec<usize>,
    /// For every sample, selected or not, the inverse of its probability of selection.
    inverse_probabilities: Vec<f64>,
    variance: f64,
    use_count: usize,
}

impl WeightedSubsample {
    /// Selects at most about `count` samples, at equal steps of the cumulative absolute `weights`.
    /// A sample heavier than a step is always selected. `phase`, in `[0, 1)`, is the random offset.
    pub fn new(weights: &[f64], count: usize, phase: f64) -> Self {
        let all_fit = weights.iter().filter(|&&weight| weight != 0.0).count() <= count;
        let total: f64 = weights.iter().map(|weight| weight.abs()).sum();
        let step = if all_fit { f64::MIN_POSITIVE } else { total / count as f64 };
        let mut cumulative = phase * step;
        let is_selected = |&index: &usize| {
            cumulative += weights[index].abs().min(step);
            let is_selected = cumulative >= step;
            cumulative -= if is_selected { step } else { 0.0 };
            is_selected
        };
        let indices = (0..weights.len()).filter(is_selected).collect();
        let inverse_probabilities =
            weights.iter().map(|weight| (step / weight.abs()).max(1.0)).collect();
        let mut subsample = Self { indices, inverse_probabilities, variance: 0.0, use_count: 0 };
        subsample.variance = subsample.compute_variance(weights);
        subsample
    }

    pub fn indices(&self) -> &[usize] {
        &self.indices
    }

    /// Returns whether the subsample has been used fewer than `max_uses` times, and is still
    /// accurate for `weights`, which must have about the scale of the original ones.
    pub fn is_reusable(&self, weights: &[f64], max_uses: usize) -> bool {
        (1..max_uses).contains(&self.use_count)
            && self.compute_variance(weights) <= MAX_VARIANCE_RATIO * self.variance
    }

    /// Returns the unbiased weight of each selected sample under `weights`, and counts one use.
    pub fn compute_weights(&mut self, weights: &[f64]) -> Vec<f64> {
        self.use_count += 1;
        self.indices
            .iter()
            .map(|&index| weights[index] * self.inverse_probabilities[index])
            .collect()
    }

    /// Returns the variance of the estimated sum of `weights`. It is infinite if a sample with zero
    /// probability of selection now has weight.
    fn compute_variance(&self, weights: &[f64]) -> f64 {
        let weighted =
            weights.iter().zip(&self.inverse_probabilities).filter(|&(&weight, _)| weight != 0.0);
        weighted
            .map(|(weight, inverse_probability)| weight * weight * (inverse_probability - 1.0))
            .sum()
    }
}

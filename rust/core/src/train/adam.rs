//! The AdamW update, fused into one pass over the parameters.

use fearless_simd::dispatch;

use crate::simd::Level;

/// The settings of one step.
#[derive(Clone, Copy)]
pub struct AdamStep {
    /// The decay rates of the mean of the gradient and of its square.
    pub betas: [f32; 2],
    /// The learning rate, with the bias correction applied.
    pub step_size: f32,
    /// The fraction by which each parameter shrinks.
    pub decay: f32,
}

impl AdamStep {
    /// Updates `values` and their two `moments`, which are stored in turn, from `gradient`.
    pub fn update_parameters(
        self,
        values: &mut [f32],
        moments: &mut [f32],
        gradient: &[f32],
        level: Level,
    ) {
        dispatch!(level, _simd => self.update_values(values, moments, gradient));
    }

    #[inline(always)]
    fn update_values(self, values: &mut [f32], moments: &mut [f32], gradient: &[f32]) {
        // Keeps the moments of an inactive unit from becoming subnormal, which is very slow.
        const FLOOR: f32 = 1e-12;
        let ((means, squares), [beta1, beta2]) =
            (moments.split_at_mut(moments.len() / 2), self.betas);
        for (((value, mean), square), &slope) in
            values.iter_mut().zip(means).zip(squares).zip(gradient)
        {
            *mean = beta1 * *mean + (1.0 - beta1) * (slope + FLOOR);
            *square = beta2 * *square + (1.0 - beta2) * (slope * slope + FLOOR);
            *value = *value * (1.0 - self.decay) - self.step_size * *mean / square.sqrt();
        }
    }
}

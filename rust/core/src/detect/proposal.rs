//! Proposals: candidate boxes, and the pose and score that refiners update.

use std::ops::RangeInclusive;

use super::{Frame, ScanOptions, ScoredBox};
use crate::image::WindowMap;
use crate::model::TreeRefiner;
use crate::{BoxXyxy, Result, Size};

/// The limit of one regression step: of a shift in object sides, and of a change of log scale, log
/// aspect ratio or roll in radians.
const MAX_REGRESSION_STEP: f64 = 1.0;

/// The maximum factor by which all regression steps together change a proposal's size.
const MAX_SCALE_FACTOR: f64 = 4.0;

/// Keeps the sum of an image's raw scores finite in double precision.
const MAX_LOG_RAW_SCORE: f64 = 600.0;

/// The first step of detection, which finds the boxes that may hold an object.
pub(crate) trait Proposer: Send + Sync {
    /// Returns the pyramid scales that are read of an image of `image_size`, or `None` if no object
    /// fits.
    fn compute_scales(
        &self,
        image_size: Size,
        options: &ScanOptions,
    ) -> Result<Option<RangeInclusive<f64>>>;

    /// Returns the proposals of `frame`, in descending order of raw score.
    fn generate_proposals(&self, frame: &Frame) -> Result<Vec<Proposal>>;
}

/// A box that may hold an object, and the pose that refiners adjust.
#[derive(Clone, Debug)]
pub(crate) struct Proposal {
    /// The proposer's exact box and raw score, until a refiner changes the proposal.
    unrefined: Option<ScoredBox>,
    center: [f64; 2],
    /// The square root of the box's area, in image pixels.
    size: f64,
    /// `size` before any regression step.
    initial_size: f64,
    /// Width divided by height.
    aspect_ratio: f64,
    /// The clockwise rotation, in radians.
    roll: f64,
    log_raw_score: f64,
    /// The logit of the most recent refiner's classifier alone.
    pub logit: f64,
    /// The probability of each class, from the most recent head.
    pub class_probabilities: Vec<f32>,
}

impl From<ScoredBox> for Proposal {
    fn from(ScoredBox { xyxy, raw_score }: ScoredBox) -> Self {
        let [left, top, width, height] =
            [xyxy.0[0], xyxy.0[1], xyxy.width(), xyxy.height()].map(f64::from);
        Self {
            unrefined: Some(ScoredBox { xyxy, raw_score }),
            center: [left + width / 2.0, top + height / 2.0],
            size: (width * height).sqrt(),
            initial_size: (width * height).sqrt(),
            aspect_ratio: width / height,
            roll: 0.0,
            log_raw_score: raw_score.ln(),
            logit: 0.0,
            class_probabilities: Vec::new(),
        }
    }
}

impl Proposal {
    /// Returns the axis-aligned box and the raw score. The box has the object's width and height,
    /// regardless of `roll`.
    pub fn to_scored_box(&self) -> ScoredBox {
        if let Some(unrefined) = self.unrefined {
            return unrefined;
        }
        let ([x, y], sqrt_aspect) = (self.center, self.aspect_ratio.sqrt());
        let (half_width, half_height) =
            (self.size * sqrt_aspect / 2.0, self.size / sqrt_aspect / 2.0);
        let edges = [x - half_width, y - half_height, x + half_width, y + half_height];
        ScoredBox {
            xyxy: BoxXyxy(edges.map(|edge| edge as f32)),
            raw_score: self.log_raw_score.exp(),
        }
    }

    /// Returns the affine map from `refiner`'s window, centered on the proposal, to image
    /// coordinates.
    pub fn compute_window_map(&self, refiner: &TreeRefiner) -> WindowMap {
        let (x, y) = (refiner.window.width as f64 / 2.0, refiner.window.height as f64 / 2.0);
        let axes = self.compute_axes(refiner.object_size);
        [0, 1].map(|axis| {
            let [a, b] = axes[axis];
            [a, b, self.center[axis] - a * x - b * y, 0.0, 0.0, 0.0]
        })
    }

    /// Updates the pose by the five outputs of a [`BoxRegressor`](crate::model::BoxRegressor), in
    /// the order of its fields. `object_size` is the object's size in the refiner's window.
    pub fn apply_regression(
        &mut self,
        [shift_x, shift_y, log_scale, log_aspect, roll]: [f64; 5],
        object_size: Size,
    ) {
        let clamp_step = |change: f64, unit: f64| {
            change.clamp(-MAX_REGRESSION_STEP * unit, MAX_REGRESSION_STEP * unit)
        };
        let (width, height, axes) =
            (object_size.width as f64, object_size.height as f64, self.compute_axes(object_size));
        for (center, [a, b]) in self.center.iter_mut().zip(axes) {
            *center += a * clamp_step(shift_x, width) + b * clamp_step(shift_y, height);
        }
        let size = self.size * clamp_step(log_scale, 1.0).exp();
        self.size =
            size.clamp(self.initial_size / MAX_SCALE_FACTOR, self.initial_size * MAX_SCALE_FACTOR);
        // Windows are scaled uniformly, so `log_aspect` is absolute rather than incremental.
        self.aspect_ratio = width / height * clamp_step(log_aspect, 1.0).exp();
        self.roll += clamp_step(roll, 1.0);
        self.unrefined = None;
    }

    /// Shifts the center by fractions of the box's width and height, and adds to their logarithms.
    pub fn apply_box_offsets(&mut self, offsets: [f64; 4]) {
        let [x, y, log_width, log_height] =
            offsets.map(|offset| offset.clamp(-MAX_REGRESSION_STEP, MAX_REGRESSION_STEP));
        self.center[0] += x * self.size * self.aspect_ratio.sqrt();
        self.center[1] += y * self.size / self.aspect_ratio.sqrt();
        self.size *= f64::midpoint(log_width, log_height).exp();
        self.aspect_ratio *= (log_width - log_height).exp();
        self.unrefined = None;
    }

    /// Sets the raw score to `exp(logit)` times the previous raw score to the power
    /// `prior_exponent`.
    pub fn update_score(&mut self, logit: f64, prior_exponent: f64) {
        (self.logit, self.unrefined) = (logit, None);
        self.log_raw_score = (logit + prior_exponent * self.log_raw_score)
            .clamp(-MAX_LOG_RAW_SCORE, MAX_LOG_RAW_SCORE);
    }

    /// Returns the row-major rotation and scale matrix from window pixels to image pixels, for a
    /// window in which the object has `object_size`.
    fn compute_axes(&self, object_size: Size) -> [[f64; 2]; 2] {
        let ((sin, cos), scale) =
            (self.roll.sin_cos(), self.size / (object_size.area() as f64).sqrt());
        [[cos, -sin], [sin, cos]].map(|row| row.map(|entry| entry * scale))
    }
}

//! Conversion between models and OpenCV's XML cascade files.

mod element;
mod read;
mod write;

pub use write::XmlLayout;

/// OpenCV lowers each stage's threshold by this much, in single precision.
const THRESHOLD_EPSILON: f32 = 1e-5;

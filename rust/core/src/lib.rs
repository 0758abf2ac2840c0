//! Cascade object detection on the CPU, and the kernels that train it.
//!
//! ```no_run
//! use cascado_core::{ColorOrder, Detector, Executor, Model, ScanOptions};
//!
//! let detector = Detector::new(Model::load("face.json")?)?;
//! let executor = Executor::new()?;
//! let pixels = ndarray::Array3::<u8>::zeros((480, 640, 3));
//! let options = ScanOptions::default();
//! for detection in detector.detect(pixels.view(), ColorOrder::Rgb, &options, &executor)? {
//!     println!("{:?} {}", detection.xyxy, detection.score);
//! }
//! # Ok::<(), cascado_core::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Read or write a model, or an OpenCV cascade | [`Model`] |
//! | Detect objects, with calibrated scores | [`Detector`], [`ScanOptions`] |
//! | Search only a part of the image | [`SearchRegion`] |
//! | Get the same boxes as OpenCV's `detectMultiScale` | [`opencv::Classifier`] |
//! | Choose the threads and the SIMD level, or interrupt a call | [`Executor`] |
//!
//! Pixels are passed as an [`ndarray::ArrayView3`], which can borrow any decoder's buffer.
//! `examples/detect.rs` does so for a JPEG or PNG file.
//!
//! Results do not depend on the thread count or the SIMD level: the scanner works in integers,
//! and floating-point sums run in a fixed order.
//!
//! The training loop is in the Python package. The items that only it needs are public but hidden
//! from these pages, and may change in any release. The default Cargo feature `train` builds them.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod detect;
mod error;
mod executor;
#[doc(hidden)]
pub mod features;
mod geometry;
#[doc(hidden)]
pub mod image;

pub mod model;
#[doc(hidden)]
pub mod network;
mod offsets;
pub mod opencv;
#[doc(hidden)]
pub mod refine;
#[doc(hidden)]
pub mod scan;
pub mod simd;
#[cfg(feature = "train")]
#[doc(hidden)]
pub mod train;

#[doc(inline)]
pub use detect::{Detection, Detector, ScanOptions, SearchRegion};
pub use error::{Error, Result};
pub use executor::Executor;
pub use geometry::{BoxXyxy, Size};
#[doc(inline)]
pub use image::ColorOrder;
pub use model::Model;

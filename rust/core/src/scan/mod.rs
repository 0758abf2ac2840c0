//! The scanner: pyramid levels → tiles → lane groups → hits, for detection and for mining.

pub(crate) mod buffer_pool;
mod filter;
mod grid;
mod kernel;
pub(crate) mod program;
mod scanner;

pub(crate) use filter::WindowFilter;
pub(crate) use grid::GridLevel;
pub use grid::{Grid, Hit};
pub use scanner::Scanner;

/// The maximum number of hits of one image that are grouped.
pub(crate) const MAX_HITS: usize = 4_000_000;

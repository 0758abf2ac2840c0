//! Detection: a frame → proposals → refiners → grouping → calibrated scores.

mod budget;
mod cascade;
mod dense;
mod dense_scales;
mod detector;
mod frame;
mod group;
mod networks;
mod proposal;
mod region;

pub use budget::BestHits;
pub use dense::DenseProposer;
pub use detector::{Detection, Detector, ScanOptions};
pub(crate) use frame::Frame;
pub use group::{ScoredBox, group_boxes};
pub(crate) use group::{find_nearest_boxes, group_best_boxes};
pub(crate) use networks::Networks;
pub(crate) use proposal::{Proposal, Proposer};
pub(crate) use region::ImageRegion;
pub use region::SearchRegion;

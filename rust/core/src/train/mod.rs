//! The training kernels, which process every sample. The boosting rounds run in Python.

mod adam;
mod binning;
mod categorical;
mod discriminant;
mod evolution;
mod fold;
mod fold_ensemble;
mod forest;
mod grower;
mod mining;
mod pauc;
mod projections;
mod safs;
mod split_search;
mod stump;
mod subsample;
mod table;
mod tree;
mod tree_sampling;
mod votes;
mod weights;
mod windows;

pub use adam::AdamStep;
pub use fold_ensemble::FoldEnsemble;
pub use forest::{Forest, TableTree, TreeSplit};
pub use mining::{MiningImage, MiningResult, mine_proposals, mine_windows};
pub use pauc::{CuttingPlane, FprRange, find_most_violated_plane};
pub use safs::{Safs, SafsRule};
pub use stump::{SplitCriterion, StumpPool};
pub use table::{BinnedTable, ColumnStump};
pub use tree::{MAX_CATEGORY_COUNT, MAX_LEAF_COUNT};
pub use votes::VoteMatrix;
pub use windows::{SearchParams, Stump, WindowSet};

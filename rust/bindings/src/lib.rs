//! `cascado._core`: conversions, errors, threads and interrupts around `cascado-core`.

mod convert;
mod detect;
mod learn;
mod network;
mod opencv;
mod runtime;
mod tables;
mod training;
mod windows;

// The thread pool relies on the GIL to exclude `fork`, and NumPy arrays are borrowed under it.
#[pyo3::pymodule(gil_used = true)]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::detect::{Detector, calibrate_scores, to_gray};
    #[pymodule_export]
    use crate::learn::{Safs, VoteMatrix, find_most_violated_plane, grow_complete_tree};
    #[pymodule_export]
    use crate::network::{
        DenseProposer, FeatureExtractor, FeatureMaps, RegionPooler, apply_adam_step,
    };
    #[pymodule_export]
    use crate::opencv::{Classifier, group_rectangles};
    #[pymodule_export]
    use crate::runtime::{
        CancellationFlag, ModelError, get_cpu_count, list_simd_levels, simd_level,
    };
    #[pymodule_export]
    use crate::tables::{BinnedTable, FoldEnsemble, Forest};
    #[pymodule_export]
    use crate::training::{mine_proposals, mine_windows, warp_windows};

    #[pymodule_export]
    const MAX_TREE_DEPTH: u32 = cascado_core::model::MAX_TREE_DEPTH;

    #[pymodule_export]
    const MAX_LEAF_COUNT: usize = cascado_core::train::MAX_LEAF_COUNT;

    #[pymodule_export]
    const MAX_CATEGORY_COUNT: usize = cascado_core::train::MAX_CATEGORY_COUNT;

    #[pymodule_export]
    const ACTIVATION_ONE: f32 = cascado_core::network::ACTIVATION_ONE;

    #[pymodule_export]
    const BLOCK_BORDER: usize = cascado_core::features::BLOCK_BORDER;

    #[pymodule_export]
    const CHANNEL_BORDER: usize = cascado_core::features::CHANNEL_BORDER;

    #[pymodule_export]
    const FORMAT_VERSION: u32 = cascado_core::model::FORMAT_VERSION;

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "the name that Python tools look for")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init_module(module: &Bound<PyModule>) -> PyResult<()> {
        crate::windows::add_window_classes(module)
    }
}

//! The scanner, which distributes a grid's tiles over threads and collects their hits.

use fearless_simd::dispatch;

use super::buffer_pool::BufferPool;
use super::filter::{NoFilter, WindowFilter};
use super::grid::{Grid, Hit, Tile};
use super::kernel::{ScanWorker, Tiling, ViewPrograms};
use super::program::ScanFeature;
use crate::error::require;
use crate::features::Window;
use crate::image::Pyramid;
use crate::model::{View, with_family};
use crate::simd::Level;
use crate::{Executor, Result, opencv};

/// The compiled cascades of views with the same tiling. It can be shared by images and threads.
pub struct Scanner {
    window: Window,
    /// Each supported stride and its tile scanner, in descending order of stride.
    scanners_by_stride: Vec<(usize, Box<dyn TileScanner>)>,
    /// Whether a work item is a whole row of tiles.
    joins_rows: bool,
}

impl Scanner {
    /// Validates and compiles `views`, which must have the same tiling. [`Hit::view`] is an index
    /// into `views`. Their `mirror` flag is not applied here.
    pub fn new(views: &[View]) -> Result<Self> {
        views.iter().try_for_each(View::validate)?;
        let has_same_tiling =
            views.first().is_some_and(|first| views.iter().all(|view| view.has_same_tiling(first)));
        require!(
            has_same_tiling && views.len() <= 256,
            Input,
            "expected 1 to 256 views with the same window, object box, overhang and feature family"
        );
        let (family, strides) = (views[0].family(), &[views[0].family().stride()]);
        Ok(opencv::build_contrast_scanner(views, strides).unwrap_or_else(
            || with_family!(family, F => Self::with_filter::<F, _>(views, strides, |_| NoFilter)),
        ))
    }

    /// Creates a scanner for grids with the given `strides`, in descending order. `build_filter` returns
    /// the filter of each view. The views must be valid, and of the family `F`.
    pub(crate) fn with_filter<F: ScanFeature + 'static, R: WindowFilter<F>>(
        views: &[View],
        strides: &[usize],
        build_filter: impl Fn(&View) -> R,
    ) -> Self {
        let window = views[0].feature_window();
        let compile_view =
            |view| ViewPrograms::compile_strides(view, window, strides, &build_filter).into_iter();
        let mut programs_by_view = Vec::from_iter(views.iter().map(compile_view));
        let mut build_tile_scanner = |stride| -> Box<dyn TileScanner> {
            let tiling = Tiling { window, stride };
            let programs = programs_by_view.iter_mut().filter_map(Iterator::next).collect();
            Box::new(FamilyScanner::<F, R> { tiling, programs, worker_pool: BufferPool::default() })
        };
        let scanners_by_stride =
            strides.iter().map(|&stride| (stride, build_tile_scanner(stride))).collect();
        Self { window, scanners_by_stride, joins_rows: false }
    }

    /// Makes one thread scan each row of tiles from left to right, as a filter with a carry requires.
    pub(crate) fn with_joined_rows(self, joins_rows: bool) -> Self {
        Self { joins_rows, ..self }
    }

    /// Scans `grid` on `pyramid`, and returns one sink per thread, created by `new_sink`.
    ///
    /// The sinks receive the windows that pass a cascade, tile by tile and in no particular order.
    /// `grid` must be built from one of this scanner's views.
    pub fn scan_grid<Sink: Extend<Hit> + Send>(
        &self,
        pyramid: &Pyramid,
        grid: &Grid,
        new_sink: impl Fn() -> Sink + Sync,
        executor: &Executor,
    ) -> Result<Vec<Sink>> {
        require!(
            !self.window.color || pyramid.plane_count() > 1,
            Input,
            "the view has color features, but the image is gray"
        );
        executor.run_workers(grid.build_work_items(self.joins_rows).into_iter(), |items| {
            let mut sink = new_sink();
            let on_hits = &mut |hits: &[Hit]| sink.extend(hits.iter().copied());
            let mut tiles = items.flatten().peekable();
            for (stride, scanner) in &self.scanners_by_stride {
                let stride_tiles =
                    &mut std::iter::from_fn(|| tiles.next_if(|tile| tile.stride == *stride));
                scanner.scan_tiles(pyramid, grid, stride_tiles, on_hits, executor.level());
            }
            sink
        })
    }
}

/// A scanner for one stride, with its feature family and filter types erased.
trait TileScanner: Send + Sync {
    /// Scans `tiles` of `grid` on the calling thread, and passes each batch of hits to `on_hits`.
    fn scan_tiles(
        &self,
        pyramid: &Pyramid,
        grid: &Grid,
        tiles: &mut dyn Iterator<Item = Tile>,
        on_hits: &mut dyn FnMut(&[Hit]),
        level: Level,
    );
}

/// The [`TileScanner`] of the feature family `F` with the filter `R`.
struct FamilyScanner<F: ScanFeature, R: WindowFilter<F>> {
    tiling: Tiling,
    programs: Vec<ViewPrograms<F, R>>,
    worker_pool: BufferPool<ScanWorker<F, R>>,
}

impl<F: ScanFeature, R: WindowFilter<F>> TileScanner for FamilyScanner<F, R> {
    fn scan_tiles(
        &self,
        pyramid: &Pyramid,
        grid: &Grid,
        tiles: &mut dyn Iterator<Item = Tile>,
        on_hits: &mut dyn FnMut(&[Hit]),
        level: Level,
    ) {
        let mut pooled =
            self.worker_pool.acquire_buffer(|| ScanWorker::new(&self.programs, self.tiling));
        let worker = &mut pooled.buffer;
        for tile in tiles {
            worker.prepare_tile(pyramid, grid, &tile, level);
            dispatch!(level, simd => worker.scan_tile(simd, &self.programs, &tile));
            worker.flush_hits(on_hits);
        }
        dispatch!(level, simd => worker.drain_queues(simd, &self.programs));
        worker.flush_hits(on_hits);
        pooled.release_buffer();
    }
}

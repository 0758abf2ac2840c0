//! One thread's scan, in two phases that run the same [`Program`].
//!
//! In the tile phase, neighboring windows share a vector, so one load reads a table entry for all
//! of them. When few lanes are active, the pixels of the surviving windows are copied and queued at
//! a compaction point. The packed phase continues them once there are `F::LANES`. Neither phase
//! needs a gather instruction.
//!
//! A family whose tables are expensive to rebuild stays in the tile phase throughout. Finishing its
//! last active lanes in scalar code measured no faster.

use std::sync::Arc;

use fearless_simd::{Simd, dispatch, u8x32};

use super::WindowFilter;
use super::grid::{Grid, Hit, TILE_ROWS, TILE_WIDTH, Tile};
use super::program::{
    LaneGroupState, MAX_BATCH_SIZE, Program, ScanFeature, Scratch, TreeEvaluator,
};
use crate::Size;
use crate::features::{Layout, MAX_LANES, Window};
use crate::image::{Pyramid, count_planes};
use crate::model::{View, downcast_features};
use crate::simd::{
    AlignedVec, Level, allocate_zeros, call_out_of_line, iterate_set_bits, load, store,
};

/// A window's rows are copied in chunks of this many bytes, which may extend past the row's end.
const COPY_BYTES: usize = 32;

/// The window and the stride, which determine the size of a thread's tile buffers.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub window: Window,
    pub stride: usize,
}

impl Tiling {
    /// Returns a tile's row pitch, in units of `stride` pixels.
    fn pitch(self) -> usize {
        ((TILE_WIDTH + self.window.size.width) / self.stride).next_multiple_of(MAX_LANES)
    }

    /// Returns a full tile's height in pixels.
    fn pixel_rows(self) -> usize {
        self.stride * (TILE_ROWS - 1) + self.window.size.height
    }

    fn layout(self) -> Layout {
        let Self { window, stride } = self;
        Layout::Tile { window, stride, pitch: self.pitch(), pixel_rows: self.pixel_rows() }
    }
}

/// One view's cascade, compiled for the tile phase and for the packed phase, and its filter.
pub(super) struct ViewPrograms<F: ScanFeature, R> {
    tile: Program<F>,
    packed: Arc<Program<F>>,
    filter: R,
}

impl<F: ScanFeature, R> ViewPrograms<F, R> {
    /// Compiles `view`, which must be valid, for each of `strides`. `build_filter` returns its filter.
    pub fn compile_strides(
        view: &View,
        window: Window,
        strides: &[usize],
        build_filter: impl Fn(&View) -> R,
    ) -> Vec<Self> {
        let features = downcast_features::<F>(&view.features);
        let layout = Layout::Packed { window };
        let packed = Arc::<Program<F>>::new(
            Program::new(&features, &view.stages, layout).with_compaction(layout),
        );
        let compile_stride = |&stride: &usize| {
            let layout = Tiling { window, stride }.layout();
            let trees = packed.trees.with_layout(&features, &view.stages, layout);
            let tile = Program::from_trees(trees).with_compaction(layout);
            Self { tile, packed: packed.clone(), filter: build_filter(view) }
        };
        strides.iter().map(compile_stride).collect()
    }
}

/// A window that has passed all exits so far, and is queued for the packed phase.
struct SurvivingWindow {
    hit: Hit,
    /// The running sum of the current stage.
    sum: i16,
    /// The byte offset of its pixels in [`WindowStore::pixels`].
    slot: usize,
}

/// The surviving windows that resume at the block `next_block`.
struct CompactionQueue {
    next_block: usize,
    windows: Vec<SurvivingWindow>,
}

/// The pixels of the queued windows, one slot each. The families that use compaction read only
/// luma.
struct WindowStore {
    window: Size,
    pixels: AlignedVec<u8>,
    free_slots: Vec<usize>,
}

impl WindowStore {
    /// Copies the window at the start of `source`, whose rows are `pitch` bytes apart, and returns
    /// the byte offset of its slot.
    #[inline(always)]
    fn insert_window<S: Simd>(&mut self, simd: S, source: &[u8], pitch: usize) -> usize {
        let Size { width, height } = self.window;
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            let end = self.pixels.len();
            self.pixels.resize(end + (width * height + COPY_BYTES).next_multiple_of(64), 0);
            end
        });
        // Inlined, it would make the scan loop spill its variables to the stack.
        call_out_of_line(
            simd,
            #[inline(always)]
            || copy_rows(simd, source, pitch, &mut self.pixels[slot..], width, height),
        );
        slot
    }
}

/// Copies `height` rows of `width` bytes, which are `pitch` apart in `source`, contiguously to
/// `target`.
#[inline(always)]
fn copy_rows<S: Simd>(
    simd: S,
    source: &[u8],
    pitch: usize,
    target: &mut [u8],
    width: usize,
    height: usize,
) {
    // Right to left, so that the bytes that overflow into the next row are overwritten later.
    for chunk in (0..width.div_ceil(COPY_BYTES)).rev() {
        let (source, target) = (&source[chunk * COPY_BYTES..], &mut target[chunk * COPY_BYTES..]);
        for y in 0..height as u32 {
            // With 32-bit offsets, the bounds checks need no test for overflow.
            let bytes: u8x32<S> = load(simd, source, (y * pitch as u32) as usize);
            store(bytes, target, (y * width as u32) as usize);
        }
    }
}

/// One thread's buffers. Their size depends only on the window, never on the image.
pub(super) struct ScanWorker<F: ScanFeature, R: WindowFilter<F>> {
    pitch: usize,
    plane_bytes: usize,
    pixels: AlignedVec<u8>,
    tile_tables: F::Tables,
    /// The filter's state for each batch of the tile's rows.
    carries: [R::Carry; TILE_ROWS.div_ceil(MAX_BATCH_SIZE)],
    /// For each view, one queue per compaction point.
    queues: Vec<Vec<CompactionQueue>>,
    packed_phase: PackedPhase<F>,
}

/// The buffers of the packed phase, and the hits of both phases.
struct PackedPhase<F: ScanFeature> {
    tables: F::Tables,
    scratch: Scratch<F>,
    window_store: WindowStore,
    hits: Vec<Hit>,
}

impl<F: ScanFeature, R: WindowFilter<F>> ScanWorker<F, R> {
    /// Allocates the buffers for `tiling`, and empty queues for each view of `programs`.
    pub fn new(programs: &[ViewPrograms<F, R>], tiling: Tiling) -> Self {
        let (window, pitch) = (tiling.window, tiling.stride * tiling.pitch());
        let plane_bytes = pitch * (tiling.pixel_rows() + 1);
        let new_queue = |next_block| CompactionQueue { next_block, windows: vec![] };
        Self {
            pitch,
            plane_bytes,
            pixels: allocate_zeros(count_planes(window.color) * plane_bytes),
            tile_tables: F::new_tables(tiling.layout()),
            carries: Default::default(),
            queues: programs
                .iter()
                .map(|view_programs| {
                    view_programs.tile.compaction_points().map(new_queue).collect()
                })
                .collect(),
            packed_phase: PackedPhase {
                tables: F::new_tables(Layout::Packed { window }),
                scratch: Default::default(),
                window_store: WindowStore {
                    window: window.size,
                    pixels: allocate_zeros(0),
                    free_slots: vec![],
                },
                hits: vec![],
            },
        }
    }

    /// Resamples the pixels of `tile` from `pyramid`, and builds their feature tables.
    pub fn prepare_tile(&mut self, pyramid: &Pyramid, grid: &Grid, tile: &Tile, level: Level) {
        let (resampling, region) = grid.locate_tile(tile);
        let planes = self.pixels.chunks_mut(self.plane_bytes);
        pyramid.render_region(resampling, region, planes, self.pitch, level);
        dispatch!(level, simd => F::fill_tile(simd, &mut self.tile_tables, &self.pixels, region.size));
        if tile.columns.start == 0 {
            self.carries.fill(R::Carry::default());
        }
    }

    /// Runs each view of `programs` on the prepared `tile`. Windows that pass become hits, and
    /// those that stop at a compaction point are queued.
    ///
    /// A batch is a column of lane groups, so that most of its table rows are already in cache. Groups
    /// of one window are batched along a row instead, where their table entries are consecutive.
    #[inline(always)]
    pub fn scan_tile<S: Simd>(&mut self, simd: S, programs: &[ViewPrograms<F, R>], tile: &Tile) {
        let lane_count = F::TreeEvaluator::count_lanes::<S>();
        let is_row_batch = lane_count == 1;
        let (column_count, row_count) = (tile.columns.len(), tile.rows.len());
        let (line_count, line_len) =
            if is_row_batch { (row_count, column_count) } else { (column_count, row_count) };
        for line in (0..line_count).step_by(lane_count) {
            let locate_group = |index| if is_row_batch { (index, line) } else { (line, index) };
            let start =
                LaneGroupState::new(0, &[0; MAX_LANES][..lane_count.min(line_count - line)]);
            let (column, row) = locate_group(0);
            let mut lanes =
                F::TreeEvaluator::new_batch(F::get_lanes(simd, &self.tile_tables, column, row));
            let mut groups = F::TreeEvaluator::new_batch(start);
            for first_index in (0..line_len).step_by(F::TreeEvaluator::BATCH_SIZE) {
                let group_count = F::TreeEvaluator::BATCH_SIZE.min(line_len - first_index).max(1);
                let (lanes, groups) =
                    (&mut lanes.as_mut()[..group_count], &mut groups.as_mut()[..group_count]);
                for (index, lanes) in (first_index..).zip(&mut *lanes) {
                    let (column, row) = locate_group(index);
                    *lanes = F::get_lanes(simd, &self.tile_tables, column, row);
                }
                let carry_index = locate_group(first_index).1 / MAX_BATCH_SIZE;
                for (view, (view_programs, queues)) in
                    programs.iter().zip(&mut self.queues).enumerate()
                {
                    for (group, lanes) in groups.iter_mut().zip(&*lanes) {
                        *group = start;
                        group.active_mask &=
                            !view_programs.filter.compute_rejection_mask(simd, lanes);
                    }
                    let (Program { trees, max_survivors }, packed_phase) =
                        (&view_programs.tile, &mut self.packed_phase);
                    let (carry_in, mut carry_out) =
                        (self.carries[carry_index], R::Carry::default());
                    trees.advance_groups(
                        simd,
                        max_survivors,
                        lanes,
                        groups,
                        &mut packed_phase.scratch,
                        #[inline(always)]
                        |index, active_mask, passing_mask| {
                            view_programs.filter.filter_first_exit::<S>(
                                carry_in,
                                &mut carry_out,
                                index,
                                active_mask,
                                passing_mask,
                            )
                        },
                    );
                    self.carries[carry_index] = carry_out;

                    for (index, group) in
                        groups.iter().enumerate().filter(|(_, group)| group.active_mask != 0)
                    {
                        let (first_column, row) = locate_group(first_index + index);
                        let new_hit = |lane: usize, sum: f64| Hit {
                            view: view as u8,
                            level: tile.level,
                            row: (tile.rows.start + row) as u32,
                            column: (tile.columns.start + first_column + lane) as u32,
                            sum,
                        };
                        let Some(queue) = find_queue(queues, group.next_block) else {
                            let sums = trees.compute_last_sums(
                                simd,
                                &lanes[index],
                                group,
                                &mut packed_phase.scratch,
                            );
                            packed_phase.hits.extend(
                                iterate_set_bits(group.active_mask)
                                    .map(|lane| new_hit(lane, sums[lane])),
                            );
                            continue;
                        };
                        let sums = group.sums;
                        for lane in iterate_set_bits(group.active_mask) {
                            let pixels = &self.pixels
                                [tile.stride * (row * self.pitch + first_column + lane)..];
                            let slot =
                                packed_phase.window_store.insert_window(simd, pixels, self.pitch);
                            queue.windows.push(SurvivingWindow {
                                hit: new_hit(lane, 0.0),
                                sum: sums[lane],
                                slot,
                            });
                        }
                        if queue.windows.len() >= F::LANES {
                            packed_phase.run_queues(simd, &view_programs.packed, queues, F::LANES);
                        }
                    }
                }
            }
        }
    }

    /// Runs all queued windows to the end of their cascade, even in partly filled lane groups.
    #[inline(always)]
    pub fn drain_queues<S: Simd>(&mut self, simd: S, programs: &[ViewPrograms<F, R>]) {
        for (program, queues) in programs.iter().zip(&mut self.queues) {
            self.packed_phase.run_queues(simd, &program.packed, queues, 1);
        }
    }

    /// Passes the hits since the last call to `on_hits`, and clears them.
    pub fn flush_hits(&mut self, on_hits: &mut dyn FnMut(&[Hit])) {
        on_hits(&self.packed_phase.hits);
        self.packed_phase.hits.clear();
    }
}

/// Returns the queue of the windows that resume at `next_block`, or `None` at the end of the
/// cascade.
#[inline(always)]
fn find_queue(queues: &mut [CompactionQueue], next_block: usize) -> Option<&mut CompactionQueue> {
    queues.iter_mut().find(|queue| queue.next_block == next_block)
}

impl<F: ScanFeature> PackedPhase<F> {
    /// Runs lane groups from each of `queues` while it holds at least `min_count` windows.
    // Not inlined, so that the packed phase compiles once and uses none of the tile loop's registers.
    #[inline(never)]
    fn run_queues<S: Simd>(
        &mut self,
        simd: S,
        program: &Program<F>,
        queues: &mut [CompactionQueue],
        min_count: usize,
    ) {
        if F::PACKING_COST.is_none() {
            return;
        }
        for index in 0..queues.len() {
            while queues[index].windows.len() >= min_count {
                simd.vectorize(
                    #[inline(always)]
                    || self.run_packed_group(simd, program, &mut queues[index..]),
                );
            }
        }
    }

    /// Packs the last `F::LANES` or fewer windows of `queues[0]` into lanes, and runs
    /// `program` on it. Each window is rejected, becomes a hit or moves to a later queue.
    #[inline(always)]
    fn run_packed_group<S: Simd>(
        &mut self,
        simd: S,
        program: &Program<F>,
        queues: &mut [CompactionQueue],
    ) {
        let (queue, later_queues) = queues.split_first_mut().expect("queues is not empty");
        let remaining_count = queue.windows.len().saturating_sub(F::LANES);
        let group = &queue.windows[remaining_count..];
        // Unused lanes repeat the first window and start inactive.
        let mut lane_pixels = [&self.window_store.pixels[group[0].slot..]; MAX_LANES];
        let mut sums = [0; MAX_LANES];
        for (lane, window) in group.iter().enumerate() {
            (lane_pixels[lane], sums[lane]) =
                (&self.window_store.pixels[window.slot..], window.sum);
        }
        F::fill_packed(simd, &mut self.tables, &lane_pixels[..F::LANES]);
        let lane_count = F::TreeEvaluator::count_lanes::<S>();
        program.advance_packed(
            simd,
            &self.tables,
            (queue.next_block, &sums[..group.len()]),
            &mut self.scratch,
            #[inline(always)]
            |first_window, lanes, state, scratch| {
                let (windows, active_mask) = (&group[first_window..], state.active_mask);
                let mut next_queue = find_queue(later_queues, state.next_block);
                if active_mask != 0 && next_queue.is_none() {
                    let sums = program.trees.compute_last_sums(simd, lanes, state, scratch);
                    self.hits.extend(
                        iterate_set_bits(active_mask)
                            .map(|lane| Hit { sum: sums[lane], ..windows[lane].hit }),
                    );
                }
                let sums = state.sums;
                for (lane, window) in windows.iter().take(lane_count).enumerate() {
                    match &mut next_queue {
                        Some(next_queue) if active_mask >> lane & 1 == 1 => {
                            next_queue.windows.push(SurvivingWindow { sum: sums[lane], ..*window });
                        }
                        _ => self.window_store.free_slots.push(window.slot),
                    }
                }
            },
        );
        queue.windows.truncate(remaining_count);
    }
}

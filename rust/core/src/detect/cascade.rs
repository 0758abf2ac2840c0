//! The proposer that scans the views' cascades.

use std::ops::RangeInclusive;

use super::budget::{BestHits, DetectionBudget};
use super::{Frame, Proposal, Proposer, ScanOptions, ScoredBox, group_boxes};
use crate::model::{Suppression, View};
use crate::scan::{Grid, Scanner};
use crate::{Model, Result, Size};

/// Windows with a lower IoU become separate proposals, even if the final grouping merges them.
const PROPOSAL_IOU: f32 = 0.45;

/// Views with the same tiling, and the scanner that runs them on shared tiles.
struct ViewGroup {
    views: Vec<View>,
    scanner: Scanner,
}

/// Scans all views of a model, and groups their hits together.
pub(super) struct CascadeProposer {
    view_groups: Vec<ViewGroup>,
    scales_per_octave: f64,
    /// The smallest object height of any view.
    native_size: f32,
    grouping: Suppression,
    /// Whether refiners follow, so that the number of proposals must be limited.
    has_refiners: bool,
}

impl CascadeProposer {
    /// Compiles the views of `model`, which must be valid.
    pub fn new(model: &Model) -> Result<Self> {
        let mut groups: Vec<Vec<View>> = Vec::new();
        for view in
            model.views.iter().flat_map(|view| [Some(view.clone()), view.to_mirrored()]).flatten()
        {
            match groups.iter_mut().find(|group| group[0].has_same_tiling(&view)) {
                Some(group) => group.push(view),
                None => groups.push(vec![view]),
            }
        }
        let view_groups =
            groups.into_iter().map(|views| Ok(ViewGroup { scanner: Scanner::new(&views)?, views }));
        let (mut grouping, has_refiners) = (model.grouping, model.iter_refiners().next().is_some());
        if has_refiners {
            // A true proposal may lie inside a false one with a higher raw score.
            grouping.min_iou = grouping.min_iou.max(PROPOSAL_IOU);
            (grouping.max_share_inside, grouping.max_share_covered) = (1.0, None);
        }
        let heights = model.views.iter().map(|view| view.object_xyxy.height());
        Ok(Self {
            view_groups: view_groups.collect::<Result<_>>()?,
            scales_per_octave: model.scales_per_octave,
            native_size: heights.fold(f32::INFINITY, f32::min),
            grouping,
            has_refiners,
        })
    }

    /// Returns one grid per view group, or an error if the size range of `options` is invalid.
    fn build_grids(&self, image_size: Size, options: &ScanOptions) -> Result<Vec<Grid>> {
        let ScanOptions { min_size, max_size, .. } = *options;
        options.check_sizes(self.native_size.into())?;
        let build_grid = |group: &ViewGroup| {
            Grid::new(&group.views[0], image_size, self.scales_per_octave, min_size, max_size)
        };
        self.view_groups.iter().map(build_grid).collect()
    }
}

impl Proposer for CascadeProposer {
    fn compute_scales(
        &self,
        image_size: Size,
        options: &ScanOptions,
    ) -> Result<Option<RangeInclusive<f64>>> {
        let grids = self.build_grids(image_size, options)?;
        let ranges = grids.iter().filter_map(Grid::pyramid_scales);
        Ok(ranges.reduce(|a, b| a.start().min(*b.start())..=a.end().max(*b.end())))
    }

    fn generate_proposals(&self, frame: &Frame) -> Result<Vec<Proposal>> {
        let grids = self.build_grids(frame.pyramid.size(), &frame.options)?;
        let budget =
            DetectionBudget::new(grids.iter().map(Grid::object_capacity).max().unwrap_or(0));
        let mut windows = Vec::new();
        for (ViewGroup { views, scanner }, grid) in self.view_groups.iter().zip(grids) {
            let grid = &grid.with_region(frame.region.as_ref().map(|region| region.cover.clone()));
            let new_sink = || BestHits::new(views, budget.max_hits);
            let sinks = scanner.scan_grid(&frame.pyramid, grid, new_sink, &frame.executor)?;
            windows.extend(BestHits::merge_sinks(sinks).into_iter().map(|hit| {
                let view = &views[usize::from(hit.view)];
                let raw_score =
                    view.compute_margin(hit.sum).powi(self.grouping.margin_power.into());
                ScoredBox { xyxy: grid.compute_box(hit, view.refinement_xyxy), raw_score }
            }));
        }
        let mut groups = group_boxes(windows, self.grouping, &frame.executor)?;
        if self.has_refiners {
            groups.truncate(budget.max_proposals);
        }
        Ok(groups.into_iter().map(Proposal::from).collect())
    }
}

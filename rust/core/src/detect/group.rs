//! Grouping: merges the overlapping windows of each object into one box.

use std::cell::Cell;
use std::collections::HashMap;

use crate::model::Suppression;
use crate::{BoxXyxy, Executor, Result};

/// A box and its raw score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScoredBox {
    pub xyxy: BoxXyxy,
    /// The uncalibrated score, which is positive.
    pub raw_score: f64,
}

/// Groups `windows` by `rule`, and returns one box per group in descending order of raw score.
///
/// Windows are visited in descending order of raw score. Each joins the first group whose seed
/// window it overlaps by `rule.min_iou`, or becomes the seed of a new group. A group's box is the
/// mean of its members weighted by raw score, and its raw score is their sum. A box is then
/// suppressed if it lies mostly inside a higher-scoring box or, with `rule.max_share_covered`,
/// mostly covers one. Boxes without area are dropped.
pub fn group_boxes(
    mut windows: Vec<ScoredBox>,
    rule: Suppression,
    executor: &Executor,
) -> Result<Vec<ScoredBox>> {
    let by_descending_score = |a: &ScoredBox, b: &ScoredBox| b.raw_score.total_cmp(&a.raw_score);
    windows.retain(|window| window.xyxy.has_area());
    windows.sort_by(by_descending_score);
    let mut seeds = BoxIndex::default();
    let mut weighted_sums: Vec<([f64; 4], f64)> = Vec::new();
    for (index, ScoredBox { xyxy, raw_score }) in windows.into_iter().enumerate() {
        if index % 4096 == 0 {
            executor.check_interrupt()?;
        }
        let matching_seed =
            seeds.find_first_match(xyxy, rule.min_iou, |seed| xyxy.iou(seed) >= rule.min_iou);
        let group_index = matching_seed.unwrap_or_else(|| {
            seeds.push(xyxy);
            weighted_sums.push(([0.0; 4], 0.0));
            weighted_sums.len() - 1
        });
        let (edge_sums, score_sum) = &mut weighted_sums[group_index];
        for (sum, edge) in edge_sums.iter_mut().zip(xyxy.0) {
            *sum += raw_score * f64::from(edge);
        }
        *score_sum += raw_score;
    }

    let mut groups: Vec<_> = weighted_sums
        .into_iter()
        .map(|(edge_sums, raw_score)| ScoredBox {
            xyxy: BoxXyxy(edge_sums.map(|sum| (sum / raw_score) as f32)),
            raw_score,
        })
        .filter(|group| group.xyxy.has_area())
        .collect();
    groups.sort_by(by_descending_score);
    if rule.max_share_inside >= 1.0 && rule.max_share_covered.is_none() {
        return Ok(groups);
    }
    let mut kept = BoxIndex::default();
    groups.retain(|&ScoredBox { xyxy, .. }| {
        let limit = rule.max_share_inside;
        let enclosing_index =
            kept.find_first_match(xyxy, limit, |better| xyxy.compute_ioa(better) > limit);
        let find_covered =
            |limit| kept.find_first_match(xyxy, 0.0, |better| better.compute_ioa(xyxy) > limit);
        let is_kept = enclosing_index.or_else(|| find_covered(rule.max_share_covered?)).is_none();
        if is_kept {
            kept.push(xyxy);
        }
        is_kept
    });
    Ok(groups)
}

/// Groups `boxes` at `min_iou` so that each group has about the score and box of its best members.
pub(crate) fn group_best_boxes(
    mut boxes: Vec<ScoredBox>,
    min_iou: f32,
    executor: &Executor,
) -> Result<Vec<ScoredBox>> {
    const POWER: u8 = 8;
    let rule = Suppression {
        margin_power: POWER,
        min_iou,
        max_share_inside: 1.0,
        max_share_covered: None,
    };
    for ScoredBox { raw_score, .. } in &mut boxes {
        *raw_score = raw_score.clamp(1e-30, 1e30).powi(POWER.into());
    }
    let mut groups = group_boxes(boxes, rule, executor)?;
    for ScoredBox { raw_score, .. } in &mut groups {
        *raw_score = raw_score.powf(f64::from(POWER).recip());
    }
    Ok(groups)
}

/// Returns, for each of `groups`, the index of the last of `boxes` with the highest IoU.
pub(crate) fn find_nearest_boxes(groups: &[ScoredBox], boxes: &[ScoredBox]) -> Vec<usize> {
    let mut index = BoxIndex::default();
    boxes.iter().for_each(|member| index.push(member.xyxy));
    groups.iter().map(|group| index.find_nearest(group.xyxy)).collect()
}

/// Box indices by the `(column, row)` of their grid cell.
type CellGrid = HashMap<(i32, i32), Vec<usize>>;

/// A spatial index by box size and position, which keeps grouping near linear in the box count.
#[derive(Default)]
struct BoxIndex {
    boxes: Vec<BoxXyxy>,
    /// One grid per power-of-two cell size. A box is in the grid with the smallest cells that are
    /// no smaller than it, in the cell of its top-left corner. The first boxes are in no grid.
    grids: Vec<(f32, CellGrid)>,
}

impl BoxIndex {
    /// Up to this many boxes, a linear search is faster than a grid lookup.
    const MAX_LINEAR_SEARCH_COUNT: usize = 128;

    fn push(&mut self, xyxy: BoxXyxy) {
        self.boxes.push(xyxy);
        if self.boxes.len() <= Self::MAX_LINEAR_SEARCH_COUNT || !xyxy.has_area() {
            return;
        }
        let cell_size = xyxy.width().max(xyxy.height()).log2().ceil().exp2();
        let grid_index =
            self.grids.iter().position(|grid| grid.0 == cell_size).unwrap_or_else(|| {
                self.grids.push((cell_size, HashMap::new()));
                self.grids.len() - 1
            });
        let cell = ((xyxy.0[0] / cell_size).floor() as i32, (xyxy.0[1] / cell_size).floor() as i32);
        self.grids[grid_index].1.entry(cell).or_default().push(self.boxes.len() - 1);
    }

    /// Returns the index of the last box with the highest IoU with `xyxy`, which must overlap one.
    fn find_nearest(&self, xyxy: BoxXyxy) -> usize {
        let best = Cell::new((0.0, 0));
        // Without a match, the search visits every box that overlaps `xyxy`.
        self.find_first_index(xyxy, 0.0, |index| {
            let candidate = (self.boxes[index].iou(xyxy), index);
            best.update(|best| if candidate > best { candidate } else { best });
            false
        });
        best.get().1
    }

    /// Returns the lowest index of a box that satisfies `is_match`.
    ///
    /// `is_match` must imply that the box covers at least `min_fraction` of the area of `xyxy`.
    fn find_first_match(
        &self,
        xyxy: BoxXyxy,
        min_fraction: f32,
        is_match: impl Fn(BoxXyxy) -> bool,
    ) -> Option<usize> {
        self.find_first_index(xyxy, min_fraction, |index| is_match(self.boxes[index]))
    }

    /// Does [`Self::find_first_match`] with an `is_match` that takes the index of a box.
    fn find_first_index(
        &self,
        xyxy: BoxXyxy,
        min_fraction: f32,
        is_match: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let linear_count = self.boxes.len().min(Self::MAX_LINEAR_SEARCH_COUNT);
        let linear_match = (0..linear_count).find(|&index| is_match(index));
        if linear_match.is_some() || self.boxes.len() <= Self::MAX_LINEAR_SEARCH_COUNT {
            return linear_match;
        }
        let [left, top, right, bottom] = xyxy.0;
        let min_cell_size = 0.99 * min_fraction * xyxy.width().max(xyxy.height());
        let search_grid = |(cell_size, cells): &(f32, CellGrid)| {
            let cell_range = |start: f32, end: f32| {
                ((start / cell_size).floor() as i32).saturating_sub(1)
                    ..=(end / cell_size).floor() as i32
            };
            let search_cell =
                |cell: &Vec<usize>| cell.iter().copied().find(|&index| is_match(index));
            // A large box may span far more cells of a fine grid than are occupied.
            if (xyxy.width() / cell_size + 2.0) * (xyxy.height() / cell_size + 2.0)
                > cells.len() as f32
            {
                return cells.values().filter_map(search_cell).min();
            }
            let positions =
                cell_range(left, right).flat_map(|x| cell_range(top, bottom).map(move |y| (x, y)));
            positions.filter_map(|position| search_cell(cells.get(&position)?)).min()
        };
        self.grids
            .iter()
            .filter(|(cell_size, _)| *cell_size >= min_cell_size)
            .filter_map(search_grid)
            .min()
    }
}

#[test]
fn find_nearest_boxes_matches_linear_search() {
    // The sequence repeats, so some boxes tie.
    let make_box = |index: usize, shift: f32| {
        let [x, y] = [index * 37 % 350, index * 91 % 175].map(|it| it as f32 + shift);
        let [width, height] = [index % 7, index % 5].map(|it| (4 << it) as f32);
        ScoredBox { xyxy: BoxXyxy([x, y, x + width, y + height]), raw_score: 1.0 }
    };
    let [boxes, groups] =
        [0.0, 2.5].map(|shift| Vec::from_iter((0..500).map(|index| make_box(index, shift))));
    let expected = groups.iter().map(|group| {
        let ious = boxes.iter().map(|member| member.xyxy.iou(group.xyxy)).enumerate();
        ious.max_by(|(_, a), (_, b)| a.total_cmp(b)).unwrap().0
    });
    assert_eq!(find_nearest_boxes(&groups, &boxes), Vec::from_iter(expected));
}

//! Grouping of boxes, identical to OpenCV's `groupRectangles`.

use super::box_index::{Bounds, BoxIndex};
use crate::{Executor, Result};

const QUERIES_PER_INTERRUPT_CHECK: usize = 4096;

/// One object, as `detectMultiScale` reports it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OpenCvDetection {
    /// The left and top edges, the width and the height, in the image's pixels.
    pub xywh: [i32; 4],
    /// The number of windows that were merged into the box.
    pub neighbor_count: i32,
    /// The maximum last-stage sum of those windows.
    pub last_sum: f64,
}

impl OpenCvDetection {
    pub(super) fn edges(&self) -> [f64; 4] {
        let [x, y, width, height] = self.xywh.map(f64::from);
        [x, y, x + width, y + height]
    }

    /// Returns whether a box within `others` can be in this box's cluster, at relative tolerance
    /// `eps`.
    pub(super) fn may_link(&self, others: &Bounds, eps: f64) -> bool {
        let [width, height] = [0, 1].map(|axis| self.xywh[axis + 2].min(others.max_size[axis]));
        let (edges, tolerance) = (self.edges(), eps * (f64::from(width) + f64::from(height)) * 0.5);
        (0..4).all(|edge| {
            others.min_edges[edge] - edges[edge] <= tolerance
                && edges[edge] - others.max_edges[edge] <= tolerance
        })
    }

    /// Returns whether a cluster within `others` can be weaker than this one and nested in it.
    fn may_suppress(&self, others: &Bounds, eps: f64) -> bool {
        let edges = self.edges();
        (self.neighbor_count > others.min_neighbors.max(3) || others.min_neighbors < 3)
            && (0..2).all(|axis| {
                let margin = (f64::from(self.xywh[axis + 2]) * eps).round_ties_even();
                others.max_edges[axis] >= edges[axis] - margin
                    && others.min_edges[axis + 2] <= edges[axis + 2] + margin
            })
    }
}

/// Returns the mean of each cluster of more than `min_neighbors` linked `boxes`, except those
/// nested in a stronger cluster. `eps` is the tolerance of the edges, as a fraction of the size. If
/// `min_neighbors <= 0`, returns `boxes` unchanged.
pub fn group_rectangles(
    boxes: Vec<OpenCvDetection>,
    min_neighbors: i32,
    eps: f64,
    executor: &Executor,
) -> Result<Vec<OpenCvDetection>> {
    if min_neighbors <= 0 {
        return Ok(boxes);
    }
    let mut clusters = find_clusters(&boxes, eps, executor)?;
    clusters.retain(|cluster| cluster.neighbor_count > min_neighbors);
    remove_nested_clusters(clusters, eps, executor)
}

/// Returns the mean of each connected component of `boxes`, in the order of their first members.
fn find_clusters(
    boxes: &[OpenCvDetection],
    eps: f64,
    executor: &Executor,
) -> Result<Vec<OpenCvDetection>> {
    let (mut unassigned, mut is_visited) = (BoxIndex::new(boxes), vec![false; boxes.len()]);
    let (mut clusters, mut members, mut pending) = (Vec::new(), Vec::new(), Vec::new());
    for first in 0..boxes.len() {
        pending.push(first);
        while let Some(index) = pending.pop() {
            if std::mem::replace(&mut is_visited[index], true) {
                continue;
            }
            if index % QUERIES_PER_INTERRUPT_CHECK == 0 {
                executor.check_interrupt()?;
            }
            let member = boxes[index];
            unassigned.extract_matches(&|others| member.may_link(others, eps), None, &mut pending);
            members.push(member);
        }
        if !members.is_empty() {
            clusters.push(compute_mean(&members));
            members.clear();
        }
    }
    Ok(clusters)
}

/// Returns the mean box of `members`, with their count and their maximum `last_sum`.
fn compute_mean(members: &[OpenCvDetection]) -> OpenCvDetection {
    // OpenCV multiplies by the reciprocal, which rounds differently from a division.
    let reciprocal = 1.0 / members.len() as f32;
    OpenCvDetection {
        xywh: std::array::from_fn(|field| {
            let total: i64 = members.iter().map(|member| i64::from(member.xywh[field])).sum();
            (total as f32 * reciprocal).round_ties_even() as i32
        }),
        neighbor_count: members.len() as i32,
        last_sum: members.iter().map(|member| member.last_sum).fold(f64::NEG_INFINITY, f64::max),
    }
}

/// Returns the `clusters` not nested in a stronger one. As in OpenCV, a removed one still
/// suppresses.
fn remove_nested_clusters(
    clusters: Vec<OpenCvDetection>,
    eps: f64,
    executor: &Executor,
) -> Result<Vec<OpenCvDetection>> {
    let (mut remaining, mut nested) = (BoxIndex::new(&clusters), Vec::new());
    for (index, outer) in clusters.iter().enumerate() {
        if index % QUERIES_PER_INTERRUPT_CHECK == 0 {
            executor.check_interrupt()?;
        }
        let may_suppress = |others: &Bounds| outer.may_suppress(others, eps);
        remaining.extract_matches(&may_suppress, Some(index), &mut nested);
    }
    nested.sort_unstable();
    let indexed = clusters.into_iter().enumerate();
    Ok(indexed
        .filter_map(|(index, cluster)| nested.binary_search(&index).is_err().then_some(cluster))
        .collect())
}

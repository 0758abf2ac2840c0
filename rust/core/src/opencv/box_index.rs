//! A k-d tree of boxes, from which each query removes its matches.

use super::OpenCvDetection;

const LEAF_SIZE: usize = 8;

/// The coordinate ranges of a set of boxes. For a single box, they equal its own values.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// The ranges of the left, top, right and bottom edges.
    pub min_edges: [f64; 4],
    pub max_edges: [f64; 4],
    /// The maximum width and height.
    pub max_size: [i32; 2],
    pub min_neighbors: i32,
}

impl Bounds {
    fn from_box(detection: &OpenCvDetection) -> Self {
        let (edges, [_, _, width, height]) = (detection.edges(), detection.xywh);
        Self {
            min_edges: edges,
            max_edges: edges,
            max_size: [width, height],
            min_neighbors: detection.neighbor_count,
        }
    }

    fn merge(self, other: Self) -> Self {
        use std::array::from_fn;
        Self {
            min_edges: from_fn(|edge| self.min_edges[edge].min(other.min_edges[edge])),
            max_edges: from_fn(|edge| self.max_edges[edge].max(other.max_edges[edge])),
            max_size: from_fn(|axis| self.max_size[axis].max(other.max_size[axis])),
            min_neighbors: self.min_neighbors.min(other.min_neighbors),
        }
    }
}

/// A box and its index in the input.
type Entry = (OpenCvDetection, usize);

fn compute_bounds(entries: &[Entry]) -> Option<Bounds> {
    entries.iter().map(|(detection, _)| Bounds::from_box(detection)).reduce(Bounds::merge)
}

enum Node {
    Leaf(Vec<Entry>),
    Branch(Box<[BoxIndex; 2]>),
}

pub(super) struct BoxIndex {
    /// The bounds of the remaining boxes, or `None` if there are none.
    bounds: Option<Bounds>,
    node: Node,
}

impl BoxIndex {
    pub fn new(boxes: &[OpenCvDetection]) -> Self {
        Self::from_entries(&mut boxes.iter().copied().zip(0..).collect::<Vec<_>>())
    }

    /// Builds the tree of `entries`, splitting at the median of the edge with the widest range.
    fn from_entries(entries: &mut [Entry]) -> Self {
        let bounds = compute_bounds(entries);
        let node = match bounds {
            Some(Bounds { min_edges, max_edges, .. }) if entries.len() > LEAF_SIZE => {
                let edge = (0..4).max_by_key(|&edge| (max_edges[edge] - min_edges[edge]) as i64);
                let (edge, median) = (edge.unwrap_or_default(), entries.len() / 2);
                entries.select_nth_unstable_by_key(median, |(detection, _)| {
                    detection.edges()[edge] as i64
                });
                let halves: [_; 2] = entries.split_at_mut(median).into();
                Node::Branch(Box::new(halves.map(Self::from_entries)))
            }
            _ => Node::Leaf(entries.to_vec()),
        };
        Self { bounds, node }
    }

    /// Removes the boxes that `may_match` accepts, except the one at `excluded_index`, and appends
    /// their indices to `matches`. `may_match` must accept any set that holds a box that it accepts.
    pub fn extract_matches(
        &mut self,
        may_match: &impl Fn(&Bounds) -> bool,
        excluded_index: Option<usize>,
        matches: &mut Vec<usize>,
    ) {
        if !self.bounds.as_ref().is_some_and(may_match) {
            return;
        }
        let previous_count = matches.len();
        match &mut self.node {
            Node::Leaf(entries) => {
                let extracted = entries.extract_if(.., |(detection, index)| {
                    Some(*index) != excluded_index && may_match(&Bounds::from_box(detection))
                });
                matches.extend(extracted.map(|(_, index)| index));
            }
            Node::Branch(children) => {
                for child in children.iter_mut() {
                    child.extract_matches(may_match, excluded_index, matches);
                }
            }
        }
        // Tight bounds keep later queries out of a dense cluster that is already extracted.
        if matches.len() > previous_count {
            self.bounds = match &self.node {
                Node::Leaf(entries) => compute_bounds(entries),
                Node::Branch(children) => {
                    children.iter().filter_map(|child| child.bounds).reduce(Bounds::merge)
                }
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn extract_matches_tests_few_bounds_per_query() {
        // Scattered boxes, one row, one dense cluster, and identical boxes.
        for (column_count, spacing) in [(200, 100), (40_000, 100), (200, 1), (1, 0)] {
            let boxes: Vec<_> = (0..40_000)
                .map(|index| [index % column_count, index / column_count].map(|n| n * spacing))
                .map(|[x, y]| OpenCvDetection {
                    xywh: [x, y, 200, 200],
                    neighbor_count: 1,
                    last_sum: 0.0,
                })
                .collect();
            let (mut index, mut matches) = (BoxIndex::new(&boxes), Vec::new());
            let test_count = Cell::new(0);
            for detection in &boxes {
                let may_match = |bounds: &Bounds| {
                    test_count.update(|count| count + 1);
                    detection.may_link(bounds, 0.2)
                };
                index.extract_matches(&may_match, None, &mut matches);
            }
            assert_eq!(matches.len(), boxes.len());
            assert!(test_count.get() < 100 * boxes.len(), "{} tests", test_count.get());
        }
    }
}

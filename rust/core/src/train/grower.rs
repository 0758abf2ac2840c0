//! Greedy growth of one tree, for every source of splits.

use std::collections::BinaryHeap;
use std::ops::Range;

/// A leaf of the growing tree.
pub(super) struct Leaf<'a> {
    /// Split number `i` keeps its leaf's index for the low branch, and adds leaf `i + 1`.
    pub index: usize,
    pub depth: u32,
    pub rows: &'a [u32],
}

/// The size at which a tree is finished.
#[derive(Clone, Copy)]
pub(super) struct TreeLimits {
    pub max_leaf_count: usize,
    pub max_depth: u32,
}

/// A method of choosing a leaf's split.
pub(super) trait SplitSearch {
    type Split: Copy;

    /// Prepares the search of `root`, the only leaf of a new tree.
    fn start_tree(&mut self, _root: &Leaf) {}

    /// Prepares the search of the two leaves that `split` has created.
    fn split_leaf(&mut self, _split: Self::Split, _low: &Leaf, _high: &Leaf) {}

    /// Returns the split of `leaf` and its positive priority, or `None` if it stays a leaf.
    fn find_split(&mut self, leaf: &Leaf) -> Option<(Self::Split, f32)>;

    /// Returns a function that tells whether a row takes the high branch of `split`.
    fn create_row_test(&self, split: Self::Split) -> impl Fn(u32) -> bool;
}

/// Returns the splits of a tree on `row_count` rows, each with the index of the leaf that it
/// divides. The leaf with the highest priority is split first.
#[inline(always)]
pub(super) fn grow_tree<Search: SplitSearch>(
    search: &mut Search,
    row_count: usize,
    TreeLimits { max_leaf_count, max_depth }: TreeLimits,
) -> Vec<(usize, Search::Split)> {
    let mut rows: Vec<u32> = (0..row_count as u32).collect();
    let mut scratch = vec![0; row_count];
    search.start_tree(&Leaf { index: 0, depth: 0, rows: &rows });

    // The rows and the depth of each leaf.
    let mut leaves: Vec<(Range<usize>, u32)> = Vec::with_capacity(max_leaf_count);
    leaves.push((0..row_count, 0));
    let mut candidates = Vec::with_capacity(2 * max_leaf_count);
    let mut queue = BinaryHeap::with_capacity(max_leaf_count);
    let mut splits = Vec::with_capacity(max_leaf_count);
    let mut new_leaves = &[0][..];
    let mut children;
    loop {
        for &index in new_leaves {
            let (range, depth) = leaves[index].clone();
            let leaf = Leaf { index, depth, rows: &rows[range] };
            if let Some((split, priority)) = search.find_split(&leaf) {
                // Positive floats have the order of their bits.
                queue.push(u64::from(priority.to_bits()) << 32 | candidates.len() as u64);
                candidates.push((index, split));
            }
        }
        let Some(key) = queue.pop() else { return splits };
        let (index, split) = candidates[key as u32 as usize];
        splits.push((index, split));
        if splits.len() + 1 >= max_leaf_count {
            return splits;
        }
        let (Range { start, end }, depth) = (leaves[index].0.clone(), leaves[index].1 + 1);
        children = [index, leaves.len()];
        // Leaves at the maximum depth are not searched, and so need no rows.
        let mut middle = start;
        new_leaves = &[];
        if depth < max_depth {
            let is_high = search.create_row_test(split);
            middle += partition_rows(is_high, &mut rows[start..end], &mut scratch);
            let low = Leaf { index, depth, rows: &rows[start..middle] };
            let high = Leaf { index: leaves.len(), depth, rows: &rows[middle..end] };
            search.split_leaf(split, &low, &high);
            new_leaves = &children;
        }
        leaves[index] = (start..middle, depth);
        leaves.push((middle..end, depth));
    }
}

/// Moves the `rows` that fail `is_high` to the front, in order, and counts them.
#[inline(never)]
fn partition_rows(is_high: impl Fn(u32) -> bool, rows: &mut [u32], scratch: &mut [u32]) -> usize {
    let mut low_count = 0;
    for index in 0..rows.len() {
        let row = rows[index];
        (rows[low_count], scratch[index - low_count]) = (row, row);
        low_count += usize::from(!is_high(row));
    }
    let high_rows = &mut rows[low_count..];
    high_rows.copy_from_slice(&scratch[..high_rows.len()]);
    low_count
}

//! Scoring of a single row, by following its path through each tree.

use std::hint::select_unpredictable;

use super::tree::LeafSplit;

/// The levels that a row descends between two removals of the trees in which it has reached a leaf.
const LEVELS_PER_COMPACTION: usize = 3;

/// The fields of a node, from its lowest bit: the least key of the high branch; the distances to
/// the high child and to the low child, which are zero for a leaf; whether the split is a set; and
/// the index of its key.
const HIGH_OFFSET_SHIFT: u32 = 8;
const LOW_OFFSET_SHIFT: u32 = 16;
const IS_SET_SHIFT: u32 = 17;
const KEY_INDEX_SHIFT: u32 = 18;

/// Trees as nodes of four bytes in preorder. Cache misses bound the time of a row, and this form
/// puts a path on few cache lines.
#[derive(Default)]
pub(super) struct PathForest {
    roots: Vec<u32>,
    nodes: Vec<u32>,
    /// For each node, the high bins if it is a set, and the values of its children that are leaves.
    sets: Vec<u64>,
    child_values: Vec<[f64; 2]>,
}

impl PathForest {
    /// Each column has two keys.
    pub const MAX_COLUMN_COUNT: usize = 1 << (u32::BITS - KEY_INDEX_SHIFT - 1);

    /// Appends a tree with at least one split.
    pub fn push_tree(&mut self, splits: &[LeafSplit], leaves: &[f64]) {
        self.roots.push(self.nodes.len() as u32);
        // In reverse order, the last split seen of a leaf is the next one that divides it.
        let mut next_split_by_leaf = vec![None; leaves.len()];
        let mut children = vec![[None; 2]; splits.len()];
        for (index, split) in splits.iter().enumerate().rev() {
            let low_child = next_split_by_leaf[usize::from(split.leaf)].replace(index);
            children[index] = [low_child, next_split_by_leaf[index + 1]];
        }
        // Each pending split, with its parent's position if it is a high child.
        let mut stack = vec![(0, None::<usize>)];
        while let Some((index, parent)) = stack.pop() {
            let (LeafSplit { leaf, rule }, [low, high]) = (splits[index], children[index]);
            let (position, is_set) = (self.nodes.len(), rule.high_bins != 0);
            if let Some(parent) = parent {
                self.nodes[parent] |= ((position - parent) as u32) << HIGH_OFFSET_SHIFT;
            }
            let key_index = 2 * rule.column + u32::from(rule.missing_high && !is_set);
            self.nodes.push(
                u32::from(rule.first_high_bin - u8::from(rule.missing_high))
                    | u32::from(low.is_some()) << LOW_OFFSET_SHIFT
                    | u32::from(is_set) << IS_SET_SHIFT
                    | key_index << KEY_INDEX_SHIFT,
            );
            self.sets.push(rule.high_bins);
            self.child_values.push([leaves[usize::from(leaf)], leaves[index + 1]]);
            stack.extend(high.map(|child| (child, Some(position))));
            stack.extend(low.map(|child| (child, None)));
        }
    }

    /// Returns the sum of the leaves of the row with `bins`, one per column. All trees descend one
    /// level at a time, so their loads overlap and no branch depends on the row.
    pub fn score_row(&self, bins: impl Iterator<Item = u8>) -> f64 {
        // As in `BinRule::is_high`, the second key wraps the missing bin around to the top.
        let keys: Vec<[u8; 2]> = bins.map(|bin| [bin, bin.wrapping_sub(1)]).collect();
        let (nodes, sets, keys) = (&self.nodes[..], &self.sets[..], keys.as_flattened());
        // Returns the branch that the row takes at node `index`, and the distance to that child.
        let descend = |index: u32| {
            let node = nodes[index as usize];
            let key = keys[(node >> KEY_INDEX_SHIFT) as usize];
            let is_high = if node & 1 << IS_SET_SHIFT == 0 {
                key >= node as u8
            } else {
                sets[index as usize].wrapping_shr(key.into()) & 1 != 0
            };
            let offsets = (node >> HIGH_OFFSET_SHIFT & 0xff, node >> LOW_OFFSET_SHIFT & 1);
            (u32::from(is_high), select_unpredictable(is_high, offsets.0, offsets.1))
        };
        let mut active: Vec<(u32, u32)> = self.roots.iter().copied().zip(0..).collect();
        let mut last_steps = vec![0; active.len()];
        while !active.is_empty() {
            for _ in 0..LEVELS_PER_COMPACTION {
                for (index, _) in &mut active {
                    *index += descend(*index).1;
                }
            }
            let mut active_count = 0;
            for position in 0..active.len() {
                let (index, tree) = active[position];
                let (branch, offset) = descend(index);
                last_steps[tree as usize] = 2 * index + branch;
                active[active_count] = (index + offset, tree);
                active_count += usize::from(offset != 0);
            }
            active.truncate(active_count);
        }
        let values = self.child_values.as_flattened();
        last_steps.iter().fold(0.0, |sum, &step| sum + values[step as usize])
    }
}

//! Complete trees, whose splits come from a stump search under the weights of each node. The
//! scanner runs only this shape.

use super::grower::{Leaf, SplitSearch, TreeLimits, grow_tree};
use crate::model::MAX_TREE_DEPTH;

/// Samples on which a stump can be searched, such as windows or the rows of a table.
pub trait StumpSource {
    type Stump: Clone;
    type Error;

    /// Returns the best stump for a node at `depth` under the signed sample `weights`, if any.
    fn find_stump(
        &mut self,
        weights: Vec<f64>,
        depth: u32,
    ) -> Result<Option<Self::Stump>, Self::Error>;

    /// Returns whether each sample takes the high branch of `stump`.
    fn compute_branches(&mut self, stump: &Self::Stump) -> Result<Vec<bool>, Self::Error>;
}

/// A tree in which split `i` has the children `2i + 1` (low branch) and `2i + 2` (high branch).
pub struct CompleteTree<Stump> {
    /// Empty if the root has no stump.
    pub stumps: Vec<Stump>,
    /// The leaf that each sample reaches; low branches come first.
    pub leaf_indices: Vec<u8>,
}

/// Returns the tree of `depth`, from 1 to [`MAX_TREE_DEPTH`], for the signed sample `weights`.
pub fn grow_complete_tree<Source: StumpSource>(
    source: &mut Source,
    weights: &[f64],
    depth: u32,
) -> Result<CompleteTree<Source::Stump>, Source::Error> {
    let max_depth = depth.clamp(1, MAX_TREE_DEPTH);
    let tree = CompleteTree { stumps: vec![], leaf_indices: vec![0; weights.len()] };
    let mut search = LevelOrderSearch { source, weights, tree, error: None };
    grow_tree(&mut search, weights.len(), TreeLimits { max_leaf_count: 1 << max_depth, max_depth });
    search.error.map_or(Ok(search.tree), Err)
}

/// Every split that it finds is applied, so it records them in `tree` at once.
struct LevelOrderSearch<'a, Source: StumpSource> {
    source: &'a mut Source,
    weights: &'a [f64],
    tree: CompleteTree<Source::Stump>,
    /// The first error, which ends the search.
    error: Option<Source::Error>,
}

impl<Source: StumpSource> LevelOrderSearch<'_, Source> {
    /// Adds the stump of `leaf` to the tree, and returns whether there is one.
    fn add_stump(&mut self, leaf: &Leaf) -> Result<bool, Source::Error> {
        let CompleteTree { stumps, leaf_indices } = &mut self.tree;
        let rows = || leaf.rows.iter().map(|&row| row as usize);
        let mut weights = vec![0.0; self.weights.len()];
        rows().for_each(|row| weights[row] = self.weights[row]);
        // A node that cannot be split repeats its parent's split, to keep the tree complete.
        let get_parent = || stumps.get(stumps.len().checked_sub(1)? / 2).cloned();
        let Some(stump) = self.source.find_stump(weights, leaf.depth)?.or_else(get_parent) else {
            return Ok(false);
        };
        let is_high = self.source.compute_branches(&stump)?;
        rows().for_each(|row| leaf_indices[row] = 2 * leaf_indices[row] + u8::from(is_high[row]));
        stumps.push(stump);
        Ok(true)
    }
}

impl<Source: StumpSource> SplitSearch for LevelOrderSearch<'_, Source> {
    type Split = ();

    fn find_split(&mut self, leaf: &Leaf) -> Option<((), f32)> {
        if self.error.is_some() {
            return None;
        }
        let is_added = self.add_stump(leaf).map_err(|error| self.error = Some(error)).ok()?;
        // Earlier nodes come first, which is level order.
        is_added.then(|| ((), 1.0 / self.tree.stumps.len() as f32))
    }

    fn create_row_test(&self, (): ()) -> impl Fn(u32) -> bool {
        |row| self.tree.leaf_indices[row as usize] % 2 == 1
    }
}

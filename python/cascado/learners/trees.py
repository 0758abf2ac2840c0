"""Weak learners: complete binary trees of stumps. A single stump is a tree of depth 1."""

from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascado import _core
from cascado._checks import check_count
from cascado._types import Bools, Floats
from cascado.learners.protocols import Criterion, Source, Stump, StumpSearch

type Tree = tuple[Stump, ...]
"""Split `i` has the children `2i + 1` (low branch) and `2i + 2` (high branch)."""
type LeafIndices = NDArray[np.uint8]
"""The index of the leaf that each sample reaches; low branches come first."""

# Bounds the memory of one call of `Source.sides`.
_MAX_BATCH_VALUES = 1 << 22
_POOL_ROOT_COUNT = 8
_POOL_TREES_PER_ROOT = 128


class Voter(NamedTuple):
    """A tree with binary outputs: `votes_for` says which leaves vote for the positive class."""

    tree: Tree
    votes_for: tuple[bool, ...]

    @classmethod
    def from_weights(cls, tree: Tree, leaf_indices: LeafIndices, weights: Floats) -> Voter:
        """Return `tree` with the votes that maximize its edge under the signed sample `weights`."""
        rows = np.flatnonzero(weights != 0)
        leaf_weights = np.bincount(leaf_indices.take(rows), weights.take(rows), len(tree) + 1)
        return cls(tree, select_leaf_votes(leaf_weights))

    def get_votes(self, leaf_indices: LeafIndices) -> Bools:
        """Return the vote on each sample, given the index of its leaf."""
        # `take` would first convert every index to 64 bits.
        table = bytes(self.votes_for).ljust(256, b"\0")
        return np.frombuffer(bytearray(leaf_indices).translate(table), bool)


def select_leaf_votes(leaf_weights: NDArray[Any]) -> tuple[bool, ...]:
    """Return the vote of each leaf that maximizes the edge, given the signed `leaf_weights`.

    The two leaves of a stump always get opposite votes.
    """
    if len(leaf_weights) == 2:
        return bool(leaf_weights[0] > leaf_weights[1]), bool(leaf_weights[0] <= leaf_weights[1])
    return tuple((leaf_weights > 0).tolist())


def check_depth(depth: int) -> None:
    """Raise `ValueError` unless `depth` is an integer from 1 to `MAX_TREE_DEPTH`."""
    check_count("max_depth", depth)
    if depth > _core.MAX_TREE_DEPTH:
        raise ValueError(f"max_depth is {depth}; expected at most {_core.MAX_TREE_DEPTH}")


def grow_tree(
    source: StumpSearch,
    weights: Floats,
    depth: int,
    criterion: Criterion = "edge",
    avoid: Sequence[Tree] = (),
) -> tuple[Tree, LeafIndices] | None:
    """Return a tree of `depth` for the signed sample `weights`, and each sample's leaf index.

    The result is `None` if `source` has no tree outside `avoid`.
    """
    roots = [tree[0] for tree in avoid]
    # A deep tree may share its root with one in `avoid`, as long as the two trees differ.
    for excluded_roots in [roots] if depth == 1 else [[], roots]:
        grown = _grow_greedily(source, weights, depth, criterion, excluded_roots)
        if grown is None or grown[0] not in avoid:
            return grown
    return None


def _grow_greedily(
    source: StumpSearch,
    weights: Floats,
    depth: int,
    criterion: Criterion,
    excluded_roots: list[Stump],
) -> tuple[Tree, LeafIndices] | None:
    """Grow a tree level by level; return `None` if there is no root outside `excluded_roots`."""
    # The edge suits only the last level: it ignores the splits that a split makes possible.
    criteria: list[Criterion] = ["purity" if criterion == "edge" else criterion] * (depth - 1)
    criteria.append(criterion)

    def find_stump(node_weights: Floats, level: int) -> Stump | None:
        return source.best_stump(node_weights, criteria[level], () if level else excluded_roots)

    def compute_branches(stump: Stump) -> Bools:
        branches = source.sides([stump])[0]
        return np.asarray(branches, dtype=bool)

    if depth == 1:
        # A stump needs no partition of the samples, which would slow a round on a long table.
        stump = find_stump(weights, 0)
        return stump and ((stump,), compute_branches(stump).view(np.uint8))
    stumps, leaf_indices = _core.grow_complete_tree(weights, depth, find_stump, compute_branches)
    return (tuple(stumps), leaf_indices) if stumps else None


def compute_leaf_indices(source: StumpSearch, trees: Sequence[Tree]) -> Iterator[LeafIndices]:
    """Yield, for each of `trees`, the index of the leaf that each sample of `source` reaches."""
    for split_count, same_depth_trees in groupby(trees, len):
        batch_size = max(1, _MAX_BATCH_VALUES // max(1, len(source.positive) * split_count))
        for batch in batched(same_depth_trees, batch_size, strict=False):
            branches = source.sides([stump for tree in batch for stump in tree]).view(np.uint8)
            for tree_branches in branches.reshape(len(batch), split_count, branches.shape[1]):
                yield _traverse_subtree(tree_branches, 0, (split_count + 1) // 2)


def _traverse_subtree(branches: NDArray[np.uint8], node: int, branch_size: int) -> LeafIndices:
    """Return each sample's leaf index below `node`, which has `branch_size` leaves per branch.

    `branches` is (splits, samples), and 1 where a sample takes a split's high branch.
    """
    is_high: LeafIndices = branches[node]
    if branch_size == 1:
        return is_high
    low, high = (_traverse_subtree(branches, 2 * node + i, branch_size // 2) for i in (1, 2))
    return low + is_high * (high + branch_size - low)


def compute_votes(source: StumpSearch, voters: Sequence[Voter]) -> Iterator[Bools]:
    """Yield, for each of `voters`, its votes on the samples of `source`."""
    leaf_indices = compute_leaf_indices(source, [voter.tree for voter in voters])
    return map(Voter.get_votes, voters, leaf_indices, strict=True)


def pack_votes(source: StumpSearch, voters: Sequence[Voter]) -> _core.VoteMatrix:
    """Return the votes of `voters` on the samples of `source`, as a bit matrix."""
    packed = _core.VoteMatrix(len(source.positive))
    for votes in compute_votes(source, voters):
        packed.push_row(votes)
    return packed


def build_pool(source: Source, weights: Floats, depth: int) -> tuple[list[Voter], _core.VoteMatrix]:
    """Return candidate trees of `depth` for the signed sample `weights`, and their votes.

    At depth 1 there is one stump per feature. Deeper trees share a few sets of upper levels with
    distinct roots; below those, the n-th tree takes the n-th best stump for each node.
    """
    if depth == 1:
        pool = source.pool(weights)
        pairs = zip(pool.stumps, pool.votes_high, strict=True)
        return [Voter((stump,), (not high, high)) for stump, high in pairs], pool.votes
    roots: list[Stump] = []
    trees: list[Tree] = []
    for _ in range(_POOL_ROOT_COUNT):
        if (grown := _grow_greedily(source, weights, depth - 1, "purity", roots)) is None:
            break
        upper, leaf_indices = grown
        roots.append(upper[0])
        node_weights = (weights * (leaf_indices == node) for node in range(len(upper) + 1))
        rankings = [_rank_stumps(source, masked) or [upper[0]] for masked in node_weights]
        ranks = range(min(max(map(len, rankings)), _POOL_TREES_PER_ROOT))
        trees += [(*upper, *(stumps[rank % len(stumps)] for stumps in rankings)) for rank in ranks]
    grown_trees = zip(trees, compute_leaf_indices(source, trees), strict=True)
    voters = [Voter.from_weights(tree, indices, weights) for tree, indices in grown_trees]
    return voters, pack_votes(source, voters)


def _rank_stumps(source: Source, weights: Floats) -> list[Stump]:
    """Return the stumps of the source's pool in descending order of their edge under `weights`."""
    pool = source.pool(weights)
    edges = pool.votes.compute_edges(weights, 0, source.threads)
    return [pool.stumps[index] for index in np.argsort(-edges, kind="stable")]

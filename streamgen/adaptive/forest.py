"""An online random forest over the reservoir, used as an approximate nearest-neighbor index."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from ..jit import ZERO, FloatArray, IntArray, Signed, kernel
from .reservoir import SLOT_COUNT, Int16Array, Reservoir, are_rows_equal, count_rows
from .rng import RandomState, draw_integer
from .splitter import Split, SplitSample, find_best_split

TREE_COUNT = 16
#: A leaf is split when it has more rows than this.
MAX_LEAF_SIZE = 15
#: Per tree: enough for a full reservoir in leaves of four rows. A full tree takes no more splits.
MAX_NODE_COUNT = 4096

# A row goes to `left_child`, or to `left_child` + 1 if low < row[feature] ≤ high.
# In a leaf that interval is empty, and `left_child` is the leaf's own index.
_NODE_DTYPE = np.dtype(
    (np.record, [("low", "f8"), ("high", "f8"), ("feature", "u4"), ("left_child", "u4")])
)


class Forest(NamedTuple):
    """Trees whose nodes are numbered in order of creation.

    A node keeps its `leaf_slots` when it is split. Ignoring the nodes from some index on therefore
    gives the tree as it was at an earlier time.
    """

    nodes: NDArray[Any]  # [tree, node] of `_NODE_DTYPE`
    leaf_slots: Int16Array  # [tree, node, MAX_LEAF_SIZE + 1]: its rows' slots, then their count
    leaf_counts: NDArray[np.int32]  # [tree, node]: its rows, of which `leaf_slots` may be a sample
    leaf_indices: Int16Array  # [slot, tree]: the leaf that the row was last assigned to
    node_counts: IntArray  # [tree]: the nodes in use
    gains: FloatArray  # [tree, feature]: the Gini importance, as of the tree's last regrowth

    @classmethod
    def create_empty(cls, feature_count: int) -> Self:
        return cls(
            nodes=np.zeros((TREE_COUNT, MAX_NODE_COUNT), _NODE_DTYPE),
            leaf_slots=np.zeros((TREE_COUNT, MAX_NODE_COUNT, MAX_LEAF_SIZE + 1), np.int16),
            leaf_counts=np.zeros((TREE_COUNT, MAX_NODE_COUNT), np.int32),
            leaf_indices=np.zeros((SLOT_COUNT, TREE_COUNT), np.int16),
            node_counts=np.ones(TREE_COUNT, np.int64),
            gains=np.zeros((TREE_COUNT, feature_count)),
        )


class TreeWorkspace(NamedTuple):
    """Buffers for growing a tree or a subtree."""

    slots: Int16Array  # the rows, ordered so that each node's are contiguous
    partition_buffer: Int16Array
    node_ranges: Int16Array  # [node, 2]: the start and stop of its rows in `slots`
    sample: SplitSample

    @classmethod
    def create_empty(cls, class_count: int, row_count: int) -> Self:
        return cls(
            slots=np.zeros(row_count + 1, np.int16),
            partition_buffer=np.zeros(row_count + 1, np.int16),
            node_ranges=np.zeros((MAX_NODE_COUNT, 2), np.int16),
            sample=SplitSample.create_empty(class_count),
        )


@kernel
def find_leaves(forest: Forest, row: FloatArray, node_counts: IntArray, leaves: IntArray) -> None:
    """Set `leaves` to the leaf of `row` in each tree, using only its first `node_counts` nodes.

    The trees descend in lockstep, so that the processor can overlap their memory loads.
    """
    # The indices of the trees that are still descending, packed in four bits each.
    active_trees, active_count = uint64(0xFEDCBA9876543210), uint64(TREE_COUNT)
    leaves.fill(0)
    while active_count and len(row):
        next_trees, next_count = uint64(0), uint64(0)
        for _ in range(active_count):
            tree, active_trees = active_trees & uint64(15), active_trees >> uint64(4)
            node_index = leaves[tree]
            node = forest.nodes[tree, uint64(node_index)]
            value = row[node.feature]
            child = np.int64(node.left_child) + ((node.low < value) & (value <= node.high))
            child = child if child < node_counts[tree] else node_index
            leaves[tree] = child
            next_trees = next_trees << uint64(4) | tree if child != node_index else next_trees
            next_count += uint64(child != node_index)
        active_trees, active_count = next_trees, next_count


@kernel
def remove_row(forest: Forest, slot: int) -> None:
    """Remove the row in `slot` from its leaf in each tree."""
    for tree in range(uint64(TREE_COUNT)):
        leaf = uint64(forest.leaf_indices[slot, tree])
        leaf_slots = forest.leaf_slots[tree, leaf]
        forest.leaf_counts[tree, leaf] -= 1
        for i in range(uint64(leaf_slots[MAX_LEAF_SIZE])):
            if leaf_slots[i] == slot:
                leaf_slots[MAX_LEAF_SIZE] -= 1
                leaf_slots[i] = leaf_slots[uint64(leaf_slots[MAX_LEAF_SIZE])]
                break


@kernel
def insert_row(
    forest: Forest,
    reservoir: Reservoir,
    leaves: IntArray,
    slot: int,
    is_categorical: IntArray,
    workspace: TreeWorkspace,
    random_state: RandomState,
) -> None:
    """Add the row in `slot` to its `leaves`, and split those that overflow."""
    row = reservoir.rows[slot]
    for tree in range(TREE_COUNT):
        leaf = forest.leaf_indices[slot, tree] = leaves[tree]
        leaf_slots, row_count = forest.leaf_slots[tree, leaf], forest.leaf_counts[tree, leaf] + 1
        forest.leaf_counts[tree, leaf], index = row_count, Signed(leaf_slots[MAX_LEAF_SIZE])
        if (
            row_count > MAX_LEAF_SIZE + 1
            and index
            and are_rows_equal(row, reservoir.rows[leaf_slots[0]])
        ):
            # Equal rows cannot be split, so the leaf keeps a sample (Vitter's algorithm R).
            random_index = draw_integer(random_state, row_count)
            if random_index >= MAX_LEAF_SIZE:
                continue
            index = index if index < MAX_LEAF_SIZE else random_index
        if index < MAX_LEAF_SIZE:
            leaf_slots[index] = slot
            leaf_slots[MAX_LEAF_SIZE] = max(leaf_slots[MAX_LEAF_SIZE], index + 1)
        else:
            workspace.slots[0] = slot
            for i in range(MAX_LEAF_SIZE):
                workspace.slots[i + 1] = leaf_slots[i]
            split_size = MAX_LEAF_SIZE + 1
            _grow_subtree(
                forest, reservoir, tree, leaf, split_size, is_categorical, workspace, random_state
            )


@kernel
def regrow_tree(
    forest: Forest,
    reservoir: Reservoir,
    tree: int,
    is_categorical: IntArray,
    workspace: TreeWorkspace,
    random_state: RandomState,
) -> None:
    """Replace `tree` with one grown from the root on all rows of the reservoir."""
    slots, row_count = workspace.slots, count_rows(reservoir)
    for slot in range(row_count):  # Fisher-Yates shuffle
        index = draw_integer(random_state, slot + 1)
        slots[slot] = slots[index]
        slots[index] = slot
    forest.leaf_slots[tree, : forest.node_counts[tree]].fill(0)
    forest.node_counts[tree] = 1
    forest.gains[tree].fill(0.0)
    _grow_subtree(forest, reservoir, tree, ZERO, row_count, is_categorical, workspace, random_state)


@kernel
def _grow_subtree(
    forest: Forest,
    reservoir: Reservoir,
    tree: int,
    root: int,
    row_count: int,
    is_categorical: IntArray,
    workspace: TreeWorkspace,
    random_state: RandomState,
) -> None:
    """Split the first `row_count` of `workspace.slots` into leaves under `root`, breadth first."""
    slots, node_ranges = workspace.slots, workspace.node_ranges
    node_ranges[root, 0], node_ranges[root, 1] = 0, row_count
    node_index, next_index = root, forest.node_counts[tree]
    while node_index < forest.node_counts[tree]:
        node = forest.nodes[tree, node_index]
        start, stop = node_ranges[node_index, 0], node_ranges[node_index, 1]
        split, left_child = Split(0, 0.0, 0.0, -1.0), forest.node_counts[tree]
        has_capacity = left_child + 2 <= MAX_NODE_COUNT
        if stop - start > MAX_LEAF_SIZE and has_capacity and len(is_categorical):
            split = find_best_split(
                reservoir, slots[start:stop], is_categorical, workspace.sample, random_state
            )
        if split.gain >= 0:
            node.feature, node.low, node.high = split.feature, split.low, split.high
            node.left_child = left_child
            middle = start + _partition_slots(
                reservoir, slots[start:stop], split, workspace.partition_buffer
            )
            node_ranges[left_child, 0], node_ranges[left_child, 1] = start, middle
            node_ranges[left_child + 1, 0], node_ranges[left_child + 1, 1] = middle, stop
            forest.node_counts[tree] += 2
            if root == 0:
                forest.gains[tree, split.feature] += split.gain * (stop - start) / row_count
        else:  # a leaf; if it has too many rows and no split, it lists a subset
            node.feature, node.low, node.high, node.left_child = 0, 0.0, 0.0, node_index
            leaf_slots = forest.leaf_slots[tree, node_index]
            leaf_slots[MAX_LEAF_SIZE] = min(stop - start, MAX_LEAF_SIZE)
            forest.leaf_counts[tree, node_index] = stop - start
            for i in range(leaf_slots[MAX_LEAF_SIZE]):
                leaf_slots[i] = slots[start + i]
            for i in range(start, stop):
                forest.leaf_indices[slots[i], tree] = node_index
        node_index, next_index = next_index, next_index + 1


@kernel
def _partition_slots(
    reservoir: Reservoir, slots: Int16Array, split: Split, buffer: Int16Array
) -> int:
    """Stably move the rows that go left to the front of `slots`, and return their count."""
    left_count = right_count = uint64(0)
    for i in range(uint64(len(slots))):
        slot = slots[i]
        value = reservoir.rows[uint64(slot), uint64(split.feature)]
        goes_right = uint64((split.low < value) & (value <= split.high))
        slots[left_count] = buffer[right_count] = slot
        right_count += goes_right
        left_count += uint64(1) - goes_right
    for i in range(right_count):
        slots[left_count + i] = buffer[i]
    return int(np.int64(left_count))

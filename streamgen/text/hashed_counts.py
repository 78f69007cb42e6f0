"""Token counts for two classes, keyed by a 32-bit hash, in bounded memory.

The table uses open addressing with linear probing, and is at most half full. No result depends on
which slot a token occupies.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..jit import kernel
from ..persistence.state import StateDict, restore_arrays

#: Token hashes. Zero marks an empty slot, so no token may hash to it.
type KeyArray = NDArray[np.uint32]
#: Records of `SLOT_DTYPE`.
type SlotArray = NDArray[Any]

SLOT_DTYPE = np.dtype(
    [
        ("key", "u4"),
        ("last_seen", "u4"),  # the caller's `timestamp` at the last increment, modulo 2³²
        ("negative_count", "f4"),
        ("positive_count", "f4"),
    ],
    align=True,
)

# Eviction scans the whole table, so it frees enough capacity for many messages.
_RETAINED_FRACTION = 0.75
# A kernel holds the GIL, so a whole table is processed in chunks of this length.
_CHUNK_SLOTS = 2**16


class HashedCountTable:
    """The counts of at most `max_tokens` tokens.

    Kernels operate on `slots`. A caller that inserts keys first calls `reserve_capacity`, and then
    adds the number of new keys to `size`.
    """

    def __init__(self, max_tokens: int) -> None:
        self.max_tokens = max_tokens
        self.slots: SlotArray = np.empty(0, SLOT_DTYPE)
        self.size = 0
        self._rebuild_table(self.slots, capacity=0)

    def reserve_capacity(self, new_key_count: int, timestamp: int) -> None:
        """Prepare for `new_key_count` new keys: grow or, at `max_tokens`, evict.

        Eviction removes the tokens with the lowest count / (1 + age) as of `timestamp`.
        """
        required_size = self.size + new_key_count
        if required_size > self.max_tokens and self.size > _RETAINED_FRACTION * self.max_tokens:
            entries = self._copy_entries()
            ages = np.uint32(timestamp % 2**32) - entries["last_seen"]
            priorities = (entries["negative_count"] + entries["positive_count"]) / (
                ages.astype(np.float32) + 1
            )
            eviction_count = self.size - int(_RETAINED_FRACTION * self.max_tokens)
            threshold = np.partition(priorities, eviction_count - 1)[eviction_count - 1]
            entries["key"][priorities <= threshold] = 0
            self._rebuild_table(entries, capacity=self.max_tokens)
        elif 2 * required_size > len(self.slots) and len(self.slots) < 2 * self.max_tokens:
            self._rebuild_table(self._copy_entries(), capacity=3 * required_size)

    def halve_counts(self) -> None:
        """Halve every count, which is exact in floating point."""
        self.slots["negative_count"] /= 2
        self.slots["positive_count"] /= 2

    def get_state(self) -> StateDict:
        """Return the entries as columns, sorted by key."""
        entries = self._copy_entries()
        order = np.argsort(entries["key"], kind="stable")  # fast, as the slots are nearly sorted
        return {key: column[order] for key, column in _get_stored_columns(entries).items()}

    def restore_state(self, state: StateDict) -> None:
        """Replace the entries with those that `get_state` returned."""
        entries = np.zeros(len(state["key"]), SLOT_DTYPE)
        restore_arrays(_get_stored_columns(entries), state)
        if len(entries) > self.max_tokens:
            raise ValueError(
                f"the saved table must have at most max_tokens={self.max_tokens} tokens; "
                f"got {len(entries)}"
            )
        self._rebuild_table(entries, capacity=len(entries) * 5 // 4)

    def _copy_entries(self) -> SlotArray:
        """Return a copy of the occupied slots."""
        entries = np.empty(self.size + 1, SLOT_DTYPE)  # `_gather_entries` writes one past the end
        entry_count = 0
        for start in range(0, len(self.slots), _CHUNK_SLOTS):
            chunk = self.slots[start : start + _CHUNK_SLOTS]
            entry_count += _gather_entries(chunk, entries[entry_count:])
        return entries[:-1]

    def _rebuild_table(self, entries: SlotArray, capacity: int) -> None:
        """Resize the table for `capacity` keys, and fill it with the `entries` that have a key."""
        slot_count = 2 * min(max(capacity, 1024), self.max_tokens)
        if slot_count == len(self.slots):
            self.slots.view(np.uint8).fill(0)
        else:
            self.slots = np.zeros(slot_count, SLOT_DTYPE)
        self.size = sum(
            _insert_entries(entries[start : start + _CHUNK_SLOTS], self.slots)
            for start in range(0, len(entries), _CHUNK_SLOTS)
        )


def _get_stored_columns(entries: SlotArray) -> StateDict:
    """Return views of the fields of `entries`, by their keys in a model file."""
    return {
        "key": entries["key"],
        "last_seen": entries["last_seen"],
        "ham": entries["negative_count"],
        "spam": entries["positive_count"],
    }


@kernel
def get_counts(slots: SlotArray, keys: KeyArray) -> NDArray[np.float32]:
    """Return the counts of `keys`: row 0 for the negative class, and row 1 for the positive."""
    # These loads are independent of each other, so the processor overlaps their cache misses.
    stored_keys = np.empty(len(keys), np.uint32)
    for index in range(len(keys)):
        stored_keys[index] = slots[_get_initial_slot(keys[index], len(slots))].key
    counts = np.empty((2, len(keys)), np.float32)
    for index in range(len(keys)):
        slot_index = _get_initial_slot(keys[index], len(slots))
        if is_collision(stored_keys[index], keys[index]):
            slot_index = find_slot(slots, keys[index])
        slot = slots[slot_index]
        counts[0, index], counts[1, index] = slot.negative_count, slot.positive_count
    return counts


@kernel
def add_counts(
    slots: SlotArray,
    keys: KeyArray,
    is_positive: bool,
    amount: float,
    timestamp: int,
    max_new_keys: int,
) -> int:
    """Add `amount` to one class's count of each key. A negative `amount` stops at zero.

    Return the number of new keys. Those beyond `max_new_keys` are skipped.
    """
    new_key_count = 0
    for key in keys:
        slot = slots[find_slot(slots, key)]
        if amount > 0:
            if new_key_count == max_new_keys and not slot.key:
                continue
            new_key_count += slot.key == 0
            slot.key, slot.last_seen = key, timestamp
        if is_positive:
            slot.positive_count = max(slot.positive_count + amount, 0.0)
        else:
            slot.negative_count = max(slot.negative_count + amount, 0.0)
    return new_key_count


@kernel
def find_slot(slots: SlotArray, key: np.uint32) -> int:
    """Return the index of the slot that holds `key`, or of the empty slot where it belongs."""
    slot_index = _get_initial_slot(key, len(slots))
    while is_collision(slots[slot_index].key, key):
        slot_index = slot_index + 1 if slot_index + 1 < len(slots) else 0
    return slot_index


@kernel
def _get_initial_slot(key: np.uint32, slot_count: int) -> int:
    return np.int64(np.uint64(key) * np.uint64(slot_count) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def is_collision(stored_key: np.uint32, key: np.uint32) -> bool:
    """Return whether `stored_key` is neither empty nor equal to `key`."""
    # One comparison, because two branches would be mispredicted half the time.
    return bool(np.uint64(stored_key) * np.uint64(stored_key ^ key) != 0)


@kernel
def _gather_entries(slots: SlotArray, entries: SlotArray) -> int:
    """Copy the occupied `slots` to `entries`, and return their number."""
    entry_count = 0
    for slot_index in range(len(slots)):
        entries[entry_count] = slots[slot_index]
        entry_count += slots[slot_index].key != 0
    return entry_count


@kernel
def _insert_entries(entries: SlotArray, slots: SlotArray) -> int:
    """Insert the `entries` that have a key into `slots`, and return the number of new keys."""
    new_key_count = 0
    for entry in entries:
        if entry.key:
            slot_index = find_slot(slots, entry.key)
            new_key_count += slots[slot_index].key == 0
            slots[slot_index] = entry
    return new_key_count

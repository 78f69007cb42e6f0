from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgen.text.hashed_counts import HashedCountTable, add_counts, get_counts


def add_keys(table, keys, is_positive=True, amount=1.0, timestamp=0):
    table.reserve_capacity(len(keys), timestamp)
    keys = np.array(keys, np.uint32)
    table.size += add_counts(
        table.slots, keys, is_positive, amount, timestamp, table.max_tokens - table.size
    )


def read_counts(table, keys):
    return get_counts(table.slots, np.array(keys, np.uint32)).tolist()


def generate_keys(start, stop):
    """Return distinct keys that are spread over the 32-bit range."""
    return [key * 2654435761 % 2**32 for key in range(start, stop)]


# Keys at both ends of the range share slots, and their probes wrap around the table.
COLLIDING_KEYS = [*range(1, 20), *range(2**32 - 20, 2**32)]


@given(st.lists(st.tuples(st.lists(st.sampled_from(COLLIDING_KEYS)), st.booleans())))
def test_counts_match_counter_despite_collisions_and_restore(messages):
    table, loaded, expected = HashedCountTable(100), HashedCountTable(100), [Counter(), Counter()]
    for keys, is_positive in messages:
        add_keys(table, keys, is_positive)
        expected[is_positive].update(keys)
    loaded.restore_state(table.get_state())
    for actual in (table, loaded):
        assert read_counts(actual, COLLIDING_KEYS) == [
            [counter[key] for key in COLLIDING_KEYS] for counter in expected
        ]
        assert actual.size == len(expected[0] | expected[1])


def test_table_growth_preserves_counts():
    table = HashedCountTable(100_000)
    for start in range(1, 50_000, 1000):
        add_keys(table, generate_keys(start, start + 1000))
    assert read_counts(table, generate_keys(1, 50_001))[1] == [1] * 50_000


def test_subtraction_stops_at_zero_and_inserts_no_key():
    table = HashedCountTable(100)
    add_keys(table, [1])
    add_keys(table, [1, 2], amount=-3.0)
    assert (read_counts(table, [1, 2])[1], table.size) == ([0, 0], 1)


@pytest.mark.parametrize("start", [0, 2**32 - 500], ids=["early", "timestamp wraparound"])
def test_eviction_removes_stale_and_rare_keys_first(start):
    table = HashedCountTable(100)
    rare_key, frequent_key, *later_keys = generate_keys(1, 1000)
    add_keys(table, [rare_key], timestamp=start)
    add_keys(table, [frequent_key], amount=50.0, timestamp=start)
    for timestamp, key in enumerate(later_keys, start):
        add_keys(table, [key], timestamp=timestamp)
        assert table.size <= 100
    assert (
        read_counts(table, [rare_key, frequent_key, later_keys[0], *later_keys[-50:]])[1]
        == [0, 50, 0] + [1] * 50
    )


def test_insertion_stops_at_max_tokens():
    table = HashedCountTable(100)
    add_keys(table, generate_keys(1, 1000))
    assert table.size == sum(read_counts(table, generate_keys(1, 1000))[1]) == 100


def test_restore_rejects_more_than_max_tokens():
    table = HashedCountTable(100)
    add_keys(table, generate_keys(1, 50))
    with pytest.raises(ValueError, match="max_tokens"):
        HashedCountTable(10).restore_state(table.get_state())

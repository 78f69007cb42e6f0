"""Kafka's default mapping from a record key to a partition."""

import functools

from kafka.partitioner import murmur2

# murmur2 is slow in Python, and short keys such as device ids repeat.
_MAX_CACHED_KEY_BYTES = 100
_cached_murmur2 = functools.lru_cache(2**14)(murmur2)


def select_partition(key: bytes, partition_count: int) -> int:
    """Return the partition that Kafka's Java client selects for `key`.

    Another program's corrections, keyed by id, therefore reach the partition of their label.
    """
    if partition_count == 1:
        return 0
    hash_key = _cached_murmur2 if len(key) <= _MAX_CACHED_KEY_BYTES else murmur2
    return int(hash_key(key) & 0x7FFFFFFF) % partition_count

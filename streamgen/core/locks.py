"""Reentrant locks that stay usable in a forked child process.

A child has only the thread that called `fork`. A lock that another thread held would never be
released there, and the state that it guards could be partly updated. So `fork` first acquires every
registered lock, which waits for the calls in progress, and both processes then release them.
"""

import contextlib
import os
import threading
import weakref
from collections import Counter

_INITIAL_TIMEOUT_SECONDS = 0.05

# This lock is registered too, so no lock is added between the last acquisition and the fork.
_registry_lock = threading.RLock()
_registered_locks = weakref.WeakSet([_registry_lock])
_forking_thread = threading.local()


def create_lock() -> threading.RLock:
    """Return a new reentrant lock that `fork` waits for."""
    lock = threading.RLock()
    register_lock(lock)
    return lock


def register_lock(lock: threading.RLock) -> None:
    """Make `fork` wait for an existing reentrant lock, until that is garbage-collected."""
    with _registry_lock:
        _registered_locks.add(lock)


def _acquire_all_locks() -> None:
    """Acquire every registered lock, whatever the order in which other threads nest them.

    The owner of a contended lock may be waiting for one that this thread has acquired. So after a
    timeout, all are released and the contended lock moves to the front of the order, which
    converges to the order of nesting. A lock's timeout doubles each time that it expires, so a
    thread that holds its lock for long cannot starve the fork.
    """
    held_locks = _forking_thread.held_locks = set[threading.RLock]()
    priorities = Counter({_registry_lock: -1})  # it is always the innermost lock
    timeout_counts = Counter[threading.RLock]()
    while pending_locks := set(_registered_locks) - held_locks:
        for lock in sorted(pending_locks, key=priorities.__getitem__, reverse=True):
            if not lock.acquire(timeout=_INITIAL_TIMEOUT_SECONDS * 2 ** timeout_counts[lock]):
                _release_all_locks()
                timeout_counts[lock] += 1
                priorities[lock] = timeout_counts.total()
                break
            held_locks.add(lock)


def _release_all_locks() -> None:
    held_locks = getattr(_forking_thread, "held_locks", ())
    while held_locks:
        held_locks.pop().release()


with contextlib.suppress(AttributeError):  # Windows has no fork
    os.register_at_fork(
        before=_acquire_all_locks,
        after_in_parent=_release_all_locks,
        after_in_child=_release_all_locks,
    )

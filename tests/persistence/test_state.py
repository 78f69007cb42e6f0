"""The cache key, and the restoring of saved arrays."""

import numpy as np
import pytest

from streamgen.persistence import state


def compute_key_for_library(monkeypatch, directory, sources):
    for name, source in sources.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(source)
    monkeypatch.setattr(state, "_LIBRARY_DIRECTORY", directory)
    return state.compute_cache_key({})


@pytest.mark.parametrize(
    ("changed_file", "changes_key"),
    [
        ("top.py", True),
        ("core/exact.py", True),
        ("new_package/nested/module.py", True),
        ("consumers/cli.py", False),
    ],
)
def test_cache_key_covers_every_library_source_file(
    changed_file, changes_key, tmp_path, monkeypatch
):
    keys = {
        compute_key_for_library(monkeypatch, tmp_path / name, {changed_file: source})
        for name, source in [("before", "LIMIT = 1"), ("after", "LIMIT = 2")]
    }
    assert (len(keys) == 2) == changes_key


def test_restore_arrays_shape_error_names_key_and_shapes():
    with pytest.raises(ValueError, match=r"'means' must have shape \(2,\), not \(3,\)"):
        state.restore_arrays(
            {"moments": {"means": np.zeros(2)}}, {"moments": {"means": np.ones(3)}}
        )

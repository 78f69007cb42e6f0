import contextlib

from streamgen.consumers.runtime.backend import LabelRequest
from streamgen.consumers.runtime.journal import Journal


def test_truncated_entry_is_dropped(tmp_path):
    path = tmp_path / "spam.model"
    first, second, third = (LabelRequest(text, True, None) for text in (b"one", b"two", b"three"))
    with contextlib.closing(Journal(path)) as journal:
        journal.append_requests([first, second])
    journal.path.write_bytes(journal.path.read_bytes()[:-1])
    with contextlib.closing(Journal(path)) as journal:
        journal.append_requests([third])
        assert [entry.request for entry in journal.read_entries(after=0)] == [first, third]

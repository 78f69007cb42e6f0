import pytest

from streamgen.consumers.kafka import Topics


@pytest.mark.parametrize("names", ["abad", "abbd", "abca", "abcb", "abcc", "aaad"])
def test_topics_rejects_duplicate_names_that_form_loop(names):
    with pytest.raises(ValueError, match="only the input and labels topics may be the same"):
        Topics(*names)


@pytest.mark.parametrize("name", ["", "two words", "..", "x" * 250])
def test_topics_rejects_invalid_name(name):
    with pytest.raises(ValueError, match="not a topic name"):
        Topics(name, "b", "c", "d")

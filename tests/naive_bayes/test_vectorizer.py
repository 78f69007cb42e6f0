"""A sample that user code modifies while it is read cannot make a kernel index out of bounds."""

import pytest

from streamgen import MultinomialNB
from streamgen.naive_bayes import vectorizer
from tests.samples import fit_model


class CallbackToken:
    """A key that calls `callback`, once it is set, the next time that it is hashed."""

    callback = None

    def __hash__(self):
        callback, self.callback = self.callback, None
        if callback:
            callback()
        return 0


@pytest.mark.parametrize(
    "read_sample", [vectorizer.read_count_sample, vectorizer.read_category_sample]
)
def test_batch_tokens_are_unaffected_by_later_changes_to_sample(read_sample):
    x = {"a": 1, "b": 2}
    batch = read_sample(x)
    x.clear()
    assert len(batch.tokens) == len(batch.columns) == len(batch.values) == batch.offsets[1] == 2


@pytest.mark.parametrize("known_count", range(12, 40, 3))
def test_learn_one_keeps_vocabulary_within_table_when_known_tokens_are_replaced(known_count):
    model = fit_model(MultinomialNB(), [({j: 1}, 0) for j in range(known_count)])
    token = CallbackToken()
    x = dict.fromkeys([*range(12), token], 1)
    token.callback = lambda: (x.clear(), x.update({f"new{j}": 1 for j in range(13)}))
    model.learn_one(x, 0)
    assert len(model._statistic.vocabulary.rows) <= len(model._statistic.table.counts)

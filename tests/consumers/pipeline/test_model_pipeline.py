"""Learning and prediction through `ModelPipeline`."""

import json

import numpy as np
import pytest

from streamgen import GDA, AdaptiveGDA, SpamFilter
from streamgen.consumers.io.batches import DictBatch
from streamgen.consumers.io.records import RecordError
from streamgen.consumers.io.serialization import encode_json
from streamgen.consumers.pipeline.model_pipeline import ModelPipeline
from streamgen.consumers.pipeline.record import Record


def test_spam_label_is_corrected_and_unlearned():
    pipeline, message = ModelPipeline(SpamFilter()), {"id": "m1", "text": "hello there"}
    labels = "spam", "spam", "ham"
    pipeline.learn_batch(DictBatch([{**message, "label": label} for label in labels]))
    assert pipeline.model.class_counts == {False: 1, True: 0}
    pipeline.learn_batch(DictBatch([{**message, "label": "ham", "unlearn": True}]))
    assert not any(pipeline.model.class_counts.values())


def test_unlearn_is_rejected_without_capability():
    with pytest.raises(RecordError, match="cannot unlearn"):
        ModelPipeline(AdaptiveGDA()).learn_one(Record({"t": 1}, "a", unlearn=True))


def test_learn_batch_with_unlearn_reverses_learning_and_keeps_schema():
    rows = DictBatch([{"t": n % 7, "label": "ab"[n % 2]} for n in range(200)])
    pipeline = ModelPipeline(GDA())
    pipeline.learn_batch(rows)
    schema = pipeline.export_schema()
    result = pipeline.learn_batch(rows[:150], unlearn=True)
    assert (result.learned_count, result.rejected) == (150, {})
    assert pipeline.model.class_counts == {"a": 25, "b": 25}
    assert pipeline.export_schema() == schema


def test_prediction_has_id_label_probabilities_and_novelty():
    rows = DictBatch([{"t": 1, "id": "r1"}])
    assert ModelPipeline(GDA()).predict_batch(rows) == [
        {"id": "r1", "prediction": None, "probabilities": {}}
    ]
    model = AdaptiveGDA()
    model.learn_one({"t": 1}, np.int64(4))
    (prediction,) = json.loads(encode_json(ModelPipeline(model).predict_batch(rows)))
    assert prediction == {
        "id": "r1",
        "prediction": 4,
        "probabilities": {"4": 1},
        "novelty": model.novelty_one({"t": 1}),
    }
    (prediction,) = ModelPipeline(SpamFilter()).predict_batch(DictBatch([{"text": "hi"}]))
    assert prediction["prediction"] == "unsure"
    assert list(prediction["probabilities"]) == ["ham", "spam"]

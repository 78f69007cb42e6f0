"""The schema of a stream is independent of its batches, its restarts and its invalid records."""

import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamgen
from streamgen import GDA
from streamgen.consumers.io.batches import DictBatch
from streamgen.consumers.io.records import RecordError
from streamgen.consumers.pipeline.model_pipeline import ModelPipeline
from streamgen.consumers.runtime.checkpoint import Checkpoint

#: Fields that make a valid record unusual or invalid when they are merged into it.
UNUSUAL_FIELDS = [
    *({"status": code} for code in (404, 500, None, True, {"code": 1})),
    *({"a": value} for value in ("ERR", 1e38, 1e300, "NA", [1, 2], "2.5")),
    *({"message": value} for value in ("645", "", 5, None)),
    *({"label": value} for value in ("NA", "SPAM", ["ham"], "third", "\ud800")),
    {"A": 1},
    {"id": 1.5},
    {"unlearn": "soon"},
    {f"extra{n}": n for n in range(40)},
]
INCOMPLETE_RECORDS = [
    {},
    {"label": "ham"},
    {"other": 1, "label": "ham"},
    {"status": 404, "label": "spam"},
]


def generate_records(count, seed=0, has_text=False):
    rng, records = random.Random(seed), []
    for index in range(count):
        is_spam = rng.random() < 0.5
        weights = [is_spam, 1, 1 - is_spam, 1]
        text = " ".join(rng.choices(["win", "cash", "lunch", "soon"], weights, k=5))
        numbers = {"n": index, "a": rng.gauss(3 * is_spam, 1), "box": {"b": rng.random()}}
        fields = {"message": text} if has_text else numbers
        records.append({**fields, "status": "ok", "label": "spam" if is_spam else "ham"})
    return records


def serialize_pipeline(pipeline):
    return b"".join(Checkpoint(pipeline.model, schema=pipeline.export_schema()).serialize())


def train_pipeline(kind, records, batch_ends=(), restart_indices=(), path=None):
    """Return a pipeline that has learned `records`, and the indices of the rejected ones.

    At each of `restart_indices`, a batch ends, and the model is saved to `path` and loaded again.
    """
    pipeline, rejected_indices = ModelPipeline(streamgen.estimator_class(kind)()), set()
    for start, end in pairwise(sorted({0, *batch_ends, *restart_indices, len(records)})):
        result = pipeline.learn_batch(DictBatch(records[start:end]))
        rejected_indices |= {start + index for index in result.rejected}
        if end in restart_indices:
            path.write_bytes(serialize_pipeline(pipeline))
            pipeline = ModelPipeline(streamgen.load(path))
    return pipeline, rejected_indices


def predict_labels(pipeline, records):
    return [prediction["prediction"] for prediction in pipeline.predict_batch(DictBatch(records))]


def compute_accuracy(pipeline, records):
    pairs = zip(predict_labels(pipeline, records), records, strict=True)
    return sum(label == record["label"] for label, record in pairs) / len(records)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in streamgen.KINDS if kind != "window"])
@settings(max_examples=20)
@given(data=st.data())
def test_results_are_independent_of_batches_restarts_and_rejections(tmp_path_factory, kind, data):
    has_text = streamgen.estimator_class(kind).input_type in ("messages", "counts")
    record_count, seed = data.draw(st.sampled_from([8, 200])), data.draw(st.integers(0, 9))
    records = generate_records(record_count, seed, has_text)
    valid_records = list(records)
    unusual_records = st.sampled_from(
        [*({**records[1], **fields} for fields in UNUSUAL_FIELDS), *INCOMPLETE_RECORDS]
    )
    insertions = st.lists(st.tuples(st.integers(0, 200), unusual_records), max_size=6)
    for index, record in data.draw(insertions):
        records.insert(index if index % 3 else 0, record)
    index_sets = st.sets(st.integers(1, len(records)), max_size=4)
    path = tmp_path_factory.mktemp("pipeline") / "model"

    every_index = range(len(records))  # batches of one, as a worker learns
    pipeline, rejected = train_pipeline(kind, records, every_index)
    expected_file = serialize_pipeline(pipeline)
    assert not any(records[index] is record for index in rejected for record in valid_records)
    restarted, _ = train_pipeline(kind, records, every_index, data.draw(index_sets), path)
    assert serialize_pipeline(restarted) == expected_file
    accepted = [record for index, record in enumerate(records) if index not in rejected]
    filtered, _ = train_pipeline(kind, accepted, range(len(accepted)))
    assert serialize_pipeline(filtered) == expected_file

    batched, batched_rejected = train_pipeline(
        kind, records, data.draw(index_sets), data.draw(index_sets), path
    )
    assert (batched.export_schema(), batched_rejected) == (pipeline.export_schema(), rejected)
    assert batched.model.class_counts == pipeline.model.class_counts
    for record, actual in zip(records, batched.predict_batch(DictBatch(records)), strict=True):
        (expected,) = pipeline.predict_batch(DictBatch([record]))
        if isinstance(expected, RecordError):
            assert str(actual) == str(expected)
            assert not any(record is valid_record for valid_record in valid_records)
        else:  # GDA factorizes once at the end of a long batch, which rounds differently
            assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-9)
    assert serialize_pipeline(pipeline) == expected_file


@pytest.mark.parametrize("index", [0, 3, 100])
@pytest.mark.parametrize("fields", [{"status": 404}, {"a": 1e38}, {"a": -9.99e37}, {"a": "ERR"}])
def test_single_unusual_record_does_not_reduce_accuracy(index, fields):
    records = generate_records(400)
    records[index] |= fields
    pipeline, _ = train_pipeline("gda", records)
    assert compute_accuracy(pipeline, generate_records(400, seed=1)) > 0.9


def test_repeated_outlier_is_masked_and_scale_change_is_learned():
    outliers = [{**record, "a": 4294967295e3} for record in generate_records(20)]
    pipeline, _ = train_pipeline("gda", generate_records(100) + outliers)
    model = pipeline.model
    assert abs(model.means["ham"][model.features.index("a")]) < 1
    rescaled = [{**record, "a": 1e9 * (50 + record["a"])} for record in generate_records(200)]
    pipeline.learn_batch(DictBatch(rescaled))
    assert model.means["ham"][model.features.index("a")] > 1e10


def test_row_number_is_excluded_unless_only_feature():
    pipeline, _ = train_pipeline("gda", generate_records(60))
    assert pipeline.parse_input(generate_records(1)[0]).x.keys() == {"a", "box.b"}
    pipeline, _ = train_pipeline("gda", [{"n": n, "label": "a"} for n in range(60)])
    assert pipeline.parse_input({"n": 1}).x == {"n": 1}


def test_recurring_field_is_learned_among_unique_fields():
    records = [{**record, f"once{n}": 0.5} for n, record in enumerate(generate_records(6_000))]
    for record in records[5_900:]:
        record["late"] = 1.5
    pipeline, rejected = train_pipeline("gda", records)
    assert not rejected
    assert "late" in pipeline.model.features
    assert len(pipeline.model.features) < 25
    assert len(pipeline.schema.candidate_fields) == 5_000


def test_many_fields_in_two_records_add_no_feature():
    records = generate_records(100)
    for record in records[60:62]:
        record |= {f"extra{n}": n for n in range(900)}
    pipeline, _ = train_pipeline("gda", records)
    assert pipeline.model.features == ["n", "a", "box.b"]


def test_inputs_do_not_extend_schema_and_require_known_feature():
    pipeline = ModelPipeline(GDA())
    pipeline.learn_batch(DictBatch(generate_records(10)))
    expected_file = serialize_pipeline(pipeline)
    inputs = DictBatch([{"a": 1, "new": 2}, {"alpha": 1, "new": 2}])
    prediction, error = pipeline.predict_batch(inputs)
    assert prediction["prediction"] in ("spam", "ham")
    assert "none of the model's features" in str(error)
    assert serialize_pipeline(pipeline) == expected_file


def test_adaptive_model_matches_categories_case_insensitively():
    records = [{"Mode": mode, "label": mode == "Run"} for mode in ("Run", "Idle", "None") * 30]
    pipeline, rejected = train_pipeline("adaptive-gda", records, batch_ends=[70])
    labels = predict_labels(pipeline, [{"mode": " RUN"}, {"mode": "idle"}, {"mode": "none"}])
    assert (rejected, labels) == (set(), [True, False, False])
    assert pipeline.schema.summarize_fields(pipeline.field_types)["fields"] == {"Mode": "category"}


@pytest.mark.parametrize(("first_value", "values"), [("ERR", (1.5, 9.5)), (404, ("ok", "jam"))])
def test_unusual_first_value_does_not_fix_field_type(first_value, values, tmp_path):
    records = [{"f": values[n % 2], "label": n % 2} for n in range(80)]
    records[0]["f"] = first_value
    pipeline, rejected = train_pipeline(
        "adaptive-gda", records, restart_indices=[40], path=tmp_path / "model"
    )
    labels = predict_labels(pipeline, [{"f": value} for value in values])
    assert (rejected, labels) == (set(), [0, 1])
    assert list(pipeline.schema.fields) == ["f"]

"""Parsing of a single record."""

import base64
import json
import math

import numpy as np
import pytest
from river.feature_extraction import BagOfWords

from streamgen import GDA, CategoricalNB, MultinomialNB, SpamFilter
from streamgen.consumers.io.batches import DictBatch
from streamgen.consumers.io.formats.messages import decode_message
from streamgen.consumers.io.records import MAX_RECORD_BYTES, RecordError
from streamgen.consumers.pipeline.fields import Fields
from streamgen.consumers.pipeline.model_pipeline import ModelPipeline

MAIL = b"From: a@example.org\nSubject: hello\n\nlunch at noon?\n"


def parse_record(model, record, headers=(), **field_options):
    """Decode and parse a labeled record, which is a dict or a Kafka message's value."""
    value = json.dumps(record).encode() if isinstance(record, dict) else record
    raw_record = decode_message(value, headers, ("id", "label"), None)
    return ModelPipeline(model, Fields(**field_options)).parse_labeled(raw_record)


def parse_sample(model, record, **field_options):
    return parse_record(model, {"label": 1, **record}, **field_options).x


@pytest.mark.parametrize(
    ("raw_label", "expected"),
    [("spam", True), (" HAM ", False), ("True", True), (False, False), (1, True), ("0", False)],
)
def test_spam_label_is_parsed_as_boolean(raw_label, expected):
    assert parse_record(SpamFilter(), {"text": "hi", "label": raw_label}).label is expected


def test_message_is_parsed_from_text_fields_base64_or_raw_value():
    model = SpamFilter()
    assert parse_sample(model, {"text": "hi", "size": 2, "author": {"title": "Dr"}}) == "hi"
    assert parse_sample(model, {"Subject": "a", "body": "b"}) == {"subject": "a", "body": "b"}
    nested_record = {"mail": {"to": ["a", "b"], "body": "c"}}
    assert parse_sample(model, nested_record) == {"to": "a\nb", "body": "c"}
    assert parse_sample(model, {"raw_b64": base64.encodebytes(MAIL).decode()}) == MAIL
    record = parse_record(model, MAIL, [("id", b"m2"), ("Label", b"ham")])
    assert (record.x, record.label, record.id) == (MAIL, False, "m2")


def test_empty_value_is_rejected_despite_headers():
    with pytest.raises(RecordError, match="no value"):
        parse_record(SpamFilter(), b"", [("id", b"m1"), ("label", b"spam")])


def test_json_with_registry_prefix_needs_no_registry():
    assert parse_record(GDA(), b'\0\0\0\0\7{"t": 1, "label": "a"}').x == {"t": 1}


def test_numeric_sample_has_numbers_and_booleans():
    record = {"id": 7, "t": 1, "co2": "2.5", "room": "A", "timestamp": 1e9, "on": True}
    assert parse_sample(GDA(), record) == {"t": 1, "co2": 2.5, "on": 1}
    assert parse_sample(GDA(), record, ignore=("CO2", "on")) == {"t": 1}
    assert parse_sample(GDA(), record, features=("timestamp",)) == {"timestamp": 1e9}
    assert parse_record(GDA(), record, label="room", id="none").label == "A"


def test_nested_values_are_named_by_path():
    record = {"fCnt": 9, "battery": 3, "payload": {"co2": 450, "accel": [1, 2], "id": 4}}
    payload = {"payload.co2": 450, "payload.accel.0": 1, "payload.accel.1": 2}
    assert parse_sample(GDA(), record) == {"battery": 3, **payload}
    assert parse_sample(GDA(), record, features=("payload",)) == payload
    assert parse_sample(GDA(), record, ignore=("payload",)) == {"battery": 3}
    assert parse_record(GDA(), {"t": 1, "meta": {"class": "a"}}, label="meta.class").label == "a"


@pytest.mark.parametrize(
    ("name", "is_feature"),
    [
        *((name, False) for name in ["UDI", "deviceId", "DEVICEID", "Row No.", "#", "meta.seq"]),
        *((name, True) for name in ["NO", "x", "humid", "uv_index", "AT", "i_d", "温度", "%"]),
    ],
)
def test_metadata_fields_are_excluded_by_name(name, is_feature):
    assert (name in parse_sample(GDA(), {"t": 1, name: 5})) == is_feature


@pytest.mark.parametrize("value", [None, math.nan, "", " NaN ", "NA", "n/a", "?", -9999, "ERR"])
def test_missing_value_is_parsed_as_nan(value):
    model = GDA()
    model.learn_one({"t": 1, "u": 1}, "a")
    x = parse_sample(model, {"t": value, "u": 0}, missing=("-9999.0", "err", "t=0"))
    assert (math.isnan(x["t"]), x["u"]) == (True, 0)


@pytest.mark.parametrize("text", ["warm", "1_000", "2,5"])
def test_text_in_strict_numeric_field_is_rejected(text):
    pipeline = ModelPipeline(GDA())
    pipeline.learn_batch(DictBatch([{"u": 1, "t": t, "label": "a"} for t in (2, 5, 3)]))
    with pytest.raises(RecordError, match=r"'t' is .* but must be a number"):
        pipeline.parse_input({"t": text, "u": 1})


def test_labels_and_features_take_model_spelling():
    model = GDA()
    for label in ("Warm", "7", np.int64(3), "NA"):
        model.learn_one({"Temp": 1}, label)
    assert parse_sample(model, {" TEMP": 2}) == {"Temp": 2}

    def parse_label(raw_label, **field_options):
        return parse_record(model, {"Temp": 2, "Label": raw_label}, **field_options).label

    assert list(map(parse_label, ["warm ", 7.0, "NA"])) == ["Warm", "7", "NA"]
    assert parse_label("warm", keep_case=True) == "warm"
    assert type(parse_label("3")) is np.int64
    assert list(map(parse_label, [1, "1", "1.0", "01"])) == [1, 1, 1, "01"]


def test_token_counts_match_river_bag_of_words():
    text = "Déjà vu: WIN a well-known prize, win!"
    assert parse_sample(MultinomialNB(), {"text": text}) == BagOfWords().transform_one(text)
    assert "lunch" in parse_record(MultinomialNB(), MAIL, [("label", b"a")]).x
    assert parse_sample(MultinomialNB(), {"to": 2, "be": 1}) == {"to": 2, "be": 1}
    assert parse_sample(MultinomialNB(), {"message": "645"}) == {"645": 1}
    assert parse_sample(MultinomialNB(), {"message": ""}) == {}


def test_categories_are_normalized_across_formats():
    assert parse_sample(CategoricalNB(), {"a": "1", "b": " x", "c": "?"}) == {"a": 1, "b": "x"}


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "no value"),
        (b"", "no value"),
        (b'{"text": "cut', "not valid JSON"),
        (b'{"text": "\xff"}', "not valid JSON"),
        (b"\0\0\0\0\7\2a", "--schema-registry"),
        (b"[1]", "JSON object"),
        ({"text": 5, "label": 1}, "must be a string"),
        ({"text": None, "label": 1}, "null"),
        ({"other": "hi", "label": 1}, "no field holds a message"),
        ({"text": "a", "Text": "b"}, "two fields"),
        ({"raw_b64": "not base64!", "label": 1}, "base64"),
        ({"text": "hi", "label": "maybe"}, "not spam/ham"),
        ({"text": "hi", "label": ["spam"]}, "must be a string"),
        ({"text": "hi", "id": 1.5, "label": 1}, "the id"),
        ({"text": "hi", "id": "x" * 2000, "label": 1}, "longer"),
        ({"text": "hi", "unlearn": True}, "must have the label to unlearn"),
        ({"text": "hi", "label": "ham", "unlearn": "soon"}, "true or false"),
        pytest.param(b'{"text": "", "a": ' + b"[" * 40 + b"]" * 40 + b"}", "nested", id="deep"),
        pytest.param(b'{"a":' * 100_000, "nested", id="deeper"),
    ],
)
def test_invalid_record_is_rejected_with_reason(value, reason):
    with pytest.raises(RecordError, match=reason):
        parse_record(SpamFilter(), value)


def test_oversized_record_is_rejected():
    with pytest.raises(RecordError, match="larger than the limit"):
        parse_record(SpamFilter(), b"{" + bytes(MAX_RECORD_BYTES))

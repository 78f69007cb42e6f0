"""The stored keys of the schema, pinned by files that release 0.2's `streamgen train` wrote."""

from pathlib import Path

import pytest

import streamgen
from streamgen.consumers.pipeline.fields import Fields
from streamgen.consumers.pipeline.inference import FieldProfile
from streamgen.consumers.pipeline.model_pipeline import ModelPipeline

MODEL_DIRECTORY = Path(__file__).parents[2] / "model_files/version2/trained"


def build_numeric_profile(name, **attributes):
    defaults = {"is_active": True, "label_count": 50, "is_strict": True}
    return FieldProfile(name, **(defaults | {"distinct_numbers": (0, 1, 2)} | attributes))


@pytest.mark.parametrize("file_name", ["table.model", "text.model"])
def test_export_equals_released_schema(file_name):
    model = streamgen.load(MODEL_DIRECTORY / file_name)
    # `repr` also compares the order of the keys and the types of the values.
    assert repr(ModelPipeline(model).export_schema()) == repr(model.metadata["schema"])


def test_released_table_schema_loads_into_matching_attributes():
    schema = ModelPipeline(streamgen.load(MODEL_DIRECTORY / "table.model")).schema
    assert schema.options == Fields(
        id="ref",
        label="state",
        features=("Temp", "payload"),
        ignore=("leak",),
        keep_case=True,
        missing=("Temp=-9999",),
    )
    assert schema.fields == {
        "n": build_numeric_profile("n", field_type="row number"),
        "temp": build_numeric_profile("Temp"),
        "payload.level": build_numeric_profile(
            "payload.level",
            distinct_numbers=(2000, 2001, 2002),
            outlier_threshold=2e6,
            outliers=(5e12,),
        ),
        "payload.status": FieldProfile(
            "payload.status",
            field_type="category",
            is_active=True,
            initial_type="number",
            label_count=1,
            distinct_numbers=(404,),
            has_text_value=True,
            last_sequence_value=404,
        ),
        "payload.late": build_numeric_profile(
            "payload.late", label_count=3, distinct_numbers=(157, 158, 159), last_sequence_value=159
        ),
    }
    assert schema.candidate_fields == {
        "payload.mode": FieldProfile("payload.mode", field_type="category", has_text_value=True)
    }
    assert list(schema.classes.values()) == ["cold", "Hot"]


def test_released_text_schema_loads_into_matching_attributes():
    schema = ModelPipeline(streamgen.load(MODEL_DIRECTORY / "text.model")).schema
    assert schema.options == Fields()
    assert schema.fields == {
        "subject": FieldProfile("Subject", field_type="text", is_active=True),
        "body": FieldProfile("body", field_type="text", is_active=True),
    }
    assert list(schema.classes.values()) == [1, "other"]


def test_every_profile_attribute_has_stored_key():
    pipeline = ModelPipeline(streamgen.load(MODEL_DIRECTORY / "table.model"))
    assert len(pipeline.export_schema()["fields"]["n"]) == len(FieldProfile.__struct_fields__)


@pytest.mark.parametrize(
    "corrupt_schema",
    [
        pytest.param(lambda state: state["fields"]["temp"].pop("reach"), id="missing field key"),
        pytest.param(lambda state: state["fields"]["temp"].update(new=1), id="unknown field key"),
        pytest.param(lambda state: state["options"].update(new=1), id="unknown option"),
        pytest.param(lambda state: state.pop("classes"), id="missing classes"),
    ],
)
def test_missing_or_unknown_key_is_rejected(corrupt_schema):
    model = streamgen.load(MODEL_DIRECTORY / "table.model")
    corrupt_schema(model.metadata["schema"])
    with pytest.raises(ValueError, match="schema cannot be read"):
        ModelPipeline(model)

import json

from streamgen.consumers.io.serialization import encode_record
from streamgen.consumers.pipeline.fields import Fields


def test_encode_record_converts_numeric_strings():
    row = {"id": "7", "t": " 2.5", "empty": "", "big": "inf", "room": "A", "label": "1"}
    expected = {"id": "7", "t": 2.5, "empty": None, "big": "inf", "room": "A", "label": "1"}
    assert json.loads(encode_record(row, Fields().string_fields)) == expected
    assert encode_record({"zip": "007", "n": "12"}, ()) == b'{"zip":"007","n":12}'

"""Avro, Protobuf and JSON Schema with a real schema registry."""

import json
import signal
import struct

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.type.latlng_pb2 import LatLng

import streamgen
from streamgen.consumers.io.schema_registry import SchemaRegistryDecoder
from streamgen.consumers.io.serialization import encode_json
from tests.consumers.kafka.helpers import (
    read_output_field,
    run_until,
    wait_for_status,
    wait_until_unready,
)
from tests.support.schema_registry import run_schema_registry

SERIALIZER_CONFIG = {"subject.name.strategy.type": "TOPIC"}
AVRO_NESTED_SCHEMA = {
    "type": "record",
    "name": "Room",
    "fields": [{"name": "t", "type": ["null", "double"]}],
}
AVRO_SCHEMA = {
    "type": "record",
    "name": "Reading",
    "fields": [{"name": "room", "type": AVRO_NESTED_SCHEMA}, {"name": "label", "type": "string"}],
}
PROTOBUF_NESTED_SCHEMA = 'syntax = "proto3"; message Room { double t = 1; }'
PROTOBUF_SCHEMA = """syntax = "proto3";
import "room.proto";
import "google/protobuf/timestamp.proto";
message Other { google.protobuf.Timestamp at = 1; }
message Reading { enum State { cold = 0; hot = 1; } Room room = 1; State label = 2; }"""
TEMPERATURES = [0.0, 9.0, 0.0, 11.0]
RECORDS = [{"room": {"t": t}, "label": "hot" if t else "cold"} for t in TEMPERATURES]


@pytest.fixture(scope="module")
def registry(apache_kafka):
    with run_schema_registry() as server:
        yield server


@pytest.fixture(scope="module")
def registry_client(registry):
    return SchemaRegistryClient({"url": registry.url})


def encode_prefix(schema_id):
    """Return the magic byte and the schema id of Confluent's wire format."""
    return b"\0" + schema_id.to_bytes(4)


def encode_avro_records(client):
    serializer = AvroSerializer(client, json.dumps(AVRO_SCHEMA), conf=SERIALIZER_CONFIG)
    context = SerializationContext("avro", MessageField.VALUE)
    return [serializer(record, context) for record in RECORDS]


def encode_json_schema_records(client):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    schema_id = client.register_schema("json", Schema(json.dumps(schema), "JSON"))
    return [encode_prefix(schema_id) + encode_json(record) for record in RECORDS]


def encode_protobuf_records(client):
    """Encode the schema's second message type manually. Protobuf omits fields that are zero."""
    client.register_schema("room", Schema(PROTOBUF_NESTED_SCHEMA, "PROTOBUF"))
    references = [SchemaReference("room.proto", "room", 1)]
    schema_id = client.register_schema("proto", Schema(PROTOBUF_SCHEMA, "PROTOBUF", references))
    prefix = encode_prefix(schema_id) + b"\2\2"  # the message index list [1]
    return [
        prefix + (b"\x0a\x09\x09" + struct.pack("<d", t) + b"\x10\x01" if t else b"\x0a\0")
        for t in TEMPERATURES
    ]


@pytest.mark.parametrize(
    "encode_records", [encode_avro_records, encode_json_schema_records, encode_protobuf_records]
)
def test_worker_decodes_format_and_rejects_corrupt_records(
    stream, worker, path, registry, registry_client, encode_records
):
    values = encode_records(registry_client)
    truncated, unknown_schema = values[1][:-5], encode_prefix(10**6) + b"\2"
    stream.publish_records(stream.topics.labels, values)
    stream.publish_records(stream.topics.input, [truncated, unknown_schema, *values])
    run_until(worker(schema_registry=registry.url), learned=4, scored=4, dead_letters=2)

    model = streamgen.load(path)
    assert (model.features, model.means["cold"], model.means["hot"]) == (["room.t"], 0, 10)
    assert read_output_field(stream, "prediction") == [record["label"] for record in RECORDS]
    assert "has no schema 1000000" in stream.read_values(stream.topics.dead_letter)[1]["reason"]


def test_decoder_reads_compiled_protobuf_schema(registry, registry_client):
    serializer = ProtobufSerializer(LatLng, registry_client, SERIALIZER_CONFIG)
    value = serializer(LatLng(latitude=1.5), SerializationContext("location", MessageField.VALUE))
    decoder = SchemaRegistryDecoder({"url": registry.url})
    assert decoder.decode_record(value) == {"latitude": 1.5, "longitude": 0}


def test_worker_waits_during_registry_outage(stream, worker, registry, registry_client):
    for topic in (stream.topics.labels, stream.topics.input):
        stream.publish_records(topic, encode_avro_records(registry_client))
    registry.process.send_signal(signal.SIGSTOP)
    with worker(settings={"schema_registry": {"url": registry.url, "timeout": 1}}) as running:
        wait_until_unready(running, "the schema registry cannot be reached")
        registry.process.send_signal(signal.SIGCONT)
        wait_for_status(running, learned=4, scored=4, ready=True)
    assert running.status.dead_letters == 0

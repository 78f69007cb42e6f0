"""Protobuf decoding by a registry's schema.

confluent-kafka's own deserializer needs a generated class for each message type.
"""

import base64
import importlib
import io
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry.common.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from .records import RawRecord, RecordError

# A schema may import these files without a registry reference to them.
_WELL_KNOWN_MODULES = [
    *(
        f"google.protobuf.{name}_pb2"
        for name in ("descriptor", "any", "duration", "empty", "struct", "timestamp", "wrappers")
    ),
    *("google.protobuf.field_mask_pb2", "google.type.date_pb2", "google.type.timeofday_pb2"),
    "confluent_kafka.schema_registry.confluent.meta_pb2",
]
_MAIN_FILE_NAME = "record.proto"


class ProtobufDecoder:
    """Decodes the messages of one registered `schema`. `client` fetches its references."""

    def __init__(self, schema: Any, client: Any) -> None:
        self._client = client
        # By file name, with each file after those that it imports.
        self._files: dict[str, descriptor_pb2.FileDescriptorProto] = {}
        for module in map(importlib.import_module, _WELL_KNOWN_MODULES):
            self._add_descriptor(module.DESCRIPTOR.name, module.DESCRIPTOR.serialized_pb)
        self._add_schema(_MAIN_FILE_NAME, schema)
        pool = descriptor_pool.DescriptorPool()
        for file in self._files.values():
            pool.Add(file)
        self._main_file = pool.FindFileByName(_MAIN_FILE_NAME)

    def decode_record(self, value: bytes) -> RawRecord:
        """Decode a schema id, the indices that lead to a possibly nested type, and a message."""
        schema_id = SchemaId("PROTOBUF")
        payload = schema_id.from_bytes(io.BytesIO(value)).read()
        declarations = self._files[_MAIN_FILE_NAME].message_type
        descriptors = self._main_file.message_types_by_name
        for index in schema_id.message_indexes or [0]:
            descriptor = descriptors[declarations[index].name]
            declarations = declarations[index].nested_type
            descriptors = descriptor.nested_types_by_name
        return _convert_message(message_factory.GetMessageClass(descriptor).FromString(payload))

    def _add_schema(self, file_name: str, schema: Any) -> None:
        for reference in schema.references or ():
            if reference.name not in self._files:
                registered = self._client.get_version(
                    reference.subject, reference.version, fmt="serialized"
                )
                self._add_schema(reference.name, registered.schema)
        text = schema.schema_str  # some registries return source text, not a serialized descriptor
        descriptor = self._compile_source(text) if ";" in text else base64.b64decode(text)
        self._add_descriptor(file_name, descriptor)

    def _add_descriptor(self, file_name: str, descriptor: bytes) -> None:
        self._files[file_name] = descriptor_pb2.FileDescriptorProto.FromString(descriptor)
        self._files[file_name].name = file_name

    def _compile_source(self, source: str) -> bytes:
        """Return the serialized descriptor of a .proto file, which may import the known files."""
        with tempfile.TemporaryDirectory() as directory:
            known_files = descriptor_pb2.FileDescriptorSet(file=self._files.values())
            Path(directory, "known").write_bytes(known_files.SerializeToString())
            Path(directory, _MAIN_FILE_NAME).write_text(source, "utf-8")
            protoc = [sys.executable, "-m", "grpc_tools.protoc", "--descriptor_set_in=known"]
            process = subprocess.run(
                [*protoc, "-I.", "-oout", _MAIN_FILE_NAME], cwd=directory, capture_output=True
            )
            if process.returncode:
                raise RecordError(
                    f"the record's schema does not compile: {process.stderr.decode()[:300]}"
                )
            files = descriptor_pb2.FileDescriptorSet.FromString(Path(directory, "out").read_bytes())
        return bytes(files.file[0].SerializeToString())


def _convert_message(message: Message) -> RawRecord:
    """Unlike `MessageToDict`, keep zeros, and do not convert bytes and 64-bit integers to text."""
    return {
        field.name: _convert_value(field, getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _convert_value(field: FieldDescriptor, value: Any, is_element: bool = False) -> object:
    """Convert a field's value or, if `is_element`, one element of a repeated field."""
    message_type = field.message_type
    if message_type and message_type.GetOptions().map_entry:
        return {key: _convert_value(message_type.fields[1], value[key]) for key in sorted(value)}
    if field.is_repeated and not is_element:
        return [_convert_value(field, element, is_element=True) for element in value]
    if message_type and message_type.file.name == "google/protobuf/wrappers.proto":
        return value.value
    if message_type:
        return _convert_message(value)
    enum_value = field.enum_type and field.enum_type.values_by_number.get(value)
    return enum_value.name if enum_value else value

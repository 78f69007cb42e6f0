"""Avro, Protobuf and JSON Schema records, decoded through a Confluent-compatible registry."""

import contextlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from .formats import json
from .formats.messages import REGISTRY_PREFIX_BYTES
from .records import RawRecord, RecordError

try:
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer
    from confluent_kafka.schema_registry.error import SchemaRegistryError
    from httpx2 import HTTPError

    from .protobuf import ProtobufDecoder
except ImportError as error:
    raise ValueError(
        "a schema registry requires the extra 'registry': in streamgen's directory, run "
        "pip install '.[registry]'"
    ) from error

_SCHEMA_NOT_FOUND_CODE = 40403
# The client does not retry, because the caller does, and can be stopped between attempts.
_DEFAULT_SETTINGS = {"timeout": 5, "max.retries": 0}
# Producers choose the schema ids, so the cache must be bounded.
_MAX_CACHED_SCHEMAS = 1_000


class SchemaRegistryDecoder:
    """Decodes values in the registry's wire format.

    `settings` are those of confluent-kafka's `SchemaRegistryClient`.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._client: Any = SchemaRegistryClient(_DEFAULT_SETTINGS | settings)
        self._deserialize_avro: Any = AvroDeserializer(self._client)
        self._get_decoder = lru_cache(_MAX_CACHED_SCHEMAS)(self._fetch_decoder)

    def decode_record(self, value: bytes) -> RawRecord:
        """Raise `RecordError` for an invalid record, and `ConnectionError` if a retry may work."""
        if len(value) < REGISTRY_PREFIX_BYTES:
            raise RecordError(
                f"the record is shorter than a schema registry's prefix of {REGISTRY_PREFIX_BYTES} "
                f"bytes; got {len(value)}"
            )
        schema_id = int.from_bytes(value[1:REGISTRY_PREFIX_BYTES])
        with _translate_registry_errors(schema_id):
            raw_record = self._get_decoder(schema_id)(value)
        if not isinstance(raw_record, dict):
            raise RecordError(f"the schema {schema_id} does not describe a record with fields")
        return raw_record

    def _fetch_decoder(self, schema_id: int) -> Callable[[bytes], object]:
        try:
            schema = self._client.get_schema(schema_id, fmt="serialized")
        except ValueError, LookupError, TypeError, AttributeError:
            raise ConnectionError(
                f"the schema registry's response for the id {schema_id} is not a schema"
            ) from None
        if schema.schema_type == "PROTOBUF":
            return ProtobufDecoder(schema, self._client).decode_record
        if schema.schema_type == "JSON":
            return lambda value: json.decode_json(value[REGISTRY_PREFIX_BYTES:])
        return lambda value: self._deserialize_avro(value)


@contextlib.contextmanager
def _translate_registry_errors(schema_id: int) -> Iterator[None]:
    """Raise `RecordError` for a fault of the record, and `ConnectionError` for the registry's."""
    try:
        yield
    except SchemaRegistryError as error:
        if error.error_code == _SCHEMA_NOT_FOUND_CODE:
            raise RecordError(f"the schema registry has no schema {schema_id}") from None
        raise ConnectionError(
            f"the schema registry returned the HTTP status {error.http_status_code}"
        ) from None
    except HTTPError as error:
        raise ConnectionError(f"the schema registry cannot be reached: {error}") from None
    except RecordError, OSError:
        raise
    except Exception as error:  # corrupt bytes make decoders raise any type of exception
        raise RecordError(f"the record does not fit the schema {schema_id}: {error!r}") from None

"""kafka-python settings: reads and validates the user's, and adds ours.

No error message quotes the value of a setting, because it may be a password.
"""

import difflib
import json
import os
import tomllib
from collections.abc import Mapping
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from .oauth import OAUTH_SETTINGS
from .security import build_security_config

ENVIRONMENT_PREFIX = "STREAMGEN_KAFKA_"
#: A request without a response after this time is reported, and retried.
REQUEST_TIMEOUT_MS = 5_000

#: Every supported setting, with its library default, which also gives its type.
_SUPPORTED_SETTINGS: dict[str, Any] = {
    **KafkaAdminClient.DEFAULT_CONFIG,
    **KafkaProducer.DEFAULT_CONFIG,
    **KafkaConsumer.DEFAULT_CONFIG,
    **OAUTH_SETTINGS,
    "schema_registry": {},  # the settings of confluent-kafka's schema registry client
}
#: The delivery guarantees depend on these, so the user may set only the same values.
_REQUIRED_SETTINGS: dict[str, Any] = {
    "acks": "all",
    "allow_auto_create_topics": False,
    "enable_auto_commit": False,
    "isolation_level": "read_committed",
}
#: These differ between clients, or would change the type of keys and values.
_RESERVED_NAMES = {
    "enable_idempotence",
    "group_id",
    "kafka_client",
    "key_deserializer",
    "key_serializer",
    "transactional_id",
    "value_deserializer",
    "value_serializer",
}
_DEFAULT_SETTINGS: dict[str, Any] = {
    "client_id": "streamgen",
    "metrics_enabled": False,  # kafka-python's metrics cost time, and nothing reads them
    "max_poll_records": 2_000,  # makes the round trip a small fraction of a batch's cost
    "fetch_max_bytes": 16 * 1024 * 1024,  # bounds the memory of a batch of large messages
    "max_partition_fetch_bytes": 4 * 1024 * 1024,  # fewer round trips for mail; more is slower
    "linger_ms": 20,  # every batch ends with a flush, so this adds no latency
    "batch_size": 256 * 1024,
    "max_request_size": 64 * 1024 * 1024,  # so that the topic's limit applies, not the client's
    "heartbeat_interval_ms": 1_000,  # scoring pauses until every worker has noticed a rebalance
    "metadata_max_age_ms": 3_000,  # bounds the time to detect an unreachable broker
    "fetch_max_wait_ms": 100,  # partitions on the same broker wait for each other's fetch
    # Calls return in time to report an outage and to handle a shutdown. The caller retries them.
    "bootstrap_timeout_ms": 10_000,
    "max_block_ms": 5_000,
    "reconnect_backoff_max_ms": 2_000,
}


def read_settings(path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Return the settings in the TOML file `path`, overridden by `STREAMGEN_KAFKA_*` variables."""
    settings: dict[str, Any] = {}
    if path is not None:
        with open(path, "rb") as file:
            try:
                settings = tomllib.load(file)
            except ValueError as error:  # tomllib gives the line and column, and no content
                raise ValueError(f"{os.fspath(path)} is not valid TOML: {error}") from None
    for variable, text in os.environ.items():
        if variable.startswith(ENVIRONMENT_PREFIX):
            name = variable.removeprefix(ENVIRONMENT_PREFIX).lower()
            try:
                settings[name] = _parse_setting(name, text)
            except ValueError:
                raise ValueError(f"{variable} must be a number, true, false or JSON") from None
    return settings


def resolve_settings(bootstrap_servers: str | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `settings`, and return them with our defaults and the TLS and SASL objects."""
    user_settings = dict(settings)
    for name, value in user_settings.items():
        _check_setting(name, value)
    if bootstrap_servers:
        user_settings["bootstrap_servers"] = bootstrap_servers
    if not user_settings.get("bootstrap_servers"):
        raise ValueError("bootstrap_servers is not set; pass --bootstrap-servers HOST:PORT")
    if isinstance(user_settings.get("api_version"), list):
        user_settings["api_version"] = tuple(user_settings["api_version"])
    return build_security_config(_DEFAULT_SETTINGS | user_settings | _REQUIRED_SETTINGS)


def _parse_setting(name: str, text: str) -> Any:
    if _is_string_setting(name):
        return text
    return json.loads(text.lower() if isinstance(_SUPPORTED_SETTINGS.get(name), bool) else text)


def _is_string_setting(name: str) -> bool:
    if name.endswith("_bytes") or name == "api_version":  # numeric, with a default of None
        return False
    default = _SUPPORTED_SETTINGS.get(name)
    return name == "acks" or not isinstance(default, int | float | list | dict)


def _check_setting(name: str, value: object) -> None:
    if name not in _SUPPORTED_SETTINGS:
        similar_names = difflib.get_close_matches(name, _SUPPORTED_SETTINGS, n=1)
        hint = f"; did you mean {similar_names[0]}?" if similar_names else ""
        raise ValueError(f"kafka-python has no setting {name!r}{hint}")
    if name in _RESERVED_NAMES or value != _REQUIRED_SETTINGS.get(name, value):
        raise ValueError(f"streamgen sets {name} itself; remove it from the Kafka settings")
    default = _SUPPORTED_SETTINGS[name]
    if isinstance(default, int | float) and not isinstance(value, int | float):
        if name != "acks":
            raise ValueError(f"the Kafka setting {name} must be a number, true or false")
    elif isinstance(value, int | float) and _is_string_setting(name):
        raise ValueError(f"the Kafka setting {name} must be a string; put it in quotes")
    if isinstance(default, dict) and not isinstance(value, dict):
        raise ValueError(f'the Kafka setting {name} must be a table, as in {{name = "value"}}')
    if name == "auto_offset_reset" and value not in ("earliest", "latest"):
        raise ValueError("the Kafka setting auto_offset_reset must be earliest or latest")

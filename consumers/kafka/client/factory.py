"""Creates the admin clients, consumers and producers for one cluster."""

import logging
from collections.abc import Mapping
from typing import Any

from .admin import Admin
from .consumer import Consumer
from .producer import Producer
from .settings import REQUEST_TIMEOUT_MS, resolve_settings


class ClientFactory:
    """Validates the user's `settings`, and passes each client those that it supports.

    The `create_*` methods connect, and raise `KafkaError` if they cannot. Their `overrides` are
    kafka-python settings that take precedence over the user's.
    """

    def __init__(self, bootstrap_servers: str | None, settings: Mapping[str, Any] | None) -> None:
        self.settings = resolve_settings(bootstrap_servers, settings or {})
        # At DEBUG, kafka-python logs passwords and records. An explicit level on its logger stays.
        logger = logging.getLogger("kafka")
        if logger.level == logging.NOTSET:
            logger.setLevel(max(logger.getEffectiveLevel(), logging.INFO))

    def create_consumer(self, **overrides: object) -> Consumer:
        """Return a consumer that raises an error for an out-of-range offset."""
        settings = self._select_settings(Consumer) | {"auto_offset_reset": "none"}
        return Consumer(**settings | overrides)

    def create_producer(self, **overrides: object) -> Producer:
        return Producer(**self._select_settings(Producer) | overrides)

    def create_admin(self) -> Admin:
        """Return an admin client with a short request timeout, as its calls take no timeout."""
        return Admin(**{"request_timeout_ms": REQUEST_TIMEOUT_MS} | self._select_settings(Admin))

    def get_registry_config(self, url: str | None) -> dict[str, Any]:
        """Return the settings of the schema registry client; empty if there is no registry."""
        return dict(self.settings.get("schema_registry", {})) | ({"url": url} if url else {})

    def _select_settings(self, client_type: type[Admin | Consumer | Producer]) -> dict[str, Any]:
        supported_names = self.settings.keys() & client_type.DEFAULT_CONFIG.keys()
        return {name: self.settings[name] for name in supported_names}

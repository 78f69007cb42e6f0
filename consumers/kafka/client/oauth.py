"""Access tokens for SASL OAUTHBEARER, from an identity provider or from a rotated file."""

import base64
import http.client
import json
import math
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

#: The settings that streamgen adds to kafka-python's, with their defaults.
OAUTH_SETTINGS: dict[str, Any] = {
    "sasl_oauth_token_endpoint_url": None,
    "sasl_oauth_client_id": None,
    "sasl_oauth_client_secret": None,
    "sasl_oauth_scope": None,
    "sasl_oauth_token_file": None,
    "sasl_oauth_extensions": {},
}
_REFRESH_LIFETIME_FRACTION = 0.8  # kafka-python reauthenticates from 0.85 on
_TIMEOUT_SECONDS = 5  # a token request blocks all connections of its client
_MAX_RESPONSE_BYTES = 2**20
_REJECTION_STATUSES = HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN


class OAuthTokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Provides one shared token to all connections of a `ClientFactory`."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._token_path = settings.get("sasl_oauth_token_file")
        self._extensions = dict(settings.get("sasl_oauth_extensions", {}))
        if bool(self._token_path) == bool(settings.get("sasl_oauth_token_endpoint_url")):
            raise ValueError(
                "OAUTHBEARER requires either sasl_oauth_token_endpoint_url or sasl_oauth_token_file"
            )
        self._request = None if self._token_path else _build_token_request(settings)
        self._lock = threading.Lock()
        self._token = ""
        self._refresh_time = self._expiry_time = -math.inf

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def token(self) -> str:
        """Return a valid token. If a refresh fails, the cached token is used until it expires."""
        if self._token_path:
            try:
                return Path(self._token_path).read_text().strip()
            except OSError as error:
                message = f"cannot read sasl_oauth_token_file: {error.strerror}"
                raise errors.KafkaConnectionError(message) from None
        with self._lock:
            now = time.monotonic()
            if now >= self._refresh_time:
                try:
                    self._token, lifetime_seconds = self._request_token()
                    self._refresh_time = now + _REFRESH_LIFETIME_FRACTION * lifetime_seconds
                    self._expiry_time = now + lifetime_seconds
                except errors.KafkaConnectionError:
                    if now >= self._expiry_time:
                        raise
            return self._token

    def _request_token(self) -> tuple[str, float]:
        """Return a new token and its lifetime in seconds. No error quotes the response body."""
        assert self._request is not None
        bypass_proxy = self._request.type == "http"  # an unencrypted secret stays on loopback
        proxy_handler = urllib.request.ProxyHandler({} if bypass_proxy else None)
        opener = urllib.request.build_opener(proxy_handler)
        try:
            with opener.open(self._request, timeout=_TIMEOUT_SECONDS) as response:
                body = json.loads(response.read(_MAX_RESPONSE_BYTES))
            return str(body["access_token"]), float(body.get("expires_in", 0))
        except urllib.error.HTTPError as error:
            if error.code in _REJECTION_STATUSES:
                raise errors.SaslAuthenticationFailedError(
                    f"the token endpoint returned HTTP {error.code}; check sasl_oauth_client_id, "
                    "sasl_oauth_client_secret and sasl_oauth_scope"
                ) from None
            reason = f"returned HTTP {error.code}"
        except OSError as error:
            reason = f"is unreachable: {error}"
        except ValueError, LookupError, TypeError, http.client.HTTPException:
            reason = "returned no access_token"
        raise errors.KafkaConnectionError(f"the token endpoint {reason}")


def _build_token_request(settings: Mapping[str, Any]) -> urllib.request.Request:
    """Return the request of the client credentials grant (RFC 6749, sections 2.3.1 and 4.4)."""
    url = settings["sasl_oauth_token_endpoint_url"]
    components = urllib.parse.urlsplit(url)
    is_loopback = components.hostname in ("localhost", "127.0.0.1", "::1")
    if components.scheme != "https" and not (components.scheme == "http" and is_loopback):
        raise ValueError(
            "sasl_oauth_token_endpoint_url must be https, because it receives the client secret"
        )
    credentials = [
        settings.get(name) or "" for name in ("sasl_oauth_client_id", "sasl_oauth_client_secret")
    ]
    if not all(credentials):
        raise ValueError(
            "sasl_oauth_token_endpoint_url requires sasl_oauth_client_id and "
            "sasl_oauth_client_secret"
        )
    form = {"grant_type": "client_credentials"}
    if settings.get("sasl_oauth_scope"):
        form["scope"] = settings["sasl_oauth_scope"]
    request = urllib.request.Request(url, urllib.parse.urlencode(form).encode())
    basic_auth = ":".join(map(urllib.parse.quote_plus, credentials)).encode()
    request.add_unredirected_header(
        "Authorization", f"Basic {base64.b64encode(basic_auth).decode()}"
    )
    request.add_header("Accept", "application/json")
    return request

"""A fake OAuth identity provider. By default, Kafka accepts its unsigned tokens."""

import base64
import json
import threading
import time
import urllib.parse
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self


def create_token(user: str, lifetime_seconds: float = 3600) -> str:
    """Return an unsigned JSON Web Token for `user`."""
    header = {"alg": "none"}
    claims = {"sub": user, "iat": time.time() - 1, "exp": time.time() + lifetime_seconds}
    segments = (base64.urlsafe_b64encode(json.dumps(body).encode()) for body in (header, claims))
    return "".join(f"{segment.decode().rstrip('=')}." for segment in segments)


class IdentityProvider(ThreadingHTTPServer):
    """A context manager that serves the client credentials grant on loopback."""

    def __init__(self, client_id: str, client_secret: str, lifetime_seconds: float = 3600) -> None:
        super().__init__(("127.0.0.1", 0), _TokenHandler)
        self.credentials = [client_id, client_secret]
        self.lifetime_seconds = lifetime_seconds
        #: If False, every request gets HTTP 503.
        self.is_available = True
        self.issued_tokens: list[str] = []
        #: The Kafka settings that select this provider.
        self.settings = {
            "sasl_oauth_token_endpoint_url": f"http://127.0.0.1:{self.server_port}/token",
            "sasl_oauth_client_id": client_id,
            "sasl_oauth_client_secret": client_secret,
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()
        self.server_close()


class _TokenHandler(BaseHTTPRequestHandler):
    server: IdentityProvider

    def do_POST(self) -> None:
        provider = self.server
        form = urllib.parse.parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        basic_auth = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        credentials = list(map(urllib.parse.unquote_plus, basic_auth.split(":")))
        if not provider.is_available:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
        elif credentials != provider.credentials or form["grant_type"] != ["client_credentials"]:
            self.send_error(HTTPStatus.UNAUTHORIZED)
        else:
            token = create_token(credentials[0], provider.lifetime_seconds)
            provider.issued_tokens.append(token)
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            body = {"access_token": token, "expires_in": provider.lifetime_seconds}
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, format: str, *arguments: object) -> None:
        pass

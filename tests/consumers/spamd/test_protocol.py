"""Request parsing, protocol versions and error codes."""

import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgen.consumers.spamd.protocol import RequestParser
from tests.support.sample_messages import HAM, SPAM
from tests.support.spamd import build_request


@pytest.mark.slow
@pytest.mark.parametrize(
    ("request_bytes", "expected_code"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b"76"),
        (b"CHECK SPAMC/1.5\r\nContent-length: 10\r\n\r\nshort", b"76"),
        (b"PROCESS SPAMC/1.5\r\nContent-length: 2\r\n\r\nlonger", b"76"),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", b"76"),
        (b"CHECK SPAMC/1.5\r\nContent-length: 99999999999\r\n\r\n", b"65"),
        (b"CHECK SPAMC/1.5\r\n" + b"A: b\r\n" * 5000, b"76"),
        (build_request("CHECK", b"plain", Compress="zlib"), b"65"),
        (build_request("CHECK", zlib.compress(SPAM)[:-9], Compress="zlib"), b"76"),
        (build_request("CHECK", zlib.compress(bytes(2**26)), Compress="zlib"), b"65"),
        (build_request("TELL", SPAM, Set="local"), b"76"),
        (build_request("TELL", SPAM, Set="local", Remove="local", Message_class="ham"), b"76"),
        (build_request("TELL", b"", Set="local", Message_class="ham"), b"65"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_invalid_request_returns_one_line_with_error_code(daemon, request_bytes, expected_code):
    response = daemon.send_request(request_bytes)
    assert (response.split()[1], response.count(b"\n")) == (expected_code, 1)
    assert daemon.send_request(build_request("CHECK", HAM)).split()[1] == b"0"


@pytest.mark.slow
def test_response_format_matches_client_protocol_version(daemon):
    assert (
        daemon.send_request(build_request("REPORT", SPAM, "1.2"))
        .split(b"\r\n")[1]
        .startswith(b"Spam: True ; ")
    )
    assert daemon.send_request(build_request("SYMBOLS", SPAM, "1.2")).endswith(
        b"\r\n\r\nSTREAMGEN_SPAM\r\n"
    )
    assert daemon.send_request(b"PROCESS SPAMC/1.0\r\n" + HAM).startswith(
        b"SPAMD/1.0 0 EX_OK\r\nX-Spam-"
    )
    assert daemon.send_request(b"CHECK SPAMC/1.5\nuser: ann\n\n" + SPAM).count(b"Spam: True") == 1
    assert daemon.send_request(b"SKIP SPAMC/1.5\r\n\r\n") == b""


@pytest.mark.slow
def test_compressed_and_uncompressed_requests_get_same_response(daemon):
    compressed_request = build_request("PROCESS", zlib.compress(SPAM), Compress="zlib")
    assert daemon.send_request(compressed_request) == daemon.send_request(
        build_request("PROCESS", SPAM)
    )


@given(chunk_sizes=st.lists(st.integers(1, 40), min_size=1), is_compressed=st.booleans())
def test_parser_accepts_any_chunk_boundaries(chunk_sizes, is_compressed):
    if is_compressed:
        remaining = build_request("CHECK", zlib.compress(SPAM), Compress="zlib")
    else:
        remaining = build_request("CHECK", SPAM)
    parser, parsed_request = RequestParser(), None
    for size in [*chunk_sizes, len(remaining)]:
        if remaining:
            parsed_request, remaining = parser.feed_data(remaining[:size]), remaining[size:]
    assert parsed_request.message == SPAM

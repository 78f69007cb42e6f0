"""Select the headers to tokenize, and bypass the MIME parser for those that need no decoding."""

import functools
import re

import numpy as np
from numpy.typing import NDArray

from ..jit import TRUE, Unsigned, kernel
from ..mail.headers import unfold_value

# Headers that filters and mail stores add. They would leak this or another filter's verdicts into
# the features, and a sender can forge them.
_VERDICT_HEADER = re.compile(
    r"spam|(x-)?status$|x-(uid|imap|keywords|label|gmail-labels|evolution|mozilla-(status|keys))"
    r"|x-.*(spam|bogosity|junk|phish|virus|scan|crm114|bayes|streamgen|amavis|barracuda|proofpoint"
    r"|forefront|mimecast|ironport|razor|pyzor|dcc|classification|verdict|-[sbp]cl$)"
)
_VERDICT_TAG = re.compile(
    rb"[\[{(*]\*{0,9} ?(?i:(?:possible |suspected )?(?:spam|junk))\?? ?[]})*]+ ?"
)
_VERDICT_TAG_SCAN_LIMIT_BYTES = 100

# Headers with these prefixes take the slow path: they may be verdicts, or the parser needs them.
_SLOW_PATH_PREFIXES = np.array(list(map(int.from_bytes, (b"spam", b"stat", b"subj", b"cont"))))
_EXTENSION_PREFIX = int.from_bytes(b"x-")
_UINT8 = np.dtype(np.uint8)
_SPACE, _COLON = b" :"


@functools.lru_cache(maxsize=1024)
def format_header_prefix(name: bytes) -> bytes:
    """Return `name` in lower case with a colon, or b"" for a verdict header.

    The result is cached, so the caller must limit the length of `name`.
    """
    lowercase_name = name.decode().lower()
    return b"" if _VERDICT_HEADER.match(lowercase_name) else f"{lowercase_name}:".encode()


def remove_verdict_tag(subject: bytes) -> bytes:
    """Return `subject` without a tag, such as [SPAM], that a filter added near its start."""
    tag = _VERDICT_TAG.search(subject, 0, _VERDICT_TAG_SCAN_LIMIT_BYTES)
    return subject[: tag.start()] + subject[tag.end() :] if tag else subject


def split_ascii_headers(raw: bytes) -> tuple[bytes, bytes]:
    """Return the ASCII headers that need no parsing, one a line, and the message without them.

    Most headers take this fast path. Parsing them would take longer than scoring the message.

    >>> split_ascii_headers(b"To: ann,\\r\\n bob\\r\\nSubject: Hi\\r\\n\\r\\nText")
    (b'to:ann, bob\\n', b'Subject: Hi\\r\\n\\r\\nText')
    """
    output = np.empty(len(raw) + 1, _UINT8)
    size, fast_path_size, headers_end = _partition_headers(raw, output)
    if not fast_path_size:
        return b"", raw
    headers = output[:size].tobytes()
    return headers[:fast_path_size], headers[fast_path_size:] + raw[headers_end:]


@kernel
def _partition_headers(raw: bytes, output: NDArray[np.uint8]) -> tuple[int, int, int]:
    """Write the fast-path headers, unfolded, to `output`, followed by the others unchanged.

    Return the total size, the size of the fast-path headers, and where the headers end in `raw`.
    """
    slow_path_headers = np.empty(len(raw), np.uint8)
    start = fast_path_size = slow_path_size = 0
    while True:
        offset, size, prefix = start, fast_path_size, 0
        while offset < len(raw) and _SPACE < raw[offset] < 0x7F and raw[offset] != _COLON:
            byte = raw[offset] + 32 * (65 <= raw[offset] <= 90)
            output[size] = byte
            prefix = prefix << 8 | byte if offset < start + 4 else prefix
            offset, size = offset + 1, size + 1
        if offset == start or offset == len(raw) or raw[offset] != _COLON:
            break
        is_slow_path = _EXTENSION_PREFIX in (prefix, prefix >> 8, prefix >> 16)
        for slow_path_prefix in _SLOW_PATH_PREFIXES:
            is_slow_path |= prefix == slow_path_prefix
        output[size] = _COLON
        end, size, is_encoded = unfold_value(raw, offset + 1, len(raw), output, size + 1, TRUE)
        if is_slow_path or is_encoded:
            for offset in range(start, end):
                slow_path_headers[Unsigned(slow_path_size + offset - start)] = raw[Unsigned(offset)]
            slow_path_size += end - start
        else:
            fast_path_size = size
        start = end
    for index in range(slow_path_size):
        output[Unsigned(fast_path_size + index)] = slow_path_headers[index]
    return fast_path_size + slow_path_size, fast_path_size, start

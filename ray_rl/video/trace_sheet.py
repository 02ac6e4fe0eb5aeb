"""A trace as a page that is opened from a disk can read it.

Such a page may not fetch a file. It may load a script, but a run's folder must hold no code, so the trace's JSON is put
in the custom properties of a style sheet. `trace.js` reads them back.
"""

from base64 import b64encode

# In place of the video's suffix.
TRACE = ".json"
TRACE_SHEET = ".css"
_PIECE_BYTES = 1 << 20  # Chromium drops a property of over 2 MB


def sheet_of(trace: bytes) -> bytes:
    text = b64encode(trace)
    pieces = [text[start : start + _PIECE_BYTES] for start in range(0, len(text), _PIECE_BYTES)]
    properties = [b'--trace-%d: "%s";\n' % (number, piece) for number, piece in enumerate(pieces)]
    return b"data {\n%s}\n" % b"".join(properties)

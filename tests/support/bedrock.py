"""Frames of the AWS event stream format, in which Bedrock streams a response."""

import base64
import json
import struct
import zlib


def encode_chunk(event):
    headers = {b":event-type": b"chunk", b":message-type": b"event"}
    return _encode_frame(headers, {"bytes": base64.b64encode(event).decode()})


def encode_exception(exception_type, message):
    headers = {b":exception-type": exception_type.encode(), b":message-type": b"exception"}
    return _encode_frame(headers, {"message": message})


def _encode_frame(headers, body):
    encoded_headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
        for name, value in headers.items()
    )
    payload = json.dumps(body).encode()
    prelude = struct.pack(">II", 16 + len(encoded_headers) + len(payload), len(encoded_headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + encoded_headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))

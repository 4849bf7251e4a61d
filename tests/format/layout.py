"""Files taken apart and put together as docs/format.md says, with none of Ferrule's code."""

import json
import struct
import zlib

HEADER = struct.Struct("<8sIIQQ28x")
CHUNK = 32 * 1024 * 1024


def take_apart(data):
    """The parsed description, and the weights."""
    _, _, _, described, weighed = HEADER.unpack_from(data)
    return json.loads(data[64 : 64 + described]), data[64 + described : 64 + described + weighed]


def put_together(description, weights, version=1):
    text = description if isinstance(description, bytes) else json.dumps(description).encode()
    text += b" " * (-len(text) % 64)
    header = HEADER.pack(b"\x89FERRULE", version, zlib.crc32(text), len(text), len(weights))
    sums = [zlib.crc32(weights[at : at + CHUNK]) for at in range(0, len(weights), CHUNK)]
    trailer = struct.pack(f"<{len(sums)}I", *sums)
    return header + struct.pack("<I", zlib.crc32(header)) + text + weights + trailer


def nodes_of(block):
    for node in block.get("nodes", []):
        yield node
        for region in node.get("regions", []):
            yield from nodes_of(region)

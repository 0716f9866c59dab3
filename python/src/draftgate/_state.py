"""The one field of a request's `state` that the client needs. The rest is the stage's business."""

import zlib

# A state is these letters, a version byte, the next round's number, other fields, and a CRC-32 of all that.
_MAGIC = b"DGST"
_HEADER_BYTES = len(_MAGIC) + 1
_CHECKSUM_BYTES = 4
_LONGEST_VARINT = 10


def next_round_of(state: bytes) -> int | None:
    """Return the number of the round that a state continues with, or None if no verdict gave these bytes."""
    body = state[:-_CHECKSUM_BYTES]
    checksum = int.from_bytes(state[-_CHECKSUM_BYTES:], "little")
    if not body.startswith(_MAGIC) or zlib.crc32(body) != checksum:
        return None
    # The number is a varint: seven bits to a byte, lowest first, with the top bit set on all bytes but the last.
    value = 0
    for position, byte in enumerate(body[_HEADER_BYTES : _HEADER_BYTES + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            break
    number = value >> 1  # The lowest bit is its sign.
    return number if number < 2**63 else None

"""The two 64-bit hashes with which TensorFlow puts strings into buckets."""

from __future__ import annotations

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def _word(data: bytes, at: int, width: int = 8) -> int:
    """A little-endian number. A negative place counts from the end."""
    return int.from_bytes(data[at:][:width], "little")


def _rotated(word: int, right: int) -> int:
    word &= _MASK
    return (word >> right | word << 64 - right) & _MASK


def _mixed(word: int) -> int:
    word &= _MASK
    return word ^ word >> 47


def _folded(first: int, second: int, factor: int) -> int:
    return _mixed((second ^ _mixed((first ^ second) * factor)) * factor) * factor & _MASK


def fingerprint(data: bytes) -> int:
    """FarmHash's `Fingerprint64`."""
    if len(data) <= 16:
        return _fingerprint_short(data)
    return _fingerprint_medium(data) if len(data) <= 64 else _fingerprint_long(data)


def _fingerprint_short(data: bytes) -> int:
    size, factor = len(data), _K2 + 2 * len(data)
    if size >= 8:
        a, b = _word(data, 0) + _K2, _word(data, -8)
        return _folded(_rotated(b, 37) * factor + a, (_rotated(a, 25) + b) * factor, factor)
    if size >= 4:
        return _folded(size + (_word(data, 0, 4) << 3), _word(data, -4, 4), factor)
    if size:
        front, back = data[0] + (data[size // 2] << 8), size + (data[-1] << 2)
        return _mixed(front * _K2 ^ back * _K0) * _K2 & _MASK
    return _K2


def _fingerprint_medium(data: bytes) -> int:
    factor = _K2 + 2 * len(data)

    def stirred(a: int, b: int, c: int, d: int, offset: int) -> tuple[int, int]:
        total = _rotated(a + b, 43) + _rotated(c, 30) + d
        return total, _folded(total, a + _rotated(b + offset, 18) + c, factor)

    first = _word(data, 0) * (_K1 if len(data) <= 32 else _K2)
    y, z = stirred(first, _word(data, 8), _word(data, -8) * factor, _word(data, -16) * _K2, _K2)
    if len(data) <= 32:
        return z
    tail = (y + _word(data, -32)) * factor, (z + _word(data, -24)) * factor
    return stirred(_word(data, 16) * factor, _word(data, 24), *tail, first)[1]


def _weak_pair(words: list[int], a: int, b: int) -> tuple[int, int]:
    a += words[0]
    total = a + words[1] + words[2]
    return total + words[3], _rotated(b + a + words[3], 21) + _rotated(total, 44) + a


def _fingerprint_long(data: bytes) -> int:
    """Blocks of 64 bytes. The last is the data's end, so it may overlap the one before."""
    x, y = 81 * _K2 + _word(data, 0), 81 * _K1 + 113
    z, v, w = _mixed(y * _K2 + 113) * _K2, (0, 0), (0, 0)
    factor, weight, last = _K1, 1, len(data) - 64
    for start in (*range(0, last, 64), last):
        words = [_word(data[start : start + 64], at) for at in range(0, 64, 8)]
        if start == last:
            factor, weight, rest = _K1 + ((z & 0xFF) << 1), 9, w[0] + (len(data) - 1) % 64
            v, w = (v[0] + rest, v[1]), (v[0] + 2 * rest, w[1])
        x = _rotated(x + y + v[0] + words[1], 37) * factor ^ w[1] * weight
        y = _rotated(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]
        z = _rotated(z + w[0], 33) * factor
        v = _weak_pair(words[:4], v[1] * factor & _MASK, (x + w[0]) & _MASK)
        w = _weak_pair(words[4:], (z + w[1]) & _MASK, (y + words[2]) & _MASK)
        x, y, z = z & _MASK, y & _MASK, x & _MASK
    first = _folded(v[0], w[0], factor) + _mixed(y) * _K0 + z
    return _folded(first, _folded(v[1], w[1], factor) + x, factor)


def keyed_hash(data: bytes, key: tuple[int, int]) -> int:
    """SipHash-2-4."""
    start = b"somepseudorandomlygeneratedbytes"
    state = [int.from_bytes(start[8 * i : 8 * i + 8], "big") ^ key[i % 2] & _MASK for i in range(4)]
    padded = data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])
    for at in range(0, len(padded), 8):
        word = _word(padded[at : at + 8], 0)
        state[3] ^= word
        _sip_rounds(state, 2)
        state[0] ^= word
    state[2] ^= 0xFF
    _sip_rounds(state, 4)
    return state[0] ^ state[1] ^ state[2] ^ state[3]


def _sip_rounds(state: list[int], count: int) -> None:
    steps = (0, 1, 13, 32), (2, 3, 16, 0), (0, 3, 21, 0), (2, 1, 17, 32)
    for total, other, left, swap in steps * count:
        added = (state[total] + state[other]) & _MASK
        state[other] = _rotated(state[other], 64 - left) ^ added
        state[total] = _rotated(added, swap)

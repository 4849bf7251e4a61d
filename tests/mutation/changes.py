"""Random changes to bytes, to numbers and to lists, which every kind of file shares."""

EDGES = [-(2**63), -(2**31) - 1, -(2**31), 2**31 - 1, 2**31, 2**32, 2**48, 2**62, 2**63 - 1]
LARGE = [255, 256, 257, 4097, 2**16, 10**6, 2**24, 10**9, 2**40, 2**47]
FLOATS = [0.0, -0.0, 0.5, -1.0, 3.0, 1e-30, 1e-7, 1e7, 1e30, float("inf"), float("nan")]
NON_MODELS = [
    b"<!DOCTYPE html>\n<html><body>404</body></html>",
    b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
]


def integer(chance, old):
    """Mostly a near miss, since that gets furthest."""
    roll = chance.random()
    if roll < 0.35:
        return chance.choice([old + 1, old - 1, -old, 2 * old, old // 2])
    if roll < 0.7:
        return chance.randint(-2, 6)
    return chance.choice(LARGE if roll < 0.87 else EDGES)


def rearrange(chance, items):
    """Drop, repeat, swap or reverse the items of a list."""
    if not items:
        return
    first, second = chance.randrange(len(items)), chance.randrange(len(items))
    match chance.randrange(6):
        case 0:
            del items[first]
        case 1:
            del items[first:]
        case 2:
            items.insert(second, items[first])
        case 3:
            items[first] = items[second]
        case 4:
            items[first], items[second] = items[second], items[first]
        case _:
            items.reverse()


def damage(chance, data):
    """What a disk, a network or a careless copy does to bytes."""
    at, count = chance.randrange(len(data) + 1), chance.choice([1, 1, 2, 4, 8, 64])
    match chance.randrange(10):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[at + count :]
        case 2:
            return data[:at] + chance.randbytes(count) + data[at:]
        case 3:
            patch = chance.choice([b"\0", b"\xff", b"\x7f", b"9"]) * count
        case 4:
            patch = data[chance.randrange(len(data) + 1) :][:count]
        case 5:
            patch = chance.randbytes(count)
        case 6 if chance.random() < 0.1:
            return chance.choice([b"", *NON_MODELS])
        case _:
            patch = bytes(byte ^ 1 << chance.randrange(8) for byte in data[at : at + 1])
    return (data[:at] + patch + data[at + len(patch) :])[: len(data)]


def how_many(chance):
    return chance.choice([1, 1, 1, 2, 2, 3])

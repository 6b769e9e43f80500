"""Mutations of a file's bytes, or of the document that they encode."""

import copy
import json
import math
import tomllib

import safetensors.numpy

from tests.fuzz.arrays import corrupt_value

TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r #\"'\\[]{},.:=-_019e\x80\xff"),
    *(text.encode() for text in ["\ufeff", "\u2028", "\xa0", "²", "٣", "\\ud800", "\\u0000"]),
    *[b"\n\n", b"null", b"true", b"NaN", b"nan", b"-inf", b"1e999", b"9" * 30, b"9" * 5000],
    *[b"[" * 5000, b'{"a":' * 5000, b"{a=" * 5000, b"\xff" * 8, b"\0" * 8],
]
NUMBERS = [0, 1, -1, 2, 255, 257, 4097, 10**6, 2**31, 2**40, 2**63, -(2**63), 10**30, 10**400]
NUMBERS += [0.0, 0.5, 1.0, -0.5, 1e-320, 1e-45, 1e38, 1e39, 1e308, math.inf, -math.inf, math.nan]
STRINGS = [
    "",
    " ",
    "_",
    "ROOT",
    "NOUN",
    "root",
    "1",
    "a\tb",
    "a\nb",
    "\0",
    "\ud800",
    "..",
    "x" * 5000,
]
VALUES = [*NUMBERS, *STRINGS, None, True, False, [], {}, [[]], [None], [1, "a"], {"a": 1}]


def corrupt_bytes(random, data):
    data = bytearray(data)
    for _ in range(random.draw_item([1, 1, 1, 2, 5])):
        # A binary file has its metadata at the start or at the end.
        start = random.draw_index(
            min(len(data), random.draw_item([64, 1000, len(data), len(data)])) + 1
        )
        start = len(data) - start if random.draw_bool(0.3) else start
        span = slice(start, start + random.draw_item([0, 1, 1, 2, 8, 40]))
        match random.draw_index(7):
            case 0:
                data[span] = random.bytes(len(data[span]))
            case 1 if start < len(data):
                data[start] ^= 1 << random.draw_index(8)
            case 2:
                del data[span]
            case 3:
                del data[start:]
            case 4:
                source = random.draw_index(len(data) + 1)
                data[span] = data[source : source + random.draw_index(100)]
            case _:
                data[span] = random.draw_item(TOKENS)
    return bytes(data)


def corrupt_document(random, document):
    """Copy nested dictionaries and lists, and change, delete, repeat or move some entries."""
    root = [copy.deepcopy(document)]
    for _ in range(random.draw_item([1, 1, 1, 2, 3])):
        parent, key = _draw_entry(random, root)
        value = parent[key]
        match random.draw_index(9):
            case 0 if parent is not root:
                del parent[key]
            case 1:
                other_parent, other_key = _draw_entry(random, root)
                parent[key] = copy.deepcopy(other_parent[other_key])
            case 2 if isinstance(parent, list):
                parent[key:key] = [copy.deepcopy(value)] * random.draw_item([1, 1, 300])
            case 2:
                parent[random.draw_item([*STRINGS, key.upper()])] = copy.deepcopy(value)
            case 3:
                parent[key] = random.draw_item([[value], str(value), {"a": value}])
            case 4 | 5 | 6 if isinstance(value, int | float):
                parent[key] = random.draw_item([*NUMBERS, value + 1, value - 1, -value])
            case 4 | 5 if isinstance(value, str):
                parent[key] = random.draw_item(STRINGS)
            case _:
                parent[key] = copy.deepcopy(random.draw_item(VALUES))
    return root[0]


def _draw_entry(random, root):
    parent, key = root, 0
    while isinstance(child := parent[key], dict | list) and child:
        if random.draw_bool(0.02 if parent is root else 0.15):
            break
        parent = child
        key = random.draw_item(list(child) if isinstance(child, dict) else range(len(child)))
    return parent, key


def corrupt_json(random, data):
    if random.draw_bool(0.3):
        return corrupt_bytes(random, data)
    return json.dumps(corrupt_document(random, json.loads(data))).encode()


def corrupt_table(random, rows, separator):
    corrupts_bytes = random.draw_bool()
    rows = rows if corrupts_bytes else corrupt_document(random, rows)
    rows = rows if isinstance(rows, list) else [rows]
    lines = (separator.join(map(str, row)) if isinstance(row, list) else str(row) for row in rows)
    data = "\n".join(lines).encode(errors="surrogatepass")
    return corrupt_bytes(random, data) if corrupts_bytes else data


def format_toml(value):
    """Format any corrupted document, including those that a TOML library rejects."""
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)} = {format_toml(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    if value is None:  # TOML has no null, so this covers dates, which JSON lacks.
        return "1979-05-27"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def corrupt_toml(random, data):
    if random.draw_bool(0.3):
        return corrupt_bytes(random, data)
    document = corrupt_document(random, tomllib.loads(data.decode()))
    pairs = document.items() if isinstance(document, dict) else []
    return "".join(f"{json.dumps(key)} = {format_toml(item)}\n" for key, item in pairs).encode()


def corrupt_safetensors(random, data):
    """Corrupt the bytes, the header, JSON in the metadata, or a tensor in a well-formed file."""
    end = 8 + int.from_bytes(data[:8], "little")
    metadata = json.loads(data[8:end]).get("__metadata__", {})
    tensors = dict(sorted(safetensors.numpy.load(data).items()))
    match random.draw_index(6):
        case 0:
            return corrupt_bytes(random, data)
        case 1:
            header = corrupt_json(random, data[8:end])
            return len(header).to_bytes(8, "little") + header + data[end:]
        case 2 | 3 if metadata:
            key = random.draw_item(sorted(metadata))
            corrupt_data = corrupt_json if metadata[key].startswith(("{", "[")) else corrupt_bytes
            metadata[key] = corrupt_data(random, metadata[key].encode()).decode(errors="replace")
        case _:
            value = tensors.pop(name := random.draw_item(list(tensors)))
            if random.draw_bool(0.15):
                name = random.draw_item(["x", "a/b/c", "99" + name, name + "x", *tensors])
            else:
                value = corrupt_value(random, value.reshape(value.shape or 1))
            if hasattr(value, "dtype") and value.dtype.char in "?Bilefd" and value.size < 10**6:
                tensors[name] = value.copy()
    return safetensors.numpy.save(tensors, metadata or None)

"""Generators of extreme scores, unusual memory layouts and invalid arguments."""

import math

import numpy as np

BFLOAT16 = np.dtype("V2")
DTYPES = [np.dtype(dtype_code) for dtype_code in ("f2", "V2", "f4", "f4", "f8", "f8")]
# Near the SIMD widths, and near the lengths at which the kernels switch algorithms.
WORD_COUNTS = [*range(10), *range(1, 6), 15, 16, 17, 31, 32, 33, 47, 48, 63, 64, 65, 70]
SCALES = [0, 1e-310, 1e-40, 1e-7, 1, 1, 1, 1, 30, 700, 1e4, 1e8, 1e17, 1e37, 1e150, 1e307]
MASKS = [-math.inf, -math.inf, -1e4, -1e9, -1e32, -3.4e38, -1.7e308, 8e5, 3.4e38, -0.0]
INTEGERS = [0, 1, -1, -2, 2, 3, 70, 255, 256, 4097, 2**31 - 1, -(2**31), 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 1e-320, 1e-45, 3e38, -3e38, 1e300, math.inf, -math.inf, math.nan]
INVALID_VALUES = [
    None,
    "x",
    b"ab",
    (),
    [],
    [[]],
    {},
    1.5,
    -1,
    2**64,
    object(),
    np.zeros(()),
    np.zeros(0),
]


def convert_to_dtype(values, dtype):
    with np.errstate(all="ignore"):
        if dtype == BFLOAT16:
            return (values.astype("f4").view("u4") >> 16).astype("u2").view(dtype)
        return values.astype(dtype)


def convert_to_float64(array):
    with np.errstate(all="ignore"):
        if array.dtype == BFLOAT16:
            array = (array.view("u2").astype("u4") << 16).view("f4")
        return array.astype("f8")


def draw_scores(random, shape, dtype):
    if random.draw_bool(0.05):
        bits = random.bytes(math.prod(shape) * dtype.itemsize)
        values = convert_to_float64(np.frombuffer(bits, dtype).reshape(shape))
        return convert_to_dtype(np.where(values < math.inf, values, -math.inf), dtype)
    values = random.standard_normal(shape)
    if random.draw_bool(0.3):
        values = values.round()
    values *= random.draw_item(
        SCALES if dtype.itemsize == 8 else SCALES[: 11 + 3 * (dtype != "f2")]
    )
    for _ in range(random.draw_index(3)):  # Mask cells, or whole rows or columns.
        mask_shape = [size if random.draw_bool(0.8) else 1 for size in shape]
        is_masked = random.random(mask_shape) < random.draw_item([0.02, 0.2, 0.6, 0.9])
        values = np.where(is_masked, random.draw_item(MASKS), values)
    if values.size and random.draw_bool(0.05):
        values.flat[random.draw_index(values.size)] = random.draw_item([math.nan, math.inf])
    return convert_to_dtype(values, dtype)


def randomize_layout(random, array):
    """Copy `array` with random strides and alignment, into a buffer with no trailing bytes."""
    if random.draw_bool(0.4) or not array.size:
        return array.copy()
    strides, extent = [0] * array.ndim, array.itemsize
    gap = random.draw_item([0, 0, 1, array.itemsize, 3 * array.itemsize])
    for axis in random.permutation(array.ndim):
        strides[axis] = extent + gap * random.draw_bool()
        extent += strides[axis] * (array.shape[axis] - 1)
    offset = random.draw_item([0, 0, 1, 2, 4])
    memory = np.full(offset + extent, 0xFF, np.uint8)
    view = np.ndarray(array.shape, array.dtype, memory, offset, strides)
    view = view[tuple(slice(None, None, random.draw_item([1, 1, -1])) for _ in strides)]
    view[...] = array
    view.flags.writeable = random.draw_bool()
    return view


def corrupt_value(random, value):
    """Return `value` with one invalid or extreme part: an item, a shape, a dtype or an element."""
    if isinstance(value, tuple | list) and value and random.draw_bool(0.95):
        items, index = list(value), random.draw_index(len(value))
        items[index] = corrupt_value(random, items[index])
        return tuple(items) if isinstance(value, tuple) else items
    if random.draw_bool(0.15):
        return random.draw_item(INVALID_VALUES)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return random.draw_item(INTEGERS if isinstance(value, int) else FLOATS)
    if isinstance(value, tuple | list):
        return value * 2 if random.draw_bool() else value[1:]
    if not isinstance(value, np.ndarray) or not value.ndim:
        return random.draw_item(INVALID_VALUES)
    shape = list(value.shape)
    axis = random.draw_index(len(shape))
    match random.draw_index(7):
        case 0 | 1:
            shape[axis] = random.draw_item([0, 1, max(shape[axis] - 1, 0), shape[axis] + 1])
            return np.resize(value, shape) if value.size else np.zeros(shape, value.dtype)
        case 2:
            return random.draw_item(
                [value[None], value[..., None], value.ravel(), value.T, value[::-1]]
            )
        case 3:
            dtype_code = random.draw_item(
                ["?", "u1", "i4", "i8", "u8", "f2", "f4", "f8", ">f4", "g", "c8"]
            )
            with np.errstate(all="ignore"):
                return convert_to_float64(value).astype(
                    random.draw_item([dtype_code, dtype_code, "O", "U3"])
                )
    value = value.copy()
    if value.size and value.dtype != BFLOAT16:
        extreme = np.array(random.draw_item(FLOATS if value.dtype.kind == "f" else INTEGERS))
        value.flat[random.draw_index(value.size)] = convert_to_dtype(extreme, value.dtype)
    return value

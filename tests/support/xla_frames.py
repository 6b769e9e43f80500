"""Calls the XLA handlers without JAX, through a mock of XLA's runtime.

The structs mirror csrc/bindings/xla_abi.h. All of them but `String` and `Scalar` have a header.
"""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np

from fastparse import _core

INVALID_ARGUMENT, RESOURCE_EXHAUSTED, INTERNAL_ERROR = 3, 8, 13
ELEMENT_TYPES = {"i4": 4, "i8": 5, "f2": 10, "f4": 11, "f8": 12, "V2": 16}
_BUFFER_KIND, _SCALAR_KIND, _EXECUTE_STAGE = 1, 3, 3


def _define_struct(*, has_header=True, **fields):
    header = {"struct_size": c_size_t, "extensions": c_void_p} if has_header else {}

    class Struct(ctypes.Structure):
        _fields_ = list((header | fields).items())

        def __init__(self, *values):
            super().__init__(*[ctypes.sizeof(self), None] * has_header, *values)

    return Struct


def _define_function(**fields):
    return CFUNCTYPE(c_void_p, POINTER(_define_struct(**fields)))


Version = _define_struct(major=c_int, minor=c_int)
Buffer = _define_struct(element_type=c_int, data=c_void_p, rank=c_int64, shape=c_void_p)
BufferList = _define_struct(count=c_int64, kinds=c_void_p, items=c_void_p)
AttributeList = _define_struct(count=c_int64, kinds=c_void_p, names=c_void_p, items=c_void_p)
String = _define_struct(has_header=False, data=c_char_p, size=c_size_t)
Scalar = _define_struct(has_header=False, element_type=c_int, value=POINTER(c_int64))
Api = _define_struct(
    version=Version,
    unused_1=c_void_p,
    create_error=_define_function(message=c_char_p, code=c_int),
    unused_2=c_void_p,
    destroy_error=_define_function(error=c_void_p),
    unused_3=c_void_p,
    get_stream=_define_function(context=c_void_p, stream=c_void_p),
    unused_4=c_void_p * 4,
    allocate=_define_function(context=c_void_p, size=c_size_t, alignment=c_size_t, data=c_void_p),
    free=_define_function(context=c_void_p, size=c_size_t, data=c_void_p),
)
CallFrame = _define_struct(
    api=POINTER(Api),
    context=c_void_p,
    stage=c_int,
    operands=BufferList,
    results=BufferList,
    attributes=AttributeList,
)

_get_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class MockCall:
    """One call frame, and the runtime that serves it. Arrays must be C-contiguous.

    Attributes:
        frame: The `CallFrame`, which a test may modify.
        failing_function: The name of a function of `Api` that returns an error, or None.
        allocations: The device memory that the handler has not freed, by address.
        allocation_count: The number of successful allocations.
        error_count: The number of the runtime's errors that the handler has not destroyed.
    """

    def __init__(self, operands, results, **attributes):
        self.failing_function, self.allocations = None, {}
        self.allocation_count = self.error_count = 0
        self._error, self._retained = None, [operands, results]
        api = Api()
        for name, function_type in Api._fields_:
            if hasattr(self, f"_{name}"):
                setattr(api, name, function_type(self._wrap_function(name)))
        names = [String(name.encode(), len(name)) for name in attributes]
        values = [Scalar(5, ctypes.pointer(c_int64(x))) for x in attributes.values()]
        attribute_list = AttributeList(
            len(names),
            self._store_values([_SCALAR_KIND] * len(names), np.intc),
            self._store_pointers(names),
            self._store_pointers(values),
        )
        buffer_lists = map(self._describe_buffers, (operands, results))
        self.frame = CallFrame(
            ctypes.pointer(api), None, _EXECUTE_STAGE, *buffer_lists, attribute_list
        )

    def run_handler(self, name):
        """Return None on success, and otherwise the error's code and message."""
        handler = CFUNCTYPE(c_void_p, POINTER(CallFrame))(
            _get_capsule_pointer(_core.XLA_HANDLERS[name], None)
        )
        has_failed = bool(handler(self.frame))
        assert has_failed == bool(self._error)
        return self._error

    def _store_values(self, values, dtype):
        self._retained.append(array := np.array(values, dtype))
        return array.ctypes.data

    def _store_pointers(self, structs):
        self._retained.append(structs)
        return self._store_values(list(map(ctypes.addressof, structs)), np.uintp)

    def _describe_buffers(self, arrays):
        buffers = [
            Buffer(
                ELEMENT_TYPES.get(array.dtype.str[1:], 0),
                array.ctypes.data,
                array.ndim,
                self._store_values(array.shape, np.int64),
            )
            for array in arrays
        ]
        kinds = self._store_values([_BUFFER_KIND] * len(buffers), np.intc)
        return BufferList(len(buffers), kinds, self._store_pointers(buffers))

    def _wrap_function(self, name):
        def call_function(arguments):
            if name == self.failing_function:
                self.error_count += 1
                return 1
            return getattr(self, f"_{name}")(arguments.contents)

        return call_function

    def _create_error(self, arguments):
        self._error = arguments.code, arguments.message.decode()
        return 1

    def _destroy_error(self, _):
        self.error_count -= 1

    def _get_stream(self, arguments):
        arguments.stream = 1

    def _allocate(self, arguments):
        memory = np.full(arguments.size + arguments.alignment, 0xFF, np.uint8)
        arguments.data = memory.ctypes.data + -memory.ctypes.data % arguments.alignment
        self.allocations[arguments.data] = memory
        self.allocation_count += 1

    def _free(self, arguments):
        del self.allocations[arguments.data]

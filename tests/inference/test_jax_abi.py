"""The XLA handlers' side of the C interface: struct layouts, errors and device memory."""

import importlib.util
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fastparse
from fastparse import _core
from tests.support.xla_frames import INTERNAL_ERROR, INVALID_ARGUMENT, RESOURCE_EXHAUSTED, MockCall

# Each struct of xla_abi.h, its name in XLA's header, and its fields as "name=xla_name" or one name.
STRUCTS = {
    "Extension": ("InternalExtension", "struct_size type next"),
    "Version": ("Api_Version", "struct_size major_version minor_version"),
    "Metadata": ("Metadata", "struct_size version=api_version traits"),
    "MetadataExtension": ("Metadata_Extension", "base=extension_base metadata"),
    "Buffer": ("Buffer", "struct_size element_type=dtype data rank shape=dims"),
    "BufferList": ("Args", "count=size kinds=types items=args"),
    "BufferList ": ("Rets", "count=size kinds=types items=rets"),
    "AttributeList": ("Attrs", "count=size kinds=types names items=attrs"),
    "String": ("ByteSpan", "data=ptr size=len"),
    "Scalar": ("Scalar", "element_type=dtype value"),
    "CreateErrorArguments": ("Error_Create_Args", "struct_size message code=errc"),
    "DestroyErrorArguments": ("Error_Destroy_Args", "struct_size error"),
    "GetStreamArguments": ("Stream_Get_Args", "struct_size context=ctx stream"),
    "AllocateArguments": (
        "DeviceMemory_Allocate_Args",
        "context=ctx byte_count=size alignment data",
    ),
    "FreeArguments": ("DeviceMemory_Free_Args", "context=ctx byte_count=size data"),
    "Api": (
        "Api",
        "struct_size create_error=XLA_FFI_Error_Create destroy_error=XLA_FFI_Error_Destroy"
        " get_stream=XLA_FFI_Stream_Get allocate_device_memory=XLA_FFI_DeviceMemory_Allocate"
        " free_device_memory=XLA_FFI_DeviceMemory_Free",
    ),
    "CallFrame": (
        "CallFrame",
        "struct_size extensions=extension_start api context=ctx stage operands=args results=rets"
        " attributes=attrs",
    ),
}
CONSTANTS = [
    ("kMajorVersion", "API_MAJOR"),
    ("kMetadataExtension", "Extension_Metadata"),
    ("kExecuteStage", "ExecutionStage_EXECUTE"),
    ("kBufferKind", "ArgType_BUFFER"),
    ("kBufferKind", "RetType_BUFFER"),
    ("kScalarKind", "AttrType_SCALAR"),
    ("kInvalidArgument", "Error_Code_INVALID_ARGUMENT"),
    ("kResourceExhausted", "Error_Code_RESOURCE_EXHAUSTED"),
    ("kInternalError", "Error_Code_INTERNAL"),
    ("ElementType::kInt32", "DataType_S32"),
    ("ElementType::kInt64", "DataType_S64"),
    ("ElementType::kFloat16", "DataType_F16"),
    ("ElementType::kBfloat16", "DataType_BF16"),
    ("ElementType::kFloat32", "DataType_F32"),
    ("ElementType::kFloat64", "DataType_F64"),
]

SCORES = np.random.default_rng(0).standard_normal((2, 41, 41), np.float32)
LENGTHS = np.array([40, 7])
requires_emulator = pytest.mark.skipif(not _core.HAS_EMULATOR, reason="needs FASTPARSE_EMULATOR")


def test_declarations_match_the_installed_header():
    if not (jaxlib := importlib.util.find_spec("jaxlib")):
        pytest.skip("jaxlib is not installed")
    conditions = ["kMinorVersion <= XLA_FFI_API_MINOR"]
    conditions += [f"int({name}) == int(XLA_FFI_{xla_name})" for name, xla_name in CONSTANTS]
    for struct, (xla_struct, fields) in STRUCTS.items():
        for names in (field.split("=") for field in fields.split()):
            sides = (struct, names[0]), (f"XLA_FFI_{xla_struct}", names[-1])
            conditions.append(" == ".join(f"offsetof({owner}, {name})" for owner, name in sides))
            conditions.append(" == ".join(f"sizeof({owner}::{name})" for owner, name in sides))
    source = '#include "bindings/xla_abi.h"\n#include "xla/ffi/api/c_api.h"\n'
    source += "using namespace fastparse::xla;\n"
    source += "".join(f"static_assert({condition});\n" for condition in conditions)
    directories = Path(jaxlib.origin).parent / "include", Path(__file__).parents[2] / "csrc"
    command = ["c++", "-std=c++20", "-fsyntax-only", *(f"-isystem{x}" for x in directories)]
    subprocess.run([*command, "-xc++", "-"], input=source, text=True, check=True)


def make_decode_call(heads, operands=(SCORES, LENGTHS), structure=1):
    return MockCall(operands, [heads], operation=0, structure=structure, single_root=1)


@requires_emulator
def test_device_handler_frees_the_memory_that_the_runtime_allocates():
    call = make_decode_call(heads := np.empty((2, 41), np.int64))
    assert call.run_handler("emulator_on_stream") is None
    assert np.array_equal(heads, fastparse.decode(SCORES, LENGTHS, projective=True))
    assert call.allocation_count > 0
    assert not call.allocations


@requires_emulator
@pytest.mark.parametrize(
    ("function", "code"), [("get_stream", INTERNAL_ERROR), ("allocate", RESOURCE_EXHAUSTED)]
)
def test_device_handler_reports_a_failure_of_the_runtime(function, code):
    call = make_decode_call(np.empty((2, 41), np.int64))
    call.failing_function = function
    assert call.run_handler("emulator_on_stream")[0] == code
    assert call.error_count == 0


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"structure": 3}, "structure must be from 0 to 2, got 3"),
        ({"operands": [SCORES]}, "the buffer lengths is missing"),
        ({"operands": [SCORES, LENGTHS[:1]]}, "lengths must have the first 1 axes of the scores"),
        ({"operands": [SCORES[0], LENGTHS]}, "scores must have 3 axes, got 2"),
    ],
)
def test_invalid_call_returns_an_error(keywords, message):
    call = make_decode_call(np.empty((2, 41), np.int64), **keywords)
    assert call.run_handler("cpu") == (INVALID_ARGUMENT, message)


def test_truncated_call_frame_returns_an_error():
    call = make_decode_call(np.empty((2, 41), np.int64))
    call.frame.struct_size -= 8
    code, message = call.run_handler("cpu")
    assert code == INVALID_ARGUMENT
    assert "struct_size" in message

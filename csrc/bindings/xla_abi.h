// The parts of the C interface of XLA's foreign function interface (FFI) that the handlers read.
// tests/inference/test_jax_abi.py compares them with jaxlib's xla/ffi/api/c_api.h.
//
// A struct starts with its size as the writer knows it. Later minor versions only append fields.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fastparse::xla {

// The version that the handlers report. A runtime rejects one that is newer than its own.
inline constexpr int kMajorVersion = 0, kMinorVersion = 3;

inline constexpr int kMetadataExtension = 1, kExecuteStage = 3;
inline constexpr int kBufferKind = 1, kScalarKind = 3;
inline constexpr int kInvalidArgument = 3, kResourceExhausted = 8, kInternalError = 13;

enum class ElementType {
  kInt32 = 4,
  kInt64 = 5,
  kFloat16 = 10,
  kFloat32 = 11,
  kFloat64 = 12,
  kBfloat16 = 16
};

struct Error;
struct Context;

struct Extension {
  size_t struct_size;
  int type;
  Extension* next;
};

struct Version {
  size_t struct_size;
  Extension* extensions;
  int major_version, minor_version;
};

struct Metadata {
  size_t struct_size;
  Version version;
  uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

// Dense, in row-major order.
struct Buffer {
  size_t struct_size;
  Extension* extensions;
  ElementType element_type;
  void* data;
  int64_t rank;
  const int64_t* shape;
};

// The operands or the results. An item is a Buffer if its kind is kBufferKind.
struct BufferList {
  size_t struct_size;
  Extension* extensions;
  int64_t count;
  const int* kinds;
  void* const* items;
};

struct String {
  const char* data;
  size_t size;
};

struct Scalar {
  ElementType element_type;
  const void* value;
};

// An item is a Scalar if its kind is kScalarKind.
struct AttributeList {
  size_t struct_size;
  Extension* extensions;
  int64_t count;
  const int* kinds;
  const String* const* names;
  void* const* items;
};

struct CreateErrorArguments {
  size_t struct_size;
  Extension* extensions;
  const char* message;
  int code;
};

struct DestroyErrorArguments {
  size_t struct_size;
  Extension* extensions;
  Error* error;
};

struct GetStreamArguments {
  size_t struct_size;
  Extension* extensions;
  Context* context;
  void* stream;  // Output.
};

struct AllocateArguments {
  size_t struct_size;
  Extension* extensions;
  Context* context;
  size_t byte_count, alignment;
  void* data;  // Output.
};

struct FreeArguments {
  size_t struct_size;
  Extension* extensions;
  Context* context;
  size_t byte_count;
  void* data;
};

// The runtime's functions. One that fails returns an error, which the caller owns.
struct Api {
  size_t struct_size;
  Extension* extensions;
  Version version;
  const void* unused_internal_api;
  Error* (*create_error)(CreateErrorArguments*);
  const void* unused_get_error_details;
  void (*destroy_error)(DestroyErrorArguments*);
  const void* unused_register_handler;
  Error* (*get_stream)(GetStreamArguments*);
  const void* unused_type_and_state_functions[4];
  Error* (*allocate_device_memory)(AllocateArguments*);
  Error* (*free_device_memory)(FreeArguments*);
};

struct CallFrame {
  size_t struct_size;
  Extension* extensions;
  const Api* api;
  Context* context;
  int stage;
  BufferList operands, results;
  AttributeList attributes;
};

// Returns null on success. It must not throw.
using Handler = Error* (*)(CallFrame*);

}  // namespace fastparse::xla

// The parts of the DLPack standard's tensor structs that the bindings read.
#pragma once

#include <cstdint>

namespace fastparse {

struct DlpackTensor {
  static constexpr const char* kCapsuleName = "dltensor";
  static constexpr int kCpu = 1, kCuda = 2, kPinnedHost = 3;
  static constexpr int kInteger = 0, kUnsignedInteger = 1, kFloat = 2, kBfloat = 4;

  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t type_code, bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  // In elements. Null for row-major order.
  uint64_t byte_offset;
};

// Since DLPack 1.0. Only this form can describe read-only memory.
struct VersionedDlpackTensor {
  static constexpr const char* kCapsuleName = "dltensor_versioned";
  static constexpr uint32_t kMajorVersion = 1;  // Other major versions have another layout.

  uint32_t major_version, minor_version;
  void* manager_context;
  void (*deleter)(VersionedDlpackTensor*);
  uint64_t flags;
  DlpackTensor tensor;
};

}  // namespace fastparse

// torch's implementation of DLPack's C exchange API (DLPack 1.3). It provides tensors' layouts, the
// current stream and the caching allocator without linking to torch, and in a fraction of the time
// of Python calls.
#pragma once

#include <memory>

#include "bindings/arrays.h"

namespace fastparse {

// torch's `describe` does not check the type of its argument.
inline bool is_tensor(py::handle object) { return py::hasattr(object, "data_ptr"); }

class DlpackExchange {
 public:
  struct Deleter {
    void operator()(VersionedDlpackTensor* tensor) const { tensor->deleter(tensor); }
  };
  using Allocation = std::unique_ptr<VersionedDlpackTensor, Deleter>;

  // `capsule` is torch.Tensor.__dlpack_c_exchange_api__.
  explicit DlpackExchange(const py::capsule& capsule)
      : table_(capsule.get_pointer<const FunctionTable>()) {
    if (table_->major_version != VersionedDlpackTensor::kMajorVersion)
      throw std::runtime_error(format_message(
          "torch's DLPack exchange API must have major version 1, got ", table_->major_version));
  }

  // Valid until `tensor`, a torch tensor, is changed.
  DlpackTensor describe_tensor(py::handle tensor) const {
    DlpackTensor description;
    if (table_->describe(tensor.ptr(), &description)) throw py::error_already_set();
    return description;
  }

  void* get_stream(int gpu_index) const {
    void* stream;
    if (table_->get_current_stream(DlpackTensor::kCuda, gpu_index, &stream))
      throw py::error_already_set();
    return stream;
  }

  // Null on failure.
  Allocation allocate(int gpu_index, int64_t byte_count) const {
    DlpackTensor prototype{};
    prototype.device_type = DlpackTensor::kCuda, prototype.device_id = gpu_index;
    prototype.ndim = 1, prototype.shape = &byte_count;
    prototype.type_code = DlpackTensor::kUnsignedInteger, prototype.bits = 8, prototype.lanes = 1;
    VersionedDlpackTensor* tensor = nullptr;
    const auto ignore_error = [](void*, const char*, const char*) {};
    return Allocation(table_->allocate(&prototype, &tensor, nullptr, ignore_error) ? nullptr
                                                                                   : tensor);
  }

 private:
  struct FunctionTable {
    uint32_t major_version, minor_version;
    const void* previous_version;
    int (*allocate)(DlpackTensor* prototype, VersionedDlpackTensor** result, void* error_context,
                    void (*set_error)(void* context, const char* kind, const char* message));
    const void* unused_functions[2];
    int (*describe)(void* object, DlpackTensor* result);
    int (*get_current_stream)(int32_t device_type, int32_t device_id, void** stream);
  };

  const FunctionTable* table_;
};

}  // namespace fastparse

// The memory of one call, on the host or on a device. A device is a
// fastparse.arrays.devices.Device, and torch's allocator provides all of its memory.
#pragma once

#include <optional>

#include "bindings/dlpack_exchange.h"
#include "cuda/dispatch.h"
#include "cuda/tuning.h"

namespace fastparse {

struct Buffer {
  py::object array;
  void* data;
};

// Constant host data that has been uploaded on `stream`.
struct CachedUpload {
  py::object array;
  void* stream = nullptr;
};

inline int get_gpu_index(py::handle python_device) {
  return python_device.is_none() ? kHost : python_device.attr("index").cast<int>();
}

class DeviceContext {
 public:
  explicit DeviceContext(py::handle python_device) : python_device_(python_device) {
    if (python_device.is_none()) return;
    if (gpu_index_ = get_gpu_index(python_device); gpu_index_ == kHost) {
#ifdef FASTPARSE_EMULATOR
      device = std::apply(cuda::open_emulator,
                          python_device.attr("emulator_block").cast<std::tuple<int, int, int>>());
#else
      throw std::runtime_error(
          "this build has no GPU emulator; rebuild with the CMake option FASTPARSE_EMULATOR=ON");
#endif
    } else {
#ifdef FASTPARSE_CUDA_VERSION
      if (cuda::get_current_gpu() != gpu_index_) guard_.enter(python_device.attr("select_gpu")());
      stream_ = exchange_.emplace(python_device.attr("exchange_api")).get_stream(gpu_index_);
      device = cuda::open_gpu(gpu_index_, stream_);
#else
      throw std::runtime_error("this build has no CUDA kernels; rebuild with FASTPARSE_CUDA=ON");
#endif
    }
  }

  // The contents are uninitialized.
  Buffer allocate_array(const py::dtype& dtype, const Shape& shape) const {
    if (!device) {
      py::array array = make_array(dtype, shape);
      return {array, array.mutable_data()};
    }
    py::object array = python_device_.attr("allocate_tensor")(shape.to_vector(), dtype);
    return {array, get_address(array)};
  }

  Buffer allocate_filled_array(const py::dtype& dtype, const Shape& shape, uint8_t byte) const {
    if (!device && byte == 0) {  // The operating system zeroes large arrays lazily.
      py::array array = py::module_::import("numpy").attr("zeros")(shape.to_vector(), dtype);
      return {array, array.mutable_data()};
    }
    const Buffer buffer = allocate_array(dtype, shape);
    size_t byte_count = dtype.itemsize();
    for (const Py_intptr_t size : shape) byte_count *= size;
    if (byte_count && device) device->fill(buffer.data, byte, byte_count);
    if (byte_count && !device) std::memset(buffer.data, byte, byte_count);
    return buffer;
  }

  // Device memory until the call ends. The allocator reuses it only for later work on the stream.
  char* allocate_scratch(size_t byte_count) {
    // If this fails, `allocate_array` raises torch's out-of-memory error.
    if (auto allocation = exchange_ ? exchange_->allocate(gpu_index_, byte_count) : nullptr)
      return static_cast<char*>(allocations_.emplace_back(std::move(allocation))->tensor.data);
    const Buffer buffer = allocate_array(py::dtype::of<uint8_t>(), {Py_intptr_t(byte_count)});
    retained_arrays_.push_back(buffer.array);
    return static_cast<char*>(buffer.data);
  }

  // Returns a pointer that kernels can read: on the host, `values` must outlive the call.
  template <class T>
  const T* upload_values(std::span<const T> values) {
    if (!device) return values.data();
    char* copy = allocate_scratch(values.size_bytes() + 1);
    if (!values.empty()) device->upload(copy, values.data(), values.size_bytes());
    return reinterpret_cast<const T*>(copy);
  }

  // On a device only. Uploads constant `values` unless `cache` holds them for this stream.
  template <class T>
  const T* upload_cached(std::span<const T> values, CachedUpload& cache) {
    if (!cache.array || cache.stream != stream_) {
      const Buffer buffer =
          allocate_array(py::dtype::of<uint8_t>(), {Py_intptr_t(values.size_bytes())});
      device->upload(buffer.data, values.data(), values.size_bytes());
      cache = {buffer.array, stream_};
    }
    retained_arrays_.push_back(cache.array);
    return static_cast<const T*>(get_address(cache.array));
  }

  // Returns a pointer that kernels can read to the parameter `name`, which has `size` elements. It
  // is a NumPy array, or a contiguous tensor of T that is already on the device.
  template <class T>
  const T* read_operand(const py::object& array, int64_t size, const char* name) {
    if (device && is_tensor(array)) {
      const DlpackTensor tensor =
          DlpackExchange(python_device_.attr("exchange_api")).describe_tensor(array);
      require(gpu_index_ == kHost ||
                  (tensor.device_type == DlpackTensor::kCuda && tensor.device_id == gpu_index_),
              name, " must be on the device of the scores, cuda:", gpu_index_);
      const auto byte_count = array.attr("nbytes").cast<size_t>();
      require(byte_count == size * sizeof(T), name, " must have ", size * sizeof(T), " bytes, got ",
              byte_count);
      return static_cast<const T*>(get_address(array));
    }
    const auto values = convert_array<T>(array, size, name);
    retained_arrays_.push_back(values);
    return upload_values(make_span(values));
  }

  // Waits for the stream.
  void download_bytes(void* destination, const void* source, size_t byte_count) const {
    const py::gil_scoped_release release;
    device->download(destination, source, byte_count);
  }

  std::unique_ptr<cuda::Device> device;  // Null on the host.

 private:
  // Holds a Python context manager. torch's restores the previous GPU without initializing it.
  class ContextManagerGuard {
   public:
    void enter(const py::object& manager) {
      manager.attr("__enter__")();
      manager_ = manager;
    }
    ~ContextManagerGuard() {
      try {
        if (manager_) manager_.attr("__exit__")(py::none(), py::none(), py::none());
      } catch (py::error_already_set& error) {
        error.discard_as_unraisable("restoring the current GPU");
      }
    }

   private:
    py::object manager_;
  };

  static void* get_address(const py::object& tensor) {
    return reinterpret_cast<void*>(tensor.attr("data_ptr")().cast<uintptr_t>());
  }

  py::handle python_device_;
  int gpu_index_ = kHost;
  void* stream_ = nullptr;
  ContextManagerGuard guard_;
  std::optional<DlpackExchange> exchange_;
  std::vector<DlpackExchange::Allocation> allocations_;
  std::vector<py::object> retained_arrays_;
};

}  // namespace fastparse

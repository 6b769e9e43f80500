// The only file that calls the CUDA runtime.
#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "cuda/device.h"

namespace fastparse::cuda {
namespace {

void check_cuda_error(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

// Its attributes tell which architecture the kernels that run on a GPU were compiled for.
__global__ void probe_architecture() {}

struct Properties {
  int index = -1, multiprocessor_count, max_shared_bytes;
  bool supports_overlap;
};

// For the current GPU.
const Properties& get_properties(int index) {
  thread_local Properties cached;
  if (cached.index == index) return cached;
  Properties properties{index};
  check_cuda_error(cudaDeviceGetAttribute(&properties.multiprocessor_count,
                                          cudaDevAttrMultiProcessorCount, index));
  check_cuda_error(cudaDeviceGetAttribute(&properties.max_shared_bytes,
                                          cudaDevAttrMaxSharedMemoryPerBlockOptin, index));
  cudaFuncAttributes attributes;
  check_cuda_error(cudaFuncGetAttributes(&attributes, probe_architecture));
  // Graphs capture programmatic dependencies from CUDA 12.3 on.
  properties.supports_overlap = attributes.ptxVersion >= 90 && CUDART_VERSION >= 12030;
  return cached = properties;
}

class Gpu : public Device {
 public:
  Gpu(int index, cudaStream_t stream) : stream_(stream), index_(index) {
    check_cuda_error(cudaSetDevice(index));
    const Properties& properties = get_properties(index);
    multiprocessor_count = properties.multiprocessor_count;
    max_shared_bytes = properties.max_shared_bytes;
    supports_overlap_ = properties.supports_overlap;
  }

  // From pageable memory, this returns only once it has copied the source.
  void upload(void* destination, const void* source, size_t bytes) override {
    reject_capture();
    check_cuda_error(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyHostToDevice, stream_));
  }

  void download(void* destination, const void* source, size_t bytes) override {
    reject_capture();
    check_cuda_error(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDeviceToHost, stream_));
    check_cuda_error(cudaStreamSynchronize(stream_));
  }

  void fill(void* destination, uint8_t value, size_t bytes) override {
    check_cuda_error(cudaMemsetAsync(destination, value, bytes, stream_));
  }

  void launch(LaunchShape shape, const KernelCall& call) override {
    const uint64_t bit = index_ < 64 ? uint64_t(1) << index_ : 0;
    if (!(*call.configured_gpus & bit)) {
      check_cuda_error(cudaFuncSetAttribute(
          call.gpu_function, cudaFuncAttributeMaxDynamicSharedMemorySize, max_shared_bytes));
      *call.configured_gpus |= bit;
    }
    if (shape.max_waves && shape.block_count > shape.max_waves * multiprocessor_count) {
      int resident_blocks;
      check_cuda_error(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
          &resident_blocks, call.gpu_function, shape.block_size, shape.shared_bytes));
      shape.block_count =
          std::min(shape.block_count, shape.max_waves * resident_blocks * multiprocessor_count);
    }
    cudaLaunchAttribute attribute{};
    if (shape.is_cooperative) {
      attribute.id = cudaLaunchAttributeCooperative;
      attribute.val.cooperative = 1;
    } else if (shape.overlaps_previous && supports_overlap_) {
      attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attribute.val.programmaticStreamSerializationAllowed = 1;
    }
    const cudaLaunchConfig_t config{dim3(shape.block_count),
                                    dim3(shape.block_size),
                                    size_t(shape.shared_bytes),
                                    stream_,
                                    &attribute,
                                    attribute.id != cudaLaunchAttributeIgnore};
    void* arguments[] = {const_cast<void*>(call.kernel)};
    check_cuda_error(cudaLaunchKernelExC(&config, call.gpu_function, arguments));
  }

 private:
  // A graph would replay the copy long after the host's memory is freed.
  void reject_capture() const {
    cudaStreamCaptureStatus status;
    check_cuda_error(cudaStreamIsCapturing(stream_, &status));
    if (status != cudaStreamCaptureStatusNone)
      throw std::runtime_error(
          "a CUDA graph needs check=False, one tensor of scores, and any lengths on its device");
  }

  cudaStream_t stream_;
  int index_;
  bool supports_overlap_;
};

}  // namespace

int get_current_gpu() {
  int index;
  check_cuda_error(cudaGetDevice(&index));
  return index;
}

std::unique_ptr<Device> open_gpu(int index, void* stream) {
  return std::make_unique<Gpu>(index, static_cast<cudaStream_t>(stream));
}

}  // namespace fastparse::cuda

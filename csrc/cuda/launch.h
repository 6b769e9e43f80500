// Launches a kernel on a GPU or in the emulator. Only .cu files include this. A kernel is
// instantiated for the GPU if nvcc compiles it, and for the CPU if FASTPARSE_EMULATOR is defined.
//
// A Kernel is a trivially copyable struct with its parameters, the launch bounds kMaxBlockSize and
// kMinBlocksPerProcessor, and FASTPARSE_HOST_DEVICE_INLINE void operator()(Thread, char*
// shared_memory) const.
#pragma once

#include "cuda/device.h"

namespace fastparse::cuda {

#ifdef __CUDACC__
template <class Kernel>
__global__ void __launch_bounds__(Kernel::kMaxBlockSize, Kernel::kMinBlocksPerProcessor)
    run_kernel(const __grid_constant__ Kernel kernel) {
  extern __shared__ __align__(16) char shared_memory[];
  kernel(Thread{int(threadIdx.x)}, shared_memory);
}
#endif

template <class Kernel>
void launch_kernel(Device& device, const LaunchShape& shape, const Kernel& kernel) {
  static std::atomic<uint64_t> configured_gpus;
  KernelCall call{nullptr, &configured_gpus, nullptr, &kernel};
#ifdef FASTPARSE_EMULATOR
  call.emulate = [](const void* kernel, Thread thread, char* shared_memory) {
    (*static_cast<const Kernel*>(kernel))(thread, shared_memory);
  };
#endif
#ifdef __CUDACC__
  call.gpu_function = reinterpret_cast<const void*>(run_kernel<Kernel>);
#endif
  device.launch(shape, call);
}

}  // namespace fastparse::cuda

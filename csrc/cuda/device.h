// A GPU and one of its streams, or the emulator.
#pragma once

#include <atomic>
#include <memory>

#include "cuda/thread.h"

namespace fastparse::cuda {

struct LaunchShape {
  int block_count;
  int block_size;  // A multiple of kWarpSize. The emulator runs fewer threads.
  int shared_bytes = 0;
  // If positive, `block_count` is capped at this many times the blocks that run at once.
  int max_waves = 0;
  // All blocks run at once, so they may wait for each other. At most one per multiprocessor.
  bool is_cooperative = false;
  // From Hopper on, the kernel may start when all blocks of the previous one have called
  // Thread::allow_next_kernel. At least one block must call Thread::wait_for_previous_kernel.
  bool overlaps_previous = false;
};

// A kernel's entry points, and its one argument. See cuda/launch.h.
struct KernelCall {
  const void* gpu_function;
  std::atomic<uint64_t>* configured_gpus;  // A bit per GPU on which it may use all shared memory.
  void (*emulate)(const void* kernel, Thread thread, char* shared_memory);
  const void* kernel;
};

class Device {
 public:
  int multiprocessor_count, max_shared_bytes;

  virtual ~Device() = default;
  // All four are in the stream's order. `download` waits until it is done.
  virtual void upload(void* destination, const void* source, size_t bytes) = 0;
  virtual void download(void* destination, const void* source, size_t bytes) = 0;
  virtual void fill(void* destination, uint8_t value, size_t bytes) = 0;
  virtual void launch(LaunchShape shape, const KernelCall& call) = 0;
};

// Only in a CUDA build. open_gpu makes the GPU the thread's current one.
int get_current_gpu();
std::unique_ptr<Device> open_gpu(int index, void* stream);

// Only with FASTPARSE_EMULATOR. Runs the kernels on host memory, with a CPU thread for each GPU
// thread of a block.
std::unique_ptr<Device> open_emulator(int warps_per_block, int warp_size, int shared_bytes);

}  // namespace fastparse::cuda

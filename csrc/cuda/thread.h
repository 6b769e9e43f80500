// The GPU intrinsics that the kernels in this directory use. On the CPU an EmulatedBlock provides
// them, so that the same kernels run in the emulator (testing/emulator.cpp).
#pragma once

#include <cstdint>
#include <cstring>
#include <thread>

#include "core/common.h"

namespace fastparse::cuda {

inline constexpr int kWarpSize = 32;

class EmulatedBlock {
 public:
  int warp_size = 1, thread_count = 1, index = 0, grid_size = 1;

  // Waits for all threads of the block, and returns whether any of them passed true.
  virtual bool synchronize(bool predicate) = 0;
  // Replaces the value by that of thread `thread ^ distance`. The whole warp takes part.
  virtual void shuffle_xor(int thread, int distance, void* value, size_t bytes) = 0;

 protected:
  ~EmulatedBlock() = default;
};

struct Thread {
  int index;  // Within its block.
  EmulatedBlock* block = nullptr;

#ifdef __CUDA_ARCH__
  FASTPARSE_HOST_DEVICE_INLINE int warp_size() const { return kWarpSize; }
  FASTPARSE_HOST_DEVICE_INLINE int block_size() const { return blockDim.x; }
  FASTPARSE_HOST_DEVICE_INLINE int block_index() const { return blockIdx.x; }
  FASTPARSE_HOST_DEVICE_INLINE int grid_size() const { return gridDim.x; }

  FASTPARSE_HOST_DEVICE_INLINE void synchronize_warp() const { __syncwarp(); }
  FASTPARSE_HOST_DEVICE_INLINE void synchronize_block() const { __syncthreads(); }
  FASTPARSE_HOST_DEVICE_INLINE bool vote_in_block(bool predicate) const {
    return __syncthreads_or(predicate);
  }

  template <class T>
  FASTPARSE_HOST_DEVICE_INLINE T shuffle_xor(T value, int distance) const {
    int parts[sizeof(T) / 4];
    static_assert(sizeof parts == sizeof value);
    memcpy(parts, &value, sizeof value);
    FASTPARSE_UNROLL(sizeof(T) <= 96 ? 24 : 1)
    for (int i = 0; i < sizeof(T) / 4; ++i) parts[i] = __shfl_xor_sync(~0u, parts[i], distance);
    memcpy(&value, parts, sizeof value);
    return value;
  }

  FASTPARSE_HOST_DEVICE_INLINE static int add_atomically(int* total, int amount) {
    return atomicAdd(total, amount);
  }
  FASTPARSE_HOST_DEVICE_INLINE static void add_atomically(int64_t* total, int64_t amount) {
    atomicAdd(reinterpret_cast<unsigned long long*>(total), (unsigned long long)amount);
  }

  // Adds `amount` with release order, and waits with acquire order until the top bit has flipped.
  FASTPARSE_HOST_DEVICE_INLINE static void arrive_and_wait(unsigned* counter, unsigned amount) {
    unsigned previous_value, current_value;
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;"
                 : "=r"(previous_value)
                 : "l"(counter), "r"(amount)
                 : "memory");
    do asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(current_value) : "l"(counter) : "memory");
    while (int(previous_value ^ current_value) >= 0);
  }

  FASTPARSE_HOST_DEVICE_INLINE static void prefetch(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
  }
#else
  FASTPARSE_HOST_DEVICE_INLINE int warp_size() const { return block->warp_size; }
  FASTPARSE_HOST_DEVICE_INLINE int block_size() const { return block->thread_count; }
  FASTPARSE_HOST_DEVICE_INLINE int block_index() const { return block->index; }
  FASTPARSE_HOST_DEVICE_INLINE int grid_size() const { return block->grid_size; }

  FASTPARSE_HOST_DEVICE_INLINE void synchronize_warp() const {}  // Emulated shuffles order memory.
  FASTPARSE_HOST_DEVICE_INLINE void synchronize_block() const { block->synchronize(false); }
  FASTPARSE_HOST_DEVICE_INLINE bool vote_in_block(bool predicate) const {
    return block->synchronize(predicate);
  }

  template <class T>
  FASTPARSE_HOST_DEVICE_INLINE T shuffle_xor(T value, int distance) const {
    block->shuffle_xor(index, distance, &value, sizeof value);
    return value;
  }

  template <class Integer>
  FASTPARSE_HOST_DEVICE_INLINE static Integer add_atomically(Integer* total, Integer amount) {
    return __atomic_fetch_add(total, amount, __ATOMIC_RELAXED);
  }

  static void arrive_and_wait(unsigned* counter, unsigned amount) {
    const unsigned previous_value = __atomic_fetch_add(counter, amount, __ATOMIC_ACQ_REL);
    while (int(previous_value ^ __atomic_load_n(counter, __ATOMIC_ACQUIRE)) >= 0)
      std::this_thread::yield();
  }

  FASTPARSE_HOST_DEVICE_INLINE static void prefetch(const void*) {}
#endif

  // Combines the values of each `lane_count` adjacent lanes, a power of two, and returns the result
  // in all of them. `combine` must commute. The whole warp takes part.
  template <class T, class Combine>
  FASTPARSE_HOST_DEVICE_INLINE T reduce_lanes(T value, int lane_count, Combine combine) const {
    for (int distance = lane_count / 2; distance; distance /= 2)
      value = combine(value, shuffle_xor(value, distance));
    return value;
  }

  FASTPARSE_HOST_DEVICE_INLINE int reduce_max_in_warp(int value) const {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(~0u, value);
#else
    return reduce_lanes(value, warp_size(), [](int a, int b) { return max_of(a, b); });
#endif
  }

  // Programmatic dependent launch: see LaunchShape::overlaps_previous.
  FASTPARSE_HOST_DEVICE_INLINE static void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
  }
  FASTPARSE_HOST_DEVICE_INLINE static void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  }
};

FASTPARSE_HOST_DEVICE_INLINE int floor_log2(int value) {
#ifdef __CUDA_ARCH__
  return 31 - __clz(value);
#else
  return 31 - __builtin_clz(value);
#endif
}

}  // namespace fastparse::cuda

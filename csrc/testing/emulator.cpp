// A GPU made of CPU threads, for tests. The threads of a block run at once, so the thread sanitizer
// detects a missing barrier and the address sanitizer an access out of bounds. Blocks run one after
// another, except in a cooperative launch.
#include <algorithm>
#include <bit>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "cuda/device.h"

namespace fastparse::cuda {
namespace {

class Barrier {
 public:
  // Returns whether any of the threads passed true.
  bool wait(int thread_count, bool predicate) {
    if (thread_count == 1) return predicate;
    std::unique_lock lock(mutex_);
    votes_ |= predicate;
    if (++waiting_count_ < thread_count) {
      released_.wait(lock, [&, generation = generation_] { return generation_ != generation; });
    } else {
      result_ = votes_;
      votes_ = false;
      waiting_count_ = 0;
      ++generation_;
      released_.notify_all();
    }
    return result_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  int waiting_count_ = 0, generation_ = 0;
  bool votes_ = false, result_ = false;
};

class Block final : public EmulatedBlock {
 public:
  // Shared memory starts as NaN, so that nothing can rely on zeros.
  Block(const LaunchShape& shape, int block_index, int threads, int lanes)
      : shared_memory(shape.shared_bytes, -1), warp_barriers_(threads / lanes), values_(threads) {
    warp_size = lanes, thread_count = threads, index = block_index, grid_size = shape.block_count;
  }

  bool synchronize(bool predicate) override { return barrier_.wait(thread_count, predicate); }

  void shuffle_xor(int thread, int distance, void* value, size_t bytes) override {
    Barrier& barrier = warp_barriers_[thread / warp_size];
    values_[thread].assign(static_cast<char*>(value), static_cast<char*>(value) + bytes);
    barrier.wait(warp_size, false);
    std::memcpy(value, values_[thread ^ distance].data(), bytes);
    barrier.wait(warp_size, false);
  }

  std::vector<char> shared_memory;

 private:
  Barrier barrier_;
  std::vector<Barrier> warp_barriers_;
  std::vector<std::vector<char>> values_;
};

class Emulator : public Device {
 public:
  Emulator(int warp_count, int warp_size, int shared_bytes)
      : warp_count_(warp_count), warp_size_(warp_size) {
    if (warp_count < 1 || warp_count > 8 || !std::has_single_bit(unsigned(warp_size)) ||
        warp_size > kWarpSize || shared_bytes < 1024)
      throw std::invalid_argument(
          "the emulator needs warp_count in [1, 8], a warp_size that is a power of two up to 32, "
          "and shared_bytes >= 1024, got " +
          std::to_string(warp_count) + ", " + std::to_string(warp_size) + " and " +
          std::to_string(shared_bytes));
    multiprocessor_count = warp_count * warp_size > 1 ? 2 : 1;
    max_shared_bytes = shared_bytes;
  }

  void upload(void* destination, const void* source, size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  void download(void* destination, const void* source, size_t bytes) override {
    std::memcpy(destination, source, bytes);
  }
  void fill(void* destination, uint8_t value, size_t bytes) override {
    std::memset(destination, value, bytes);
  }

  void launch(LaunchShape shape, const KernelCall& call) override {
    if (shape.shared_bytes > max_shared_bytes || shape.block_count < 1 || shape.block_size < 1 ||
        shape.block_size > 1024 || shape.block_size % kWarpSize ||
        (shape.is_cooperative && shape.block_count > multiprocessor_count))
      throw std::logic_error("a GPU would reject this launch shape");
    if (shape.max_waves)
      shape.block_count = std::min(shape.block_count, shape.max_waves * multiprocessor_count);
    const int block_size = warp_count_ * warp_size_;
    std::deque<Block> blocks;
    for (int index = 0; index < shape.block_count; ++index)
      blocks.emplace_back(shape, index, block_size, warp_size_);
    const int concurrent_blocks = shape.is_cooperative ? shape.block_count : 1;
    const auto run_thread = [&](int thread) {
      for (int index = thread / block_size; index < shape.block_count; index += concurrent_blocks)
        call.emulate(call.kernel, {thread % block_size, &blocks[index]},
                     blocks[index].shared_memory.data());
    };
    std::vector<std::thread> threads;
    for (int thread = 1; thread < concurrent_blocks * block_size; ++thread)
      threads.emplace_back(run_thread, thread);
    run_thread(0);
    for (std::thread& thread : threads) thread.join();
  }

 private:
  const int warp_count_, warp_size_;
};

}  // namespace

std::unique_ptr<Device> open_emulator(int warps_per_block, int warp_size, int shared_bytes) {
  return std::make_unique<Emulator>(warps_per_block, warp_size, shared_bytes);
}

}  // namespace fastparse::cuda

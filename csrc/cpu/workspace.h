// Scratch memory of one thread: a stack allocator whose blocks are reused between calls.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <vector>

namespace fastparse {

class Workspace {
  struct StackTop {
    size_t block_count = 0;  // Blocks in use. The other members describe the last of them.
    char* address = nullptr;
    size_t free_bytes = 0;
  };

 public:
  // Its destructor releases everything that was allocated during its lifetime.
  class Scope {
   public:
    explicit Scope(Workspace& workspace) : workspace_(workspace), saved_top_(workspace.top_) {}
    ~Scope() { release_allocations(); }
    void release_allocations() { workspace_.top_ = saved_top_; }
    // Transfers the allocations so far to the enclosing scope.
    void retain_allocations() { saved_top_ = workspace_.top_; }

   private:
    Workspace& workspace_;
    StackTop saved_top_;
  };

  // The memory is uninitialized, and aligned to a cache line.
  template <class T>
  T* allocate(size_t count) {
    const size_t byte_count = (count * sizeof(T) + 63) / 64 * 64;
    if (byte_count > top_.free_bytes) push_block(byte_count);
    T* result = reinterpret_cast<T*>(top_.address);
    top_.address += byte_count;
    top_.free_bytes -= byte_count;
    return result;
  }

  // Frees all blocks if none is in use and they are large, as after a very long sentence.
  void free_excess_memory();

 private:
  struct Block {
    std::unique_ptr<char, decltype(&std::free)> memory{nullptr, &std::free};
    size_t byte_count = 0;
  };

  void push_block(size_t min_byte_count);

  std::vector<Block> blocks_;
  StackTop top_;
};

}  // namespace fastparse

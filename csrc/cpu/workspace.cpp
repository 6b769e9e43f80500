#include "cpu/workspace.h"

#include <sys/mman.h>

#include <new>

namespace fastparse {
namespace {

constexpr size_t kHugePageBytes = 2 << 20;
constexpr size_t kMaxRetainedBytes = 64 << 20;

// The address sanitizer detects overruns only if each array is a separate allocation.
#ifdef FASTPARSE_EXACT_SCRATCH
constexpr bool kUsesExactSizes = true;
#else
constexpr bool kUsesExactSizes = false;
#endif

}  // namespace

void Workspace::push_block(size_t min_byte_count) {
  if (top_.block_count == blocks_.size()) blocks_.emplace_back();
  Block& block = blocks_[top_.block_count];
  if (block.byte_count < min_byte_count || kUsesExactSizes) {
    const size_t alignment = kUsesExactSizes ? 64 : kHugePageBytes;
    const size_t byte_count = (min_byte_count + alignment - 1) / alignment * alignment;
    block = {};
    block.memory.reset(static_cast<char*>(std::aligned_alloc(alignment, byte_count)));
    if (!block.memory) throw std::bad_alloc();
    block.byte_count = byte_count;
#ifdef MADV_HUGEPAGE
    // Charts are accessed with large strides, which causes TLB misses with small pages.
    if (!kUsesExactSizes) madvise(block.memory.get(), byte_count, MADV_HUGEPAGE);
#endif
  }
  top_ = {top_.block_count + 1, block.memory.get(), block.byte_count};
}

void Workspace::free_excess_memory() {
  size_t total_bytes = 0;
  for (const Block& block : blocks_) total_bytes += block.byte_count;
  if (total_bytes > kMaxRetainedBytes && top_.block_count == 0) blocks_.clear();
}

}  // namespace fastparse

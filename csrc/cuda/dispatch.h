// Runs a pass over sentences that are in a device's memory.
#pragma once

#include <functional>
#include <vector>

#include "core/batch.h"
#include "cuda/device.h"

namespace fastparse {
struct SearchParams;
}

namespace fastparse::cuda {

struct Tiers;

// The sentences, as a kernel finds them: in a table, or else in a padded batch.
struct SentenceSource {
  int count = 0, max_word_count = 0;
  const Sentence* table = nullptr;
  Sentence first{};  // With all of its padding counted as words.
  ptrdiff_t stride = 0;
  const int64_t* lengths = nullptr;  // The host has not read them.

  // A length that does not fit becomes -1.
  FASTPARSE_HOST_DEVICE int get_word_count(int i) const {
    if (table) return table[i].word_count;
    if (!lengths) return first.word_count;
    const int64_t length = lengths[i];
    return length >= 0 && length <= first.word_count ? int(length) : -1;
  }

  FASTPARSE_HOST_DEVICE Sentence at(int i) const {
    if (table) return table[i];
    const int64_t width = first.word_count + 1;
    return {first.scores + i * stride,
            first.row_stride,
            first.column_stride,
            get_word_count(i),
            i,
            0,
            i * width,
            i * width * width};
  }
};

struct PassMemory {
  // Returns device memory that stays valid for the work that is queued on the stream.
  std::function<char*(size_t bytes)> allocate;
  // Copies to the host, and waits. Without it, the pass never waits for the device.
  std::function<void(void* destination, const void* source, size_t bytes)> download;
};

// Queues the kernels of a pass. With `memory.download`, waits for them and returns the indices, in
// `source`, of the sentences that are invalid or have no tree. The batch is not empty.
std::vector<int> run_pass(Device& device, const KernelParams& params, const SentenceSource& source,
                          const PassMemory& memory);

// The same with explicit tiers of SearchSolvers.
std::vector<int> run_pass(Device& device, const KernelParams& params, const SentenceSource& source,
                          const PassMemory& memory, const Tiers& tiers, const SearchParams& search);

}  // namespace fastparse::cuda

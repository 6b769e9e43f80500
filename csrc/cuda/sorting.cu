// Sorts the sentences by decreasing length, in one block: a counting sort. The host may not know
// the lengths.
#include "cuda/launch.h"
#include "cuda/tiers.h"

namespace fastparse::cuda {

struct SortingKernel {
  static constexpr int kMaxBlockSize = 1024, kMinBlocksPerProcessor = 1;
  static constexpr int kBinCount = kLastLengthBin + 1;

  SentenceSource source;
  int *order, *bin_ends;

  FASTPARSE_HOST_DEVICE_INLINE void operator()(Thread thread, char* shared_memory) const {
    int* const counts = reinterpret_cast<int*>(shared_memory);
    const int step = thread.block_size();
    for (int bin = thread.index; bin < kBinCount; bin += step) counts[bin] = 0;
    thread.synchronize_block();
    for_each_sentence(thread, [&](int, int bin) { Thread::add_atomically(counts + bin, 1); });
    for (int bin = thread.index; bin <= kBinCount; bin += step) {
      int total = 0;
      for (int longer = bin; longer <= get_bin(source.max_word_count); ++longer)
        total += counts[longer];
      bin_ends[bin] = total;
    }
    thread.synchronize_block();
    for (int bin = thread.index; bin < kBinCount; bin += step) counts[bin] = bin_ends[bin + 1];
    thread.synchronize_block();
    for_each_sentence(thread, [&](int index, int bin) {
      order[Thread::add_atomically(counts + bin, 1)] = index;
    });
  }

 private:
  FASTPARSE_HOST_DEVICE_INLINE static int get_bin(int word_count) {
    return word_count < kLastLengthBin ? max_of(word_count, 0) : kLastLengthBin;
  }

  // Calls body(index, bin). A thread loads several lengths before it uses the first.
  template <class Body>
  FASTPARSE_HOST_DEVICE_INLINE void for_each_sentence(Thread thread, Body body) const {
    constexpr int kChunkSize = 8;
    const int64_t step = thread.block_size();
    for (int64_t start = thread.index; start < source.count; start += kChunkSize * step) {
      int lengths[kChunkSize];
      for (int i = 0; i < kChunkSize; ++i)
        lengths[i] =
            source.get_word_count(int(std::min<int64_t>(start + i * step, source.count - 1)));
      for (int i = 0; i < kChunkSize; ++i)
        if (start + i * step < source.count) body(int(start + i * step), get_bin(lengths[i]));
    }
    thread.synchronize_block();
  }
};

void sort_by_length(Device& device, const SentenceSource& source, int* order, int* bin_ends) {
  launch_kernel(device, {1, SortingKernel::kMaxBlockSize, SortingKernel::kBinCount * sizeof(int)},
                SortingKernel{source, order, bin_ends});
}

}  // namespace fastparse::cuda

// Copies the sentences' matrices into one packed vector.
#include "cuda/scheduling.h"

namespace fastparse::cuda {

struct Packing {
  static constexpr size_t get_scratch_bytes(int, bool) { return 0; }

  FASTPARSE_HOST_DEVICE_INLINE static bool solve(ThreadGroup& group, const Sentence& sentence) {
    const int size = sentence.word_count + 1;
    dispatch_dtype(group.params.dtype, [&]<class Stored>(Stored) {
      Stored* packed = static_cast<Stored*>(group.params.packed) + sentence.first_cell;
      group.for_each_cell(size, size,
                          [&](int d, int h) { packed[d * size + h] = sentence.at<Stored>(d, h); });
    });
    return true;
  }
};

Tiers get_packing_tiers() { return {Workload::kRowWise, make_fast_tier<Packing>(), {}, {}}; }

}  // namespace fastparse::cuda

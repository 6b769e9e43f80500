// The keys that seed each sentence's draws: see kernels/random.h.
#include "cuda/launch.h"
#include "cuda/search.h"
#include "kernels/random.h"

namespace fastparse::cuda {

// A warp per sentence, and a lane per row.
struct HashKernel {
  static constexpr int kMaxBlockSize = 64, kMinBlocksPerProcessor = 1;

  SentenceSource source;
  Dtype dtype;
  uint64_t* hashes;

  FASTPARSE_HOST_DEVICE_INLINE void operator()(Thread thread, char*) const {
    const int lane_count = thread.warp_size(), lane = thread.index % lane_count;
    const int warp_count = thread.block_size() / lane_count;
    for (int64_t i = int64_t(thread.block_index()) * warp_count + thread.index / lane_count;
         i < source.count; i += int64_t(thread.grid_size()) * warp_count) {
      const Sentence sentence = source.at(int(i));
      uint64_t hash = 0;
      for (int first = 1; first <= sentence.word_count; first += lane_count) {
        const int d = first + lane;
        const uint64_t row_hash = d <= sentence.word_count ? hash_row(dtype, sentence, d) : 0;
        for (int other = 0; other < lane_count && first + other <= sentence.word_count; ++other)
          hash = Random::mix(hash, thread.shuffle_xor(row_hash, lane ^ other));
      }
      if (lane == 0) hashes[sentence.index] = hash;
    }
  }
};

// A thread per sentence, which compares its hash with all earlier ones.
struct KeyKernel {
  static constexpr int kMaxBlockSize = 128, kMinBlocksPerProcessor = 1;

  int count;
  uint64_t seed;
  const uint64_t* hashes;
  uint64_t* keys;

  FASTPARSE_HOST_DEVICE_INLINE void operator()(Thread thread, char*) const {
    for (int64_t i = int64_t(thread.block_index()) * thread.block_size() + thread.index; i < count;
         i += int64_t(thread.grid_size()) * thread.block_size()) {
      const uint64_t hash = hashes[i];
      int copy_index = 0;
      FASTPARSE_UNROLL(8)
      for (int earlier = 0; earlier < int(i); ++earlier) copy_index += hashes[earlier] == hash;
      keys[i] = make_key(hash, copy_index, seed);
    }
  }
};

void compute_keys(Device& device, const SentenceSource& source, Dtype dtype, uint64_t seed,
                  uint64_t* hashes, uint64_t* keys) {
  constexpr int kHashThreads = HashKernel::kMaxBlockSize, kKeyThreads = KeyKernel::kMaxBlockSize;
  launch_kernel(device, {(source.count - 1) / (kHashThreads / kWarpSize) + 1, kHashThreads, 0, 4},
                HashKernel{source, dtype, hashes});
  launch_kernel(device, {(source.count - 1) / kKeyThreads + 1, kKeyThreads},
                KeyKernel{source.count, seed, hashes, keys});
}

}  // namespace fastparse::cuda

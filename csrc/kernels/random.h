// Random numbers for sampling, and the keys that seed them. The CPU and the GPU use the same.
#pragma once

#include "core/batch.h"

namespace fastparse {

// SplitMix64 (Steele, Lea and Flood, 2014). Each draw of each sentence has a separate stream.
class Random {
 public:
  FASTPARSE_HOST_DEVICE static uint64_t mix(uint64_t state, uint64_t value) {
    uint64_t x = (state ^ value) + kStep;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  FASTPARSE_HOST_DEVICE Random(uint64_t key, uint64_t sample_number)
      : state_(mix(key, mix(sample_number, 0))) {}

  // In [0, 1).
  FASTPARSE_HOST_DEVICE double sample_uniform() {
    return double(int64_t(mix(state_ += kStep, 0) >> 11)) * 0x1p-53;
  }

  // Equivalent to `count` calls of `sample_uniform`.
  FASTPARSE_HOST_DEVICE void skip(uint64_t count) { state_ += count * kStep; }

 private:
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;
  uint64_t state_;
};

// Samples an index in [first, stop) by probabilities that sum to 1, and never one of probability 0.
template <class Probability>
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE int sample_index(Random& random, int first, int stop,
                                                        Probability probability) {
  double remaining = random.sample_uniform();
  int selected = first;
  for (int i = first; i < stop && remaining >= 0; ++i) {
    const double mass = probability(i);
    selected = mass > 0 ? i : selected;
    remaining -= mass;
  }
  return selected;
}

// The first index at which `cumulative` exceeds a uniform fraction of its last entry.
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE int sample_by_bisection(Random& random,
                                                               const double* cumulative,
                                                               int count) {
  const double target = random.sample_uniform() * cumulative[count - 1];
  const double* position = cumulative;
  for (int remaining = count; remaining > 1; remaining -= remaining / 2)
    position += position[remaining / 2 - 1] <= target ? remaining / 2 : 0;
  return int(position - cumulative);
}

// A sentence's hash starts at 0, and Random::mix adds the hashes of its rows in order.
FASTPARSE_HOST_DEVICE inline uint64_t hash_row(Dtype dtype, const Sentence& sentence,
                                               int dependent) {
  return dispatch_dtype(dtype, [&]<class Stored>(Stored) {
    uint64_t hash = 0;
    for (int head = 0; head <= sentence.word_count; ++head) {
      const auto bits = std::bit_cast<uint64_t>(double(sentence.at<Stored>(dependent, head)));
      if (head != dependent) hash = std::rotl(hash, 7) + bits;
    }
    return hash;
  });
}

// A sentence's key depends on its arc scores and not on its index, so the rest of the batch does
// not matter. `copy_index` counts the earlier sentences with the same hash, so that copies of one
// sentence draw independently.
FASTPARSE_HOST_DEVICE inline uint64_t make_key(uint64_t hash, uint64_t copy_index, uint64_t seed) {
  return Random::mix(Random::mix(hash, copy_index), seed);
}

}  // namespace fastparse

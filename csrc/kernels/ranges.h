// The limits within which native doubles are exact enough for sampling and for sibling scores.
#pragma once

#include "core/precision.h"

namespace fastparse {

// Beyond this, sums of doubles start to round away the differences between ordinary scores.
inline constexpr double kMaxNativeScore = 0x1p24;
// Finite scores must not add up to -inf, which would hide their trees.
inline constexpr double kMinNativeScore = -1e200;
// There are fewer than (27/4)^n projective trees.
inline constexpr double kProjectiveTreesPerWord = 6.75;
// An upper bound on its logarithm.
inline constexpr double kLogProjectiveTreesPerWord = 1.91;

// T is double or FloatExpansion.
template <class T>
FASTPARSE_HOST_DEVICE T compute_relative_score(double score, double best) {
  if constexpr (kIsBuiltinFloat<T>)
    return score == -kInfinity ? score : max_of(score - best, kMinNativeScore);
  else
    return FloatExpansion(score) - FloatExpansion(best);
}

// Each underflowed weight is below e^-708, and its coefficient in Z is at most e^log_bound.
FASTPARSE_HOST_DEVICE inline bool is_underflow_negligible(double log_partition, double log_bound) {
  return log_partition > log_bound - 650 && log_partition < kInfinity;
}

}  // namespace fastparse

// Arc weights for the summing kernels, in native floating-point types and in those of
// core/numbers.h.
#pragma once

#include "core/numbers.h"
#include "kernels/load_arcs.h"

namespace fastparse {

// Weights of a native type can underflow. Kernels add kWeightFloor to them, and use gradients to
// prove that this changed nothing: see core/precision.h.
template <std::floating_point W>
struct WeightTraits<W> {
  using Score = W;
  static constexpr double kMinLogPartition = -kInfinity;

  FASTPARSE_HOST_DEVICE_INLINE static W from_score(W score, const double*) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(W) == 4) return __expf(score);
#endif
    return std::exp(score);
  }
  FASTPARSE_HOST_DEVICE_INLINE static bool is_zero(W w) { return w == 0; }
  FASTPARSE_HOST_DEVICE_INLINE static double to_log(W w) { return std::log(double(w)); }
  FASTPARSE_HOST_DEVICE_INLINE static W to_result(W w) { return w; }
};

// Up to kMaxWordsInNativeDuals there are fewer than e^462 trees, so above kMinLogPartition nothing
// overflows, and what underflows is negligible.
template <>
struct WeightTraits<Dual<double>> {
  using Score = double;
  using W = Dual<double>;
  static constexpr double kMinLogPartition = -100;

  FASTPARSE_HOST_DEVICE_INLINE static W from_score(double score, const double* tangents) {
    return score > -700 ? DualTraits<W>::compute_exp(std::exp(score), tangents) : W(0.0);
  }
  FASTPARSE_HOST_DEVICE_INLINE static bool is_zero(const W& w) { return w.value == 0; }
  FASTPARSE_HOST_DEVICE_INLINE static double to_log(const W& w) { return std::log(w.value); }
  FASTPARSE_HOST_DEVICE_INLINE static double to_result(const W& w) { return w.tangent; }
};

inline constexpr int kMaxWordsInNativeDuals = 100;

template <class W>
using ScoreOf = typename WeightTraits<W>::Score;

template <class W>
FASTPARSE_HOST_DEVICE_INLINE W multiply_add(const W& a, const W& b, const W& sum) {
#ifdef __CUDA_ARCH__
  if constexpr (kIsBuiltinFloat<W>) return fma(a, b, sum);
#endif
  return sum + a * b;
}

template <class W>
FASTPARSE_HOST_DEVICE_INLINE W add_floor(const W& weight) {
  if constexpr (kIsBuiltinFloat<W>)
    return weight + W(kWeightFloor<W>);
  else
    return weight;
}

// Records whether one thread's values of a native type stayed so far below kMaxGradientSum that
// their sum over a whole matrix does.
template <class W>
class RangeCheck {
 public:
  FASTPARSE_HOST_DEVICE_INLINE explicit RangeCheck(int word_count) {
    if constexpr (kIsBuiltinFloat<W>)
      limit_ = W(kMaxGradientSum<W>) / W((word_count + 1) * (word_count + 1));
  }

  FASTPARSE_HOST_DEVICE_INLINE void observe(const W& value) {
    if constexpr (kIsBuiltinFloat<W>) is_exceeded_ |= !(std::abs(value) < limit_);
  }

  template <class Group>
  FASTPARSE_HOST_DEVICE_INLINE bool is_satisfied(const Group& group) const {
    return !kIsBuiltinFloat<W> || !group.vote(is_exceeded_);
  }

 private:
  std::conditional_t<kIsBuiltinFloat<W>, W, float> limit_ = 0;
  bool is_exceeded_ = false;
};

// Sets weights(dependent, head), by the sentence's positions, to e^(relative score + log_scale).
// For a native type, calls finish(word, the sum of its weights).
template <class W, class Finish, class Group>
FASTPARSE_HOST_DEVICE_INLINE void fill_weights(const Group& group, const Arcs<ScoreOf<W>>& arcs,
                                               const Matrix<W>& weights, float log_scale,
                                               Finish finish) {
  const KernelParams& params = group.params;
  const Sentence& sentence = *arcs.sentence;
  // If only the greedy root can be the root, its other arcs are masked, although on the relative
  // scale one of them has weight 1. Through kWeightFloor, they would get marginals above 0.
  const auto is_alternative_root = [&](int word) {
    return word != arcs.best_root_child &&
           double(arcs.margin[word] - arcs.margin[arcs.best_root_child]) > -2048;
  };
  const bool is_root_fixed =
      kIsBuiltinFloat<W> && arcs.single_root &&
      group.find_first(0, arcs.word_count, is_alternative_root) == arcs.word_count;
  const int fixed_root = is_root_fixed ? arcs.best_root_child : -1;
  const auto store_weight = [&](int word, int head, ScoreOf<W> score) {
    double tangents[kMaxDerivativeOrder] = {};
    if constexpr (kIsBuiltinFloat<W>) {
      score = word == fixed_root && head != kRoot ? W(-kInfinity) : score + log_scale;
    } else {
      const int64_t cell =
          sentence.first_cell + int64_t(word + 1) * params.count_positions(sentence) + head + 1;
      for (int i = 0; i < kMaxDerivativeOrder; ++i)
        if (i < params.derivative_order) tangents[i] = params.directions[i][cell];
    }
    const W weight = weights(word + 1, head + 1) = WeightTraits<W>::from_score(score, tangents);
    if constexpr (kIsBuiltinFloat<W>)
      return float(weight);
    else
      return 0.0f;
  };
  map_relative_scores(group, arcs, store_weight, finish);
}

// What the forward pass of a summing algorithm returns.
template <class W>
struct ForwardResult {
  HighPrecision<ScoreOf<W>> log_partition;  // Of the relative scores. It is -inf on failure.
  bool is_verified;                         // Otherwise only the backward pass can verify it.
};

}  // namespace fastparse

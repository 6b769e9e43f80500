// Converts a sentence's scores to weights e^score for the summing kernels, in O(n^2).
#pragma once

#include "cpu/arc_matrix.h"

namespace fastparse::FASTPARSE_ISA {

// The type of e^score for a score of type T.
template <class T>
using Weight = std::conditional_t<kIsBuiltinFloat<T>, T, ExtendedWeight>;

// Whether a sum of weights or gradients is small enough to rule out overflow and significant
// underflow. See kMaxGradientSum.
template <class W>
bool is_in_range(const W& total) {
  return !kIsBuiltinFloat<W> || double(total) < kMaxGradientSum<W>;
}

// With a single root, a tree that attaches `best_root_child` to a word also attaches another word
// to ROOT. Relative scores assign the whole score gap to that root arc, so the first arc can have
// weight 1 even if it is masked. Returns the amount to move from the root arc to the first arc: if
// either is masked, both weights then underflow to exactly 0.
template <class T>
T compute_root_shift(const Arcs<T>& arcs) {
  constexpr double kRootShift = 1024;  // e^-1024 is 0 in double.
  if (!arcs.single_root) return 0.0;
  const HighPrecision<T> threshold =
      arcs.margin[arcs.best_root_child] - HighPrecision<T>(2 * kRootShift);
  for (int d = 0; d < arcs.word_count; ++d)
    if (d != arcs.best_root_child && arcs.margin[d] > threshold) return 0.0;
  return kRootShift;
}

// Returns e^(score + log_scale), with scores relative to the greedy heads.
template <class T>
ArcMatrix<Weight<T>> compute_weights(Workspace& workspace, const Arcs<T>& arcs, T log_scale = 0.0) {
  return transform_arcs<T>(
      workspace, arcs, workspace.allocate<Weight<T>>(size_t(arcs.word_count) * arcs.pitch),
      [log_scale](Vec<T> scores) { return vector_exp<T>(scores + log_scale); },
      compute_root_shift(arcs));
}

// The total weight of all heads of `word`, including ROOT.
template <class W>
W sum_head_weights(const ArcMatrix<W>& weights, int word) {
  const W* row = weights.get_row(word);
  return sum_terms<W>(weights.word_count, [&](int h) { return load(row + h); }) +
         weights.root[word];
}

// The score of the greedy heads, which `compute_weights` subtracts from every tree. It is 0 if no
// log-partition is requested.
template <class T>
HighPrecision<T> sum_greedy_scores(const KernelParams& params, const Arcs<T>& arcs) {
  HighPrecision<T> total = 0.0;
  for (int d = 0; params.log_partitions && d < arcs.word_count; ++d)
    total = total + arcs.get_greedy_score(params.dtype, d);
  return total;
}

// Accumulates the logarithm of a product of many factors, with few calls to log.
template <class W>
class LogProduct {
 public:
  void multiply_by(const W& factor) {
    if constexpr (!kIsBuiltinFloat<W>)
      log_sum_ = log_sum_ + fastparse::compute_log(factor);
    else if (const double product = product_ * factor; product > 1e-200 && product < 1e200)
      product_ = product;
    else
      log_sum_ += std::log(double(factor));
  }

  HighPrecision<W> compute_log() const { return log_sum_ + std::log(product_); }

 private:
  double product_ = 1;
  HighPrecision<W> log_sum_ = 0.0;
};

}  // namespace fastparse::FASTPARSE_ISA

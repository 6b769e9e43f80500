// Selects log scales, in O(n^2): offsets that are added to all scores of a dependent, to keep the
// sums over projective spans in floating-point range. They cancel in the results, so a poor choice
// costs time (a retry in a wider type) and not accuracy.
#pragma once

#include "cpu/tiled_sums.h"

namespace fastparse::FASTPARSE_ISA {

// Estimates (score of the greedy heads - log Z) / word_count, in O(n). Returns 0 if the scores are
// nearly uniform, or if the best arcs rarely cross.
//
// Otherwise the estimate is a fraction of the mean gap between a word's best head and its best
// adjacent head, minus an entropy term. The constants are fitted to i.i.d. normal scores.
template <class T>
double estimate_gap_per_word(const Arcs<T>& arcs) {
  constexpr T kMinMaskGap = 1000;
  constexpr double kMinAdjacentGap = 2.75, kMinCrossingFraction = 0.15, kMaxGapPerWord = 80;
  const int word_count = arcs.word_count;
  // Counts the words d whose best arc crosses that of d + 1. Both heads are relative to d.
  int crossing_count = 0;
  for (int d = 0; d + 1 < word_count; ++d) {
    const int head = arcs.best_head[d] - d, next_head = arcs.best_head[d + 1] - d;
    crossing_count += (head != 1) & (next_head != 0) & (head != next_head) &
                      ((head > 1) ^ (next_head > 0) ^ (next_head > head));
  }
  if (word_count < 4 || crossing_count < kMinCrossingFraction * word_count) return 0;

  T total_adjacent_gap = 0;
  for (int d = 1; d + 1 < word_count; ++d) {
    const T gap = arcs.best[d] - max_of(arcs.get_row(d)[d - 1], arcs.get_row(d)[d + 1]);
    total_adjacent_gap += gap < kMinMaskGap ? gap : 0;
  }
  if (total_adjacent_gap < kMinAdjacentGap * (word_count - 2)) return 0;

  const double mean_gap = total_adjacent_gap / double(word_count - 2);
  const double fraction = std::min(0.19 + 0.05 * std::log2(float(word_count)), 0.67);
  return std::clamp(fraction * mean_gap - 1.4 / mean_gap, 0.0, kMaxGapPerWord);
}

// The parameters of one attempt of `fill_inside_adaptively`.
struct ScalingPolicy {
  // The log scales normalize the best analysis of each suffix to weight 1. A suffix need not be one
  // subtree, so a word may have a head outside it, with this score penalty. It must exceed the
  // sentence's typical gap per word, and be small if many arcs enter one suffix.
  double external_head_penalty;
  int max_block_rows;  // Larger blocks are faster, and smaller ones adapt to abrupt changes.
};

// Fills the inside sums of one sentence from the last row to the first, and selects each block's
// log scale from the rows already filled. Returns false if a sum overflows.
inline bool fill_inside_adaptively(TiledSums<double, 1>& sums, double gap_per_word,
                                   ScalingPolicy policy) {
  constexpr double kMaxLogScale = 300;
  const int end = sums.end_position;
  const auto count_block_rows = [&](int last) {
    return std::clamp((end - last) / 32 * 4, 4, policy.max_block_rows);
  };
  double* const suffix_weights = sums.allocate_row();
  std::fill_n(suffix_weights, end, 0);
  suffix_weights[end] = std::exp(policy.external_head_penalty);
  double log_scale = gap_per_word, previous_log_weight = 0;
  for (int last = end, first; last > sums.begin_position; last = first) {
    first = std::max(sums.begin_position, last - count_block_rows(last));
    std::fill(sums.log_scales + std::max(first, sums.first_word_position), sums.log_scales + last,
              log_scale);
    sums.fill_inside(first, last);
    if (first == sums.begin_position) break;

    const double external_arc_weight = std::exp(log_scale - policy.external_head_penalty);
    for (int i = last - 1; i >= first; --i) {
      // The best weights of the suffix, if the head of word i is inside or outside it.
      Vec<double> internal{}, external = broadcast<double>(suffix_weights[i + 1]);
      for (int j = sums.align_down(i + 1); j < end; j += kLaneCount<double>) {
        internal = vector_max(internal,
                              load(sums.get_complete_left_row(i) + j) * load(suffix_weights + j));
        external = vector_max(
            external, load(sums.get_complete_right_row(i) + j) * load(suffix_weights + j + 1));
      }
      suffix_weights[i] = reduce_max<double>(vector_max(internal, external * external_arc_weight));
    }
    const double log_weight = std::log(suffix_weights[first]);
    if (!std::isfinite(log_weight)) return false;
    const double block_gap =
        log_scale - (log_weight - std::exchange(previous_log_weight, log_weight)) / (last - first);
    gap_per_word += (block_gap - gap_per_word) / 4;  // An exponential moving average.
    log_scale = gap_per_word - log_weight / count_block_rows(first);
    // Rounding to float makes sums of log scales exact in double.
    log_scale = float(std::clamp(log_scale, -kMaxLogScale, kMaxLogScale));
  }
  return true;
}

}  // namespace fastparse::FASTPARSE_ISA

// Writes a sentence's results to the outputs in KernelParams.
#pragma once

#include "core/arcs.h"

namespace fastparse {

// Log-partitions and marginals are double for float64 scores, and otherwise float.
FASTPARSE_HOST_DEVICE inline void store_real(const KernelParams& params, void* results,
                                             int64_t index, double value) {
  if (params.dtype == Dtype::kFloat64)
    static_cast<double*>(results)[index] = value;
  else
    static_cast<float*>(results)[index] = float(value);
}

// Rounding can leave a probability just outside [0, 1].
template <class T>
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE T clip_probability(T value) {
  return value > 0 ? (value < 1 ? value : T(1)) : T(0);
}

// NaN counts as 0, as does a number that no sum of probabilities reaches.
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE int64_t convert_to_fixed_point(double probability) {
  return std::abs(probability) < 0x1p16 ? int64_t(probability * kFixedPointScale) : 0;
}

struct UnroundedLogPartition {
  FloatExpansion value;
  bool is_exact;  // If not, the sum was taken in double, and is all in the first component.
};

template <class P>
FASTPARSE_HOST_DEVICE void emit_log_partition(const KernelParams& params, const Sentence& sentence,
                                              const P& value) {
  if (params.log_partitions)
    store_real(params, params.log_partitions, sentence.index, double(value));
#ifndef __CUDA_ARCH__
  if (!params.unrounded_log_partitions) return;
  UnroundedLogPartition& unrounded = params.unrounded_log_partitions[sentence.index] = {};
  if constexpr (std::is_same_v<P, FloatExpansion>)
    unrounded = {value, true};
  else
    unrounded.value.components[0] = double(value);
#endif
}

// Writes -1 for all heads and `value` for all real outputs: 0 for an empty sentence, NaN for an
// invalid one.
template <class Group>
FASTPARSE_HOST_DEVICE void emit_constant(Group& group, const Sentence& sentence, double value) {
  const KernelParams& params = group.params;
  const int position_count = params.count_positions(sentence);
  group.for_each(position_count, [&](int h) {
    if (params.heads) params.heads[sentence.first_position + h] = -1;
    for (int64_t d = 0; params.marginals && d < position_count; ++d)
      store_real(params, params.marginals, sentence.first_cell + d * position_count + h, value);
    if (h == 0 && params.gains) params.gains[sentence.index] = value;
    if (h == 0) emit_log_partition(params, sentence, value);
  });
}

FASTPARSE_HOST_DEVICE inline double compute_gain(const KernelParams& params,
                                                 const Sentence& sentence, const int* heads) {
  if (!params.reference) return 0;
  const int64_t* reference = params.reference + sentence.first_position;
  const auto get_distance_penalty = [&](int d, int h) {
    return h ? params.adjustment64.by_distance[h - d] : 0;
  };
  double gain = 0, mask_gain = 0;  // Masks are summed separately, so that they cancel exactly.
  for (int d = 1; d <= sentence.word_count; ++d) {
    const int head = heads[d - 1] + 1, reference_head = int(reference[d]);
    if (head == reference_head || reference_head < 0 || reference_head > sentence.word_count)
      continue;
    const double change = sentence.get_score(params.dtype, d, head) -
                          sentence.get_score(params.dtype, d, reference_head);
    (std::abs(change) < 1e12 ? gain : mask_gain) += change * params.adjustment64.scale;
    gain += get_distance_penalty(d, head) - get_distance_penalty(d, reference_head);
  }
  return mask_gain + gain;
}

// `heads` holds one entry per word, numbered as in Arcs.
template <class Group>
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE void emit_tree(Group& group, const Sentence& sentence,
                                                      const int* heads) {
  const KernelParams& params = group.params;
  const int word_count = sentence.word_count;
  int64_t* output = params.heads + sentence.first_position;
  group.for_each(word_count, [&](int d) { output[d + 1] = heads[d] + 1; });
  group.for_each(params.count_positions(sentence) - word_count,
                 [&](int i) { output[i ? word_count + i : 0] = -1; });
  if (!params.histogram) return;
  const TagTable tagging = params.tagging;
  const Sentence sentence_copy = sentence;
  group.for_each(word_count, [&](int d) {
    group.add_to_histogram(tagging.get_arc_class(sentence_copy, d + 1, heads[d] + 1), 1);
  });
  group.for_each(1, [&](int) {
    params.gains[sentence_copy.index] = compute_gain(params, sentence_copy, heads);
  });
}

}  // namespace fastparse

// Log-partition and marginals of the model in which each word selects its head independently, in
// O(n^2): a softmax per row (Meng, Peng and Chang, 2019, appendix A).
#pragma once

#include "cpu/marginals.h"
#include "cpu/weights.h"

namespace fastparse::FASTPARSE_ISA {

template <class T>
bool sum_independent_heads(Worker& worker, const Arcs<T>& arcs) {
  using W = Weight<T>;
  const ArcMatrix<W> weights = compute_weights(worker.workspace, arcs);
  LogProduct<W> partition;
  for (int d = 0; d < arcs.word_count; ++d) {
    const W total = sum_head_weights(weights, d), inverse = W(1.0) / total;
    partition.multiply_by(total);
    W* row = weights.get_row(d);
    for (int h = 0; h < arcs.pitch; h += kLaneCount<W>) store(row + h, load(row + h) * inverse);
    weights.root[d] = weights.root[d] * inverse;
  }
  emit_log_partition(worker.params, *arcs.sentence,
                     sum_greedy_scores(worker.params, arcs) + partition.compute_log());
  emit_marginals(worker, weights);
  return true;
}

}  // namespace fastparse::FASTPARSE_ISA

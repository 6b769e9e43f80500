// Log-partition and marginals when each word selects its head independently: a softmax per row.
#pragma once

#include "kernels/weights.h"

namespace fastparse {

template <class W, class Group>
class Independent {
 public:
  static constexpr size_t get_bytes(int word_count, bool) {
    return Matrix<W>::get_bytes(word_count) + count_scratch_bytes<W>(word_count);
  }

  FASTPARSE_HOST_DEVICE_INLINE Independent(Group& group, const Matrix<W>& weights, int word_count)
      : score_storage(group, word_count),
        group_(group),
        weights_(weights),
        word_count_(word_count),
        totals_(group.template allocate<W>(word_count)) {}

  // Each row has a weight of 1, so its total neither underflows nor overflows.
  FASTPARSE_HOST_DEVICE_INLINE ForwardResult<W> run_forward(const Arcs<ScoreOf<W>>& arcs, bool) {
    fill_weights(group_, arcs, weights_, 0, [](int, float) {});
    group_.reduce_items(
        word_count_, group_.lane_count,
        [&](int word, int first, int step) {
          W total = 0.0;
          for (int head = first; head <= word_count_; head += step)
            total = total + weights_(word + 1, head);
          return total;
        },
        Plus{}, [&](int word, const W& total) { totals_[word] = normalize(total); });
    const auto get_log = [&](int word) { return WeightTraits<W>::to_log(totals_[word]); };
    return {group_.reduce_in_warp(word_count_, HighPrecision<ScoreOf<W>>(0.0), get_log, Plus{}),
            true};
  }

  FASTPARSE_HOST_DEVICE_INLINE bool run_backward() {
    group_.for_each_cell(word_count_, word_count_ + 1, [&](int word, int head) {
      weights_(word + 1, head) = weights_(word + 1, head) / totals_[word];
    });
    return true;
  }

  const Matrix<W> score_storage;

 private:
  const Group& group_;
  const Matrix<W> weights_;
  const int word_count_;
  W* const totals_;
};

}  // namespace fastparse

// The best non-projective tree: kernels/chu_liu_edmonds.h, with a thread per head in each merge.
#pragma once

#include "cuda/thread_group.h"
#include "kernels/chu_liu_edmonds.h"
#include "kernels/load_arcs.h"

namespace fastparse::cuda {

// A merged row overwrites that of the cycle's first node, which halves the scratch memory. A flag
// per head records what the expansion would have read there.
template <class T>
class InPlaceRows {
 public:
  FASTPARSE_HOST_DEVICE_INLINE InPlaceRows(ThreadGroup& group, int word_count)
      : first_child_wins_(group.allocate<bool>(word_count * word_count)), word_count_(word_count) {}

  FASTPARSE_HOST_DEVICE_INLINE MergedRow<T> merge(ThreadGroup& group, const Arcs<T>&,
                                                  const Cycle<T> cycle, Int<T>* outermost) const {
    T* const row = const_cast<T*>(cycle.nodes[cycle.start].row);
    const T first_best = cycle.nodes[cycle.start].best;
    group.for_each(word_count_, [&](int head) {
      const T first_score = row[head] - first_best;
      const T score = cycle.merge(
          outermost[head], T(-kInfinity), [head](const T* child_row) { return child_row[head]; },
          [](T a, T b) { return max_of(a, b); });
      row[head] = score;
      first_child_wins_[(cycle.merged - word_count_) * word_count_ + head] = !(score > first_score);
    });
    return {row, group.find_argmax<T>(word_count_, [&](int head) { return row[head]; })};
  }

  FASTPARSE_HOST_DEVICE_INLINE T get_first_child_score(int node, const Node<T>&, int head) const {
    return first_child_wins_[(node - word_count_) * word_count_ + head] ? T(kInfinity)
                                                                        : T(-kInfinity);
  }

  template <class Test>
  FASTPARSE_HOST_DEVICE_INLINE static int find_first(const ThreadGroup& group, int begin, int end,
                                                     Test test) {
    return group.find_first(begin, end, test);
  }

 private:
  bool* const first_child_wins_;  // [contraction][head]. There are fewer contractions than words.
  const int word_count_;
};

template <class T>
struct SpanningTree {
  static constexpr size_t get_scratch_bytes(int word_count, bool) {
    return Matrix<T>::get_bytes(word_count) + get_arcs_bytes<T>(word_count) +
           2 * count_scratch_bytes<int>(2 * word_count + 2) +
           count_scratch_bytes<Node<T>>(2 * word_count) +
           count_scratch_bytes<Int<T>>(compute_pitch(word_count)) +
           count_scratch_bytes<bool>(word_count * word_count);
  }

  FASTPARSE_HOST_DEVICE_INLINE static bool solve(ThreadGroup& group, const Sentence& sentence) {
    Arcs<T> arcs = allocate_arcs<T>(group, sentence, Matrix<T>(group, sentence.word_count));
    if (!load_arcs(group, arcs)) return false;
    if (group.block_rank) return true;
    ThreadGroup block = group.restrict_to_block();
    const int* heads = ChuLiuEdmonds<T, ThreadGroup, InPlaceRows<T>>::find_best_tree(block, arcs);
    if (heads) emit_tree(block, sentence, heads);
    return heads;
  }
};

}  // namespace fastparse::cuda

// The best projective tree, in O(n^3): Eisner's (1996) chart under max and plus. It keeps no
// back-pointers: backtracking recomputes the best splits, of which it takes the leftmost as the CPU
// does.
#pragma once

#include "cuda/thread_group.h"
#include "kernels/chart.h"
#include "kernels/load_arcs.h"

namespace fastparse::cuda {

// `incomplete` holds the arcs' scores until their spans are filled.
template <class T>
struct MaxPlus {
  const Matrix<T> incomplete;

  FASTPARSE_HOST_DEVICE_INLINE static T zero() { return T(-kInfinity); }
  FASTPARSE_HOST_DEVICE_INLINE static T one() { return T(0.0); }
  FASTPARSE_HOST_DEVICE_INLINE static T add(const T& a, const T& b) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<T, float>) return fmaxf(a, b);
#endif
    return max_of(a, b);
  }
  FASTPARSE_HOST_DEVICE_INLINE static T multiply_add(const T& a, const T& b, const T& sum) {
    return add(a + b, sum);
  }
  FASTPARSE_HOST_DEVICE_INLINE BothDirections<T> attach(const T& inner, int i, int j) const {
    return {inner + incomplete(i, j), inner + incomplete(j, i)};
  }
  FASTPARSE_HOST_DEVICE_INLINE static T finish(const T& sum) { return sum; }
};

template <class T>
class Eisner {
 public:
  static constexpr size_t get_scratch_bytes(int word_count, bool is_mirrored) {
    return Chart<T>::get_bytes(word_count, is_mirrored, false) + get_arcs_bytes<T>(word_count) +
           count_scratch_bytes<int>(word_count) + count_scratch_bytes<int>(2 * word_count + 2) +
           count_scratch_bytes<Span>(word_count) + count_scratch_bytes<int>(kCounterCount);
  }

  FASTPARSE_HOST_DEVICE_INLINE static bool solve(ThreadGroup& group, const Sentence& sentence) {
    const Chart<T> chart(group, sentence.word_count, false);
    Arcs<T> arcs = allocate_arcs<T>(group, sentence, chart.complete);
    if (!load_arcs(group, arcs)) return false;
    int* const heads = group.allocate<int>(arcs.word_count);
    const bool is_greedy =
        arcs.word_count > kMaxWordsWithoutGreedyCheck && try_greedy_tree(group, arcs, heads);
    if (!is_greedy) {
      group.for_each(arcs.word_count,
                     [&](int word) { chart.incomplete(word + 1, 0) = T(-kInfinity); });
      const auto store_arc = [&](int word, int head, const T& score) {
        chart.incomplete(head + 1, word + 1) = score;
        return 0.0f;
      };
      map_relative_scores(group, arcs, store_arc, [](int, float) {});
      MaxPlus<T> semiring{chart.incomplete};
      fill_chart(group, chart, semiring);
    }
    if (group.block_rank) return true;
    ThreadGroup block = group.restrict_to_block();
    if (!is_greedy && !backtrack(block, chart, heads)) return false;
    emit_tree(block, sentence, heads);
    return true;
  }

 private:
  struct Span {
    int16_t head, end;
  };

  // The sizes of the queue's current level and of the next two.
  static constexpr int kCounterCount = 3;

  // Returns whether the greedy heads are a projective tree.
  FASTPARSE_HOST_DEVICE_INLINE static bool try_greedy_tree(ThreadGroup& group, const Arcs<T>& arcs,
                                                           int* heads) {
    choose_greedy_heads(group, arcs, heads);
    int crossing_sign = 0;
    group.for_each_item(arcs.word_count, group.lane_count, [&](int word, int lane, int step) {
      if (word >= arcs.word_count) return;
      const int head = heads[word], end = max_of(word, head);
      for (int inner = word + head - end + 1 + lane; inner < end && crossing_sign >= 0;
           inner += step)
        crossing_sign = compute_crossing_sign(word, head, inner, heads);
    });
    return !group.vote(crossing_sign < 0) && !find_cycles(group, heads, arcs.word_count);
  }

  // Splits complete spans breadth first; each yields one arc. Returns false if there is no tree, or
  // if an arc of the best one is so low that the others' differences were rounded away.
  FASTPARSE_HOST_DEVICE_INLINE static bool backtrack(ThreadGroup& group, const Chart<T>& chart,
                                                     int* heads) {
    const Matrix<T> complete = chart.complete, incomplete = chart.incomplete;
    const int last = chart.last;
    Span* const queue = group.allocate<Span>(last);
    int* const level_sizes = group.allocate<int>(kCounterCount);

    // With a single root, row 0 of `incomplete` still holds the root scores.
    Best<T> root{T(0.0), kRoot};
    if (chart.first)
      root = group.find_argmax<T>(last, [&](int word) {
        return complete(word + 1, 1) + complete(word + 1, last) + incomplete(0, word + 1);
      });
    else
      root.score = complete(0, last);
    if (double(root.score) == -kInfinity) return false;
    const int root_position = root.head + 1;
    bool is_imprecise = chart.first && double(incomplete(0, root_position)) < -kMaxScoreGap<T>;
    group.for_each(1, [&](int) {
      int size = 0;
      if (root_position != chart.first)
        queue[size++] = {int16_t(root_position), int16_t(chart.first)};
      if (root_position != last) queue[size++] = {int16_t(root_position), int16_t(last)};
      if (root_position) heads[root_position - 1] = kRoot;
      level_sizes[0] = size, level_sizes[1] = 0;
    });

    for (int begin = 0, level = 0; const int level_size = level_sizes[level];) {
      const int next_level = level == 2 ? 0 : level + 1, end = begin + level_size;
      if (group.rank() == 0) level_sizes[3 - level - next_level] = 0;
      group.for_each_item(
          level_size, max_of(group.lane_count, 8), [&](int item, int lane, int step) {
            const auto find_best_split = [&](int start, int stop, auto get_score) {
              Best<T> best{T(-kInfinity), start};
              FASTPARSE_UNROLL(1)
              for (int k = start + lane; item < level_size && k < stop; k += step)
                if (const T score = get_score(k); score > best.score) best = {score, k};
              return group.thread.reduce_lanes(best, step, ArgMax{});
            };
            const Span span = queue[begin + (item < level_size ? item : 0)];
            const int head = span.head;
            const bool is_right = head < span.end;
            const int dependent =
                find_best_split(is_right ? head + 1 : span.end, is_right ? span.end + 1 : head,
                                [&](int k) { return incomplete(head, k) + complete(k, span.end); })
                    .head;
            const int i = is_right ? head : dependent, j = is_right ? dependent : head;
            const Best<T> inner =
                find_best_split(i, j, [&](int k) { return complete(i, k) + complete(j, k + 1); });
            if (item >= level_size || lane) return;

            heads[dependent - 1] = head - 1;
            is_imprecise |= double(incomplete(head, dependent) - inner.score) < -kMaxScoreGap<T>;
            const int split_position = inner.head;
            const int child_count =
                (dependent != span.end) + (i != split_position) + (j != split_position + 1);
            Span* child =
                queue + end + Thread::add_atomically(level_sizes + next_level, child_count);
            if (dependent != span.end) *child++ = {int16_t(dependent), span.end};
            if (i != split_position) *child++ = {int16_t(i), int16_t(split_position)};
            if (j != split_position + 1) *child = {int16_t(j), int16_t(split_position + 1)};
          });
      group.synchronize();
      begin = end, level = next_level;
    }
    return !group.vote(is_imprecise);
  }
};

}  // namespace fastparse::cuda

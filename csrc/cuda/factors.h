// A sentence's factors, with the arithmetic of cpu/search/factors.h. Only the arcs' are stored: the
// n^3/3 sibling scores are read from the caller's array whenever they are needed.
#pragma once

#include "cuda/thread_group.h"
#include "kernels/ranges.h"
#include "kernels/results.h"
#include "kernels/search.h"
#include "kernels/weights.h"

namespace fastparse::cuda {

// The Shape of kernels/grammar.h.
struct FactorShape {
  int size;  // Words and ROOT.
  bool single_root, is_second_order;

  FASTPARSE_HOST_DEVICE_INLINE bool has_siblings() const { return is_second_order; }
  FASTPARSE_HOST_DEVICE_INLINE int arc(int dependent, int head) const {
    return dependent * size + head;
  }
  FASTPARSE_HOST_DEVICE_INLINE int siblings(int dependent, int head) const {
    return is_second_order ? count_siblings(dependent, head, single_root) : 0;
  }
};

struct Maximum {
  template <class T>
  FASTPARSE_HOST_DEVICE_INLINE T operator()(const T& a, const T& b) const {
    return max_of(a, b);
  }
};

// T is double or FloatExpansion.
template <class T>
class Factors {
 public:
  static constexpr size_t get_bytes(size_t word_count) {
    return count_scratch_bytes<T>((word_count + 1) * (word_count + 1)) +
           count_scratch_bytes<T>(word_count + 1) + count_scratch_bytes<double>(word_count + 1);
  }

  FASTPARSE_HOST_DEVICE_INLINE Factors(ThreadGroup& group, const Sentence& sentence,
                                       const StridedScores& siblings)
      : shape{sentence.word_count + 1, group.params.single_root, siblings.scores != nullptr},
        group_(group),
        sentence_(sentence),
        siblings_(siblings),
        arcs_(group.allocate<T>(shape.size * shape.size)),
        best_factors_(group.allocate<T>(shape.size)),
        best_arcs_(group.allocate<double>(shape.size)) {}

  // Returns false if a score is invalid or too large for T, or if a word has no head.
  FASTPARSE_HOST_DEVICE_INLINE bool load() {
    load_arcs();
    if (shape.has_siblings()) find_best_factors();
    if constexpr (!kIsBuiltinFloat<T>) compare_huge_scores();
    return !group_.vote(is_invalid_);
  }

  // The factor of an arc without a sibling.
  FASTPARSE_HOST_DEVICE_INLINE T get_score(int dependent, int head) const {
    return arcs_[shape.arc(dependent, head)] - best_factors_[dependent];
  }

  // Calls body(edge, factor) for the edges first, first + step, ... of an incomplete item's rule. A
  // lane issues kChunkSize loads before it uses the first.
  template <int kChunkSize, class Rule, class Body>
  FASTPARSE_HOST_DEVICE_INLINE void for_each_sibling(const Rule& rule, int first, int step,
                                                     Body body) const {
    const int d = rule.dependent, h = rule.head;
    const Sentence cells = view_siblings(d, std::min(d, h) + 1);
    FASTPARSE_UNROLL(1)
    for (int start = first; start < rule.count; start += kChunkSize * step) {
      double scores[kChunkSize];
      dispatch_dtype(group_.params.dtype, [&]<class Stored>(Stored) {
        Stored stored[kChunkSize];
        FASTPARSE_UNROLL(kChunkSize)
        for (int i = 0; i < kChunkSize; ++i)
          stored[i] = cells.at<Stored>(h, std::min(start + i * step, rule.count - 1));
        FASTPARSE_UNROLL(kChunkSize)
        for (int i = 0; i < kChunkSize; ++i) scores[i] = double(stored[i]);
      });
      const T arc = arcs_[shape.arc(d, h)], best = best_factors_[d];
      FASTPARSE_UNROLL(kChunkSize)
      for (int i = 0, edge = start; i < kChunkSize; ++i, edge += step)
        if (edge < rule.count) body(edge, arc + T(scores[i]) - best);
    }
  }

  // What the factors omit from every tree's score. The whole warp takes part.
  FASTPARSE_HOST_DEVICE_INLINE FloatExpansion compute_shift() const {
    const auto get_term = [&](int word) {
      return FloatExpansion(best_arcs_[word + 1]) + FloatExpansion(best_factors_[word + 1]);
    };
    return group_.reduce_in_warp(shape.size - 1, FloatExpansion{}, get_term, Plus{});
  }

  const FactorShape shape;

 private:
  // The matrix [head][sibling - first_sibling] of one dependent.
  FASTPARSE_HOST_DEVICE_INLINE Sentence view_siblings(int dependent, int first_sibling) const {
    return {siblings_.get_cell(sentence_, dependent, 0, first_sibling),
            siblings_.strides[2],
            siblings_.strides[3],
            0,
            0,
            0,
            0,
            0};
  }

  FASTPARSE_HOST_DEVICE_INLINE void load_arcs() {
    const int size = shape.size;
    const auto read_arc = [&](int d, int h) {
      return h == d ? -kInfinity : sentence_.get_score(group_.params.dtype, d, h);
    };
    group_.reduce_items(
        size - 1, kWarpSize / 2,
        [&](int word, int first, int step) {
          double best = -kInfinity;
          FASTPARSE_UNROLL(1)
          for (int h = first; h < size; h += step) {
            const double score = read_arc(word + 1, h);
            is_invalid_ |= !(score < kInfinity);
            if constexpr (!kIsBuiltinFloat<T>) huge_scores_.add(score);
            best = max_of(score, best);
          }
          return best;
        },
        Maximum{},
        [&](int word, double best) {
          is_invalid_ |= best == -kInfinity;
          best_arcs_[word + 1] = best;
          best_factors_[word + 1] = T(0.0);
        });
    group_.for_each_cell(size - 1, size, [&](int word, int h) {
      arcs_[shape.arc(word + 1, h)] =
          compute_relative_score<T>(read_arc(word + 1, h), best_arcs_[word + 1]);
    });
  }

  // Adjacent lanes take adjacent siblings, and go through the heads from the outermost inwards.
  FASTPARSE_HOST_DEVICE_INLINE void find_best_factors() {
    const int last = shape.size - 1;
    group_.reduce_items(
        last, kWarpSize,
        [&](int word, int first, int step) {
          const int d = word + 1;
          const Sentence cells = view_siblings(d, 0);
          T best = 0.0;
          dispatch_dtype(group_.params.dtype, [&]<class Stored>(Stored) {
            FASTPARSE_UNROLL(1)
            for (int s = 1 + first; s <= last; s += step) {
              const int head_count = s < d ? s - shape.single_root : s > d ? last - s : 0;
              FASTPARSE_UNROLL(kIsBuiltinFloat<T> ? 4 : 1)
              for (int i = 0; i < head_count; ++i) {
                const int h = s < d ? shape.single_root + i : last - i;
                const double score = double(cells.at<Stored>(h, s));
                check_sibling_score<Stored>(score);
                best = max_of(arcs_[shape.arc(d, h)] + T(score), best);
              }
            }
          });
          return best;
        },
        Maximum{}, [&](int word, const T& best) { best_factors_[word + 1] = best; });
  }

  template <class Stored>
  FASTPARSE_HOST_DEVICE_INLINE void check_sibling_score(double score) {
    is_invalid_ |= !(score < (kIsBuiltinFloat<T> ? kMaxNativeScore : kInfinity));
    if constexpr (sizeof(Stored) == 8 && kIsBuiltinFloat<T>)
      is_invalid_ |= (score <= kMinNativeScore) & (score > -kInfinity);
    if constexpr (sizeof(Stored) == 8 && !kIsBuiltinFloat<T>) huge_scores_.add(score);
  }

  // One of the threads that read a huge score publishes its magnitude, in ROOT's unused entries.
  FASTPARSE_HOST_DEVICE_INLINE void compare_huge_scores() {
    int* const writer_count = reinterpret_cast<int*>(best_factors_);
    group_.for_each(1, [&](int) { *writer_count = 0; });
    if (huge_scores_.magnitude > 0 && Thread::add_atomically(writer_count, 1) == 0)
      best_arcs_[0] = huge_scores_.magnitude;
    group_.synchronize();
    is_invalid_ |= huge_scores_.has_mixed_magnitudes ||
                   (huge_scores_.magnitude > 0 && huge_scores_.magnitude != best_arcs_[0]);
  }

  const ThreadGroup& group_;
  const Sentence& sentence_;
  const StridedScores& siblings_;
  T* const arcs_;          // [dependent][head], less the dependent's best arc.
  T* const best_factors_;  // Per dependent, on that scale.
  double* const best_arcs_;
  // These two are about the scores that this thread has read.
  bool is_invalid_ = false;
  HugeScoreTracker huge_scores_;
};

// Whether W lost nothing of the partition function. See is_underflow_negligible.
template <class W>
FASTPARSE_HOST_DEVICE_INLINE bool is_in_range(double log_partition, double log_bound) {
  // Dual numbers reserve another 300 nats for their tangents.
  if constexpr (kIsBuiltinFloat<W> || std::is_same_v<W, Dual<double>>)
    return is_underflow_negligible(log_partition, log_bound + (kIsBuiltinFloat<W> ? 0 : 300));
  else
    return log_partition > WeightTraits<W>::kMinLogPartition;
}

// The base of each SearchSolver. A solver writes no output before it is sure to succeed.
struct SearchSolverBase {
  FASTPARSE_HOST_DEVICE_INLINE static void emit_failure(const ThreadGroup& group,
                                                        const Sentence& sentence,
                                                        const SearchParams& search) {
    const int64_t width = group.params.width;
    if (!search.sibling_marginals) return;
    FASTPARSE_UNROLL(1)
    for (int64_t i = group.rank(); i < width * width * width; i += group.size())
      store_real(group.params, search.sibling_marginals, sentence.first_cell * width + i, NAN);
  }
};

}  // namespace fastparse::cuda

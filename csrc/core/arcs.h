// A sentence's scores after loading: converted, validated and adjusted, with each word's best head.
// They are the input of every kernel.
#pragma once

#include "core/batch.h"
#include "core/precision.h"

namespace fastparse {

// Words are numbered from 0 here. Root scores are stored separately, in higher precision, so a root
// column far above or below the other scores loses no precision.
inline constexpr int kRoot = -1;

// The maximum of a row, and the first head that attains it.
template <class T>
struct Best {
  T score;
  int head;
};

template <class T>
struct Arcs {
  const Sentence* sentence;
  int word_count;
  int pitch;
  bool single_root;

  T* rows;                   // [dependent][head], -inf on the diagonal and beyond `word_count`.
  T* best;                   // Each row's maximum, or 0 if it is all -inf.
  int* best_head;            // The first head that attains it.
  HighPrecision<T>* margin;  // The root score minus the row's maximum.
  int best_root_child;       // The first word with the largest margin.

  template <class Group>
  FASTPARSE_HOST_DEVICE static Arcs create(Group& group, const Sentence& sentence, int pitch) {
    const int word_count = sentence.word_count;
    return {&sentence,
            word_count,
            pitch,
            group.params.single_root,
            group.template allocate<T>(size_t(word_count) * pitch),
            group.template allocate<T>(word_count),
            group.template allocate<int>(word_count),
            group.template allocate<HighPrecision<T>>(word_count),
            0};
  }

  FASTPARSE_HOST_DEVICE T* get_row(int word) const { return rows + size_t(word) * pitch; }

  // The greedy choice is each word's best head. A single root is `best_root_child`.
  FASTPARSE_HOST_DEVICE bool attaches_to_root(int word) const {
    return single_root ? word == best_root_child : margin[word] >= 0.0;
  }

  // Relative scores are 0 for the greedy choice and at most 0 for any other arc, and differ from
  // the true scores by the same total for every tree. This is subtracted from a row, after `best`.
  FASTPARSE_HOST_DEVICE T get_row_shift(int word) const {
    return single_root ? T(0.0) : T(max_of(margin[word], HighPrecision<T>(0.0)));
  }

  // The relative score of the arc from ROOT.
  FASTPARSE_HOST_DEVICE T get_root_score(int word) const {
    if (single_root)
      return word == best_root_child ? T(0.0) : T(margin[word] - margin[best_root_child]);
    return T(margin[word] > 0.0 ? 0.0 : margin[word]);
  }

  // The relative score of any arc.
  FASTPARSE_HOST_DEVICE T get_relative_score(int word, int head) const {
    return head == kRoot ? get_root_score(word)
                         : get_row(word)[head] - best[word] - get_row_shift(word);
  }

  // The amount that this word's relative scores omit from every tree's score.
  FASTPARSE_HOST_DEVICE HighPrecision<T> get_greedy_score(Dtype dtype, int word) const {
    return attaches_to_root(word) ? HighPrecision<T>(sentence->get_score(dtype, word + 1, 0))
                                  : HighPrecision<T>(best[word]);
  }

  // Converts the root score that the loader stored in `margin` to the word's margin. Returns false
  // if the word has no possible head.
  FASTPARSE_HOST_DEVICE FASTPARSE_INLINE bool convert_to_margin(int word) const {
    HighPrecision<T> difference = margin[word] - HighPrecision<T>(best[word]);
    if (double(best[word]) == -kInfinity) [[unlikely]] {
      if (double(margin[word]) == -kInfinity) return false;
      best[word] = 0.0;
      difference = kInfinity;
    }
    margin[word] = difference;
    return true;
  }

  // Converts all root scores to margins. Returns the first word with the largest margin, or -1 if
  // in this precision the sentence seems to have no tree.
  FASTPARSE_HOST_DEVICE FASTPARSE_INLINE int find_best_root_child() const {
    HighPrecision<T> first = -kInfinity, second = -kInfinity;
    int best_word = 0;
    for (int d = 0; d < word_count; ++d) {
      if (!convert_to_margin(d)) return -1;
      const HighPrecision<T> word_margin = margin[d];
      best_word = word_margin > first ? d : best_word;
      second = max_of(second, first > word_margin ? word_margin : first);
      first = max_of(first, word_margin);
    }
    // A single root is selected by comparing margins, which must be small enough to be
    // distinguished.
    constexpr double kLimit = kMaxScoreGap<HighPrecision<T>>;
    return !single_root || (double(first) > -kLimit && double(second) < kLimit) ? best_word : -1;
  }
};

// `shift` is the row's maximum. Subtracting it first prevents a large score from rounding the
// offsets away.
template <class Score, class T, class Offset>
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE Score adjust_score(Score score, T shift, T scale,
                                                          Offset offset) {
  return (score - shift) * scale + offset;
}

FASTPARSE_HOST_DEVICE FASTPARSE_DEVICE_NOINLINE inline HugeScoreTracker find_huge_scores(
    const KernelParams& params, const Sentence& sentence) {
  HugeScoreTracker huge;
  for (int d = 1; params.dtype == Dtype::kFloat64 && d <= sentence.word_count; ++d)
    for (int h = 0; h <= sentence.word_count; ++h)
      if (h != d) huge.add(sentence.at<double>(d, h) * params.adjustment64.scale);
  return huge;
}

// An adjusted score that needs no shift. Positions are counted from ROOT.
FASTPARSE_HOST_DEVICE FASTPARSE_DEVICE_NOINLINE inline FloatExpansion compute_exact_score(
    const KernelParams& params, const Sentence& sentence, int dependent, int head) {
  const Adjustment<double>& adjustment = params.adjustment64;
  const FloatExpansion score = sentence.get_score(params.dtype, dependent, head) * adjustment.scale;
  if (!params.tagging.tags) return score;
  return score + (adjustment.offsets[params.tagging.get_arc_class(sentence, dependent, head)] +
                  (head ? adjustment.by_distance[head - dependent] : 0));
}

// A group's entry in an ArcGroupTable. `max_score` is the best score among its heads other than
// ROOT, and `total` is their summed weight relative to that one, which is unused if the table holds
// maxima.
template <class T>
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE double compute_group_score(const ArcGroupTable& table,
                                                                  const Arcs<T>& arcs, int word,
                                                                  bool has_root, T max_score,
                                                                  T total) {
  const double margin = arcs.margin[word], root = margin < 0 ? margin : 0;
  const double best = double(max_score) - arcs.best[word] - max_of(margin, 0.0);
  const double score = has_root ? max_of(root, best) : best;
  if (table.use_max) return score;
  if (has_root && score > -kInfinity) {
    const T ratio = std::exp(T(-std::abs(best - root)));
    total = best < root ? total * ratio + 1 : total + ratio;
  }
  return score + std::log(max_of(total, T(1)));
}

}  // namespace fastparse

// Loads a sentence's scores as factors, in O(n^2), or O(n^3) with sibling scores (McDonald and
// Pereira, 2006). Every tree has one factor per word: the score of its arc, plus the sibling score
// if it has a sibling. Each word's maximum is subtracted from all of its factors.
#pragma once

#include "core/arcs.h"
#include "cpu/simd_math.h"
#include "cpu/worker.h"
#include "kernels/ranges.h"
#include "kernels/search.h"

namespace fastparse::FASTPARSE_ISA {

// Arrays have this many extra entries, so that vector accesses can extend past their end.
inline constexpr int kVectorPadding = 8;

// The indices of the factors, as Grammar requires them. Without siblings, the factors are a matrix
// [dependent][head].
struct FactorLayout {
  int size;  // The number of positions, including ROOT.
  bool single_root;
  const int* arc_offsets;  // [dependent][head], or null without siblings.
  int factor_count;

  bool has_siblings() const { return arc_offsets; }

  // The index of the arc's factor without a sibling. Those with each possible sibling follow it.
  int arc(int dependent, int head) const {
    return arc_offsets ? arc_offsets[dependent * size + head] : dependent * size + head;
  }
  // The number of possible siblings.
  int siblings(int dependent, int head) const {
    return arc_offsets ? count_siblings(dependent, head, single_root) : 0;
  }
};

// T is double or FloatExpansion.
template <class T>
class Factors {
 public:
  FactorLayout layout;
  T* scores;
  FloatExpansion shift = 0.0;  // The amount subtracted from the score of every tree.

  Factors(Worker& worker, const SearchParams& search, const Sentence& sentence)
      : layout{sentence.word_count + 1, worker.params.single_root, nullptr, 0},
        worker_(worker),
        siblings_(search.siblings),
        sentence_(sentence) {
    const int position_count = layout.size;
    layout.factor_count = position_count * position_count;
    if (siblings_.scores) {
      int* arc_offsets = worker.allocate<int>(position_count * position_count);
      layout.arc_offsets = arc_offsets;
      layout.factor_count = position_count;
      for (int d = 1; d < position_count; ++d)
        for (int h = 0; h < position_count; ++h) {
          arc_offsets[d * position_count + h] = layout.factor_count;
          layout.factor_count += 1 + layout.siblings(d, h);
        }
    }
    scores = worker.allocate<T>(layout.factor_count + kVectorPadding);
    std::fill_n(scores, position_count, T(-kInfinity));
  }

  // Returns false if a score is invalid or out of range for T, or if a word has no possible head.
  bool load_scores() {
    const int position_count = layout.size;
    double* row = worker_.allocate<double>(position_count);
    if constexpr (!kIsBuiltinFloat<T>) huge_scores_ = find_huge_scores(worker_.params, sentence_);
    for (int d = 1; d < position_count; ++d) {
      if (d % 64 == 0) worker_.check_interrupt();
      dispatch_dtype(worker_.params.dtype, [&]<class Stored>(Stored) {
        for (int h = 0; h < position_count; ++h)
          row[h] = convert_to_double(sentence_.at<Stored>(d, h));
      });
      row[d] = -kInfinity;
      double maximum = -kInfinity;
      bool is_valid = true;
      for (int h = 0; h < position_count; ++h) {
        maximum = max_of(maximum, row[h]);
        is_valid &= row[h] < kInfinity;
      }
      if (!is_valid || maximum == -kInfinity) return false;
      shift = shift + maximum;
      if (!layout.has_siblings())
        for (int h = 0; h < position_count; ++h)
          scores[d * position_count + h] = compute_relative_score<T>(row[h], maximum);
      else if (!dispatch_dtype(worker_.params.dtype, [&]<class Stored>(Stored) {
                 return load_sibling_factors<Stored>(d, row, maximum);
               }))
        return false;
    }
    std::fill_n(scores + layout.factor_count, kVectorPadding, T(0.0));
    return !huge_scores_.has_mixed_magnitudes;
  }

 private:
  // Sets all factors of dependent d. Returns false if a score is invalid or out of range for T.
  template <class Stored>
  bool load_sibling_factors(int d, const double* arc_scores, double max_arc_score) {
    const int last = sentence_.word_count;
    const ptrdiff_t* strides = siblings_.strides;
    // Vector loads must not extend past this address.
    const char* last_cell =
        siblings_.get_cell(sentence_, strides[1] > 0 ? last : 0, strides[2] > 0 ? last : 0, last);
    const Vec<T> forbidden = broadcast<T>(-kInfinity);
    Vec<T> maxima = broadcast<T>(0.0);
    IntVec<T> valid_mask = broadcast_int<T>(-1);
    for (int h = 0; h <= last; ++h) {
      const int sibling_count = layout.siblings(d, h), first_sibling = std::min(d, h) + 1;
      const T arc_score = compute_relative_score<T>(arc_scores[h], max_arc_score);
      T* output = scores + layout.arc(d, h);
      *output++ = arc_score;
      if (!sibling_count) continue;
      const char* source = siblings_.get_cell(sentence_, d, h, first_sibling);
      const auto read_score = [&](int s) {
        return convert_to_double(load_as<Stored>(source + s * strides[3]));
      };
      if constexpr (kIsBuiltinFloat<T>) {
        const bool can_load_vectors =
            strides[3] == sizeof(Stored) &&
            last_cell - source >= ptrdiff_t((sibling_count + kLaneCount<T>)*sizeof(Stored));
        if (!can_load_vectors)
          for (int s = 0; s < sibling_count; ++s) output[s] = read_score(s);
        for (int s = 0; s < sibling_count; s += kLaneCount<T>) {
          Vec<T> values = can_load_vectors ? load_converted<T, Stored>(source + s * sizeof(Stored))
                                           : load_as<Vec<T>>(output + s);
          values = make_indices<T>(s) < sibling_count ? values : forbidden;
          valid_mask &= values < kMaxNativeScore;
          if constexpr (sizeof(Stored) == 8)
            valid_mask &= (values > kMinNativeScore) | (values == forbidden);
          maxima = vector_max(maxima, values + arc_score);
          store(output + s, values + arc_score);
        }
      } else {
        for (int s = 0; s < sibling_count; ++s) {
          if (!(read_score(s) < kInfinity)) return false;
          huge_scores_.add(read_score(s));
          maxima = vector_max(maxima, output[s] = arc_score + FloatExpansion(read_score(s)));
        }
      }
    }
    if constexpr (kIsBuiltinFloat<T>)
      for (int lane = 0; lane < kLaneCount<T>; ++lane)
        if (!valid_mask[lane]) return false;
    const T maximum = reduce_max<T>(maxima);
    const int end = d < last ? layout.arc(d + 1, 0) : layout.factor_count;
    for (int i = layout.arc(d, 0); i < end; ++i) scores[i] = scores[i] - maximum;
    shift = shift + maximum;
    return true;
  }

  Worker& worker_;
  const StridedScores& siblings_;
  const Sentence& sentence_;
  HugeScoreTracker huge_scores_;
};

}  // namespace fastparse::FASTPARSE_ISA

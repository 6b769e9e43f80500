// Loads several sentences of equal length at once, one per SIMD lane, in O(n^2). Up to
// kMaxInterleavedWordCount words, loading the scores separately takes longer than decoding them.
// The values are bit-identical to those of Arcs.
#pragma once

#include <span>

#include "cpu/arcs.h"

namespace fastparse::FASTPARSE_ISA {

template <class T>
class InterleavedArcs {
 public:
  static constexpr int kBatchSize = kLaneCount<T>,
                       kPitch = round_up(kMaxInterleavedWordCount, kBatchSize);

  // `sentences` have equal lengths and strides. Unused lanes repeat the last sentence.
  InterleavedArcs(const KernelParams& params, std::span<const Sentence> sentences)
      : sentences(sentences), word_count(sentences[0].word_count), single_root(params.single_root) {
    dispatch_dtype(params.dtype, [&]<class Stored>(Stored) {
      if constexpr ((sizeof(Stored) == 8) == (sizeof(T) == 8)) read_scores<Stored>();
    });
    if (params.tagging.tags) adjust_scores(params);
    compute_margins(params);
  }

  // As in Arcs.
  Vec<T> get_row_shift(int word) const { return vector_max(get_relative_margin(word), Vec<T>{}); }
  Vec<T> get_root_score(int word) const {
    return -vector_max(-get_relative_margin(word), Vec<T>{});
  }

  const std::span<const Sentence> sentences;
  const int word_count;
  const bool single_root;
  // A bit per lane. It is clear if the sentence has an invalid score or needs higher precision, and
  // the lane's values are then undefined.
  uint64_t valid_mask;

  Vec<T> rows[kMaxInterleavedWordCount][kPitch], best_scores[kMaxInterleavedWordCount];

 private:
  const Sentence& get_sentence(size_t lane) const {
    return sentences[std::min(lane, sentences.size() - 1)];
  }

  template <class Cell, class GetValue>
  static FASTPARSE_INLINE auto make_vector(GetValue get_value) {
    return [&]<int... lane>(std::integer_sequence<int, lane...>) {
      return typename Vector<Cell, kBatchSize>::type{Cell(get_value(lane))...};
    }(std::make_integer_sequence<int, kBatchSize>{});
  }

  FASTPARSE_INLINE Vec<T> get_relative_margin(int word) const {
    typename Vector<double, kBatchSize>::type margins, reference;
    std::memcpy(&margins, margins_[word], sizeof margins);
    std::memcpy(&reference, reference_margins_, sizeof reference);
    return __builtin_convertvector(margins - reference, Vec<T>);
  }

  template <class Stored>
  void read_scores() {
    using Cell = std::conditional_t<kIsBuiltinFloat<Stored>, Stored, uint16_t>;
    const char* matrices[kBatchSize];
    for (int lane = 0; lane < kBatchSize; ++lane) matrices[lane] = get_sentence(lane).scores;
    const ptrdiff_t row_stride = sentences[0].row_stride;
    const ptrdiff_t column_stride = sentences[0].column_stride;
    const auto gather_scores = [&](ptrdiff_t offset) __attribute__((always_inline)) {
      const auto cells =
          make_vector<Cell>([&](int lane) { return load_as<Cell>(matrices[lane] + offset); });
      return load_converted<T, Stored>(&cells);
    };
    const Vec<T> forbidden = broadcast<T>(-kInfinity);
    Vec<T> validity_sum = forbidden;  // Stays -inf unless NaN or +inf is added.
    for (int d = 0, count = word_count; d < count; ++d) {
      const ptrdiff_t offset = (d + 1) * row_stride;
      Vec<T> row_sum = forbidden + (root_scores_[d] = gather_scores(offset));
      int h = 0;
      for (; column_stride == sizeof(Stored) && h + kBatchSize <= count; h += kBatchSize)
        transpose_block<T>(
            [&](int lane) {
              return load_converted<T, Stored>(matrices[lane] + offset + (h + 1) * column_stride);
            },
            [&](int i, Vec<T> scores) { rows[d][h + i] = scores; });
      for (; h < count; ++h) rows[d][h] = gather_scores(offset + (h + 1) * column_stride);
      rows[d][d] = forbidden;
      for (h = 0; h < count; ++h) row_sum += rows[d][h];
      validity_sum += row_sum;
    }
    valid_mask =
        compare_greater_equal<T>(forbidden, validity_sum) & ((uint64_t(1) << sentences.size()) - 1);
  }

  // Stores the adjusted root scores in `margins_`.
  void adjust_scores(const KernelParams& params) {
    const Adjustment<T> adjustment = params.get_adjustment<T>();
    const int column_count = 2 * params.tagging.tag_count,
              class_count = params.tagging.count_classes();
    IntVec<T> tags[kMaxInterleavedWordCount];
    for (int d = 0; d < word_count; ++d)
      tags[d] = make_vector<Int<T>>(
          [&](int lane) { return params.tagging.tags[get_sentence(lane).first_word + d]; });
    for (int d = 0; d < word_count; ++d) {
      compute_best_score(d);
      const Vec<T> shift = best_scores[d];
      const IntVec<T> first_class = tags[d] * column_count;
      for (int h = 0; h < word_count; ++h) {
        const Vec<T> offsets =
            gather_entries(adjustment.offsets, class_count, first_class + 2 * tags[h] + (h > d)) +
            adjustment.by_distance[h - d];
        rows[d][h] = adjust_score(rows[d][h], shift, broadcast<T>(adjustment.scale), offsets);
      }
      for (int lane = 0; lane < kBatchSize; ++lane)
        margins_[d][lane] =
            adjust_score(double(root_scores_[d][lane]), T(shift[lane]), adjustment.scale,
                         adjustment.offsets[first_class[lane] + 2 * kRootTag]);
    }
  }

  // A row that is all -inf invalidates its lane.
  FASTPARSE_INLINE void compute_best_score(int d) {
    Vec<T> maxima = broadcast<T>(-kInfinity);
    for (int h = 0; h < word_count; ++h) maxima = vector_max(rows[d][h], maxima);
    best_scores[d] = maxima;
    valid_mask &= ~compare_greater_equal<T>(broadcast<T>(-kInfinity), maxima);
  }

  void compute_margins(const KernelParams& params) {
    for (int d = 0; d < word_count; ++d) compute_best_score(d);
    const auto load_doubles = [](const Vec<T>& values, int lane) {
      return load_converted<double, T>(reinterpret_cast<const char*>(&values) + lane * sizeof(T));
    };
    for (int lane = 0; lane < kBatchSize; lane += kLaneCount<double>) {
      Vec<double> max_margin = broadcast<double>(-kInfinity);
      for (int d = 0; d < word_count; ++d) {
        const Vec<double> root_score =
            params.tagging.tags ? load(margins_[d] + lane) : load_doubles(root_scores_[d], lane);
        store(margins_[d] + lane, root_score - load_doubles(best_scores[d], lane));
        max_margin = vector_max(max_margin, load(margins_[d] + lane));
      }
      store(reference_margins_ + lane, single_root ? max_margin : Vec<double>{});
      valid_mask &= ~(compare_greater_equal<double>(vector_max(max_margin, -max_margin),
                                                    broadcast<double>(kMaxScoreGap<double>))
                      << lane);
    }
  }

  Vec<T> root_scores_[kMaxInterleavedWordCount];
  double margins_[kMaxInterleavedWordCount][kBatchSize];  // The root score minus the row's maximum.
  double reference_margins_[kBatchSize];  // With a single root the largest margin, else 0.
};

}  // namespace fastparse::FASTPARSE_ISA

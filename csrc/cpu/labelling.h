// Reduces label scores to arc scores (max or log-sum-exp), and expands arc results to labels. Each
// operation is one pass, in O(n^2 * label_count).
#pragma once

#include "core/labels.h"
#include "cpu/simd_math.h"
#include "cpu/worker.h"

namespace fastparse::FASTPARSE_ISA {

template <class Stored>
class LabelKernel {
  using T = std::conditional_t<sizeof(Stored) == 8, double, float>;

 public:
  LabelKernel(Worker& worker, const LabelParams& labels, const Sentence& sentence,
              ptrdiff_t label_stride)
      : worker_(worker),
        labels_(labels),
        sentence_(sentence),
        label_count_(int(labels.count)),
        pitch_(round_up(label_count_, kLaneCount<T>)),
        position_count_(worker.params.count_positions(sentence)),
        label_stride_(label_stride),
        input_copy_(worker.allocate<Stored>(pitch_)),
        values_(worker.allocate<T>(pitch_)),
        max_safe_offset_(std::max<ptrdiff_t>(0, sentence.word_count * sentence.row_stride) +
                         std::max<ptrdiff_t>(0, sentence.word_count * sentence.column_stride) -
                         (pitch_ - label_count_) * ptrdiff_t(sizeof(Stored))) {}

  // Computes the output of `labels` that is not null.
  void compute_output() {
    if (labels_.max_arc_scores)
      for_each_arc([&](int d, int h, int64_t cell) {
        static_cast<T*>(labels_.max_arc_scores)[cell] = load_label_scores(d, h);
      });
    else if (labels_.logsumexp_arc_scores)
      for_each_arc([&](int d, int h, int64_t cell) {
        const T maximum = load_label_scores(d, h);
        labels_.logsumexp_arc_scores[cell] =
            std::isfinite(maximum) ? double(maximum) + std::log(convert_to_weights(maximum))
                                   : maximum;
      });
    else if (labels_.best_labels)
      find_best_labels();
    else if (labels_.label_marginals)
      compute_label_marginals();
    else if (const int i = sentence_.index; labels_.others)
      compute_cross_entropies(
          LabelKernel(worker_, labels_, labels_.others[i], labels_.other_strides[i]));
    else
      compute_cross_entropies(*this);
  }

 private:
  template <class Body>
  FASTPARSE_INLINE void for_each_arc(Body body) {
    for (int d = 1; d <= sentence_.word_count; ++d) {
      if (d % 64 == 0) worker_.check_interrupt();
      for (int h = 0; h <= sentence_.word_count; ++h)
        if (h != d) body(d, h, sentence_.first_cell + int64_t(d) * position_count_ + h);
    }
  }

  // Loads an arc's label scores into `values_`, padded with -inf. Returns their maximum, or NaN if
  // any is NaN.
  FASTPARSE_INLINE T load_label_scores(int dependent, int head) const {
    const ptrdiff_t offset = dependent * sentence_.row_stride + head * sentence_.column_stride;
    const char* source = sentence_.scores + offset;
    const int label_count = label_count_;
    // The scores are copied if they are not contiguous, or if vector loads would be out of bounds.
    if (label_stride_ != sizeof(Stored) || offset > max_safe_offset_) {
      for (int i = 0; i < label_count; ++i)
        input_copy_[i] = load_as<Stored>(source + i * label_stride_);
      source = reinterpret_cast<const char*>(input_copy_);
    }
    const Vec<T> forbidden = broadcast<T>(-kInfinity);
    Vec<T> maxima = forbidden;
    IntVec<T> nan_mask{};
    T* const destination = values_;
    for (int i = 0; i < label_count; i += kLaneCount<T>) {
      Vec<T> scores = load_converted<T, Stored>(source + i * sizeof(Stored));
      if (i + kLaneCount<T> > label_count)
        scores = make_indices<T>(i) < label_count ? scores : forbidden;
      nan_mask |= scores != scores;
      maxima = vector_max(maxima, scores);
      store(destination + i, scores);
    }
    return is_any_lane_set(nan_mask) ? T(NAN) : reduce_max<T>(maxima);
  }

  // A lane with all bits set is a NaN, for which the comparison is false.
  static FASTPARSE_INLINE bool is_any_lane_set(IntVec<T> mask) {
    return compare_greater_equal<T>(Vec<T>(mask), Vec<T>{}) != kAllLanesMask<T>;
  }

  // Replaces each score in `values_` by e^(score - maximum), and returns their sum.
  FASTPARSE_INLINE T convert_to_weights(T maximum) const {
    T* const weights = values_;
    for (int i = 0, label_count = label_count_; i < label_count; i += kLaneCount<T>)
      store(weights + i, vector_exp<T>(load(weights + i) - maximum));
    return sum_terms<T>(label_count_, [&](int i) { return load(weights + i); });
  }

  void find_best_labels() {
    for (int d = 1; d <= sentence_.word_count; ++d) {
      const int64_t position = sentence_.first_position + d, head = labels_.heads[position];
      if (head >= 0 && head <= sentence_.word_count)
        labels_.best_labels[position] =
            find_argmax(values_, pitch_, load_label_scores(d, int(head)));
    }
  }

  void compute_label_marginals() {
    const FlushToZero flush_to_zero;
    T* const output = static_cast<T*>(labels_.label_marginals);
    if (std::isnan(labels_.marginals[sentence_.first_cell])) {  // The sentence is invalid.
      std::fill_n(output + sentence_.first_cell * label_count_,
                  int64_t(position_count_) * position_count_ * label_count_, NAN);
      return;
    }
    for_each_arc([&](int d, int h, int64_t cell) {
      const T arc_marginal = T(labels_.marginals[cell]);
      if (arc_marginal == 0) return;
      const T maximum = load_label_scores(d, h);
      if (!std::isfinite(maximum)) return;
      const T factor = arc_marginal / convert_to_weights(maximum);
      std::transform(values_, values_ + label_count_, output + cell * label_count_,
                     [factor](T weight) { return weight * factor; });
    });
  }

  void compute_cross_entropies(const LabelKernel& other) {
    const FlushToZero flush_to_zero;
    const bool is_entropy = &other == this;
    T* const gaps = worker_.allocate<T>(pitch_);  // The maximum of `other` minus each score.
    for_each_arc([&](int d, int h, int64_t cell) {
      const T maximum = load_label_scores(d, h);
      const T other_maximum = is_entropy ? maximum : other.load_label_scores(d, h);
      if (!std::isfinite(maximum) || !std::isfinite(other_maximum)) return;
      const Vec<T> infinity = broadcast<T>(kInfinity);
      IntVec<T> unsupported_mask{};  // Labels that only `other` forbids.
      for (int i = 0; i < label_count_; i += kLaneCount<T>) {
        const Vec<T> gap = other_maximum - load(other.values_ + i);
        unsupported_mask |= (gap == infinity) & (maximum - load(values_ + i) < infinity);
        store(gaps + i, gap == infinity ? Vec<T>{} : gap);
      }
      const T total = convert_to_weights(maximum);
      const T other_total = is_entropy ? total : other.convert_to_weights(other_maximum);
      // Weights are normalized first, so that the sum over several masked labels cannot overflow.
      const T inverse = 1 / total;
      const T expected_gap = sum_terms<T>(
          label_count_, [&](int i) { return load(values_ + i) * inverse * load(gaps + i); });
      labels_.cross_entropies[cell] = is_any_lane_set(unsupported_mask)
                                          ? kInfinity
                                          : double(std::log(other_total)) + expected_gap;
    });
  }

  Worker& worker_;
  const LabelParams labels_;
  const Sentence sentence_;
  const int label_count_, pitch_, position_count_;
  const ptrdiff_t label_stride_;
  Stored* const input_copy_;
  T* const values_;  // The label scores or weights of one arc.
  const ptrdiff_t max_safe_offset_;
};

inline void run_label_kernel(Worker& worker, const LabelParams& labels) {
  dispatch_dtype(worker.params.dtype, [&]<class Stored>(Stored) {
    while (const Sentence* sentence = worker.take_sentence()) {
      const Workspace::Scope scope(worker.workspace);
      LabelKernel<Stored>(worker, labels, *sentence, labels.strides[sentence->index])
          .compute_output();
    }
  });
}

}  // namespace fastparse::FASTPARSE_ISA

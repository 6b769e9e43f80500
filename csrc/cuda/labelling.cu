// Reduces label scores to arc scores, and takes results for arcs back to labels. A block takes a
// row of a sentence's matrix, and a few lanes take each arc. Their repeated reads of its labels hit
// the L1 cache, so memory is read once, and padding is not read.
#include <cmath>

#include "cuda/labelling.h"
#include "cuda/launch.h"
#include "cuda/thread_group.h"

namespace fastparse::cuda {

// One lane's part of an arc's label scores. The whole warp calls each reduction.
template <class Stored>
struct ArcLabelScores {
  using T = std::conditional_t<sizeof(Stored) == 8, double, float>;

  Thread thread;
  Sentence cells;  // Its row 0 holds the labels.
  int count;       // It is 0 for an arc that does not exist.
  int lane, lane_count;

  FASTPARSE_HOST_DEVICE_INLINE T operator[](int label) const {
    return T(double(cells.at<Stored>(0, label)));
  }

  template <class Value, class Term, class Combine>
  FASTPARSE_HOST_DEVICE_INLINE Value reduce(Value result, Term get_term, Combine combine) const {
    FASTPARSE_UNROLL(4)
    for (int label = lane; label < count; label += lane_count)
      result = combine(result, get_term(label));
    return thread.reduce_lanes(result, lane_count, combine);
  }

  // It is NaN if a score is.
  FASTPARSE_HOST_DEVICE_INLINE T find_best_score() const {
    return reduce(
        T(-kInfinity), [&](int label) { return (*this)[label]; },
        [](T a, T b) { return a > b || a != a ? a : b; });
  }

  FASTPARSE_HOST_DEVICE_INLINE int find_best_label() const {
    const auto get_term = [&](int label) { return Best<T>{(*this)[label], label}; };
    return reduce(Best<T>{T(-kInfinity), 0}, get_term, ArgMax{}).head;
  }

  FASTPARSE_HOST_DEVICE_INLINE T get_weight(int label, T best) const {
    return std::exp((*this)[label] - best);
  }

  FASTPARSE_HOST_DEVICE_INLINE T sum_weights(T best) const {
    return reduce(T(0), [&](int label) { return get_weight(label, best); }, Plus{});
  }
};

template <class Stored>
struct LabelKernel {
  static constexpr int kMaxBlockSize = 128, kMinBlocksPerProcessor = 8, kLaneCount = 8;
  using Arc = ArcLabelScores<Stored>;
  using T = typename Arc::T;

  int width;
  LabelParams labels;
  LabelledSource source, other;

  FASTPARSE_HOST_DEVICE_INLINE void operator()(Thread thread, char*) const {
    const int lane_count = std::min(+kLaneCount, thread.warp_size());
    const int lane = thread.index & (lane_count - 1);
    const int offset = thread.index / lane_count, step = thread.block_size() / lane_count;
    // With heads, a sentence has one row: an arc for each position.
    const int rows_per_sentence = labels.best_labels ? 1 : width;
    FASTPARSE_UNROLL(1)
    for (int64_t row = thread.block_index(); row < int64_t(source.arcs.count) * rows_per_sentence;
         row += thread.grid_size()) {
      const int position = int(row / rows_per_sentence);
      const int row_index = int(row - int64_t(position) * rows_per_sentence);
      const Sentence sentence = source.arcs.at(position);
      FASTPARSE_UNROLL(1)
      for (int first = 0; first < width; first += step) {
        const int column = first + offset;
        const int64_t cell = sentence.first_cell + int64_t(row_index) * width + column;
        const int64_t position_index = sentence.first_position + column;
        const bool is_in_row = column < width, should_write = is_in_row && lane == 0;
        const int d = labels.best_labels ? column : row_index;
        const int64_t h = labels.best_labels && is_in_row ? labels.heads[position_index] : column;
        const bool exists = is_in_row && d > 0 && d <= sentence.word_count && h >= 0 &&
                            h <= sentence.word_count && (labels.best_labels || h != d);
        const auto select_arc = [&](const Sentence& matrix, ptrdiff_t label_stride) {
          const ptrdiff_t start = exists ? d * matrix.row_stride + h * matrix.column_stride : 0;
          return Arc{thread,
                     {matrix.scores + start, 0, label_stride, 0, 0, 0, 0, 0},
                     exists ? int(labels.count) : 0,
                     lane,
                     lane_count};
        };
        const Arc arc = select_arc(sentence, source.label_stride);

        if (labels.best_labels) {
          const int label = arc.find_best_label();
          if (should_write) labels.best_labels[position_index] = exists ? label : -1;
          continue;
        }
        const T best = arc.find_best_score();
        if (labels.max_arc_scores) {
          if (should_write) static_cast<T*>(labels.max_arc_scores)[cell] = exists ? best : 0;
          continue;
        }
        const T total = arc.sum_weights(best);
        if (labels.logsumexp_arc_scores) {
          const double score = std::isfinite(best) ? double(best) + std::log(total) : best;
          if (should_write) labels.logsumexp_arc_scores[cell] = exists ? score : 0;
        } else if (labels.label_marginals) {
          if (is_in_row) write_label_marginals(arc, best, total, sentence, cell);
        } else {
          const double result = compute_cross_entropy(
              arc, best, total, select_arc(other.arcs.at(sentence.index), other.label_stride));
          if (should_write) labels.cross_entropies[cell] = result;
        }
      }
    }
  }

 private:
  FASTPARSE_HOST_DEVICE_INLINE void write_label_marginals(const Arc& arc, T best, T total,
                                                          const Sentence& sentence,
                                                          int64_t cell) const {
    const bool is_invalid = std::isnan(labels.marginals[sentence.first_cell]);
    const T marginal = T(labels.marginals[cell]), factor = marginal / total;
    const bool has_label_marginals = !is_invalid && marginal != 0 && std::isfinite(best);
    const T constant = is_invalid ? T(NAN) : T(0);
    T* const output = static_cast<T*>(labels.label_marginals) + cell * labels.count;
    FASTPARSE_UNROLL(2)
    for (int label = arc.lane; label < int(labels.count); label += arc.lane_count)
      output[label] = has_label_marginals ? arc.get_weight(label, best) * factor : constant;
  }

  // Weights become probabilities first, so that several masks do not overflow.
  FASTPARSE_HOST_DEVICE_INLINE static double compute_cross_entropy(const Arc& arc, T best, T total,
                                                                   const Arc& other) {
    constexpr T kInfiniteGap = kInfinity;
    const T other_best = other.find_best_score(), other_total = other.sum_weights(other_best);
    const T inverse = 1 / total;
    const auto get_term = [&](int label) {
      const T score_gap = other_best - other[label];
      if (score_gap == kInfiniteGap) return best - arc[label] < kInfiniteGap ? score_gap : T(0);
      return arc.get_weight(label, best) * inverse * score_gap;
    };
    const T expected_gap = arc.reduce(T(0), get_term, Plus{});
    const bool is_defined = std::isfinite(best) && std::isfinite(other_best);
    return is_defined ? double(std::log(other_total)) + expected_gap : 0;
  }
};

void run_label_kernel(Device& device, const KernelParams& params, const LabelParams& labels,
                      const LabelledSource& source, const LabelledSource& other) {
  const int64_t row_count = int64_t(source.arcs.count) * (labels.best_labels ? 1 : params.width);
  // A separate dispatch, since dispatch_dtype is also compiled for the device.
  const auto launch = [&]<class Stored>(Stored) {
    using Kernel = LabelKernel<Stored>;
    launch_kernel(device,
                  {int(std::min<int64_t>(row_count, INT32_MAX)), Kernel::kMaxBlockSize, 0, 32},
                  Kernel{params.width, labels, source, other});
  };
  if (params.dtype == Dtype::kFloat16) launch(Float16{});
  if (params.dtype == Dtype::kBfloat16) launch(Bfloat16{});
  if (params.dtype == Dtype::kFloat32) launch(float{});
  if (params.dtype == Dtype::kFloat64) launch(double{});
}

}  // namespace fastparse::cuda

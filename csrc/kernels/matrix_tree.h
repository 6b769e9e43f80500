// Log-partition and marginals of non-projective trees, in O(n^3): the elimination without
// subtraction of cpu/elimination.h, and its gradient, in place. Both are left-looking: step k is
// one dot product per cell of row k and of column k, followed by a correction of the row.
#pragma once

#include "kernels/weights.h"

namespace fastparse {

template <class W, class Group>
class MatrixTree {
 public:
  static constexpr size_t get_bytes(int word_count, bool is_mirrored) {
    return Matrix<W>::get_bytes(word_count + 1, is_mirrored) +
           2 * count_scratch_bytes<W>(word_count + 1) + count_scratch_bytes<W>(2 * word_count);
  }

  FASTPARSE_HOST_DEVICE_INLINE MatrixTree(Group& group, const Matrix<W>& weights, int word_count)
      : score_storage(group, word_count + 1, group.mirrors_matrices),
        group_(group),
        weights_(weights),
        word_count_(word_count),
        // In shared memory, one lane per dot product avoids bank conflicts and shuffles.
        lane_count_(group.lane_count > 4 ? group.lane_count : 1),
        pivots_(group.template allocate<W>(word_count + 1)),
        products_(group.template allocate<W>(word_count + 1)),
        sums_(group.template allocate<W>(2 * word_count)) {}

  // With a single root, the word that is eliminated last must be reachable from all others. That
  // nearly always holds for the greedy root, and otherwise for the first word whose pivot vanishes.
  FASTPARSE_HOST_DEVICE_INLINE ForwardResult<W> run_forward(const Arcs<ScoreOf<W>>& arcs,
                                                            bool needs_verification) {
    fill_weights(group_, arcs, weights_, 0, [](int, float) {});
    last_word_ = arcs.best_root_child + 1;
    for (bool may_retry = arcs.single_root;; may_retry = false) {
      eliminate();
      if (!may_retry) break;
      const int step = group_.find_first(0, word_count_ - 1, [&](int i) {
        if constexpr (kIsBuiltinFloat<W>)
          return pivots_[word_count_ - i] < W(1 / kMaxGradientSum<W>) * 0x1p24f;
        return WeightTraits<W>::is_zero(pivots_[word_count_ - i]);
      });
      if (step == word_count_ - 1) break;
      last_word_ = permute(word_count_ - step);
    }

    const auto is_zero = [&](int i) { return WeightTraits<W>::is_zero(pivots_[i + 1]); };
    if (!kIsBuiltinFloat<W> && group_.find_first(0, word_count_, is_zero) < word_count_)
      return {-kInfinity, false};
    const auto sum_over_pivots = [&](auto get_term) {
      const auto get_pivot_term = [&](int i) { return get_term(pivots_[i + 1]); };
      return group_.reduce_in_warp(word_count_, HighPrecision<ScoreOf<W>>(0.0), get_pivot_term,
                                   Plus{});
    };
    ForwardResult<W> result{sum_over_pivots([](const W& p) { return WeightTraits<W>::to_log(p); }),
                            !kIsBuiltinFloat<W>};
    if constexpr (kIsBuiltinFloat<W>) {
      // Gradients grow only through small pivots.
      const auto compute_log_growth = [](W pivot) {
        return double(max_of(-std::log(pivot), W(0)));
      };
      result.is_verified = needs_verification &&
                           sum_over_pivots(compute_log_growth) + 3 * std::log(word_count_ + 1.0f) <
                               std::log(kMaxGradientSum<W>);
    }
    return result;
  }

  // Row and column k are replaced by their gradients, from the last elimination to the first.
  FASTPARSE_HOST_DEVICE_INLINE bool run_backward() {
    const Matrix<W> matrix = score_storage;
    RangeCheck<W> range(word_count_);
    for (int k = 1; k <= word_count_; ++k) {
      group_.reduce_items(
          2 * k - 1, lane_count_,
          [&](int item, int lane, int step) {
            const bool is_row = item < k;
            return compute_dot(is_row ? matrix.get_column(item) : matrix.get_row(item - k + 1),
                               is_row ? matrix.get_column(k) : matrix.get_row(k), is_row + lane, k,
                               step);
          },
          Plus{},
          [&](int item, const W& total) {
            sums_[item] = normalize(total);
            if (item < k) products_[item] = total * matrix(k, item);
          });
      if (group_.rank() - group_.lane() < k) {
        const W inverse = W(1.0) / pivots_[k];
        const W log_pivot_gradient =
            W(1.0) - group_.reduce_in_warp(k, W(0.0), [&](int h) { return products_[h]; }, Plus{});
        FASTPARSE_UNROLL(1)
        for (int h = group_.rank(); h < k; h += group_.size()) {
          const W total = h < get_first_pivot_column(k) ? sums_[h] : sums_[h] + log_pivot_gradient;
          const W row_gradient = normalize(total * inverse);
          range.observe(row_gradient);
          matrix.store(k, h, row_gradient);
          if (h == 0) continue;
          range.observe(sums_[k + h - 1]);
          matrix.store(h, k, sums_[k + h - 1]);
        }
      }
      group_.synchronize();
    }
    group_.for_each_cell(word_count_, word_count_ + 1, [&](int word, int h) {
      weights_(word + 1, h) = weights_(word + 1, h) * matrix(permute(word + 1), permute(h));
    });
    return range.is_satisfied(group_);
  }

  const Matrix<W> score_storage;  // Later the matrix that is eliminated.

 private:
  // Swaps `last_word_` and position 1.
  FASTPARSE_HOST_DEVICE_INLINE int permute(int position) const {
    return position == 1 ? last_word_ : position == last_word_ ? 1 : position;
  }

  FASTPARSE_HOST_DEVICE_INLINE int get_first_pivot_column(int k) const {
    return group_.params.single_root && k > 1;
  }

  FASTPARSE_HOST_DEVICE_INLINE static W compute_dot(StridedVector<W> a, StridedVector<W> b,
                                                    int begin, int end, int step) {
    W total = 0.0;
    FASTPARSE_UNROLL(kUnrollFactor<W>)
    for (int j = begin; j < end; j += step) total = multiply_add(a[j], b[j], total);
    return total;
  }

  // Leaves what row and column k held when k was eliminated, the row divided by its pivot. The
  // diagonal is 0 throughout.
  FASTPARSE_HOST_DEVICE_INLINE void eliminate() const {
    const Matrix<W> matrix = score_storage;
    group_.for_each_cell(word_count_, word_count_ + 1, [&](int word, int h) {
      const int d = word + 1;
      matrix.store(d, h, d == h ? W(0.0) : add_floor(weights_(permute(d), permute(h))));
    });
    for (int k = word_count_; k > 0; --k) {
      // Items below k are the cells of row k, and the others those of column k.
      group_.reduce_items(
          2 * k - 1, lane_count_,
          [&](int item, int lane, int step) {
            return compute_dot(matrix.get_row(item < k ? k : item - k + 1),
                               matrix.get_column(item < k ? item : k), k + 1 + lane,
                               word_count_ + 1, step);
          },
          Plus{},
          [&](int item, const W& total) {
            if (item < k)
              sums_[item] = matrix(k, item) + total;
            else
              matrix.store(item - k + 1, k, normalize(matrix(item - k + 1, k) + total));
          });
      if (group_.rank() - group_.lane() < k) {
        const int first = get_first_pivot_column(k);
        const W pivot = normalize(group_.reduce_in_warp(
            k - first, W(0.0), [&](int h) { return sums_[first + h]; }, Plus{}));
        const W inverse = WeightTraits<W>::is_zero(pivot) ? W(0.0) : W(1.0) / pivot;
        FASTPARSE_UNROLL(1)
        for (int h = group_.rank(); h < k; h += group_.size())
          matrix.store(k, h, normalize(sums_[h] * inverse));
        if (group_.rank() == 0) pivots_[k] = pivot;
      }
      group_.synchronize();
    }
  }

  const Group& group_;
  const Matrix<W> weights_;
  const int word_count_, lane_count_;
  W *const pivots_, *const products_, *const sums_;
  int last_word_ = 1;
};

}  // namespace fastparse

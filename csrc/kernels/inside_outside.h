// Log-partition and marginals of projective trees, in O(n^3): Eisner's chart under sum and product
// (Paskin, 2001), and its gradient (Eisner, 2016).
#pragma once

#include "kernels/chart.h"
#include "kernels/ranges.h"
#include "kernels/weights.h"

namespace fastparse {

template <class W>
struct SumProduct {
  const Matrix<W> weights, inner;
  RangeCheck<W> range;

  FASTPARSE_HOST_DEVICE_INLINE static W zero() { return 0.0; }
  FASTPARSE_HOST_DEVICE_INLINE static W one() { return 1.0; }
  FASTPARSE_HOST_DEVICE_INLINE static W add(const W& a, const W& b) { return a + b; }
  FASTPARSE_HOST_DEVICE_INLINE static W multiply_add(const W& a, const W& b, const W& sum) {
    return fastparse::multiply_add(a, b, sum);
  }
  FASTPARSE_HOST_DEVICE_INLINE BothDirections<W> attach(const W& sum, int i, int j) {
    const W total = finish(sum), right = weights(j, i), left = weights(i, j);
    inner.store(i, j, total);
    return {add_floor(normalize(total * add_floor(right))),
            add_floor(normalize(total * add_floor(left)))};
  }
  FASTPARSE_HOST_DEVICE_INLINE W finish(const W& sum) {
    range.observe(sum);
    return add_floor(normalize(sum));
  }
};

template <class W, class Group>
class InsideOutside {
 public:
  static constexpr size_t get_bytes(int word_count, bool is_mirrored) {
    return Chart<W>::get_bytes(word_count, is_mirrored, true) +
           2 * Matrix<W>::get_bytes(word_count + 1, is_mirrored) +
           count_scratch_bytes<float>(word_count);
  }

  FASTPARSE_HOST_DEVICE_INLINE InsideOutside(Group& group, const Matrix<W>& weights, int word_count)
      : score_storage(group, word_count + 1, group.mirrors_matrices),
        group_(group),
        weights_(weights),
        chart_(group, word_count, true),
        inner_(group, word_count + 1, group.mirrors_matrices),
        row_totals_(group.template allocate<float>(word_count)) {}

  // Native weights are multiplied by e^log_scale, which keeps wide spans in range. If Z is still
  // far from 1, the factor is corrected.
  FASTPARSE_HOST_DEVICE_INLINE ForwardResult<W> run_forward(const Arcs<ScoreOf<W>>& arcs,
                                                            bool needs_verification) {
    const int word_count = chart_.last;
    group_.for_each(word_count + 1, [&](int head) { weights_(0, head) = 0.0; });
    float log_scale = 0;
    bool needs_estimate = kIsBuiltinFloat<W> && word_count > kMaxWordsWithoutScale;
    for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
      fill_weights(group_, arcs, weights_, log_scale,
                   [&](int word, float total) { row_totals_[word] = total; });
      if constexpr (kIsBuiltinFloat<W>) {
        if (needs_estimate) {
          log_scale = estimate_log_scale();
          needs_estimate = false;
          group_.synchronize();
          continue;
        }
      }
      SumProduct<W> semiring{weights_, inner_, RangeCheck<W>(word_count)};
      fill_chart(group_, chart_, semiring);
      const auto get_rooted_total = [&](int word) {
        return chart_.complete(word + 1, 1) * chart_.complete(word + 1, word_count) *
               add_floor(weights_(word + 1, 0));
      };
      partition_ = chart_.first ? add_floor(normalize(group_.reduce_in_warp(
                                      word_count, W(0.0), get_rooted_total, Plus{})))
                                : chart_.complete(0, word_count);
      if (WeightTraits<W>::is_zero(partition_)) break;
      const auto log_partition = WeightTraits<W>::to_log(partition_);
      if constexpr (kIsBuiltinFloat<W>) {
        const bool is_in_range = semiring.range.is_satisfied(group_) && log_partition < kInfinity;
        if (is_in_range && log_partition > -kLogMaxGradientSum * 0.75)
          return {log_partition - double(log_scale) * word_count,
                  needs_verification && has_small_gradients(log_partition)};
        // A Z that is moderate while some span overflows has no better factor.
        if (std::abs(log_partition) < kLogMaxGradientSum * 0.25) break;
        log_scale -= float(log_partition < kInfinity ? log_partition : kLogMaxGradientSum * 1.5) /
                     word_count;
      } else {
        return {log_partition, true};
      }
    }
    return {-kInfinity, false};
  }

  // Each span's gradient is gathered from the wider spans that used it. The entries of `inner_` are
  // replaced by their gradients.
  FASTPARSE_HOST_DEVICE_INLINE bool run_backward() {
    struct Gradients {
      W complete_right, complete_left, incomplete_right, incomplete_left;
    };
    const int first = chart_.first, last = chart_.last;
    const Matrix<W> complete = chart_.complete, incomplete = chart_.incomplete;
    const Matrix<W> gradient = score_storage, inner = inner_, weights = weights_;
    const W inverse = W(1.0) / partition_;
    RangeCheck<W> range(last);
    range.observe(inverse);
    group_.synchronize();

    for (int width = last - first; width > 0; --width) {
      group_.reduce_items(
          last - first + 1 - width, group_.lane_count,
          [&](int span, int lane, int step) {
            const int i = first + span, j = i + width;
            Gradients sums{W(0.0), W(0.0), W(0.0), W(0.0)};
            const auto accumulate = [](W& sum, const StridedVector<W>& gradients,
                                       const StridedVector<W>& values,
                                       int k) { sum = multiply_add(gradients[k], values[k], sum); };
            FASTPARSE_UNROLL(kUnrollFactor<W> / 2 + (kUnrollFactor<W> == 1))
            for (int end = j + 1 + lane; end <= last; end += step) {
              accumulate(sums.complete_right, inner.get_row(i), complete.get_column(j + 1), end);
              accumulate(sums.complete_left, gradient.get_column(i), incomplete.get_column(j), end);
              accumulate(sums.incomplete_right, gradient.get_row(i), complete.get_row(j), end);
            }
            FASTPARSE_UNROLL(kUnrollFactor<W> / 2 + (kUnrollFactor<W> == 1))
            for (int start = i - 1 - lane; start >= first; start -= step) {
              accumulate(sums.complete_left, inner.get_column(j), complete.get_column(i - 1),
                         start);
              accumulate(sums.complete_right, gradient.get_column(j), incomplete.get_column(i),
                         start);
              accumulate(sums.incomplete_left, gradient.get_row(j), complete.get_row(i), start);
            }
            return sums;
          },
          [](const Gradients& a, const Gradients& b) {
            return Gradients{a.complete_right + b.complete_right, a.complete_left + b.complete_left,
                             a.incomplete_right + b.incomplete_right,
                             a.incomplete_left + b.incomplete_left};
          },
          [&](int span, Gradients sums) {
            const int i = first + span, j = i + width;
            if (first && j == last)
              sums.complete_right =
                  sums.complete_right + complete(i, 1) * inverse * add_floor(weights(i, 0));
            if (first && i == 1)
              sums.complete_left =
                  sums.complete_left + complete(j, last) * inverse * add_floor(weights(j, 0));
            if (width == last) sums.complete_right = inverse;
            const W right = normalize(sums.complete_right), left = normalize(sums.complete_left);
            const W incomplete_right = sums.incomplete_right + right,
                    incomplete_left = sums.incomplete_left + left;
            const W right_weight = weights(j, i), left_weight = weights(i, j), total = inner(i, j);
            const W inner_gradient = normalize(incomplete_right * add_floor(right_weight) +
                                               incomplete_left * add_floor(left_weight));
            gradient.store(i, j, right);
            gradient.store(j, i, left);
            inner.store(i, j, inner_gradient);
            weights(j, i) = incomplete_right * total * right_weight;
            weights(i, j) = incomplete_left * total * left_weight;
            if constexpr (kIsBuiltinFloat<W>)
              range.observe((incomplete_right + incomplete_left) * (total + 1) + inner_gradient);
          });
    }
    group_.for_each(first * last, [&](int word) {
      const W root_gradient = complete(word + 1, 1) * inverse * complete(word + 1, last);
      range.observe(root_gradient);
      weights(word + 1, 0) = weights(word + 1, 0) * root_gradient;
    });
    return range.is_satisfied(group_);
  }

  const Matrix<W> score_storage;  // Later the gradients of complete spans.

 private:
  static constexpr int kMaxAttempts = 5,
                       kMaxWordsWithoutScale = sizeof(W) == 4 ? 24 : kMaxWordCount;
  static constexpr double kLogMaxGradientSum = (sizeof(W) == 4 ? 96 : 950) * 0.6931471805599453;

  // n words have about 6.75^n projective trees. So Z grows per word by 6.75 times the mean weight
  // if weights are spread evenly, and not at all if they are concentrated on one tree, which shows
  // in strong arcs between neighbours.
  FASTPARSE_HOST_DEVICE_INLINE float estimate_log_scale() const {
    const int word_count = chart_.last;
    const auto get_growth = [&](auto get_term) {
      return group_.reduce_in_warp(word_count, 0.0f, get_term, Plus{}) / word_count;
    };
    const float uniform_growth = get_growth([&](int word) { return row_totals_[word]; }) *
                                 float(kProjectiveTreesPerWord) / word_count;
    const float peaked_growth = get_growth([&](int word) {
      return word ? 2 * float(weights_(word + 1, word) + weights_(word, word + 1)) : 0.0f;
    });
    return -std::log(max_of(uniform_growth, peaked_growth < 1 ? peaked_growth : 1.0f));
  }

  // No gradient of Z exceeds the product of the rows' totals, each taken as at least 1.
  FASTPARSE_HOST_DEVICE_INLINE bool has_small_gradients(double log_partition) const {
    const int word_count = chart_.last;
    const auto get_log = [&](int word) { return std::log(max_of(row_totals_[word], 1.0f)); };
    const float log_bound = group_.reduce_in_warp(word_count, 0.0f, get_log, Plus{});
    return log_bound + 2 * std::log(2.0f * (word_count + 1)) - log_partition < kLogMaxGradientSum;
  }

  const Group& group_;
  const Matrix<W> weights_;
  const Chart<W> chart_;
  const Matrix<W> inner_;  // [start][end]: the sum over the splits under an arc.
  float* const row_totals_;
  W partition_;
};

}  // namespace fastparse

// Inside sums (Paskin, 2001) and their gradients (Eisner, 2016) in the chart of cpu/chart.h, in
// O(n^3), for float and ExtendedWeight. All arcs of a sentence have the same log scale.
#pragma once

#include "cpu/chart.h"
#include "cpu/marginals.h"
#include "cpu/weights.h"
#include "kernels/ranges.h"

namespace fastparse::FASTPARSE_ISA {

// The sum-product semiring, with kWeightFloor added to every weight and sum.
template <class W>
struct InsideSemiring {
  using Sum = Vec<W>;

  W* inner;
  Vec<W> total = broadcast<W>(0.0);  // The sum of all entries, to detect overflow.

  static Sum make_zero() { return broadcast<W>(kWeightFloor<W>); }

  static FASTPARSE_INLINE void add_term(Sum& sum, Vec<W> a, Vec<W> b, IntVec<W>) {
    sum = sum + a * b;
  }
  static FASTPARSE_INLINE void add_leftmost_term(Sum& sum, Vec<W> a, Vec<W> b, IntVec<W> split) {
    add_term(sum, a, b, split);
  }

  FASTPARSE_INLINE ItemPair<W> finish_incomplete(ptrdiff_t span, Sum sum, Vec<W> right_arc,
                                                 Vec<W> left_arc) {
    store(inner + span, sum);
    total = total + sum;
    const Vec<W> floor = make_zero();
    return {sum * (right_arc + floor) + floor, sum * (left_arc + floor) + floor};
  }

  FASTPARSE_INLINE ItemPair<W> finish_complete(ptrdiff_t, Sum right, Sum left) {
    total = total + (right + left);
    return {right, left};
  }
};

// The outside pass: each entry gathers its gradient from the wider spans that contain it as a part.
// On entry, `right_gradient` and `left_gradient` hold the gradient of log Z at the complete items
// that Z uses directly. Replaces the entries of `inner` by their gradients, and the weights in
// `chart.arcs` by marginals. Returns the sum of all gradients.
template <class W>
Vec<W> fill_outside(Worker& worker, const Chart<W> chart, W* right_gradient, W* left_gradient,
                    W* inner) {
  constexpr int kTileSize = kVectorsPerChartTile * kLaneCount<W>;
  // `pitch` leads from span [i, j] to span [i, j + 1], and `left_stride` to span [i - 1, j].
  const ptrdiff_t pitch = chart.pitch, left_stride = pitch - chart.batch_size;
  const int log2_batch_size = std::countr_zero(unsigned(chart.batch_size));
  const Vec<W> floor = InsideSemiring<W>::make_zero(), zero = broadcast<W>(0.0);
  Vec<W> total = zero;
  struct Gradients {
    Vec<W> complete_right[kWidthBlockSize], complete_left[kWidthBlockSize],
        incomplete_right[kWidthBlockSize], incomplete_left[kWidthBlockSize];
  } partial_sums[kVectorsPerChartTile];

  for (int tile = 0; tile < chart.count_columns(1); tile += kTileSize) {
    const auto get_tile_end = [&](int width) {
      return std::min(tile + kTileSize, chart.count_columns(width));
    };
    // The maximum, over the spans of one vector, of the number of positions on either side.
    const auto count_right_positions = [&](int width, int column) {
      return chart.position_count - 1 - width - (column >> log2_batch_size);
    };
    const auto count_left_positions = [&](int width, int column) {
      return std::min(chart.position_count - 1 - width,
                      (column + kLaneCount<W> - 1) >> log2_batch_size);
    };
    for (int min_width =
             (count_right_positions(0, tile) - 1) / kWidthBlockSize * kWidthBlockSize + 1;
         min_width > 0; min_width -= kWidthBlockSize) {
      if (min_width % 256 == 253) worker.check_interrupt();

      // The gradients of spans of width min_width + kWidthBlockSize and above are final.
      for (int column = tile, i = 0; column < get_tile_end(min_width);
           column += kLaneCount<W>, ++i) {
        Gradients& sums = partial_sums[i];
        for (auto* block :
             {sums.complete_right, sums.complete_left, sums.incomplete_right, sums.incomplete_left})
          std::fill_n(block, kWidthBlockSize, zero);
        const ptrdiff_t span = min_width * pitch + column;
        const ptrdiff_t end_column = column + min_width * chart.batch_size;
        const auto add_right_extensions = [&](auto& block, const W* parents, const W* right_parts) {
          accumulate_width_block<InsideSemiring<W>>(
              block, kWidthBlockSize, count_right_positions(min_width, column) + 1, parents + span,
              pitch, right_parts + end_column, pitch, -left_stride);
        };
        const auto add_left_extensions = [&](auto& block, const W* parents, const W* left_parts) {
          accumulate_width_block<InsideSemiring<W>>(
              block, kWidthBlockSize, count_left_positions(min_width, column) + 1,
              left_parts + column, left_stride, parents + span, left_stride, pitch);
        };
        add_right_extensions(sums.complete_right, inner, chart.complete_left - left_stride);
        add_right_extensions(sums.complete_left, left_gradient, chart.incomplete_left);
        add_right_extensions(sums.incomplete_right, right_gradient, chart.complete_right);
        add_left_extensions(sums.complete_right, right_gradient, chart.incomplete_right);
        add_left_extensions(sums.complete_left, inner, chart.complete_right - pitch);
        add_left_extensions(sums.incomplete_left, left_gradient, chart.complete_left);
      }

      for (int u = kWidthBlockSize - 1, width = min_width + u; u >= 0; --u, --width) {
        for (int column = tile, i = 0; column < get_tile_end(width); column += kLaneCount<W>, ++i) {
          const ptrdiff_t span = width * pitch + column;
          const ptrdiff_t end_column = column + width * chart.batch_size;
          // The gradients of this span's four items.
          Vec<W> complete_right = partial_sums[i].complete_right[u] + load(right_gradient + span);
          Vec<W> incomplete_right = partial_sums[i].incomplete_right[u];
          Vec<W> complete_left = partial_sums[i].complete_left[u] + load(left_gradient + span);
          Vec<W> incomplete_left = partial_sums[i].incomplete_left[u];
          for (int k = std::min(kWidthBlockSize - 1 - u, count_right_positions(width, column));
               k > 0; --k) {
            const ptrdiff_t parent = span + k * pitch, part = end_column + k * pitch;
            complete_right = complete_right +
                             load(inner + parent) * load(chart.complete_left + part - left_stride);
            complete_left =
                complete_left + load(left_gradient + parent) * load(chart.incomplete_left + part);
            incomplete_right = incomplete_right +
                               load(right_gradient + parent) * load(chart.complete_right + part);
          }
          for (int k = std::min(kWidthBlockSize - 1, count_left_positions(width, column)); k > 0;
               --k) {
            const ptrdiff_t parent = span + k * left_stride, part = column + k * left_stride;
            complete_right = complete_right +
                             load(right_gradient + parent) * load(chart.incomplete_right + part);
            complete_left =
                complete_left + load(inner + parent) * load(chart.complete_right + part - pitch);
            incomplete_left =
                incomplete_left + load(left_gradient + parent) * load(chart.complete_left + part);
          }
          incomplete_right = incomplete_right + complete_right;
          incomplete_left = incomplete_left + complete_left;
          store(right_gradient + span, complete_right);
          store(left_gradient + span, complete_left);

          W *right_arc = chart.arcs + end_column - width * pitch, *left_arc = chart.arcs + span;
          const Vec<W> right_weight = load(right_arc), left_weight = load(left_arc);
          const Vec<W> inner_weight = load(inner + span);
          const Vec<W> incomplete_sum = incomplete_right + incomplete_left;
          const Vec<W> inner_gradient =
              incomplete_right * (right_weight + floor) + incomplete_left * (left_weight + floor);
          store(inner + span, inner_gradient);
          store(right_arc, incomplete_right * inner_weight * right_weight);
          store(left_arc, incomplete_left * inner_weight * left_weight);
          total = total + (incomplete_sum * inner_weight + incomplete_sum + inner_gradient);
        }
      }
    }
  }
  return total;
}

class ChartSums {
 public:
  template <class W>
  struct ScaledWeights : ArcMatrix<W> {
    double log_scale;
    HighPrecision<W> greedy_score;
    double log_gradient_bound;  // Bounds every gradient of Z. +inf if it was not computed.
  };

  // If `log_scale` is 0, it is estimated from the weights.
  template <class T>
  static ScaledWeights<Weight<T>> compute_scaled_weights(Worker& worker, const Arcs<T>& arcs,
                                                         float log_scale) {
    using W = Weight<T>;
    ScaledWeights<W> weights{compute_weights(worker.workspace, arcs, T(log_scale)), log_scale,
                             sum_greedy_scores(worker.params, arcs), kInfinity};
    if constexpr (kIsBuiltinFloat<T>) {
      if (!log_scale && arcs.word_count > kMaxUnscaledWordCount) rescale_weights(weights);
      if (!needs_marginals(worker.params)) {
        LogProduct<W> bound;
        for (int d = 0; d < arcs.word_count; ++d)
          bound.multiply_by(std::max<W>(1, sum_head_weights(weights, d)));
        weights.log_gradient_bound = bound.compute_log();
      }
    }
    return weights;
  }

  // Returns a bit for each sentence that needs a type with more range.
  template <class W>
  static uint32_t solve_batch(Worker& worker, std::span<const ScaledWeights<W>> batch) {
    const KernelParams& params = worker.params;
    const Workspace::Scope scope(worker.workspace);
    const size_t sentence_count = batch.size();
    ArcMatrix<W> matrices[kLaneCount<W>] = {};
    std::copy_n(batch.begin(), sentence_count, matrices);
    const Chart<W> chart(worker.workspace, {matrices, sentence_count}, params.single_root, 0.0,
                         1.0);
    // Padding positions get no spans, so that they add nothing to `inside.total`.
    if (sentence_count == 1) store(chart.complete_left + chart.position_count, broadcast<W>(0.0));
    for (size_t lane = 1; lane < sentence_count; ++lane)
      for (int position = chart.first_word_position + batch[lane].word_count;
           position < chart.position_count; ++position)
        chart.complete_left[chart.get_index(position, position) + lane] = 0.0;
    InsideSemiring<W> inside{chart.allocate_table()};
    fill_chart(worker, chart, inside);
    const auto get_sentence_total = [&](const Vec<W>& totals, size_t lane) -> W {
      if constexpr (kIsBuiltinFloat<W>)
        if (sentence_count > 1) return totals[lane];
      return reduce_sum<W>(totals);
    };

    // The outside pass computes marginals, and verifies that underflow was negligible.
    W partitions[kLaneCount<W>];
    uint32_t failed_mask = 0, outside_mask = 0;
    for (size_t lane = 0; lane < sentence_count; ++lane) {
      const ScaledWeights<W>& weights = batch[lane];
      const W partition = partitions[lane] = compute_partition(chart, weights, lane);
      LogProduct<W> product;
      product.multiply_by(partition);
      const HighPrecision<W> log_partition = product.compute_log();
      failed_mask |= !(std::isfinite(double(log_partition)) && is_in_range(W(1.0) / partition) &&
                       is_in_range(get_sentence_total(inside.total, lane)))
                     << lane;
      const double floor_count = 4.0 * chart.position_count * chart.position_count;
      outside_mask |=
          (needs_marginals(params) || weights.log_gradient_bound - double(log_partition) >
                                          std::log(kMaxGradientSum<W> / floor_count))
          << lane;
      emit_log_partition(
          params, *weights.sentence,
          weights.greedy_score + log_partition - weights.word_count * weights.log_scale);
    }

    if (outside_mask & ~failed_mask) {
      W *right_gradient = allocate_zero_table(chart), *left_gradient = allocate_zero_table(chart);
      W root_totals[kLaneCount<W>];
      for (size_t lane = 0; lane < sentence_count; ++lane)
        root_totals[lane] = seed_gradients(chart, batch[lane], lane, W(1.0) / partitions[lane],
                                           right_gradient, left_gradient);
      const Vec<W> totals =
          fill_outside(worker, chart, right_gradient, left_gradient, inside.inner);
      if (needs_marginals(params)) chart.copy_arcs_to({matrices, sentence_count});
      for (size_t lane = 0; lane < sentence_count; ++lane) {
        if (!((outside_mask & ~failed_mask) >> lane & 1)) continue;
        if (!is_in_range(get_sentence_total(totals, lane) + root_totals[lane]))
          failed_mask |= 1 << lane;
        else if (needs_marginals(params))
          emit_marginals(worker, matrices[lane]);
      }
    }
    return failed_mask;
  }

 private:
  static constexpr int kMaxUnscaledWordCount = 24;

  // Divides the weights by an estimate of the growth of Z per word. With uniform weights, that is
  // kProjectiveTreesPerWord times the mean weight. It is 1 if the weights are concentrated on one
  // tree, which large weights between adjacent words indicate.
  template <class W>
  static void rescale_weights(ScaledWeights<W>& weights) {
    const int word_count = weights.word_count;
    double total_weight = 0, adjacent_weight = 0;
    for (int d = 0; d < word_count; ++d) total_weight += sum_head_weights(weights, d);
    for (int d = 1; d < word_count; ++d)
      adjacent_weight += weights.get_row(d)[d - 1] + weights.get_row(d - 1)[d];
    const double growth =
        std::max({kProjectiveTreesPerWord * total_weight / word_count / word_count,
                  std::min(1.0, 2 * adjacent_weight / word_count), 0x1p-8});
    const W scale = W(1 / growth);
    for (size_t i = 0; i < size_t(word_count) * weights.pitch; i += kLaneCount<W>)
      store(weights.rows + i, load(weights.rows + i) * scale);
    for (int d = 0; d < word_count; ++d) weights.root[d] *= scale;
    weights.log_scale = std::log(double(scale));
  }

  template <class W>
  static W* allocate_zero_table(const Chart<W>& chart) {
    W* table = chart.allocate_table();
    for (int width = 0; width < chart.position_count; ++width)
      for (int column = 0; column < chart.count_columns(width); column += kLaneCount<W>)
        store(table + width * chart.pitch + column, broadcast<W>(0.0));
    return table;
  }

  template <class W>
  static W compute_partition(const Chart<W>& chart, const ArcMatrix<W>& weights, size_t lane) {
    if (chart.first_word_position)
      return chart.complete_right[chart.get_index(0, weights.word_count) + lane];
    W total = kWeightFloor<W>;
    for (int r = 0; r < weights.word_count; ++r)
      total = total + chart.complete_left[chart.get_index(0, r) + lane] *
                          chart.complete_right[chart.get_index(r, weights.word_count - 1) + lane] *
                          (weights.root[r] + kWeightFloor<W>);
    return total;
  }

  // Sets the gradients of the items that Z uses directly. With a single root, replaces the root
  // weights by marginals. Returns the sum of the gradients of Z and of those weights.
  template <class W>
  static W seed_gradients(const Chart<W>& chart, const ArcMatrix<W>& weights, size_t lane,
                          W inverse_partition, W* right_gradient, W* left_gradient) {
    if (chart.first_word_position)
      return right_gradient[chart.get_index(0, weights.word_count) + lane] = inverse_partition;
    W total = inverse_partition;
    for (int r = 0; r < weights.word_count; ++r) {
      const ptrdiff_t prefix = chart.get_index(0, r) + lane;
      const ptrdiff_t suffix = chart.get_index(r, weights.word_count - 1) + lane;
      const W root_weight = weights.root[r] + kWeightFloor<W>;
      const W normalized_prefix = chart.complete_left[prefix] * inverse_partition;
      left_gradient[prefix] = chart.complete_right[suffix] * inverse_partition * root_weight;
      right_gradient[suffix] = normalized_prefix * root_weight;
      const W root_gradient = normalized_prefix * chart.complete_right[suffix];
      weights.root[r] = weights.root[r] * root_gradient;
      total = total + root_gradient;
    }
    return total;
  }
};

}  // namespace fastparse::FASTPARSE_ISA

// Log-partition and marginals of projective trees, in O(n^3): Eisner's chart under the sum-product
// semiring (Paskin, 2001), and its gradient (Eisner, 2016).
//
// The chart holds weights, not their logarithms, so its loops only multiply and add. Log scales
// keep wide spans in range, and kWeightFloor verifies that they did. This file selects a sentence's
// number type: float or ExtendedWeight in cpu/chart_sums.h, or double in cpu/tiled_sums.h.
#pragma once

#include "cpu/chart_sums.h"
#include "cpu/log_scales.h"
#include "kernels/ranges.h"

namespace fastparse::FASTPARSE_ISA {

// An Algorithm of cpu/lane_batching.h.
class InsideOutside : public ChartSums {
 public:
  // The input of TiledSums: scores relative to the greedy heads.
  struct RelativeScores : ArcMatrix<double> {
    double log_scale;
    double greedy_score;
  };

  // Short sentences that were loaded in float and will be summed in double.
  class DoubleQueue {
   public:
    explicit DoubleQueue(Worker& worker)
        : worker_(worker),
          cells_(worker.allocate<double>(kLaneCount<double> * kCellsPerSentence)) {}

    void push(const Arcs<float>& arcs, double gap_per_word) {
      if (!queue_.can_push(arcs.word_count)) flush();
      RelativeScores scores = make_relative_scores(worker_, arcs, gap_per_word,
                                                   cells_ + queue_.size() * kCellsPerSentence);
      // The caller releases the memory of `scores.root`, so it is copied behind the last row.
      std::copy_n(scores.root, scores.word_count, scores.get_row(scores.word_count));
      scores.root = scores.get_row(scores.word_count);
      queue_.push(scores);
      if (queue_.is_full()) flush();
    }

    void flush() {
      queue_.flush(worker_, [&](const Sentence& sentence) {
        solve_with_fallback<double>(
            worker_, sentence, [&](const auto& arcs) { return solve_unbatched(worker_, arcs); });
      });
    }

   private:
    static constexpr int kCellsPerSentence = (kMaxShortWordCount + 1) * kMaxShortWordCount;

    Worker& worker_;
    double* const cells_;
    LaneQueue<double, InsideOutside, RelativeScores> queue_;
  };

  static std::optional<ScaledWeights<float>> prepare_matrix(Worker& worker, const Arcs<float>& arcs,
                                                            DoubleQueue& double_queue) {
    const double gap_per_word = estimate_gap_per_word(arcs);
    if (should_try_float(arcs.word_count, gap_per_word))
      return compute_scaled_weights(worker, arcs, gap_per_word);
    double_queue.push(arcs, gap_per_word);
    return std::nullopt;
  }

  static std::optional<RelativeScores> prepare_matrix(Worker& worker, const Arcs<double>& arcs) {
    return make_relative_scores(worker, arcs, estimate_gap_per_word(arcs), arcs.rows);
  }

  using ChartSums::solve_batch;

  // For short sentences, which need only one log scale for all their words.
  static uint32_t solve_batch(Worker& worker, std::span<const RelativeScores> batch) {
    return batch.size() > 1 ? solve_with_fixed_scales<kLaneCount<double>>(worker, batch)
                            : solve_with_fixed_scales<1>(worker, batch);
  }

  template <class T>
  static bool solve_unbatched(Worker& worker, const Arcs<T>& arcs) {
    if constexpr (!kIsBuiltinFloat<T>) {
      const ScaledWeights<ExtendedWeight> weights = compute_scaled_weights(worker, arcs, 0);
      return !solve_batch<ExtendedWeight>(worker, {&weights, 1});
    } else {
      const double gap_per_word = estimate_gap_per_word(arcs);
      if constexpr (std::is_same_v<T, float>) {
        if (should_try_float(arcs.word_count, gap_per_word)) {
          const ScaledWeights<float> weights = compute_scaled_weights(worker, arcs, gap_per_word);
          return !solve_batch<float>(worker, {&weights, 1});
        }
      }
      double* rows = worker.allocate<double>(size_t(arcs.word_count) * arcs.pitch);
      const RelativeScores scores = make_relative_scores(worker, arcs, gap_per_word, rows);
      const double base_penalty = 4 * gap_per_word;
      const ScalingPolicy policies[] = {
          {8 + base_penalty, kMaxBlockRows}, {128 + base_penalty, 4}, {400, 4}};
      return std::ranges::any_of(policies, [&](ScalingPolicy policy) {
        return solve_with_adaptive_scales(worker, scores, policy);
      });
    }
  }

 private:
  // Whether float is faster than double on average, given its probability of failure. That grows
  // with the score gaps of single words, and with the error of their estimated total.
  static bool should_try_float(int word_count, double gap_per_word) {
    return gap_per_word < std::min(0.7 * word_count, 11 - word_count / 32.0);
  }

  template <class T>
  static RelativeScores make_relative_scores(Worker& worker, const Arcs<T>& arcs,
                                             double gap_per_word, double* rows) {
    return {compute_relative_scores(worker.workspace, arcs, rows, compute_root_shift(arcs)),
            float(gap_per_word), sum_greedy_scores(worker.params, arcs)};
  }

  template <int kBatchSize>
  static uint32_t solve_with_fixed_scales(Worker& worker, std::span<const RelativeScores> batch) {
    const Workspace::Scope scope(worker.workspace);
    ArcMatrix<double> matrices[kBatchSize];
    std::ranges::copy(batch, matrices);
    TiledSums<double, kBatchSize> sums(worker, {matrices, batch.size()});
    for (size_t lane = 0; lane < batch.size(); ++lane)
      for (int d = 0; d < batch[lane].word_count; ++d)
        sums.log_scales[(sums.first_word_position + d) * kBatchSize + lane] = batch[lane].log_scale;
    sums.fill_inside(sums.begin_position, sums.end_position);
    return emit_results(worker, sums, batch);
  }

  static bool solve_with_adaptive_scales(Worker& worker, const RelativeScores& scores,
                                         ScalingPolicy policy) {
    const Workspace::Scope scope(worker.workspace);
    TiledSums<double, 1> sums(worker, {static_cast<const ArcMatrix<double>*>(&scores), 1});
    return fill_inside_adaptively(sums, scores.log_scale, policy) &&
           !emit_results(worker, sums, {&scores, 1});
  }

  // Requires the inside sums to be filled. Returns a bit for each sentence that failed. If a batch
  // of one sentence fails, its scores are unchanged.
  template <int kBatchSize>
  static uint32_t emit_results(Worker& worker, TiledSums<double, kBatchSize>& sums,
                               std::span<const RelativeScores> batch) {
    const KernelParams& params = worker.params;
    const auto is_total_in_range = [](const Vec<double>& totals, size_t lane) {
      return is_in_range(kBatchSize > 1 ? totals[lane] : reduce_sum<double>(totals));
    };
    const Vec<double> partitions = sums.compute_partition();
    // The outside pass computes marginals, and verifies that underflow was negligible.
    uint32_t failed_mask = 0, outside_mask = 0;
    for (size_t lane = 0; lane < batch.size(); ++lane) {
      const RelativeScores& scores = batch[lane];
      const double partition = partitions[lane];
      failed_mask |= !(is_in_range(partition) && is_in_range(1 / partition) &&
                       is_total_in_range(sums.inside_total, lane))
                     << lane;
      outside_mask |= needs_marginals(params) << lane;
      if (!params.log_partitions) continue;
      // No weight exceeds e^log_scale, which bounds every gradient of Z.
      double total_log_scale = 0;
      double log_gradient_bound = scores.word_count * std::log(kProjectiveTreesPerWord);
      for (int d = 0; d < scores.word_count; ++d) {
        const double log_scale =
            sums.log_scales[(sums.first_word_position + d) * kBatchSize + lane];
        total_log_scale += log_scale;
        log_gradient_bound += max_of(log_scale, 0.0);
      }
      constexpr double kMaxFloorCount = 4.0 * (kMaxWordCount + 1) * (kMaxWordCount + 1);
      const double log_partition = std::log(partition);
      outside_mask |=
          (log_gradient_bound - log_partition > std::log(kMaxGradientSum<double> / kMaxFloorCount))
          << lane;
      emit_log_partition(params, *scores.sentence,
                         scores.greedy_score + (log_partition - total_log_scale));
    }
    if (!(outside_mask &= ~failed_mask)) return failed_mask;

    const Vec<double> totals = sums.fill_outside(partitions);
    for (size_t lane = 0; lane < batch.size(); ++lane)
      failed_mask |= outside_mask & uint32_t(!is_total_in_range(totals, lane)) << lane;
    if (!needs_marginals(params) || !(outside_mask &= ~failed_mask)) return failed_mask;
    sums.copy_arcs_to_matrices();
    for (; outside_mask; outside_mask &= outside_mask - 1)
      emit_marginals<double>(worker, batch[std::countr_zero(outside_mask)]);
    return failed_mask;
  }
};

}  // namespace fastparse::FASTPARSE_ISA

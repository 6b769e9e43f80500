// The tree CRF loss and its gradient on the CPU (see KernelParams::gold_heads). The summing kernels
// compute log Z and the marginals, and the gold terms are subtracted from them. That takes O(n) for
// a complete gold tree, and a second O(n^3) sum for a partial one.
#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "kernels/gold_heads.h"

namespace fastparse {

// Real is the type of the outputs. Requires `params.unrounded_log_partitions`.
template <class Real>
class CrfLossKernel {
 public:
  CrfLossKernel(Worker& worker, const Kernels& kernels)
      : worker_(worker), params_(worker.params), kernels_(kernels) {}

  void run() {
    std::vector<std::span<const Sentence>> claimed_ranges;
    worker_.claimed_ranges = &claimed_ranges;
    kernels_.sum_trees(worker_);
    worker_.claimed_ranges = nullptr;
    for (const auto range : claimed_ranges) {
      const Workspace::Scope scope(worker_.workspace);
      for (const Sentence& sentence : range) subtract_gold_terms(sentence);
      if (!restricted_sentences_.empty()) subtract_restricted_sums();
    }
  }

 private:
  // Below this magnitude, a sum of scores in double has an error under 1e-6.
  static constexpr double kMaxDoubleMagnitude = 0x1p32;

  struct PartialTree {
    const Sentence* sentence;
    double magnitude;  // The sum, over the rows of the restricted scores, of |maximum|.
  };

  // Whether rounding in double may dominate `loss`, a difference of sums of this magnitude.
  static bool needs_exact_sums(double loss, double magnitude) {
    return magnitude > kMaxDoubleMagnitude && !(std::isfinite(loss) && loss > magnitude * 0x1p-10);
  }

  const UnroundedLogPartition& get_log_partition(const Sentence& sentence) const {
    return params_.unrounded_log_partitions[sentence.index];
  }

  Real* get_gradient_row(const Sentence& sentence, int dependent) const {
    return static_cast<Real*>(params_.marginals) + sentence.first_cell +
           int64_t(dependent) * params_.count_positions(sentence);
  }

  void emit_constant_loss(const Sentence& sentence, double loss) const {
    store_real(params_, params_.log_partitions, sentence.index, loss);
    for (int d = 1; params_.marginals && d <= sentence.word_count; ++d)
      std::fill_n(get_gradient_row(sentence, d), sentence.word_count + 1, Real(0));
  }

  // Recomputes the sentence's log-partition in FloatExpansion, unless it is already exact. Returns
  // false if that fails.
  bool ensure_exact_partition(const KernelParams& params, const Sentence& sentence) const {
    if (params.unrounded_log_partitions[sentence.index].is_exact) return true;
    KernelParams partition_params = params;
    partition_params.marginals = nullptr;
    return worker_.run_nested_pass(partition_params, {&sentence, 1}, kernels_.sum_trees_exactly) ==
           kNoError;
  }

  void subtract_gold_terms(const Sentence& sentence) {
    if (std::isnan(double(get_log_partition(sentence).value))) return;  // Already failed.
    Workspace::Scope scope(worker_.workspace);
    const GoldHeads gold = classify_gold_heads(worker_, sentence);
    if (gold.status == GoldStatus::kComplete) return subtract_gold_tree(sentence, gold);
    if (gold.status != GoldStatus::kPartial)
      return emit_constant_loss(sentence, gold.is_impossible() ? kInfinity : 0);
    add_restricted_sentence(sentence, gold);
    scope.retain_allocations();
  }

  void subtract_gold_tree(const Sentence& sentence, const GoldHeads& gold) const {
    const auto get_score = [&](int d) {
      return sentence.get_score(params_.dtype, d + 1, gold.heads[d] + 1);
    };
    const UnroundedLogPartition& log_partition = get_log_partition(sentence);
    double loss = double(log_partition.value), magnitude = std::abs(loss);
    for (int d = 0; d < sentence.word_count; ++d) {
      const double score = get_score(d);
      loss -= score;
      magnitude += std::abs(score);
      if (params_.marginals) get_gradient_row(sentence, d + 1)[gold.heads[d] + 1] -= 1;
    }
    // FloatExpansion rescales the largest float64 masks, so an exact log-partition requires the
    // gold scores in the same type.
    if (needs_exact_sums(loss, magnitude) || log_partition.is_exact) {
      if (!ensure_exact_partition(params_, sentence)) return worker_.report_failure(sentence);
      FloatExpansion difference = log_partition.value;
      for (int d = 0; d < sentence.word_count; ++d)
        difference = difference - FloatExpansion(get_score(d));
      loss = double(difference);
    }
    emit_loss(params_, sentence, loss);
  }

  // Copies the scores, with -inf on each arc that contradicts a known head.
  void add_restricted_sentence(const Sentence& sentence, const GoldHeads& gold) {
    const int position_count = sentence.word_count + 1;
    Real* const scores = worker_.allocate<Real>(size_t(position_count) * position_count);
    std::fill_n(scores, size_t(position_count) * position_count, Real(-kInfinity));
    double magnitude = 0;
    for (int d = 1; d < position_count; ++d) {
      const int head = gold.heads[d - 1] + 1;
      const bool is_known = gold.heads[d - 1] != kUnknownHead;
      Real maximum = -kInfinity;
      for (int h = is_known ? head : 0; h < (is_known ? head + 1 : position_count); ++h)
        if (h != d)
          maximum = max_of(maximum, scores[d * position_count + h] =
                                        sentence.get_score<Real>(params_.dtype, d, h));
      magnitude += std::abs(maximum);
    }
    restricted_sentences_.push_back({reinterpret_cast<const char*>(scores),
                                     position_count * ptrdiff_t(sizeof(Real)), sizeof(Real),
                                     sentence.word_count, int32_t(restricted_sentences_.size()), 0,
                                     0, restricted_cell_count_});
    restricted_cell_count_ += position_count * position_count;
    partial_trees_.push_back({&sentence, magnitude});
  }

  void subtract_restricted_sums() {
    KernelParams params = params_;
    params.dtype = sizeof(Real) == 8 ? Dtype::kFloat64 : Dtype::kFloat32;
    params.width = 0;
    params.gold_heads = nullptr;
    params.log_partitions = worker_.allocate<Real>(restricted_sentences_.size());
    params.unrounded_log_partitions =
        worker_.allocate<UnroundedLogPartition>(restricted_sentences_.size());
    if (params.marginals) params.marginals = worker_.allocate<Real>(restricted_cell_count_);
    worker_.run_nested_pass(params, restricted_sentences_, kernels_.sum_trees);
    for (const Sentence& restricted : restricted_sentences_)
      subtract_restricted_sum(params, restricted);
    restricted_sentences_.clear();
    partial_trees_.clear();
    restricted_cell_count_ = 0;
  }

  void subtract_restricted_sum(const KernelParams& restricted_params,
                               const Sentence& restricted) const {
    const PartialTree& partial_tree = partial_trees_[restricted.index];
    const Sentence& sentence = *partial_tree.sentence;
    const UnroundedLogPartition& full_sum = get_log_partition(sentence);
    const UnroundedLogPartition& restricted_sum =
        restricted_params.unrounded_log_partitions[restricted.index];
    if (std::isnan(double(restricted_sum.value)))
      return find_huge_scores(restricted_params, restricted).has_mixed_magnitudes
                 ? worker_.report_failure(sentence)
                 : emit_constant_loss(sentence, kInfinity);

    const int position_count = sentence.word_count + 1;
    for (int d = 1; params_.marginals && d < position_count; ++d) {
      const Real* marginals = static_cast<Real*>(restricted_params.marginals) +
                              restricted.first_cell + d * position_count;
      Real* gradient = get_gradient_row(sentence, d);
      for (int h = 0; h < position_count; ++h) gradient[h] -= marginals[h];
    }
    const auto compute_loss = [&] { return double(full_sum.value - restricted_sum.value); };
    const double magnitude = std::abs(double(full_sum.value)) + partial_tree.magnitude;
    if (needs_exact_sums(compute_loss(), magnitude) &&
        !(ensure_exact_partition(params_, sentence) &&
          ensure_exact_partition(restricted_params, restricted)))
      return worker_.report_failure(sentence);
    emit_loss(params_, sentence, compute_loss());
  }

  Worker& worker_;
  const KernelParams& params_;
  const Kernels& kernels_;
  // The partial trees of one range of sentences, and their restricted scores in the same order.
  std::vector<PartialTree> partial_trees_;
  std::vector<Sentence> restricted_sentences_;
  int64_t restricted_cell_count_ = 0;
};

}  // namespace fastparse

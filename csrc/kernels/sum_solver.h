// Log-partitions, marginals and the CRF loss, from any summing algorithm.
//
// An Algorithm<W, Group> is constructed from the matrix of weights, which it fills. The Arcs that
// it receives use the memory of its `score_storage`. run_forward(arcs, needs_verification) computes
// log Z. run_backward() replaces the weights by marginals, and returns false if W lacked the range.
#pragma once

#include "kernels/weights.h"

namespace fastparse {

template <class Real, class Group>
FASTPARSE_HOST_DEVICE_INLINE void fill_zeros(const Group& group, Real* cells, int64_t count) {
  struct alignas(16) Vector {
    Real values[16 / sizeof(Real)];
  };
  constexpr int kWidth = 16 / sizeof(Real);
  const int64_t misalignment = -reinterpret_cast<uintptr_t>(cells) % 16 / sizeof(Real);
  const int64_t prefix = misalignment < count ? misalignment : count;
  const int64_t vector_count = (count - prefix) / kWidth;
  Vector* const vectors = reinterpret_cast<Vector*>(cells + prefix);
  for (int64_t i = group.rank(); i < vector_count; i += group.size()) vectors[i] = {};
  for (int64_t i = group.rank(); i < count - vector_count * kWidth; i += group.size())
    cells[i < prefix ? i : i + vector_count * kWidth] = 0;
}

// Writes the sentence's whole output, padding included, minus 1 at the arcs of any `gold_tree`.
// With `should_subtract`, subtracts the marginals from the output instead.
template <class Real, class W, class Group>
FASTPARSE_HOST_DEVICE_INLINE void write_marginals(const Group& group, const Sentence& sentence,
                                                  const Matrix<W>& marginals, const int* gold_tree,
                                                  bool should_subtract) {
  const KernelParams& params = group.params;
  const int word_count = sentence.word_count, width = params.count_positions(sentence);
  Real* const output = static_cast<Real*>(params.marginals) + sentence.first_cell;
  if (!should_subtract)
    fill_zeros(group, output + int64_t(word_count + 1) * width,
               int64_t(width - word_count - 1) * width);
  group.for_each_cell(word_count + 1, width, [&](int d, int h) {
    Real value = 0;
    if (d > 0 && h <= word_count && h != d) {
      value = Real(WeightTraits<W>::to_result(marginals(d, h)));
      if (kIsBuiltinFloat<W> || !params.derivative_order) value = clip_probability(value);
      if (gold_tree && gold_tree[d - 1] + 1 == h) value -= 1;
    }
    Real& cell = output[int64_t(d) * width + h];
    cell = should_subtract ? cell - value : value;
  });
}

template <class W, template <class, class> class Algorithm, class Group>
struct SumSolver {
  using Score = ScoreOf<W>;
  using Total = HighPrecision<Score>;

  static constexpr size_t get_scratch_bytes(int word_count, bool is_mirrored) {
    return Matrix<W>::get_bytes(word_count + 1) +
           Algorithm<W, Group>::get_bytes(word_count, is_mirrored) +
           get_arcs_bytes<Score>(word_count) + count_scratch_bytes<Total>(word_count) +
           count_scratch_bytes<int>(count_gold_scratch_ints(word_count));
  }

  FASTPARSE_HOST_DEVICE_INLINE static bool solve(Group& group, const Sentence& sentence) {
    const KernelParams& params = group.params;
    const int word_count = sentence.word_count;
    if (std::is_same_v<W, Dual<double>> && word_count > kMaxWordsInNativeDuals) return false;
    const Matrix<W> weights(group, word_count + 1);
    Algorithm<W, Group> algorithm(group, weights, word_count);
    Arcs<Score> arcs = allocate_arcs<Score>(group, sentence, algorithm.score_storage);
    // What the relative scores omit, minus the gold term of a loss. Offsets cancel word by word.
    Total* const word_terms = group.template allocate<Total>(word_count);
    GoldHeads gold{GoldStatus::kComplete, nullptr};
    if (params.gold_heads) gold = classify_gold_heads(group, sentence);
    const bool is_partial = gold.status == GoldStatus::kPartial;
    const int* const gold_tree = gold.status == GoldStatus::kComplete ? gold.heads : nullptr;
    const bool has_constant_loss = gold.status >= GoldStatus::kUnknown;
    const bool needs_marginals = (params.marginals || params.histogram) && !has_constant_loss;

    // A partial gold tree takes a second pass, over the arcs that it allows.
    Total result = 0.0;
    FASTPARSE_UNROLL(1)
    for (int pass = 0; pass <= is_partial; ++pass) {
      ForwardResult<W> forward{-kInfinity, false};
      if (load_arcs(group, arcs, pass ? &gold : nullptr)) {
        for (int word = group.rank(); params.log_partitions && word < word_count;
             word += group.size()) {
          Total term = arcs.get_greedy_score(params.dtype, word);
          if (gold_tree)
            term = term - Total(sentence.get_score(params.dtype, word + 1, gold_tree[word] + 1));
          word_terms[word] = pass ? word_terms[word] - term : term;
        }
        forward = algorithm.run_forward(arcs, !needs_marginals);
      }
      const double log_partition = double(forward.log_partition);
      if (!(log_partition > WeightTraits<W>::kMinLogPartition && log_partition < kInfinity)) {
        if (kIsBuiltinFloat<Score> || pass == 0) return false;
        write_constant_loss(group, sentence, kInfinity);  // In exact arithmetic, Z' is 0.
        return true;
      }
      if ((needs_marginals || !forward.is_verified) && !algorithm.run_backward()) return false;
      result = pass ? result - forward.log_partition : forward.log_partition;
      if (needs_marginals) emit_marginals(group, sentence, weights, gold_tree, pass);
      if (is_partial) group.synchronize();
    }

    if (has_constant_loss) {
      write_constant_loss(group, sentence, gold.is_impossible() ? kInfinity : 0);
    } else if (params.log_partitions && group.rank() == group.lane()) {
      const auto get_term = [&](int word) { return word_terms[word]; };
      result = group.reduce_in_warp(word_count, Total(0.0), get_term, Plus{}) + result;
      if (group.lane() == 0 && params.gold_heads) emit_loss(params, sentence, double(result));
      if (group.lane() == 0 && !params.gold_heads) emit_log_partition(params, sentence, result);
    }
    return true;
  }

 private:
  FASTPARSE_HOST_DEVICE_INLINE static void emit_marginals(const Group& group,
                                                          const Sentence& sentence,
                                                          const Matrix<W>& marginals,
                                                          const int* gold_tree,
                                                          bool should_subtract) {
    const KernelParams& params = group.params;
    if (params.marginals && sizeof(Score) > 4 && params.dtype == Dtype::kFloat64)
      write_marginals<double>(group, sentence, marginals, gold_tree, should_subtract);
    else if (params.marginals)
      write_marginals<float>(group, sentence, marginals, gold_tree, should_subtract);
    if (!params.histogram) return;
    group.for_each_cell(sentence.word_count, sentence.word_count + 1, [&](int word, int h) {
      if (h != word + 1)
        group.add_to_histogram(
            params.tagging.get_arc_class(sentence, word + 1, h),
            convert_to_fixed_point(WeightTraits<W>::to_result(marginals(word + 1, h))));
    });
  }

  // The gradient is 0.
  FASTPARSE_HOST_DEVICE_INLINE static void write_constant_loss(const Group& group,
                                                               const Sentence& sentence,
                                                               double loss) {
    emit_constant(group, sentence, 0);
    if (group.rank() == 0) emit_log_partition(group.params, sentence, loss);
  }
};

}  // namespace fastparse

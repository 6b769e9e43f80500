// The entry point for max-marginals: for each arc, the score of the best tree that contains it.
// Compiled once per instruction set, which FASTPARSE_ISA names.
//
// The solvers work on scores relative to the greedy heads. None of those is positive, so a sum has
// a small relative error even if it includes a mask. A sentence needs a wider type only if a result
// is much smaller than a term that cancels in it, or if it appears to have no tree.
#include "cpu/search/projective_max_marginals.h"
#include "cpu/search/spanning_max_marginals.h"

namespace fastparse::FASTPARSE_ISA {
namespace {

template <class T>
struct RelativeScores : ArcMatrix<T> {
  HighPrecision<T> greedy_score;  // A tree's score minus its relative score.
  double positive_score;          // The sum of the positive terms of `greedy_score`.
};

// Returns whether the sentence has a tree, and all results are accurate in T. `magnitude` bounds
// the terms that have cancelled in the relative max-marginals.
template <class T>
bool is_reliable(Dtype dtype, const RelativeScores<T>& matrix, double magnitude) {
  const int word_count = matrix.word_count;
  const auto is_finite = [](const T& value) { return double(value) > -kInfinity; };
  if (std::none_of(matrix.root, matrix.root + word_count, is_finite)) return false;
  if (!(magnitude < kInfinity)) return false;
  if constexpr (kIsBuiltinFloat<T>) {
    magnitude = std::max(magnitude, matrix.positive_score);
    // A float64 result would show the rounding errors that kMaxScoreGap<double> allows.
    const double limit = dtype == Dtype::kFloat64 ? 0x1p16 : kMaxScoreGap<T>;
    const auto is_accurate = [&](T value) {
      return std::abs(matrix.greedy_score + value) >= magnitude / 8;
    };
    for (int d = 0; magnitude > limit && d < word_count; ++d)
      if (!is_accurate(matrix.root[d]) ||
          !std::all_of(matrix.get_row(d), matrix.get_row(d) + word_count, is_accurate))
        return false;
  }
  return true;
}

// Adds the greedy score to the relative max-marginals, and writes them to `params.marginals`.
template <class Real, class T>
void write_max_marginals(const KernelParams& params, const RelativeScores<T> matrix) {
  const ptrdiff_t pitch = params.width;
  const int word_count = matrix.word_count;
  Real* output = static_cast<Real*>(params.marginals) + matrix.sentence->first_cell;
  std::fill_n(output, pitch > word_count + 1 ? pitch * pitch : pitch, Real(-kInfinity));
  // FloatExpansion rounds a huge score. All of them have this magnitude, so it can be restored.
  const double huge_score =
      kIsBuiltinFloat<T> ? 0 : find_huge_scores(params, *matrix.sentence).magnitude;
  const auto convert_value = [&](const T& value) {
    HighPrecision<T> total = matrix.greedy_score + value;
    if constexpr (!kIsBuiltinFloat<T>)
      if (huge_score)
        total.components[4] = total.components[4] / double(FloatExpansion(huge_score)) * huge_score;
    return Real(double(total));
  };
  for (int d = 0; d < word_count; ++d) {
    output += pitch;
    output[0] = convert_value(matrix.root[d]);
    std::transform(matrix.get_row(d), matrix.get_row(d) + word_count, output + 1, convert_value);
  }
}

// An Algorithm of cpu/lane_batching.h.
struct MaxMarginals {
  template <class T>
  static std::optional<RelativeScores<T>> prepare_matrix(Worker& worker, const Arcs<T>& arcs) {
    RelativeScores<T> matrix{compute_relative_scores(worker.workspace, arcs, arcs.rows), 0.0, 0.0};
    for (int d = 0; d < arcs.word_count; ++d) {
      const HighPrecision<T> score = arcs.get_greedy_score(worker.params.dtype, d);
      matrix.greedy_score = matrix.greedy_score + score;
      matrix.positive_score += max_of(double(score), 0.0);
    }
    return matrix;
  }

  template <class T>
  static uint32_t solve_batch(Worker& worker, std::span<const RelativeScores<T>> batch) {
    const Workspace::Scope scope(worker.workspace);
    const KernelParams& params = worker.params;
    ArcMatrix<T> storage[kLaneCount<T>];
    std::ranges::copy(batch, storage);
    const MatrixBatch<T> matrices(storage, batch.size());
    T magnitudes[kLaneCount<T>] = {};
    if (params.structure == Structure::kProjective)
      ProjectiveMaxMarginals<T>(worker, matrices).replace_scores();
    else if (batch.size() == 1)
      store(magnitudes, SpanningMaxMarginals<T, 1>(worker, matrices).replace_scores());
    else
      store(magnitudes, SpanningMaxMarginals<T, kLaneCount<T>>(worker, matrices).replace_scores());

    uint32_t failed_mask = 0;
    for (size_t lane = 0; lane < batch.size(); ++lane) {
      if (!is_reliable(params.dtype, batch[lane], double(magnitudes[lane])))
        failed_mask |= 1 << lane;
      else if (sizeof(T) > 4 && params.dtype == Dtype::kFloat64)
        write_max_marginals<double>(params, batch[lane]);
      else
        write_max_marginals<float>(params, batch[lane]);
    }
    return failed_mask;
  }

  template <class T>
  static bool solve_unbatched(Worker& worker, const Arcs<T>& arcs) {
    const auto matrix = prepare_matrix(worker, arcs);
    return !solve_batch<T>(worker, {&*matrix, 1});
  }
};

}  // namespace

void compute_max_marginals(Worker& worker) {
  if (worker.params.dtype == Dtype::kFloat64)
    run_batched<double, MaxMarginals>(worker);
  else
    run_batched<float, MaxMarginals>(worker);
}

}  // namespace fastparse::FASTPARSE_ISA

// Derivatives of marginals on the CPU: the summing kernels of kernels/, on dual numbers.
#include "cpu/kernels.h"
#include "cpu/serial_group.h"
#include "kernels/independent.h"
#include "kernels/inside_outside.h"
#include "kernels/matrix_tree.h"
#include "kernels/sum_solver.h"

namespace fastparse {
namespace {

template <class W, template <class, class> class Algorithm>
bool run_solver(Worker& worker, const Sentence& sentence) {
  using Solver = SumSolver<W, Algorithm, SerialGroup>;
  SerialGroup group(worker, Solver::get_scratch_bytes(sentence.word_count, false));
  return Solver::solve(group, sentence);
}

// Tries the weight types in turn.
template <class... Weights>
bool differentiate_sentence(Worker& worker, const Sentence& sentence) {
  switch (worker.params.structure) {
    case Structure::kProjective:
      return (run_solver<Weights, InsideOutside>(worker, sentence) || ...);
    case Structure::kIndependent:
      return (run_solver<Weights, Independent>(worker, sentence) || ...);
    default:
      return (run_solver<Weights, MatrixTree>(worker, sentence) || ...);
  }
}

}  // namespace

void differentiate_marginals(Worker& worker) {
  const auto solve =
      worker.params.derivative_order == 1
          ? differentiate_sentence<Dual<double>, ExtendedFloat<Dual<double>>, Dual<ExtendedWeight>>
          : differentiate_sentence<ExtendedFloat<Dual<Dual<double>>>, Dual<Dual<ExtendedWeight>>>;
  while (const Sentence* sentence = worker.take_sentence()) {
    if (sentence->word_count == 0)
      emit_constant(worker, *sentence, 0);
    else if (!solve(worker, *sentence))
      worker.report_failure(*sentence);
  }
}

}  // namespace fastparse

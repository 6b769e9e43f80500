// The entry points of Kernels. Compiled once per instruction set, which FASTPARSE_ISA names.
#include "cpu/kernels.h"

#include "cpu/groups.h"
#include "cpu/independent.h"
#include "cpu/inside_outside.h"
#include "cpu/interleaved_eisner.h"
#include "cpu/labelling.h"
#include "cpu/matrix_tree.h"

#define FASTPARSE_STRINGIFY(name) #name
#define FASTPARSE_EXPAND_AND_STRINGIFY(name) FASTPARSE_STRINGIFY(name)

namespace fastparse::FASTPARSE_ISA {
namespace {

// Calls body<T>() with the first number type of the precision fallback.
template <class Body>
void dispatch_precision(const KernelParams& params, Body body) {
  if (params.dtype == Dtype::kFloat64)
    body.template operator()<double>();
  else
    body.template operator()<float>();
}

// Calls solve(arcs) for each of the worker's sentences, with the precision fallback.
template <class Solve>
void solve_sentences(Worker& worker, Solve solve) {
  dispatch_precision(worker.params, [&]<class T>() {
    while (const Sentence* sentence = take_nonempty_sentence(worker))
      solve_with_fallback<T>(worker, *sentence, solve);
  });
}

template <class Algorithm, class FastPath = void>
void solve_sentences_batched(Worker& worker) {
  dispatch_precision(worker.params,
                     [&]<class T>() { run_batched<T, Algorithm, FastPath>(worker); });
}

void decode_trees(Worker& worker) {
  if (worker.params.structure == Structure::kProjective)
    return solve_sentences_batched<Eisner, InterleavedEisner>(worker);
  solve_sentences(worker, [&](const auto& arcs) {
    const int* heads = find_best_spanning_tree(worker, arcs);
    if (heads) emit_tree(worker, *arcs.sentence, heads);
    return heads != nullptr;
  });
}

void sum_trees(Worker& worker) {
  const FlushToZero flush_to_zero;
  switch (worker.params.structure) {
    case Structure::kProjective:
      return solve_sentences_batched<InsideOutside>(worker);
    case Structure::kNonProjective:
      return solve_sentences_batched<MatrixTree>(worker);
    case Structure::kIndependent:
      return solve_sentences(worker,
                             [&](const auto& arcs) { return sum_independent_heads(worker, arcs); });
  }
}

void sum_trees_exactly(Worker& worker) {
  const FlushToZero flush_to_zero;
  while (const Sentence* sentence = take_nonempty_sentence(worker))
    solve_with_fallback<FloatExpansion>(worker, *sentence, [&](const auto& arcs) {
      return worker.params.structure == Structure::kProjective
                 ? InsideOutside::solve_unbatched(worker, arcs)
                 : MatrixTree::solve_unbatched(worker, arcs);
    });
}

void tabulate_groups(Worker& worker) {
  const ArcGroupTable& table = worker.params.groups;
  dispatch_precision(worker.params, [&]<class T>() {
    while (const Sentence* sentence = take_nonempty_sentence(worker)) {
      const std::span columns(table.columns + sentence->first_word, sentence->word_count);
      if (std::ranges::max(columns) < 0) continue;
      solve_with_fallback<T>(worker, *sentence, [&](const auto& arcs) {
        return tabulate_group_scores(worker, table, arcs);
      });
    }
  });
}

}  // namespace

void search_trees(Worker&, const SearchParams&);  // Defined in cpu/search/kernels.cpp.
void compute_max_marginals(Worker&);              // Defined in cpu/search/max_marginals.cpp.

extern constinit const Kernels kernels{FASTPARSE_EXPAND_AND_STRINGIFY(FASTPARSE_ISA),
                                       decode_trees,
                                       sum_trees,
                                       sum_trees_exactly,
                                       tabulate_groups,
                                       accumulate_group_moments,
                                       search_trees,
                                       compute_max_marginals,
                                       run_label_kernel};

}  // namespace fastparse::FASTPARSE_ISA

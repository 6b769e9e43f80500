// Eisner's (1996) decoder on InterleavedArcs, in O(n^3). The trees are those of cpu/eisner.h. On a
// corpus of sentences of up to 10 words, as in grammar induction, it is nearly twice as fast.
#pragma once

#include "cpu/eisner.h"
#include "cpu/interleaved_arcs.h"

namespace fastparse::FASTPARSE_ISA {

class InterleavedEisner {
  static_assert(kMaxInterleavedWordCount <= kMaxWordsWithoutGreedyCheck,
                "the greedy heads may break ties differently from the chart");

 public:
  // Decodes the worker's sentences while they form batches of equal length, and returns the first
  // that does not, or null. Sentences that fail in a batch are passed to solve_unbatched(sentence).
  template <class T, class SolveUnbatched>
  static const Sentence* decode_batches(Worker& worker, SolveUnbatched solve_unbatched) {
    for (;;) {
      const Sentence* first = take_nonempty_sentence(worker);
      if (!first || first->word_count > kMaxInterleavedWordCount || first->word_count == 1)
        return first;
      const std::span<const Sentence> batch =
          worker.take_uniform_range(kLaneCount<T> / 2 + 1, kLaneCount<T>);
      if (batch.empty()) return first;
      const InterleavedArcs<T> arcs(worker.params, batch);
      const uint64_t solved_mask = decode_batch(worker, arcs);
      for (size_t lane = 0; lane < batch.size(); ++lane)
        if (!(solved_mask >> lane & 1)) solve_unbatched(batch[lane]);
    }
  }

 private:
  // Returns a bit for each lane whose tree was emitted.
  template <class T>
  static uint64_t decode_batch(Worker& worker, const InterleavedArcs<T>& arcs) {
    const Workspace::Scope scope(worker.workspace);
    const Chart<T> chart(worker.workspace, arcs.word_count, kLaneCount<T>, arcs.single_root, T(0));
    const int first = chart.first_word_position;
    for (int d = 0; d < arcs.word_count; ++d) {
      const Vec<T> best_score = arcs.best_scores[d], row_shift = arcs.get_row_shift(d);
      for (int h = 0; h < arcs.word_count; ++h)
        store(chart.get_arc(d + first, h + first), arcs.rows[d][h] - best_score - row_shift);
      if (!first) continue;
      store(chart.get_arc(d + 1, 0), arcs.get_root_score(d));
      store(chart.get_arc(0, d + 1), broadcast<T>(-kInfinity));
    }
    ViterbiSemiring<T, Int<T>> viterbi(chart);
    fill_chart(worker, chart, viterbi);

    const int last = chart.position_count - 1;
    IntVec<T> root{}, heads[kMaxInterleavedWordCount + 1];
    Vec<T> tree_score =
        first ? load(chart.complete_right + chart.get_index(0, last)) : broadcast<T>(-kInfinity);
    for (int r = 0; !first && r <= last; ++r) {
      const Vec<T> score = load(chart.complete_left + chart.get_index(0, r)) +
                           load(chart.complete_right + chart.get_index(r, last)) +
                           arcs.get_root_score(r);
      root = score > tree_score ? broadcast_int<T>(r) : root;
      tree_score = vector_max(score, tree_score);
    }
    backtrack_lanes(chart, viterbi, root, broadcast_int<T>(last), heads);

    int trees[kLaneCount<T>][kMaxInterleavedWordCount];
    for (int d = 0; d < arcs.word_count; ++d)
#pragma GCC unroll 16
      for (int lane = 0; lane < kLaneCount<T>; ++lane) trees[lane][d] = int(heads[first + d][lane]);
    const uint64_t solved_mask =
        arcs.valid_mask & compare_greater_equal<T>(tree_score, broadcast<T>(-kMaxScoreGap<T>));
    for (uint64_t mask = solved_mask; mask; mask &= mask - 1) {
      const int lane = std::countr_zero(mask);
      emit_tree(worker, arcs.sentences[lane], trees[lane]);
    }
    return solved_mask;
  }
};

}  // namespace fastparse::FASTPARSE_ISA

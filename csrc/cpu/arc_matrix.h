// A sentence's arc values relative to the greedy heads, computed from Arcs in O(n^2).
#pragma once

#include "cpu/arcs.h"

namespace fastparse::FASTPARSE_ISA {

// Arc scores, weights or marginals, with the layout of Arcs.
template <class T>
struct ArcMatrix {
  const Sentence* sentence;
  int word_count, pitch;
  T* rows;  // [dependent][head]
  T* root;  // [pitch]: each word's arc from ROOT.

  T* get_row(int word) const { return rows + size_t(word) * pitch; }
};

// Computes the scores relative to the greedy heads in type Score, and stores transform(vector of
// scores) in `rows`. `root_shift` is subtracted from the row of `best_root_child` and added to
// the other words' root scores, which leaves the score of every single-root tree unchanged.
template <class Score, class T, class Result, class Transform>
ArcMatrix<Result> transform_arcs(Workspace& workspace, const Arcs<T> arcs, Result* rows,
                                 Transform transform, Score root_shift) {
  const int pitch = round_up(arcs.word_count, kLaneCount<Score>);
  const ArcMatrix<Result> result{arcs.sentence, arcs.word_count, pitch, rows,
                                 workspace.allocate<Result>(pitch)};
  // Has no rows. It provides the root scores and row shifts in type Score.
  const Arcs<Score> margins{arcs.sentence,    arcs.word_count, pitch,
                            arcs.single_root, nullptr,         nullptr,
                            nullptr,          arcs.margin,     arcs.best_root_child};
  Score* root_scores = workspace.allocate<Score>(pitch);
  store(root_scores + pitch - kLaneCount<Score>, broadcast<Score>(-kInfinity));
  for (int d = 0; d < arcs.word_count; ++d) {
    const bool is_best_root_child = d == arcs.best_root_child;
    root_scores[d] = margins.get_root_score(d) + (is_best_root_child ? Score(0.0) : root_shift);
    const Score best_score = arcs.best[d];
    const Score row_shift =
        margins.get_row_shift(d) + (is_best_root_child ? root_shift : Score(0.0));
    for (int h = 0; h < pitch; h += kLaneCount<Score>) {
      Vec<Score> scores;
      if constexpr (std::is_same_v<Score, T>)
        scores = load(arcs.get_row(d) + h);
      else
        scores = load_converted<Score, T>(arcs.get_row(d) + h);
      store(result.get_row(d) + h, transform(scores - best_score - row_shift));
    }
  }
  for (int d = 0; d < pitch; d += kLaneCount<Score>)
    store(result.root + d, transform(load(root_scores + d)));
  return result;
}

// `transform_arcs` with the identity. `rows` may be `arcs.rows`.
template <class Score, class T>
ArcMatrix<Score> compute_relative_scores(Workspace& workspace, const Arcs<T>& arcs, Score* rows,
                                         std::type_identity_t<Score> root_shift = 0.0) {
  return transform_arcs<Score>(
      workspace, arcs, rows, [](Vec<Score> scores) { return scores; }, root_shift);
}

}  // namespace fastparse::FASTPARSE_ISA

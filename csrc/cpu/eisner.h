// The best projective tree, in O(n^3): the chart of Eisner (1996) under the max-plus semiring.
#pragma once

#include "cpu/backtrack.h"
#include "cpu/simd_backtrack.h"
#include "kernels/trees.h"

namespace fastparse::FASTPARSE_ISA {

// The max-plus semiring with backpointers. The chart loop is load-bound, so storing each best split
// is nearly free, and it makes backtracking linear.
template <class T, class Split = int16_t>
struct ViterbiSemiring {
  struct Sum {
    Vec<T> score;
    IntVec<T> split;
  };

  Split *inner_splits, *complete_right_splits, *complete_left_splits;

  explicit ViterbiSemiring(const Chart<T>& chart)
      : inner_splits(chart.template allocate_table<Split>()),
        complete_right_splits(chart.template allocate_table<Split>()),
        complete_left_splits(chart.template allocate_table<Split>()) {}

  static Sum make_zero() { return {broadcast<T>(-kInfinity), broadcast_int<T>(0)}; }

  static FASTPARSE_INLINE void add_term(Sum& sum, Vec<T> a, Vec<T> b, IntVec<T> split) {
    const Vec<T> score = a + b;
    sum.split = score > sum.score ? split : sum.split;
    sum.score = vector_max(score, sum.score);
  }

  static FASTPARSE_INLINE void add_leftmost_term(Sum& sum, Vec<T> a, Vec<T> b, IntVec<T> split) {
    const Vec<T> score = a + b;
    sum.split = score >= sum.score ? split : sum.split;
    sum.score = vector_max(score, sum.score);
  }

  FASTPARSE_INLINE ItemPair<T> finish_incomplete(ptrdiff_t span, const Sum& inner, Vec<T> right_arc,
                                                 Vec<T> left_arc) {
    store_split(inner_splits + span, inner);
    return {inner.score + right_arc, inner.score + left_arc};
  }

  FASTPARSE_INLINE ItemPair<T> finish_complete(ptrdiff_t span, const Sum& right, const Sum& left) {
    store_split(complete_right_splits + span, right);
    store_split(complete_left_splits + span, left);
    return {right.score, left.score};
  }

  static FASTPARSE_INLINE void store_split(Split* destination, const Sum& sum) {
    if constexpr (kIsBuiltinFloat<T>)
      store(destination,
            __builtin_convertvector(sum.split, typename Vector<Split, kLaneCount<T>>::type));
    else
      *destination = Split(sum.split);
  }
};

// One lane of a filled chart, for Backtracker. Arguments and results are positions.
template <class T>
struct ChartView {
  const Chart<T>& chart;
  const ViterbiSemiring<T>& viterbi;
  int lane, first_word_position = chart.first_word_position;

  T get_complete_score(int head, int end) const {
    return head < end ? chart.complete_right[get_index(head, end)]
                      : chart.complete_left[get_index(end, head)];
  }
  // The dependent of `head` that is nearest to `end` in that complete span.
  int get_outermost_dependent(int head, int end) const {
    const int16_t* const tables[] = {viterbi.complete_left_splits, viterbi.complete_right_splits};
    const int start = std::min(head, end);
    return start + tables[head < end][get_index(start, head + end - start)];
  }
  // The last position of the left part of inner[start, end].
  int get_inner_split(int start, int end) const {
    return start + viterbi.inner_splits[get_index(start, end)];
  }
  ptrdiff_t get_index(int start, int end) const { return chart.get_index(start, end) + lane; }
};

// An Algorithm of cpu/lane_batching.h.
class Eisner {
 public:
  // If the greedy heads form a projective tree, emits it and returns nullopt.
  template <class T>
  static std::optional<ArcMatrix<T>> prepare_matrix(Worker& worker, const Arcs<T>& arcs) {
    Workspace& workspace = worker.workspace;
    if (arcs.word_count > kMaxWordsWithoutGreedyCheck) {
      int* heads = workspace.allocate<int>(arcs.word_count);
      choose_greedy_heads(worker, arcs, heads);
      if (is_projective(workspace, heads, arcs.word_count) &&
          !find_cycles(worker, heads, arcs.word_count)) {
        emit_tree(worker, *arcs.sentence, heads);
        return std::nullopt;
      }
    }
    return compute_relative_scores(workspace, arcs, arcs.rows);
  }

  template <class T>
  static uint32_t solve_batch(Worker& worker, MatrixBatch<T> matrices) {
    const Workspace::Scope scope(worker.workspace);
    const Chart<T> chart(worker.workspace, matrices, worker.params.single_root, -kInfinity, 0.0);
    ViterbiSemiring<T> viterbi(chart);
    fill_chart(worker, chart, viterbi);

    Backtracker<T> backtrackers[kLaneCount<T>];
    const int sentence_count = int(matrices.size());
    const auto make_score_getter = [&](int lane) {
      return [&matrix = matrices[lane]](int d, int h) {
        return h == kRoot ? matrix.root[d] : matrix.get_row(d)[h];
      };
    };
    for (int lane = 0; lane < sentence_count; ++lane) {
      backtrackers[lane] = {worker.workspace, matrices[lane].word_count};
      backtrackers[lane].select_root(ChartView<T>{chart, viterbi, lane}, make_score_getter(lane));
    }
    backtrack_heads(chart, viterbi, matrices, backtrackers);

    uint32_t failed_mask = 0;
    for (int lane = 0; lane < sentence_count; ++lane) {
      if (backtrackers[lane].is_reliable(make_score_getter(lane)))
        emit_tree(worker, *matrices[lane].sentence, backtrackers[lane].heads);
      else
        failed_mask |= 1 << lane;
    }
    return failed_mask;
  }

  template <class T>
  static bool solve_unbatched(Worker& worker, const Arcs<T>& arcs) {
    const auto matrix = prepare_matrix(worker, arcs);
    return !matrix || !solve_batch<T>(worker, {&*matrix, 1});
  }

 private:
  template <class T>
  static void backtrack_heads(const Chart<T>& chart, const ViterbiSemiring<T>& viterbi,
                              MatrixBatch<T> matrices, Backtracker<T>* backtrackers) {
    const int sentence_count = int(matrices.size()), first = chart.first_word_position;
    if constexpr (kIsBuiltinFloat<T>) {
      if (sentence_count > 1 &&
          chart.position_count <= std::min(kMaxSimdBacktrackPositions, 4 * sentence_count)) {
        IntVec<T> root{}, last{}, heads[kMaxSimdBacktrackPositions];
        for (int lane = 0; lane < sentence_count; ++lane) {
          root[lane] = backtrackers[lane].root_position;
          last[lane] = first + matrices[lane].word_count - 1;
        }
        backtrack_lanes(chart, viterbi, root, last, heads);
        for (int lane = 0; lane < sentence_count; ++lane)
          for (int d = 0, word_count = matrices[lane].word_count; d < word_count; ++d)
            backtrackers[lane].heads[d] = int(heads[first + d][lane]);
        return;
      }
    }
    // Each step depends on the previous one, so interleaving the sentences hides the latency.
    for (int step = 0; step < chart.position_count - 1; ++step)
      for (int lane = 0; lane < sentence_count; ++lane)
        backtrackers[lane].split_span(ChartView<T>{chart, viterbi, lane}, step);
  }

  static bool is_projective(Workspace& workspace, const int* heads, int word_count) {
    using Positions = IntVec<float>;
    const int pitch = round_up(word_count, kLaneCount<float>);
    int* padded_heads = workspace.allocate<int>(pitch);
    store(padded_heads + pitch - kLaneCount<float>, Positions{});
    std::copy_n(heads, word_count, padded_heads);
    Positions crossings{};  // The sign bit is set in a lane that has found a crossing.
    for (int start = 0; start < pitch; start += kLaneCount<float>) {
      const Positions word = make_indices<float>(start);
      const Positions head = load_as<Positions>(padded_heads + start);
      for (int d = 0; d < word_count; ++d)
        crossings |= compute_crossing_sign(word, head, d, heads) & (word - word_count);
    }
    int combined_bits = 0;
    for (int lane = 0; lane < kLaneCount<float>; ++lane) combined_bits |= crossings[lane];
    return combined_bits >= 0;
  }
};

}  // namespace fastparse::FASTPARSE_ISA

// Log-partition and marginals of non-projective trees, in O(n^3), by the matrix-tree theorem (Koo
// et al., 2007): Z is the Laplacian's determinant, and a marginal is a weight times its gradient.
#pragma once

#include "cpu/chu_liu_edmonds.h"
#include "cpu/elimination.h"
#include "cpu/lane_batching.h"
#include "cpu/marginals.h"
#include "cpu/weights.h"

namespace fastparse::FASTPARSE_ISA {

// An Algorithm of cpu/lane_batching.h.
class MatrixTree {
 public:
  template <class W>
  struct PermutedWeights : ArcMatrix<W> {
    int root_word;  // It is swapped with word 0, so that it is eliminated last.
    HighPrecision<W> greedy_score;
  };

  template <class T>
  static std::optional<PermutedWeights<Weight<T>>> prepare_matrix(Worker& worker,
                                                                  const Arcs<T>& arcs) {
    PermutedWeights<Weight<T>> weights{compute_weights(worker.workspace, arcs),
                                       arcs.best_root_child,
                                       sum_greedy_scores(worker.params, arcs)};
    // Every word has a path to the best tree's root word, so no earlier pivot is 0. The same nearly
    // always holds for `best_root_child`, so float does not decode the tree.
    if constexpr (sizeof(T) > 4)
      if (const int* heads = find_best_spanning_tree(worker, arcs))
        weights.root_word = int(std::find(heads, heads + arcs.word_count, kRoot) - heads);
    swap_root_word(weights);
    return weights;
  }

  template <class W>
  static uint32_t solve_batch(Worker& worker, std::span<const PermutedWeights<W>> batch) {
    const Workspace::Scope scope(worker.workspace);
    if constexpr (kIsBuiltinFloat<W>)
      if (batch.size() > 1) return solve_with_cell_type<LaneBatch<W>>(worker, batch);
    return solve_with_cell_type<W>(worker, batch);
  }

  template <class T>
  static bool solve_unbatched(Worker& worker, const Arcs<T>& arcs) {
    if (sizeof(T) == 4 && arcs.word_count > kMaxFloatEliminationWords) return false;
    const auto weights = prepare_matrix(worker, arcs);
    return !solve_batch<Weight<T>>(worker, {&*weights, 1});
  }

 private:
  template <class W>
  static void swap_root_word(const PermutedWeights<W>& matrix) {
    const int root_word = matrix.root_word;
    for (int h = 0; h < matrix.word_count; h += kLaneCount<W>) {
      const Vec<W> first_row = load(matrix.get_row(0) + h);
      store(matrix.get_row(0) + h, load(matrix.get_row(root_word) + h));
      store(matrix.get_row(root_word) + h, first_row);
    }
    for (int d = 0; d < matrix.word_count; ++d)
      std::swap(matrix.get_row(d)[0], matrix.get_row(d)[root_word]);
    std::swap(matrix.root[0], matrix.root[root_word]);
  }

  // Cell is W for one sentence, and otherwise LaneBatch<W>.
  template <class Cell, class W>
  static uint32_t solve_with_cell_type(Worker& worker, std::span<const PermutedWeights<W>> batch) {
    const auto get_lane = [](const Cell& cell, size_t lane) -> W {
      if constexpr (std::is_same_v<Cell, W>)
        return cell;
      else
        return cell.lanes[lane];
    };
    ArcMatrix<W> matrix_storage[kLaneCount<W>];
    std::ranges::copy(batch, matrix_storage);
    const MatrixBatch<W> matrices(matrix_storage, batch.size());
    Elimination<Cell> elimination(worker, batch[0].word_count + 1);
    copy_weights(elimination, matrices);
    elimination.eliminate_positions();

    // The gradient yields the marginals, and verifies that underflow was negligible.
    uint32_t failed_mask = 0, gradient_mask = 0;
    for (size_t lane = 0; lane < matrices.size(); ++lane) {
      LogProduct<W> partition;
      // Only pivots below 1 increase the gradients, so the pivots often bound them sufficiently.
      double max_term_count = kMaxGradientSum<W>;
      for (int k = 1; k <= matrices[lane].word_count; ++k) {
        const W pivot = get_lane(elimination.pivots[k], lane);
        partition.multiply_by(pivot);
        if constexpr (kIsBuiltinFloat<W>) max_term_count *= std::min<W>(pivot, 1);
      }
      const HighPrecision<W> log_partition = partition.compute_log();
      const double size = matrices[lane].word_count + 1;
      failed_mask |= !std::isfinite(double(log_partition)) << lane;
      gradient_mask |= (needs_marginals(worker.params) || size * size * size > max_term_count)
                       << lane;
      emit_log_partition(worker.params, *matrices[lane].sentence,
                         batch[lane].greedy_score + log_partition);
    }
    if (!(gradient_mask &= ~failed_mask)) return failed_mask;

    const Cell gradient_total = reduce_sum<Cell>(elimination.compute_gradient());
    if (needs_marginals(worker.params)) multiply_by_gradient(elimination, matrices);
    for (; gradient_mask; gradient_mask &= gradient_mask - 1) {
      const int lane = std::countr_zero(gradient_mask);
      if (!is_in_range(get_lane(gradient_total, lane))) {
        failed_mask |= 1 << lane;
      } else if (needs_marginals(worker.params)) {
        for (int d = 0; d < matrices[lane].word_count; ++d)
          matrices[lane].root[d] =
              matrices[lane].root[d] *
              get_lane(elimination.gradient[(d + 1) * elimination.pitch], lane);
        swap_root_word(batch[lane]);
        emit_marginals(worker, matrices[lane]);
      }
    }
    return failed_mask;
  }

  template <class W>
  static void copy_weights(Elimination<W>& elimination, MatrixBatch<W> matrices) {
    const ArcMatrix<W> weights = matrices[0];
    for (int d = 0; d < elimination.padded_count; ++d) {
      W* row = elimination.rows + d * elimination.pitch;
      const bool is_word = d > 0 && d <= weights.word_count;
      for (int h = is_word ? weights.word_count / kLaneCount<W> * kLaneCount<W> : 0;
           h < elimination.padded_count; h += kLaneCount<W>)
        store(row + h, broadcast<W>(0.0));
      if (!is_word) continue;
      row[0] = weights.root[d - 1] + W(kWeightFloor<W>);
      for (int h = 0; h < weights.word_count; h += kLaneCount<W>)
        store(row + 1 + h, load(weights.get_row(d - 1) + h) + W(kWeightFloor<W>));
    }
    transpose_matrix(elimination.rows, elimination.columns, elimination.padded_count,
                     elimination.pitch);
  }

  template <class W>
  static void copy_weights(Elimination<LaneBatch<W>>& elimination, MatrixBatch<W> matrices) {
    const int position_count = elimination.position_count;
    const ptrdiff_t pitch = elimination.pitch;
    LaneBatch<W>* rows = elimination.rows;
    LaneBatch<W>* columns = elimination.columns;
    interleave_matrices(matrices, W(0), reinterpret_cast<W*>(rows + pitch + 1),
                        pitch * kLaneCount<W>, kLaneCount<W>);
    IntVec<W> word_counts{};
    for (int d = 1; d < position_count; ++d) rows[d * pitch] = 0.0;
    for (size_t lane = 0; lane < matrices.size(); ++lane) {
      word_counts[lane] = matrices[lane].word_count;
      for (int d = 0; d < matrices[lane].word_count; ++d)
        rows[(d + 1) * pitch].lanes[lane] = matrices[lane].root[d];
    }
    for (int d = 0; d < elimination.padded_count; ++d) {
      for (int h = 0; h < elimination.padded_count; ++h) {
        // Padding positions attach to the first word with weight 1, which leaves Z unchanged.
        const Vec<W> padding_weight = h == 1 && d > 1 ? broadcast<W>(1) : Vec<W>{};
        Vec<W> weight{};
        if (d > 0 && std::max(d, h) < position_count)
          weight = word_counts >= std::max(d, h) ? rows[d * pitch + h].lanes + W(kWeightFloor<W>)
                                                 : padding_weight;
        rows[d * pitch + h] = columns[h * pitch + d] = weight;
      }
    }
  }

  template <class W>
  static void multiply_by_gradient(const Elimination<W>& elimination, MatrixBatch<W> matrices) {
    const ArcMatrix<W> weights = matrices[0];
    for (int d = 0; d < weights.word_count; ++d) {
      const W* gradient = elimination.gradient + (d + 1) * elimination.pitch + 1;
      for (int h = 0; h < weights.word_count; h += kLaneCount<W>)
        store(weights.get_row(d) + h, load(weights.get_row(d) + h) * load(gradient + h));
    }
  }

  template <class W>
  static void multiply_by_gradient(const Elimination<LaneBatch<W>>& elimination,
                                   MatrixBatch<W> matrices) {
    deinterleave_matrices(matrices,
                          reinterpret_cast<const W*>(elimination.gradient + elimination.pitch + 1),
                          elimination.pitch * kLaneCount<W>, kLaneCount<W>,
                          [](Vec<W> weights, Vec<W> gradient) { return weights * gradient; });
  }
};

}  // namespace fastparse::FASTPARSE_ISA

// The memory layout of cpu/tiled_sums.h: tables [start][end][sentence], of O(n^2) entries each.
#pragma once

#include "cpu/lane_batching.h"

namespace fastparse::FASTPARSE_ISA {

// kBatchSize is 1 for one sentence, vectorized over ends, or kLaneCount<W> for a lane batch.
template <class W, int kBatchSize>
class TiledChart {
 public:
  static constexpr int kEndsPerVector = kLaneCount<W> / kBatchSize;
  // Three accumulators per vector must fit in the registers.
  static constexpr int kVectorsPerTile = kBatchSize > 1 ? 3 : kEndsPerVector > 4 ? 2 : 4;
  static constexpr int kTileSize = kVectorsPerTile * kEndsPerVector;
  // For one sentence it is the same in every instruction set.
  static constexpr int kAlignment = kBatchSize == 1 ? 16 : kTileSize;

  // `matrices` hold scores.
  TiledChart(Worker& worker, MatrixBatch<W> matrices)
      : worker(worker),
        matrices(matrices),
        single_root(worker.params.single_root),
        end_position(round_up(matrices[0].word_count + !single_root + 1, kAlignment)),
        first_word_position(end_position - matrices[0].word_count),
        begin_position(first_word_position - !single_root),
        pitch(compute_odd_pitch<W>((end_position + kEndsPerVector - 1) * kBatchSize)),
        left_arcs(allocate_table()),
        right_arcs(kEndsPerVector > 1 ? allocate_table() : left_arcs),
        root_arcs(allocate_row()) {
    const Vec<W> forbidden = broadcast<W>(-kInfinity);
    const int first = first_word_position;
    for (int d = align_down(begin_position); d < end_position; ++d)
      for (int h = align_down(begin_position); h < (d < first ? end_position : first);
           h += kEndsPerVector)
        store(left_arcs + get_index(d, h), forbidden);
    for (int d = align_down(begin_position); d < end_position; d += kEndsPerVector)
      store(root_arcs + d * kBatchSize, forbidden);
    if constexpr (kBatchSize > 1) {
      interleave_matrices(matrices, W(-kInfinity), left_arcs + get_index(first, first), pitch,
                          kBatchSize);
    } else {
      for (int d = 0; d < matrices[0].word_count; ++d)
        for (int h = 0; h < matrices[0].word_count; h += kLaneCount<W>)
          store(left_arcs + get_index(first + d, first + h), load(matrices[0].get_row(d) + h));
    }
    for_each_root_arc([](W& matrix_cell, W& table_cell) { table_cell = matrix_cell; });
    if constexpr (kEndsPerVector > 1)
      for_each_upper_block([&](int row, int column) {
        copy_transposed(right_arcs + get_index(row, column), left_arcs + get_index(column, row));
      });
  }

  Worker& worker;
  const MatrixBatch<W> matrices;
  const bool single_root;
  // Positions are in [begin_position, end_position). The former is positive, and the latter a
  // multiple of kAlignment. With multiple roots, ROOT is at `begin_position`. The arc of a single
  // root is added outside the chart.
  const int end_position, first_word_position, begin_position;
  const ptrdiff_t pitch;
  // These hold scores, then weights, then marginals. `root_arcs` is used with a single root.
  W *const left_arcs, *const right_arcs, *const root_arcs;

  W* allocate_table() const { return worker.allocate<W>(end_position * pitch); }
  W* allocate_row() const { return worker.allocate<W>(pitch); }

  // The first end of the vector that contains `position`.
  static int align_down(int position) { return position & -kEndsPerVector; }

  ptrdiff_t get_index(int start, int end) const { return start * pitch + end * kBatchSize; }
  // For a vector over starts, or after `transpose_upper_triangle`.
  ptrdiff_t get_transposed_index(int start, int end) const {
    return kEndsPerVector > 1 ? get_index(end, start) : get_index(start, end);
  }
  // The arc from j to i, and the arc from i to j, for i < j.
  W* get_left_arc(int i, int j) const { return left_arcs + get_index(i, j); }
  W* get_right_arc(int i, int j) const { return right_arcs + get_transposed_index(j, i); }

  // One entry per sentence, broadcast over the ends.
  static FASTPARSE_INLINE Vec<W> load_entry(const W* entry) {
    return kBatchSize > 1 ? load(entry) : broadcast<W>(*entry);
  }
  static FASTPARSE_INLINE void store_entry(W* entry, Vec<W> values) {
    std::memcpy(entry, &values, kBatchSize * sizeof(W));
  }

  // The end position of each lane of the vector at column `first`.
  static FASTPARSE_INLINE IntVec<W> get_ends(int first) {
    return kEndsPerVector > 1 ? make_indices<W>(first) : broadcast_int<W>(first);
  }

  // Copies the upper triangle to the lower one. A lane batch does not need that.
  void transpose_upper_triangle(W* table) const {
    if constexpr (kEndsPerVector > 1)
      for_each_upper_block([&](int row, int column) {
        copy_transposed(table + get_index(column, row), table + get_index(row, column));
      });
  }

  void copy_arcs_to_matrices() const {
    const int first = first_word_position;
    if constexpr (kEndsPerVector > 1) {
      for_each_upper_block([&](int row, int column) {
        transpose_block<W>([&](int i) { return load(right_arcs + get_index(row + i, column)); },
                           [&](int i, Vec<W> values) {
                             W* cells = left_arcs + get_index(column + i, row);
                             store(cells,
                                   make_indices<W>(row) <= column + i ? values : load(cells));
                           });
      });
    }
    for (int d = first; d < end_position; ++d) store_entry(left_arcs + get_index(d, d), Vec<W>{});
    if constexpr (kBatchSize > 1) {
      deinterleave_matrices(matrices, left_arcs + get_index(first, first), pitch, kBatchSize,
                            [](Vec<W>, Vec<W> values) { return values; });
    } else {
      for (int d = 0; d < matrices[0].word_count; ++d)
        std::copy_n(left_arcs + get_index(first + d, first), matrices[0].word_count,
                    matrices[0].get_row(d));
    }
    for_each_root_arc([](W& matrix_cell, W& table_cell) { matrix_cell = table_cell; });
  }

 private:
  template <class Body>
  FASTPARSE_INLINE void for_each_root_arc(Body body) const {
    W* const cells = single_root ? root_arcs + first_word_position * kBatchSize
                                 : left_arcs + get_index(first_word_position, begin_position);
    const ptrdiff_t stride = single_root ? kBatchSize : pitch;
    for (size_t lane = 0; lane < matrices.size(); ++lane)
      for (int d = 0, word_count = matrices[lane].word_count; d < word_count; ++d)
        body(matrices[lane].root[d], cells[d * stride + lane]);
  }

  // Visits square blocks of kEndsPerVector positions, starting at row begin_position - 1.
  template <class Body>
  FASTPARSE_INLINE void for_each_upper_block(Body body) const {
    for (int row = align_down(begin_position - 1); row < end_position; row += kEndsPerVector)
      for (int column = row; column < end_position; column += kEndsPerVector) body(row, column);
  }

  FASTPARSE_INLINE void copy_transposed(W* destination, const W* source) const {
    transpose_block<W>([&](int i) { return load(source + i * pitch); },
                       [&](int i, Vec<W> values) { store(destination + i * pitch, values); });
  }
};

}  // namespace fastparse::FASTPARSE_ISA

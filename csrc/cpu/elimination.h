// The determinant of a graph's Laplacian, and its gradient, in O(n^3).
//
// LU decomposition suffers cancellation when a cycle has probability near 1. So positions are
// eliminated without subtraction (Grassmann, Taksar and Heyman, 1985), from last to first:
//
//   pivot[k]      = sum over h < k of weight[k][h]
//   weight[d][h] += weight[d][k] * weight[k][h] / pivot[k]        for d, h < k
//
// The determinant is the product of the pivots, and its gradient is the reverse-mode derivative of
// these steps. With a single root, ROOT's column 0 is part of only the last pivot, pivot[1].
#pragma once

#include "cpu/matrix_products.h"
#include "cpu/worker.h"

namespace fastparse::FASTPARSE_ISA {

template <class W>
class Elimination {
  // Updates are applied to a block of rows at a time, as matrix products.
  static constexpr int kBlockSize = 16, kRowsPerProduct = 4;

 public:
  Elimination(Worker& worker, int position_count)
      : worker(worker),
        position_count(position_count),
        padded_count(round_up(position_count, std::max(kLaneCount<W>, kRowsPerProduct))),
        pitch(compute_odd_pitch<W>(padded_count + 1)),
        rows(allocate_matrix()),
        columns(allocate_matrix()),
        pivots(worker.workspace.allocate<W>(position_count)) {}

  // Requires the weights in `rows` and their transpose in `columns`, zero-padded to `padded_count`.
  // Afterwards row and column k hold their values at step k, with the row divided by pivot[k].
  void eliminate_positions() {
    for (int block = (position_count - 1) / kBlockSize * kBlockSize; block >= 0;
         block -= kBlockSize) {
      const int end = std::min(block + kBlockSize, position_count);
      if (block >= 128) worker.check_interrupt();
      for (int k = block; end < position_count && k < end; k += kRowsPerProduct)
        apply_updates<kRowsPerProduct>(k, end, position_count);
      for (int k = end - 1; k >= std::max(block, 1); --k) {
        apply_updates<1>(k, k + 1, end);
        W* row = rows + k * pitch;
        pivots[k] = sum_terms<W>(k, [&](int h) { return select_pivot_terms(k, h, load(row + h)); });
        const W inverse_pivot = W(1.0) / pivots[k];
        for (int h = 0; h < k; h += kLaneCount<W>) store(row + h, load(row + h) * inverse_pivot);
      }
    }
  }

  // Sets `gradient` to that of the log-determinant. Returns the sum of its absolute values.
  Vec<W> compute_gradient() {
    W* const gradient_rows = gradient = allocate_matrix();
    W* const gradient_columns = transposed_gradient = allocate_matrix();
    const Vec<W> zero = broadcast<W>(0.0);
    Vec<W> total = zero, root_total = zero;
    for (int block = 0; block < position_count; block += kBlockSize) {
      const int end = std::min(block + kBlockSize, position_count);
      const int padded_end = std::min(block + kBlockSize, padded_count);
      if (block >= 128) worker.check_interrupt();
      for (int k = 0; k < padded_end; ++k) {
        for (int h = k < block ? block : 0; h < padded_end; h += kLaneCount<W>) {
          store(gradient_rows + k * pitch + h, zero);
          store(gradient_columns + k * pitch + h, zero);
        }
      }
      for (int k = block; block && k < end; k += kRowsPerProduct)
        backpropagate_updates<kRowsPerProduct>(k, 0, block, 0, block);
      for (int k = std::max(block, 1); k < end; ++k) {
        backpropagate_updates<1>(k, block, k, 0, block);
        backpropagate_updates<1>(k, 0, k, block, k);
        W *row = gradient_rows + k * pitch, *column = gradient_columns + k * pitch;
        const W *normalized_row = rows + k * pitch, inverse_pivot = W(1.0) / pivots[k];
        const W dot_product = sum_terms<W>(k, [&](int h) {
          return select_columns_before(k, h, load(row + h) * load(normalized_row + h));
        });
        const Vec<W> log_pivot_gradient = broadcast<W>(W(1.0) - dot_product);
        for (int h = 0; h < k; h += kLaneCount<W>) {
          const Vec<W> values = select_columns_before(
              k, h, (load(row + h) + select_pivot_terms(k, h, log_pivot_gradient)) * inverse_pivot);
          store(row + h, values);
          total = total + compute_magnitude(values);
        }
        // Column k is a weighted mean of earlier entries, except for the term of a single root,
        // whose coefficient can exceed 1.
        total = total + root_total * normalized_row[0];
        root_total = root_total + compute_magnitude(select_columns_before(1, 0, load(row)));
        for (ptrdiff_t h = 0, stride = pitch; h < k; ++h) {
          gradient_columns[h * stride + k] = row[h];
          gradient_rows[h * stride + k] = column[h];
        }
      }
    }
    return total;
  }

  Worker& worker;
  const int position_count, padded_count;
  const ptrdiff_t pitch;
  W *const rows, *const columns, *const pivots;
  W *gradient = nullptr, *transposed_gradient = nullptr;

 private:
  W* allocate_matrix() const {
    return worker.workspace.allocate<W>(padded_count * pitch + kLaneCount<W>);
  }

  // Applies the elimination of the positions [first, last) to kRowCount rows and columns from k.
  template <int kRowCount>
  FASTPARSE_INLINE void apply_updates(int k, int first, int last) const {
    const ptrdiff_t target = k * pitch, source = first * pitch;
    for (const auto& [matrix, transposed] : {std::pair{rows, columns}, {columns, rows}})
      MatrixProduct<W>{matrix + target, transposed + source + k, 1, pitch, matrix + source, pitch,
                       last - first}
          .template accumulate_rows<kRowCount>(0, k + kRowCount - 1);
  }

  // Backpropagates the gradients of the rows [first, last) to the entries [first_column,
  // last_column) of kRowCount rows and columns from k.
  template <int kRowCount>
  FASTPARSE_INLINE void backpropagate_updates(int k, int first, int last, int first_column,
                                              int last_column) const {
    const ptrdiff_t target = k * pitch, source = first * pitch;
    for (const auto& [output, factors] :
         {std::pair{gradient, columns}, {transposed_gradient, rows}})
      MatrixProduct<W>{output + target, factors + target + first, pitch, 1, output + source, pitch,
                       last - first}
          .template accumulate_rows<kRowCount>(first_column, last_column);
  }

  // `values` starts at column h. Zeroes the lanes from column k on.
  static FASTPARSE_INLINE Vec<W> select_columns_before(int k, int h, Vec<W> values) {
    return make_indices<W>(h) < k ? values : broadcast<W>(0.0);
  }

  // `values` starts at column h. Zeroes the lanes that are not terms of pivot[k].
  FASTPARSE_INLINE Vec<W> select_pivot_terms(int k, int h, Vec<W> values) const {
    const int first_column = worker.params.single_root && k > 1;
    return make_indices<W>(h) >= first_column ? select_columns_before(k, h, values)
                                              : broadcast<W>(0.0);
  }

  static FASTPARSE_INLINE Vec<W> compute_magnitude(Vec<W> values) {
    if constexpr (kIsBuiltinFloat<W>)
      return vector_max(values, -values);
    else if constexpr (std::is_same_v<W, ExtendedWeight>)
      return 0.0;  // This type cannot overflow or underflow.
    else
      return vector_max(values.lanes, -values.lanes);
  }
};

}  // namespace fastparse::FASTPARSE_ISA

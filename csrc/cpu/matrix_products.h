// Register-tiled dense matrix multiplication, in O(n^3), and transposition, in O(n^2).
#pragma once

#include "cpu/simd.h"

namespace fastparse::FASTPARSE_ISA {

// output[r][c] += left[r * left_row_stride + k * left_column_stride] * right[k][c], for each k in
// [0, term_count). `output` and `right` have the same pitch.
template <class W>
struct MatrixProduct {
  W* output;
  const W* left;
  ptrdiff_t left_row_stride, left_column_stride;
  const W* right;
  ptrdiff_t pitch;
  int term_count;

  // Updates kRowCount rows, from column `first` (a multiple of the lane count) to at least `last`.
  template <int kRowCount>
  FASTPARSE_INLINE void accumulate_rows(int first, int last) const {
    constexpr int kStep = kLaneCount<W>;
    // Limited by the number of registers.
    constexpr int kMaxVectorCount = std::is_same_v<W, ExtendedWeight>      ? 1
                                    : kRowCount == 1 || kVectorBytes == 64 ? 4
                                                                           : 2;
    if constexpr (kMaxVectorCount > 2)
      for (; last - first > 3 * kStep; first += 4 * kStep) accumulate_tile<kRowCount, 4>(first);
    if constexpr (kMaxVectorCount > 1)
      for (; last - first > kStep; first += 2 * kStep) accumulate_tile<kRowCount, 2>(first);
    for (; first < last; first += kStep) accumulate_tile<kRowCount, 1>(first);
  }

 private:
  template <int kRowCount, int kVectorCount>
  FASTPARSE_INLINE void accumulate_tile(int column) const {
    constexpr int kSumCount = kRowCount * kVectorCount;
    const auto get_output = [&](int i) {
      return output + i / kVectorCount * pitch + column + i % kVectorCount * kLaneCount<W>;
    };
    Vec<W> sums[kSumCount];
#pragma GCC unroll 16
    for (int i = 0; i < kSumCount; ++i) sums[i] = load(get_output(i));
    const W *left_column = left, *right_row = right + column;
    for (int k = 0; k < term_count; ++k, left_column += left_column_stride, right_row += pitch) {
#pragma GCC unroll 16
      for (int i = 0; i < kSumCount; ++i)
        sums[i] = sums[i] + load(right_row + i % kVectorCount * kLaneCount<W>) *
                                left_column[i / kVectorCount * left_row_stride];
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSumCount; ++i) store(get_output(i), sums[i]);
  }
};

// The matrices are `size` by `size`, which is a multiple of the lane count.
template <class W>
void transpose_matrix(const W* source, W* destination, int size, ptrdiff_t pitch) {
  for (int row = 0; row < size; row += kLaneCount<W>)
    for (int column = 0; column < size; column += kLaneCount<W>)
      transpose_block<W>(
          [&](int i) { return load(source + (row + i) * pitch + column); },
          [&](int i, Vec<W> values) { store(destination + (column + i) * pitch + row, values); });
}

}  // namespace fastparse::FASTPARSE_ISA

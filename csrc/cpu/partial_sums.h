// Cache blocking for cpu/tiled_sums.h. In a long sentence, most of the O(n^3) terms of a block of
// spans do not depend on the block's other entries, and are summed first, as matrix products.
#pragma once

#include "cpu/matrix_products.h"
#include "cpu/workspace.h"

namespace fastparse::FASTPARSE_ISA {

inline constexpr int kMaxBlockRows = 32;

// Half-open ranges of starts (rows) and ends (columns). Columns are aligned to vectors.
struct SpanBlock {
  int first_row, last_row, first_column, last_column;
};

// Four partial sums for each entry of one block of at most kMaxColumns columns.
template <class W, int kMaxColumns>
class PartialSums {
 public:
  // The inside pass uses kInner, and the outside pass the two incomplete items.
  enum Item {
    kCompleteRight,
    kCompleteLeft,
    kInner,
    kIncompleteRight = kInner,
    kIncompleteLeft,
    kItemCount
  };

  PartialSums(Workspace& workspace, ptrdiff_t pitch)
      : pitch_(pitch), sums_(workspace.allocate<W>(kItemCount * kMaxBlockRows * pitch)) {}

  void start_block(const SpanBlock& block) {
    block_ = block;
    for (int item = 0; item < kItemCount; ++item)
      for (int i = block.first_row; i < block.last_row; ++i)
        std::fill_n(get_row(Item(item), i) + block.last_column - kMaxColumns, kMaxColumns, W(0));
  }

  // Adds left[i, k] * right[k, j] to each entry [i, j], for k in [first, last).
  void add_product(Item item, const W* left, const W* right, int first, int last) const {
    constexpr int kMaxTermCount = 64;  // This many rows of `right` fit in the cache.
    for (int k = first; k < last; k += kMaxTermCount) {
      const int term_count = std::min(kMaxTermCount, last - k);
      const auto make_product = [&](int i) {
        return MatrixProduct<W>{
            get_row(item, i), left + i * pitch_ + k, pitch_, 1, right + k * pitch_, pitch_,
            term_count};
      };
      int i = block_.first_row;
      for (; i + 4 <= block_.last_row; i += 4)
        make_product(i).template accumulate_rows<4>(block_.first_column, block_.last_column);
      for (; i < block_.last_row; ++i)
        make_product(i).template accumulate_rows<1>(block_.first_column, block_.last_column);
    }
  }

  // Adds the entries of row i, starting at `column`, to `sums`.
  template <int kVectorCount>
  FASTPARSE_INLINE void add_row_to(Vec<W> (&sums)[kVectorCount], Item item, int i,
                                   int column) const {
    unroll<kVectorCount>([&]<int u>() __attribute__((always_inline)) {
      sums[u] += load(get_row(item, i) + column + u * kLaneCount<W>);
    });
  }

 private:
  W* get_row(Item item, int i) const {
    return sums_ + (item * kMaxBlockRows + i - block_.first_row) * pitch_;
  }

  const ptrdiff_t pitch_;
  W* const sums_;
  SpanBlock block_{};
};

}  // namespace fastparse::FASTPARSE_ISA

// Inside sums (Paskin, 2001) and their gradients (Eisner, 2016) for the recurrences of cpu/chart.h,
// in O(n^3). The chart is filled by rows and not by widths, so each word can have a log scale that
// depends on the rows already filled. That keeps long sentences with peaked scores in double.
//
// Each of the three recurrences multiplies row i of one table by the later rows of another. A tile
// of row i accumulates in registers, first over the splits before the tile and then over the
// entries within it, which become final in order. The order of the terms does not depend on the
// tile size, so results do not depend on the batch size or the instruction set.
#pragma once

#include "cpu/partial_sums.h"
#include "cpu/tiled_chart.h"

namespace fastparse::FASTPARSE_ISA {

template <class W, int kBatchSize>
class TiledSums : public TiledChart<W, kBatchSize> {
  using Base = TiledChart<W, kBatchSize>;
  using Base::allocate_table, Base::get_index, Base::get_left_arc, Base::get_right_arc,
      Base::root_arcs, Base::worker;
  static constexpr int kEndsPerVector = Base::kEndsPerVector,
                       kVectorsPerTile = Base::kVectorsPerTile, kTileSize = Base::kTileSize;

 public:
  using Base::align_down, Base::allocate_row, Base::begin_position, Base::end_position,
      Base::first_word_position, Base::matrices, Base::single_root;

  // The tables are filled in blocks of at most kMaxBlockRows by kMaxBlockColumns entries.
  static constexpr int kMaxBlockColumns = kBatchSize == 1 ? Base::kAlignment : 2 * kTileSize;

  TiledSums(Worker& current_worker, MatrixBatch<W> scores) : Base(current_worker, scores) {
    for (int i = align_down(begin_position - 1); i < end_position; ++i)
      for (int j = align_down(i); j < (i < begin_position ? end_position : i + 1);
           j += kEndsPerVector)
        for (W* table : {complete_right_, incomplete_right_, complete_left_, incomplete_left_})
          store_aligned(table + get_index(i, j), Vec<W>{});
    for (size_t lane = 0; lane < kLaneCount<W>; ++lane)
      last_word_positions_[lane] =
          first_word_position - 1 + matrices[lane < matrices.size() ? lane : 0].word_count;
    // Padding positions get no spans, so that they add nothing to `inside_total`.
    for (int i = begin_position; i < end_position; ++i)
      Base::store_entry(complete_left_ + get_index(i - 1, i),
                        last_word_positions_ >= i ? broadcast<W>(1) : Vec<W>{});
    if (matrices[0].word_count > kMaxShortWordCount)
      partial_sums_.emplace(worker.workspace, this->pitch);
    std::fill_n(log_scales, end_position * kBatchSize, W(0));
  }

  // [position][sentence]: added to the scores of all heads of that word.
  W* const log_scales = allocate_row();

  // The complete items that start at i. complete_right[i, i] is stored as 0.
  const W* get_complete_left_row(int i) const { return complete_left_ + get_index(i - 1, 0); }
  const W* get_complete_right_row(int i) const { return complete_right_ + get_index(i, 0); }

  // Fills the rows [first, last). Requires the later rows, and `log_scales` from `first` on.
  void fill_inside(int first, int last) {
    if (has_partial_sums()) worker.check_interrupt();
    for (int i = first; i < last; ++i) {
      convert_to_weights(get_left_arc(i, 0), kBatchSize, i + 1,
                         [&](int) { return Base::load_entry(log_scales + i * kBatchSize); });
      convert_to_weights(get_right_arc(i, 0), this->get_transposed_index(1, 0), i + 1,
                         [&](int j) { return load(log_scales + j * kBatchSize); });
    }
    for (int block_start = (first + 1) / kMaxBlockColumns * kMaxBlockColumns;
         block_start < end_position; block_start += kMaxBlockColumns) {
      const SpanBlock block = make_block(first, last, block_start,
                                         std::min(block_start + kMaxBlockColumns, end_position));
      if (has_inside_products(block)) compute_inside_products(block);
      for (int i = block.last_row - 1; i >= first; --i)
        for (int tile = std::max(block_start, (i + 1) / kTileSize * kTileSize);
             tile < block.last_column; tile += kTileSize)
          dispatch_tile(i, tile, [&]<int kVectorCount, bool kIsDiagonal>(int column) {
            fill_inside_tile<kVectorCount, kIsDiagonal>(block, i, column);
          });
    }
  }

  // The sum of the filled entries, to detect overflow.
  Vec<W> inside_total{};

  // Returns Z of each sentence. Requires all rows to be filled.
  Vec<W> compute_partition() {
    for (int r = begin_position; r < end_position; ++r)
      Base::store_entry(suffixes_ + r * kBatchSize, Vec<W>{});
    for (size_t lane = 0; lane < matrices.size(); ++lane) {
      const int last = first_word_position + matrices[lane].word_count - 1;
      for (int r = begin_position; r < (single_root ? last : first_word_position); ++r)
        suffixes_[r * kBatchSize + lane] = complete_right_[get_index(r, last) + lane];
      suffixes_[last * kBatchSize + lane] = 1;
    }
    if (!single_root) return Base::load_entry(suffixes_ + begin_position * kBatchSize);
    convert_to_weights(root_arcs, kBatchSize, begin_position,
                       [&](int r) { return load(log_scales + r * kBatchSize); });
    Vec<W> total = get_floor();
    for (int r = begin_position; r < end_position; ++r)
      total += Base::load_entry(get_complete_left_row(begin_position) + r * kBatchSize) *
               Base::load_entry(suffixes_ + r * kBatchSize) *
               (Base::load_entry(root_arcs + r * kBatchSize) + get_floor());
    return total;
  }

  // Replaces the weights by marginals. Returns the sum of the gradients of log Z, which for one
  // sentence is distributed over all lanes.
  Vec<W> fill_outside(Vec<W> partition) {
    right_gradient_ = allocate_table(), left_gradient_ = allocate_table();
    seed_gradients(1 / partition);
    for (W* table : {complete_right_, incomplete_right_, complete_left_, incomplete_left_})
      this->transpose_upper_triangle(table);
    const int row_count = has_partial_sums() && end_position - begin_position < 512
                              ? kMaxBlockRows / 2
                              : kMaxBlockRows;
    for (int first = begin_position; first < end_position - 1; first += row_count) {
      if (has_partial_sums()) worker.check_interrupt();
      for (int block_end = end_position; block_end > first + 1; block_end -= kMaxBlockColumns) {
        const SpanBlock block =
            make_block(first, first + row_count, block_end - kMaxBlockColumns, block_end);
        if (has_partial_sums()) compute_outside_products(block);
        for (int i = first; i < block.last_row; ++i)
          for (int tile = block_end - kTileSize;
               tile + kTileSize > std::max(block.first_column, i + 1); tile -= kTileSize)
            dispatch_tile(i, tile, [&]<int kVectorCount, bool kIsDiagonal>(int column) {
              fill_outside_tile<kVectorCount, kIsDiagonal>(block, i, column);
            });
      }
    }
    return gradient_total_;
  }

 private:
  using Partial = PartialSums<W, kMaxBlockColumns>;

  FASTPARSE_INLINE bool has_partial_sums() const { return kBatchSize == 1 && partial_sums_; }

  // Omits the rows and vectors that have no entry above the diagonal.
  static FASTPARSE_INLINE SpanBlock make_block(int first_row, int last_row, int first_column,
                                               int last_column) {
    return {first_row, std::min(last_row, last_column - 1),
            std::max(first_column, align_down(first_row + 1)), last_column};
  }

  FASTPARSE_INLINE bool has_inside_products(const SpanBlock& block) const {
    return has_partial_sums() && block.last_row < block.first_column;
  }

  void compute_inside_products(const SpanBlock& block) {
    Partial& sums = *partial_sums_;
    const int first = block.last_row, last = block.first_column;
    sums.start_block(block);
    sums.add_product(Partial::kInner, complete_right_, complete_left_, first, last);
    sums.add_product(Partial::kCompleteRight, incomplete_right_, complete_right_, first, last);
    sums.add_product(Partial::kCompleteLeft, complete_left_ - this->pitch, incomplete_left_, first,
                     last);
  }

  // Requires `transpose_upper_triangle` on the inside tables.
  void compute_outside_products(const SpanBlock& block) {
    Partial& sums = *partial_sums_;
    const int begin = begin_position, row = block.first_row;
    const int column = block.last_column, end = end_position;
    sums.start_block(block);
    sums.add_product(Partial::kCompleteRight, incomplete_right_, right_gradient_, begin, row);
    sums.add_product(Partial::kCompleteLeft, complete_right_ - this->pitch, inner_, begin, row);
    sums.add_product(Partial::kIncompleteLeft, complete_left_ - 1, left_gradient_, begin, row);
    sums.add_product(Partial::kCompleteRight, inner_, complete_left_, column, end);
    sums.add_product(Partial::kIncompleteRight, right_gradient_, complete_right_, column, end);
    sums.add_product(Partial::kCompleteLeft, left_gradient_, incomplete_left_, column, end);
  }

  static FASTPARSE_INLINE Vec<W> get_floor() { return broadcast<W>(kWeightFloor<W>); }

  // Replaces scores by weights, starting at the vector that contains position `first`.
  template <class GetLogScale>
  void convert_to_weights(W* arcs, ptrdiff_t stride, int first, GetLogScale get_log_scale) const {
    const auto convert_with_precision = [&]<class Result>(Result) {
      for (int j = align_down(first), end = end_position; j < end; j += kEndsPerVector)
        store_aligned(arcs + j * stride,
                      vector_exp<W, Result>(load(arcs + j * stride) + get_log_scale(j)));
    };
    worker.params.dtype == Dtype::kFloat64 ? convert_with_precision(W{})
                                           : convert_with_precision(float{});
  }

  // Calls body<vector count, whether the first vector contains i + 1>(first column) for those
  // vectors of a tile that have an end above i.
  template <class Body>
  static FASTPARSE_INLINE void dispatch_tile(int i, int tile, Body body) {
    if (tile > i + 1) return body.template operator()<kVectorsPerTile, false>(tile);
    const int column = align_down(i + 1);
    unroll<kVectorsPerTile>([&]<int kSkippedCount>() __attribute__((always_inline)) {
      if (column == tile + kSkippedCount * kEndsPerVector)
        body.template operator()<kVectorsPerTile - kSkippedCount, true>(column);
    });
  }

  // Broadcasts the entry at offset kEnd of a vector over the ends.
  template <int kEnd>
  static FASTPARSE_INLINE Vec<W> broadcast_entry(Vec<W> values) {
    if constexpr (kEndsPerVector == 1)
      return values;
    else
      return shuffle_lanes<W>(values, values, [](int) { return kEnd; });
  }

  // With kIsMasked, zeroes the lanes whose end is at most i.
  template <bool kIsMasked>
  static FASTPARSE_INLINE Vec<W> mask_lower_triangle(int i, int column, Vec<W> values) {
    return kIsMasked && kEndsPerVector > 1 ? (Base::get_ends(column) > i ? values : Vec<W>{})
                                           : values;
  }

  // sums[u] += factor * load(vectors + u * stride), for u in [kFirst, kLast).
  template <int kFirst, int kLast>
  static FASTPARSE_INLINE void add_products(Vec<W>* sums, Vec<W> factor, const W* vectors,
                                            ptrdiff_t stride = kLaneCount<W>) {
    unroll<kLast - kFirst>([&]<int u>() __attribute__((always_inline)) {
      sums[kFirst + u] += factor * load(vectors + (kFirst + u) * stride);
    });
  }

  // The operands of one of three vector-matrix products that are computed in one loop.
  struct ProductOperands {
    Vec<W>* sums;
    const W *factors, *vectors;
  };

  // Adds `term_count` terms to each product. From one term to the next, `factors` advances by
  // `factor_stride` and `vectors` by `term_stride`.
  template <int kVectorCount>
  static FASTPARSE_INLINE void add_terms(ProductOperands a, ProductOperands b, ProductOperands c,
                                         int term_count, ptrdiff_t factor_stride,
                                         ptrdiff_t term_stride,
                                         ptrdiff_t vector_stride = kLaneCount<W>) {
    for (ptrdiff_t factor_index = 0, term_index = 0; term_count > 0;
         --term_count, factor_index += factor_stride, term_index += term_stride) {
      const auto add_term = [&](const ProductOperands& product) __attribute__((always_inline)) {
        add_products<0, kVectorCount>(product.sums,
                                      Base::load_entry(product.factors + factor_index),
                                      product.vectors + term_index, vector_stride);
      };
      add_term(a), add_term(b), add_term(c);
    }
  }

  template <int kVectorCount, bool kIsDiagonal>
  FASTPARSE_INLINE void fill_inside_tile(const SpanBlock& block, int i, int column) {
    const Vec<W> floor = get_floor();
    // The accumulators of inner, complete_right and complete_left.
    Vec<W> inner[kVectorCount], right_sums[kVectorCount], left_sums[kVectorCount];
    Vec<W> total = inside_total;
    unroll<kVectorCount>([&]<int u>() __attribute__((always_inline)) {
      inner[u] = floor + load(complete_left_ + get_index(i, column + u * kEndsPerVector));
      right_sums[u] = left_sums[u] = floor;
    });
    // Takes the items of span [i, k].
    const auto add_split = [&]<int kFirst>(int k, Vec<W> complete_right, Vec<W> incomplete_right,
                                           Vec<W> complete_left) __attribute__((always_inline)) {
      const ptrdiff_t right_part = get_index(k, column);
      add_products<kFirst, kVectorCount>(inner, complete_right, complete_left_ + right_part);
      add_products<kFirst, kVectorCount>(right_sums, incomplete_right,
                                         complete_right_ + right_part);
      add_products<kFirst, kVectorCount>(left_sums, complete_left, incomplete_left_ + right_part);
    };

    if constexpr (!kIsDiagonal) {
      const auto add_splits = [&](int first, int last) __attribute__((always_inline)) {
        const ptrdiff_t left_part = get_index(i, first), right_part = get_index(first, column);
        add_terms<kVectorCount>(
            {inner, complete_right_ + left_part, complete_left_ + right_part},
            {right_sums, incomplete_right_ + left_part, complete_right_ + right_part},
            {left_sums, complete_left_ + left_part - this->pitch, incomplete_left_ + right_part},
            last - first, kBatchSize, this->pitch);
      };
      int first = i + 1;
      if (has_inside_products(block)) {
        partial_sums_->add_row_to(inner, Partial::kInner, i, column);
        partial_sums_->add_row_to(right_sums, Partial::kCompleteRight, i, column);
        partial_sums_->add_row_to(left_sums, Partial::kCompleteLeft, i, column);
        add_splits(first, block.last_row);
        first = block.first_column;
      }
      if (first < column) add_splits(first, column);
    }
    unroll<kVectorCount * kEndsPerVector>([&]<int kOffset>() __attribute__((always_inline)) {
      constexpr int u = kOffset / kEndsPerVector, kEnd = kOffset % kEndsPerVector;
      constexpr bool kIsMasked = kIsDiagonal && u == 0, kIsVectorFinal = kEnd == kEndsPerVector - 1;
      if (kIsMasked && !kIsVectorFinal && column + kOffset <= i) return;
      const int j = column + u * kEndsPerVector;
      const Vec<W> right_term = inner[u] * (load(this->get_right_arc(i, j)) + floor);
      const Vec<W> left_term = inner[u] * (load(this->get_left_arc(i, j)) + floor);
      const Vec<W> incomplete_right = right_term + floor, incomplete_left = left_term + floor;
      const Vec<W> complete_right = right_sums[u] + right_term;
      const Vec<W> complete_left = left_sums[u] + left_term;
      if constexpr (kIsVectorFinal) {
        const ptrdiff_t span = this->get_index(i, j);
        store_aligned(inner_ + span, inner[u]);
        store_aligned(incomplete_right_ + span,
                      mask_lower_triangle<kIsMasked>(i, j, incomplete_right));
        store_aligned(incomplete_left_ + span,
                      mask_lower_triangle<kIsMasked>(i, j, incomplete_left));
        store_aligned(complete_right_ + span, mask_lower_triangle<kIsMasked>(i, j, complete_right));
        store_aligned(
            complete_left_ + span - this->pitch,
            kIsMasked && kEndsPerVector > 1
                ? (Base::get_ends(j) == i ? broadcast<W>(1)
                                          : mask_lower_triangle<true>(i, j, complete_left))
                : complete_left);
        total += mask_lower_triangle<kIsMasked>(i, j, inner[u] + (complete_right + complete_left));
      }
      add_split.template operator()<u + kIsVectorFinal>(
          column + kOffset, broadcast_entry<kEnd>(complete_right),
          broadcast_entry<kEnd>(incomplete_right), broadcast_entry<kEnd>(complete_left));
    });
    inside_total = total;
  }

  // Sets the gradients of the items that Z uses directly: those of the suffixes in `suffixes_`, and
  // those of the prefixes in row begin_position - 1 of `inner_`. With a single root, replaces the
  // root weights by marginals.
  void seed_gradients(Vec<W> inverse_partition) {
    W* const prefixes = inner_ + get_index(begin_position - 1, 0);
    std::fill_n(prefixes, end_position * kBatchSize, W(0));
    Vec<W> total = inverse_partition;
    for (int r = begin_position; r < end_position; ++r) {
      const ptrdiff_t index = r * kBatchSize;
      if (!single_root) {
        Base::store_entry(suffixes_ + index, r == begin_position ? inverse_partition : Vec<W>{});
        continue;
      }
      const Vec<W> root_weight = Base::load_entry(root_arcs + index);
      const Vec<W> suffix = Base::load_entry(suffixes_ + index);
      const Vec<W> normalized_prefix =
          Base::load_entry(get_complete_left_row(begin_position) + index) * inverse_partition;
      Base::store_entry(prefixes + index, suffix * inverse_partition * (root_weight + get_floor()));
      Base::store_entry(suffixes_ + index, normalized_prefix * (root_weight + get_floor()));
      Base::store_entry(root_arcs + index, root_weight * (normalized_prefix * suffix));
      total += normalized_prefix * suffix;
    }
    gradient_total_ = Base::get_ends(0) == 0 ? total : Vec<W>{};
  }

  // Each entry gathers its gradient from the wider spans that contain it as a part. The entries of
  // `inner_` are replaced by their gradients.
  template <int kVectorCount, bool kIsDiagonal>
  FASTPARSE_INLINE void fill_outside_tile(const SpanBlock& block, int i, int column) {
    const Vec<W> floor = get_floor();
    const Vec<W> suffix_gradient = Base::load_entry(suffixes_ + i * kBatchSize);
    // The accumulators of the four items' gradients.
    Vec<W> complete_right[kVectorCount], complete_left[kVectorCount],
        incomplete_right[kVectorCount], incomplete_left[kVectorCount];
    unroll<kVectorCount>([&]<int u>() __attribute__((always_inline)) {
      const int j = column + u * kEndsPerVector;
      complete_right[u] = Base::get_ends(j) == last_word_positions_ ? suffix_gradient : Vec<W>{};
      complete_left[u] = load(inner_ + get_index(i - 1, j));
      incomplete_right[u] = incomplete_left[u] = Vec<W>{};
    });
    int begin = begin_position, end = end_position;
    if (has_partial_sums()) {
      begin = block.first_row, end = block.last_column;
      partial_sums_->add_row_to(complete_right, Partial::kCompleteRight, i, column);
      partial_sums_->add_row_to(complete_left, Partial::kCompleteLeft, i, column);
      partial_sums_->add_row_to(incomplete_right, Partial::kIncompleteRight, i, column);
      partial_sums_->add_row_to(incomplete_left, Partial::kIncompleteLeft, i, column);
    }
    // Parents with an earlier start.
    const ptrdiff_t parent = get_index(begin, column);
    const auto get_factors = [&](const W* table, int first, int last) {
      return table + this->get_transposed_index(first, last);
    };
    add_terms<kVectorCount>(
        {complete_right, get_factors(incomplete_right_, begin, i), right_gradient_ + parent},
        {complete_left, get_factors(complete_right_, begin, i - 1), inner_ + parent},
        {incomplete_left, get_factors(complete_left_, begin - 1, i), left_gradient_ + parent},
        i - begin, this->get_transposed_index(1, 0), this->pitch);

    // Parents with a later end: first those beyond the tile, then those within it.
    const auto add_parent = [&]<int kLast>(int j, Vec<W> inner_gradient, Vec<W> right_gradient,
                                           Vec<W> left_gradient) __attribute__((always_inline)) {
      const ptrdiff_t part = this->get_transposed_index(column, j);
      const ptrdiff_t stride = this->get_transposed_index(kEndsPerVector, 0);
      add_products<0, kLast>(complete_right, inner_gradient, complete_left_ + part, stride);
      add_products<0, kLast>(incomplete_right, right_gradient, complete_right_ + part, stride);
      add_products<0, kLast>(complete_left, left_gradient, incomplete_left_ + part, stride);
    };
    const ptrdiff_t widest_parent = get_index(i, end - 1);
    const ptrdiff_t widest_part = this->get_transposed_index(column, end - 1);
    add_terms<kVectorCount>(
        {complete_right, inner_ + widest_parent, complete_left_ + widest_part},
        {incomplete_right, right_gradient_ + widest_parent, complete_right_ + widest_part},
        {complete_left, left_gradient_ + widest_parent, incomplete_left_ + widest_part},
        end - column - kVectorCount * kEndsPerVector, -kBatchSize,
        -this->get_transposed_index(0, 1), this->get_transposed_index(kEndsPerVector, 0));

    Vec<W> total = gradient_total_;
    unroll<kVectorCount * kEndsPerVector>([&]<int kStep>() __attribute__((always_inline)) {
      constexpr int kOffset = kVectorCount * kEndsPerVector - 1 - kStep;
      constexpr int u = kOffset / kEndsPerVector, kEnd = kOffset % kEndsPerVector;
      constexpr bool kIsMasked = kIsDiagonal && u == 0, kIsVectorFinal = kEnd == 0;
      if (kIsMasked && !kIsVectorFinal && column + kOffset <= i) return;
      const int j = column + u * kEndsPerVector;
      W *const right_arc = this->get_right_arc(i, j), *const left_arc = this->get_left_arc(i, j);
      const Vec<W> right_weight = load(right_arc), left_weight = load(left_arc);
      // A complete item also has the incomplete item of the same span as a part.
      const Vec<W> right_total = incomplete_right[u] + complete_right[u];
      const Vec<W> left_total = incomplete_left[u] + complete_left[u];
      const Vec<W> inner_gradient =
          right_total * (right_weight + floor) + left_total * (left_weight + floor);
      if constexpr (kIsVectorFinal) {
        const ptrdiff_t span = this->get_index(i, j);
        const Vec<W> inner_weight = load(inner_ + span), incomplete_sum = right_total + left_total;
        store_aligned(inner_ + span, mask_lower_triangle<kIsMasked>(i, j, inner_gradient));
        store_aligned(right_gradient_ + span,
                      mask_lower_triangle<kIsMasked>(i, j, complete_right[u]));
        store_aligned(left_gradient_ + span,
                      mask_lower_triangle<kIsMasked>(i, j, complete_left[u]));
        store_aligned(right_arc, right_total * inner_weight * right_weight);
        store_aligned(left_arc, left_total * inner_weight * left_weight);
        total += mask_lower_triangle<kIsMasked>(
            i, j, incomplete_sum * inner_weight + incomplete_sum + inner_gradient);
      }
      add_parent.template operator()<u + !kIsVectorFinal>(
          column + kOffset, broadcast_entry<kEnd>(inner_gradient),
          broadcast_entry<kEnd>(complete_right[u]), broadcast_entry<kEnd>(complete_left[u]));
    });
    gradient_total_ = total;
  }

  // These four tables are 0 on and below the diagonal, as far as vector loads reach.
  // `complete_left_` is shifted by one row: row i holds the items that start at i + 1.
  W *const complete_right_ = allocate_table(), *const incomplete_right_ = allocate_table();
  W *const complete_left_ = allocate_table(), *const incomplete_left_ = allocate_table();
  W* const inner_ = allocate_table();
  W* const suffixes_ = allocate_row();   // complete_right from each position to the last word.
  std::optional<Partial> partial_sums_;  // Only for sentences longer than kMaxShortWordCount.
  W *right_gradient_ = nullptr, *left_gradient_ = nullptr;  // Of the complete items.
  IntVec<W> last_word_positions_{};
  Vec<W> gradient_total_{};
};

}  // namespace fastparse::FASTPARSE_ISA

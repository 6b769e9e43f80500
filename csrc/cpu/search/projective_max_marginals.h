// Max-marginals of projective trees, in O(n^3): the inside and outside passes over the chart of
// cpu/chart.h, under the max-plus semiring (Goodman, 1999).
//
// An item's outside score is the maximum, over the rules that use it, of the parent's outside score
// plus the sibling's inside score. An arc's max-marginal is its incomplete item's inside score plus
// its outside score.
#pragma once

#include "cpu/chart.h"

namespace fastparse::FASTPARSE_ISA {

// The max-plus semiring without backpointers. It ignores a term that is NaN.
template <class T>
struct MaxPlusSemiring {
  using Sum = Vec<T>;

  static Sum make_zero() { return broadcast<T>(-kInfinity); }
  static FASTPARSE_INLINE void add_term(Sum& sum, Vec<T> a, Vec<T> b, IntVec<T> = IntVec<T>{}) {
    sum = vector_max(a + b, sum);
  }
  static FASTPARSE_INLINE void add_leftmost_term(Sum& sum, Vec<T> a, Vec<T> b, IntVec<T>) {
    add_term(sum, a, b);
  }
  static ItemPair<T> finish_incomplete(ptrdiff_t, Sum inner, Vec<T> right_arc, Vec<T> left_arc) {
    return {inner + right_arc, inner + left_arc};
  }
  static ItemPair<T> finish_complete(ptrdiff_t, Sum right, Sum left) { return {right, left}; }
};

template <class T>
class ProjectiveMaxMarginals {
 public:
  ProjectiveMaxMarginals(Worker& worker, MatrixBatch<T> matrices)
      : worker_(worker),
        matrices_(matrices),
        chart_(worker.workspace, matrices, worker.params.single_root, -kInfinity, 0.0),
        outside_right_(allocate_outside_table()),
        outside_left_(allocate_outside_table()),
        outside_inner_(allocate_outside_table()),
        partial_right_(worker.allocate<T>(kWidthBlockSize * chart_.pitch)),
        partial_left_(worker.allocate<T>(kWidthBlockSize * chart_.pitch)) {}

  // Replaces the scores in the matrices by their max-marginals.
  void replace_scores() {
    Semiring semiring;
    fill_chart(worker_, chart_, semiring);
    for (size_t lane = 0; lane < matrices_.size(); ++lane) initialize_goal(lane);
    const int max_width = chart_.position_count - 1;
    for (int end_width = max_width + 1; end_width > 1; end_width -= kWidthBlockSize) {
      if (max_width > kMaxShortWordCount) worker_.check_interrupt();
      const int min_width = std::max(end_width - kWidthBlockSize, 1);
      add_distant_parents(min_width);
      for (int width = end_width - 1; width >= min_width; --width) finish_width(width, min_width);
    }
    chart_.copy_arcs_to(matrices_);
  }

 private:
  using Semiring = MaxPlusSemiring<T>;

  // A parent that extends beyond the sentence reads -inf from the padding, so its sibling's score
  // may be anything.
  T* allocate_outside_table() const {
    T* table = chart_.allocate_table();
    const int padding = chart_.batch_size == 1 ? kLaneCount<T> : 0;
    for (int width = 0; width < chart_.position_count + kWidthBlockSize; ++width) {
      const int end = std::max(chart_.count_columns(width), 0) + padding;
      for (int column = -padding; column < end; column += kLaneCount<T>)
        store(table + width * chart_.pitch + column, Semiring::make_zero());
    }
    return table;
  }

  // With a single root, also computes the max-marginals of the arcs from ROOT.
  void initialize_goal(size_t lane) const {
    const ArcMatrix<T>& matrix = matrices_[lane];
    const int last = chart_.first_word_position + matrix.word_count - 1;
    if (chart_.first_word_position) outside_right_[chart_.get_index(0, last) + lane] = 0.0;
    for (int r = 0; !chart_.first_word_position && r <= last; ++r) {
      const ptrdiff_t left = chart_.get_index(0, r) + lane,
                      right = chart_.get_index(r, last) + lane;
      outside_left_[left] = matrix.root[r] + chart_.complete_right[right];
      outside_right_[right] = matrix.root[r] + chart_.complete_left[left];
      matrix.root[r] = outside_left_[left] + chart_.complete_left[left];
    }
  }

  // For the block of widths from `min_width`, adds the parents that end beyond the block's spans,
  // and those that start at least kWidthBlockSize positions before them.
  void add_distant_parents(int min_width) const {
    const Chart<T> chart = chart_;
    const ptrdiff_t pitch = chart.pitch, start_stride = chart.batch_size - pitch;
    const int start_step = kLaneCount<T> / chart.batch_size;
    const int start_count = chart.position_count - min_width;
    for (int start = 0; start < start_count; start += start_step) {
      const ptrdiff_t column = start * chart.batch_size, span = min_width * pitch + column;
      Vec<T> sums[kWidthBlockSize];
      const auto add_as_left_child = [&](const T* parents, const T* siblings) {
        accumulate_width_block<Semiring>(sums, kWidthBlockSize, start_count - start, parents + span,
                                         pitch, siblings + column + min_width * chart.batch_size,
                                         pitch, start_stride);
      };
      const auto add_as_right_child = [&](const T* parents, const T* siblings) {
        accumulate_width_block<Semiring>(
            sums, kWidthBlockSize, std::min(start + start_step, start_count), siblings + column,
            -start_stride, parents + span, -start_stride, pitch);
      };
      const auto clear_sums = [&] { std::fill_n(sums, kWidthBlockSize, Semiring::make_zero()); };
      const auto store_sums = [&](T* cells) {
        for (int u = 0; u < kWidthBlockSize; ++u) store(cells + u * pitch, sums[u]);
      };
      const auto merge_sums = [&](T* cells) {
        for (int u = 0; u < kWidthBlockSize && start + u < start_count; ++u)
          store(cells + u * pitch, vector_max(sums[u], load(cells + u * pitch)));
      };
      clear_sums();
      add_as_left_child(outside_inner_, chart.complete_left + start_stride);
      add_as_right_child(outside_right_, chart.incomplete_right);
      merge_sums(outside_right_ + span);
      clear_sums();
      add_as_left_child(outside_left_, chart.incomplete_left);
      add_as_right_child(outside_inner_, chart.complete_right - pitch);
      merge_sums(outside_left_ + span);
      clear_sums();
      add_as_left_child(outside_right_, chart.complete_right);
      store_sums(partial_right_ + column);
      clear_sums();
      add_as_right_child(outside_left_, chart.complete_left);
      store_sums(partial_left_ + column);
    }
  }

  // Adds the remaining parents of the spans of `width`, and replaces their arcs' scores.
  void finish_width(int width, int min_width) const {
    const Chart<T> chart = chart_;
    const ptrdiff_t pitch = chart.pitch, start_stride = chart.batch_size - pitch;
    T *const outside_right = outside_right_, *const outside_left = outside_left_;
    T* const outside_inner = outside_inner_;
    const int start_step = kLaneCount<T> / chart.batch_size;
    const int start_count = chart.position_count - width, u = width - min_width;
    for (int start = 0; start < start_count; start += start_step) {
      const ptrdiff_t column = start * chart.batch_size, span = width * pitch + column;
      Vec<T> right = load(outside_right + span), left = load(outside_left + span);
      Vec<T> incomplete_right = load(partial_right_ + u * pitch + column);
      Vec<T> incomplete_left = load(partial_left_ + u * pitch + column);
      const auto add_term = [](Vec<T>& sum, const T* parent, const T* sibling) {
        Semiring::add_term(sum, load(parent), load(sibling));
      };
      for (int t = 1; t < std::min(kWidthBlockSize - u, start_count - start); ++t) {
        const ptrdiff_t parent = span + t * pitch;
        const ptrdiff_t sibling = t * pitch + column + width * chart.batch_size;
        add_term(right, outside_inner + parent, chart.complete_left + sibling + start_stride);
        add_term(left, outside_left + parent, chart.incomplete_left + sibling);
        add_term(incomplete_right, outside_right + parent, chart.complete_right + sibling);
      }
      for (int t = 1; t < std::min({kWidthBlockSize, start + start_step, start_count}); ++t) {
        const ptrdiff_t parent = span - t * start_stride, sibling = column - t * start_stride;
        add_term(right, outside_right + parent, chart.incomplete_right + sibling);
        add_term(left, outside_inner + parent, chart.complete_right + sibling - pitch);
        add_term(incomplete_left, outside_left + parent, chart.complete_left + sibling);
      }
      incomplete_right = vector_max(right, incomplete_right);
      incomplete_left = vector_max(left, incomplete_left);
      T *const right_arcs = chart.arcs + column + width * start_stride, *const left_arcs =
                                                                            chart.arcs + span;
      Vec<T> inner = Semiring::make_zero();
      Semiring::add_term(inner, incomplete_right, load(right_arcs));
      Semiring::add_term(inner, incomplete_left, load(left_arcs));
      store(outside_right + span, right);
      store(outside_left + span, left);
      store(outside_inner + span, inner);
      store(right_arcs, incomplete_right + load(chart.incomplete_right + span));
      store(left_arcs, incomplete_left + load(chart.incomplete_left + span));
    }
  }

  Worker& worker_;
  const MatrixBatch<T> matrices_;
  const Chart<T> chart_;
  // The outside scores of the complete and the inner items.
  T *const outside_right_, *const outside_left_, *const outside_inner_;
  // Those of the incomplete items in the current block of widths, from `add_distant_parents`.
  T *const partial_right_, *const partial_left_;
};

}  // namespace fastparse::FASTPARSE_ISA

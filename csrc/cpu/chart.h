// The chart of Eisner (1996), filled in O(n^3) under any semiring.
//
//   inner[i, j]            = sum over k of complete_right[i, k] * complete_left[k + 1, j]
//   incomplete_right[i, j] = inner[i, j] * arc from i to j
//   incomplete_left[i, j]  = inner[i, j] * arc from j to i
//   complete_right[i, j]   = sum over k of incomplete_right[i, k] * complete_right[k, j]
//   complete_left[i, j]    = sum over k of complete_left[i, k] * incomplete_left[k, j]
//
// Tables have the layout [width][start][sentence], and vectors extend along the last two axes. One
// sentence is thus vectorized over starts, and a lane batch over sentences.
#pragma once

#include "cpu/lane_batching.h"

namespace fastparse::FASTPARSE_ISA {

// Spans of this many consecutive widths are summed together. See `accumulate_width_block`.
inline constexpr int kWidthBlockSize = 4;

template <class T>
struct Chart {
  Workspace& workspace;
  // 1 with multiple roots, where position 0 is ROOT. 0 with a single root, whose arc is added
  // outside the chart.
  const int first_word_position;
  const int position_count;
  const int batch_size;  // 1 or kLaneCount<T>.
  const ptrdiff_t pitch;
  T *const complete_left, *const complete_right, *const incomplete_left, *const incomplete_right;
  T* const arcs;  // [head - dependent][dependent][sentence]

  // The caller fills `arcs`. `one` is the semiring's multiplicative identity.
  Chart(Workspace& workspace, int word_count, int batch_size, bool single_root, T one)
      : workspace(workspace),
        first_word_position(!single_root),
        position_count(word_count + first_word_position),
        batch_size(batch_size),
        pitch(compute_odd_pitch<T>(position_count * batch_size +
                                   (batch_size == 1 ? 3 * kLaneCount<T> : 0))),
        complete_left(allocate_table()),
        complete_right(allocate_table()),
        incomplete_left(allocate_table()),
        incomplete_right(allocate_table()),
        arcs(workspace.allocate<T>((2 * position_count - 1) * pitch) +
             (position_count - 1) * pitch) {
    for (int column = 0; column < count_columns(0); column += kLaneCount<T>) {
      store(complete_left + column, broadcast<T>(one));
      store(complete_right + column, broadcast<T>(one));
    }
  }

  // Fills `arcs` from `matrices`, and with `zero` where there is no arc.
  Chart(Workspace& workspace, MatrixBatch<T> matrices, bool single_root, T zero, T one)
      : Chart(workspace, matrices[0].word_count, matrices.size() > 1 ? kLaneCount<T> : 1,
              single_root, one) {
    if (batch_size == 1)
      copy_arcs_from(matrices[0], zero);
    else
      interleave_matrices(matrices, zero, get_arc(first_word_position, first_word_position),
                          batch_size - pitch, pitch);
    for (int position = 1; first_word_position && position < position_count; ++position) {
      std::fill_n(get_arc(0, position), batch_size, zero);
      std::fill_n(get_arc(position, 0), batch_size, zero);
      for (size_t lane = 0; lane < matrices.size() && position <= matrices[lane].word_count; ++lane)
        get_arc(position, 0)[lane] = matrices[lane].root[position - 1];
    }
  }

  ptrdiff_t get_index(int start, int end) const {
    return (end - start) * pitch + start * batch_size;
  }
  T* get_arc(int dependent, int head) const { return arcs + get_index(dependent, head); }
  // The number of entries in a table's row for spans of `width`.
  int count_columns(int width) const { return (position_count - width) * batch_size; }

  // The table has kWidthBlockSize extra rows. With one sentence, loads extend up to one vector
  // beyond either end of a row, so that padding is zeroed.
  template <class Entry = T>
  Entry* allocate_table() const {
    const int row_count = position_count + kWidthBlockSize;
    Entry* table = workspace.allocate<Entry>(row_count * pitch + kLaneCount<T>) + kLaneCount<T>;
    if constexpr (std::is_same_v<Entry, T>) {
      for (int width = 0; batch_size < kLaneCount<T> && width < row_count; ++width) {
        store(table + width * pitch - kLaneCount<T>, Vec<T>{});
        store(table + width * pitch + std::max(count_columns(width), 0), Vec<T>{});
      }
      // Extended-precision operands must be valid even where the result is unused.
      if constexpr (!kIsBuiltinFloat<T>) std::fill_n(table, row_count * pitch, T(0.0));
    }
    return table;
  }

  void copy_arcs_to(MatrixBatch<T> matrices) const {
    const int first = first_word_position, word_count = position_count - first;
    if (batch_size > 1)
      deinterleave_matrices(matrices, get_arc(first, first), batch_size - pitch, pitch,
                            [](Vec<T>, Vec<T> values) { return values; });
    for (int d = 0; batch_size == 1 && d < word_count; ++d) {
      const T* source = get_arc(d + first, first);
      T* row = matrices[0].get_row(d);
      for (int h = 0; h < word_count; ++h) row[h] = source[h * pitch];
    }
    for (size_t lane = 0; first && lane < matrices.size(); ++lane)
      for (int d = 0; d < matrices[lane].word_count; ++d)
        matrices[lane].root[d] = get_arc(d + 1, 0)[lane];
  }

 private:
  void copy_arcs_from(const ArcMatrix<T>& matrix, T zero) {
    const int word_count = matrix.word_count;
    const ptrdiff_t stride = pitch;
    for (int width = 1; kIsBuiltinFloat<T> && width < position_count; ++width) {
      store(arcs + width * stride + count_columns(width), broadcast<T>(zero));
      store(arcs - width * stride + position_count, broadcast<T>(zero));
    }
    for (int d = 0; d < word_count; ++d) {
      const T* row = matrix.get_row(d);
      T* destination = get_arc(d + first_word_position, first_word_position);
      for (int h = 0; h < word_count; ++h) destination[h * stride] = row[h];
    }
  }
};

// A tile of this many vectors of starts is filled for all widths at a time, for cache locality.
inline constexpr int kVectorsPerChartTile = 4;

// The right-pointing and the left-pointing item of one span.
template <class T>
struct ItemPair {
  Vec<T> right, left;
};

// A Semiring has an accumulator type Sum, and these members:
//
//   make_zero()                               returns an empty Sum
//   add_term(sum, a, b, split)                adds a * b, at `split` positions after the start
//   add_leftmost_term(sum, a, b, split)       the same, for a split left of all previous ones
//   finish_incomplete(index, inner, arcs...)  returns the ItemPair of incomplete items
//   finish_complete(index, right, left)       returns the ItemPair of complete items

// For each k in [first, last) and each u in [0, kWidthBlockSize), adds the term
//
//   common[k * common_stride] * per_width[k * per_width_stride + u * width_stride]
//
// to sums[u]. The loops are load-bound, and this loads `common` once for all widths.
template <class Semiring, class T>
FASTPARSE_INLINE void accumulate_width_block(typename Semiring::Sum (&sums)[kWidthBlockSize],
                                             int first, int last, const T* common,
                                             ptrdiff_t common_stride, const T* per_width,
                                             ptrdiff_t per_width_stride, ptrdiff_t width_stride) {
  typename Semiring::Sum accumulators[kWidthBlockSize] = {sums[0], sums[1], sums[2], sums[3]};
  IntVec<T> split = broadcast_int<T>(first);
  ptrdiff_t common_index = first * common_stride, per_width_index = first * per_width_stride;
  for (int k = first; k < last;
       ++k, split += 1, common_index += common_stride, per_width_index += per_width_stride) {
    const Vec<T> factor = load(common + common_index);
#pragma GCC unroll 4
    for (int u = 0; u < kWidthBlockSize; ++u)
      Semiring::add_term(accumulators[u], factor,
                         load(per_width + per_width_index + u * width_stride), split);
  }
#pragma GCC unroll 4
  for (int u = 0; u < kWidthBlockSize; ++u) sums[u] = accumulators[u];
}

template <class T, class Semiring>
void fill_chart(Worker& worker, const Chart<T> chart, Semiring& semiring_state) {
  constexpr int kTileSize = kVectorsPerChartTile * kLaneCount<T>;
  Semiring semiring = semiring_state;  // A local copy stays in registers.
  // `start_stride` leads from span [i, j] to span [i + 1, j].
  const ptrdiff_t pitch = chart.pitch, start_stride = chart.batch_size - pitch;
  const Vec<T> one = broadcast<T>(chart.complete_left[0]);
  struct {
    typename Semiring::Sum inner[kWidthBlockSize], complete_right[kWidthBlockSize],
        complete_left[kWidthBlockSize];
  } partial_sums[kVectorsPerChartTile];

  for (int tile = (chart.count_columns(0) - 1) / kTileSize * kTileSize; tile >= 0;
       tile -= kTileSize) {
    const auto get_tile_end = [&](int width) {
      return std::min(tile + kTileSize, chart.count_columns(width));
    };
    for (int min_width = 1; tile < get_tile_end(min_width); min_width += kWidthBlockSize) {
      if (min_width % 256 == 253) worker.check_interrupt();

      // Splits in [kWidthBlockSize, min_width) use only spans narrower than `min_width`.
      const bool has_partial_sums = min_width > 2 * kWidthBlockSize;
      for (int column = tile, i = 0; has_partial_sums && column < get_tile_end(min_width);
           column += kLaneCount<T>, ++i) {
        const auto start_sums = [&](auto& sums, const T* left_parts, const T* right_parts) {
          std::fill_n(sums, kWidthBlockSize, semiring.make_zero());
          accumulate_width_block<Semiring>(sums, kWidthBlockSize, min_width, left_parts + column,
                                           pitch, right_parts + min_width * pitch + column,
                                           start_stride, pitch);
        };
        start_sums(partial_sums[i].inner, chart.complete_right, chart.complete_left + start_stride);
        start_sums(partial_sums[i].complete_right, chart.incomplete_right, chart.complete_right);
        start_sums(partial_sums[i].complete_left, chart.complete_left, chart.incomplete_left);
      }

      for (int width = min_width, u = 0; u < kWidthBlockSize; ++width, ++u) {
        for (int column = tile, i = 0; column < get_tile_end(width); column += kLaneCount<T>, ++i) {
          const ptrdiff_t span = width * pitch + column;
          auto inner = semiring.make_zero(), complete_right = inner, complete_left = inner;
          const auto add_split = [&](int k, auto add_term) {
            const ptrdiff_t left_part = k * pitch + column, right_part = span + k * start_stride;
            const IntVec<T> split = broadcast_int<T>(k);
            add_term(inner, load(chart.complete_right + left_part),
                     load(chart.complete_left + right_part + start_stride), split);
            add_term(complete_right, load(chart.incomplete_right + left_part),
                     load(chart.complete_right + right_part), split);
            add_term(complete_left, load(chart.complete_left + left_part),
                     load(chart.incomplete_left + right_part), split);
          };
          if (has_partial_sums) {
            inner = partial_sums[i].inner[u];
            complete_right = partial_sums[i].complete_right[u];
            complete_left = partial_sums[i].complete_left[u];
            for (int k = kWidthBlockSize - 1; k; --k)
              add_split(k, [](auto&&... operands) { Semiring::add_leftmost_term(operands...); });
          }
          for (int k = has_partial_sums ? min_width : 1; k < width; ++k)
            add_split(k, [](auto&&... operands) { Semiring::add_term(operands...); });
          semiring.add_leftmost_term(inner, one, load(chart.complete_left + span + start_stride),
                                     broadcast_int<T>(0));

          const ItemPair<T> incomplete = semiring.finish_incomplete(
              span, inner, load(chart.arcs + column + width * start_stride),
              load(chart.arcs + span));
          store(chart.incomplete_right + span, incomplete.right);
          store(chart.incomplete_left + span, incomplete.left);
          semiring.add_term(complete_right, incomplete.right, one, broadcast_int<T>(width));
          semiring.add_leftmost_term(complete_left, one, incomplete.left, broadcast_int<T>(0));
          const ItemPair<T> complete =
              semiring.finish_complete(span, complete_right, complete_left);
          store(chart.complete_right + span, complete.right);
          store(chart.complete_left + span, complete.left);
        }
      }
    }
  }
  semiring_state = semiring;
}

}  // namespace fastparse::FASTPARSE_ISA

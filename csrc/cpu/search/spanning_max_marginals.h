// Max-marginals of non-projective trees, in O(n^3): the matrix-tree theorem under the max-plus
// semiring.
//
// A tree with the arc from h to d is that arc plus a forest with the roots ROOT and d, in which h
// descends from ROOT. The elimination of Grassmann, Taksar and Heyman (1985) sums such forests
// without subtracting weights, so it remains valid with max for +, + for * and - for /. Eliminate
// every word but d: the pivots add up to the best forest, and back substitution yields the best
// forest for each h. Recursive halving shares the eliminations between all d.
//
// With a single root, arcs from ROOT have an infinitesimal weight, so they are not part of a pivot.
// If a pivot has no other arc, the root must be among the words that it has absorbed. Its arc from
// ROOT then gets a finite weight, and all others are forbidden.
#pragma once

#include "cpu/lane_batching.h"

namespace fastparse::FASTPARSE_ISA {

// A cell has kBatchSize values, one per sentence. In short sentences, halves and blocks are aligned
// to powers of two, so the words that pad a sentence in a lane batch do not change the rounding.
template <class T, int kBatchSize>
class SpanningMaxMarginals {
 public:
  SpanningMaxMarginals(Worker& worker, MatrixBatch<T> matrices)
      : worker_(worker),
        matrices_(matrices),
        word_count_(matrices[0].word_count),
        forests_(allocate_matrix(kFirstWord + word_count_, word_count_)) {}

  // Replaces the scores in the matrices by their max-marginals. Returns for each sentence the
  // largest magnitude of a sum of pivots, which is +inf if there is no tree.
  Vec<T> replace_scores() {
    solve_range(load_graph(), 0, word_count_, {broadcast<T>(0.0), broadcast<T>(0.0)});
    const T* const root_forests = forests_.get_cell(get_root_column(), 0);
    for (size_t lane = 0; lane < matrices_.size(); ++lane)
      for (int d = 0; d < matrices_[lane].word_count; ++d)
        matrices_[lane].root[d] = matrices_[lane].root[d] + root_forests[d * kBatchSize + lane];
    if constexpr (kBatchSize > 1)
      deinterleave_matrices(matrices_, forests_.get_cell(kFirstWord, 0), kBatchSize, forests_.pitch,
                            [](Vec<T> arcs, Vec<T> forests) { return arcs + forests; });
    else
      add_transposed_forests(matrices_[0]);
    return magnitude_;
  }

 private:
  // The columns of a graph: ROOT with an infinitesimal weight, ROOT with a finite one, the words.
  enum { kSingleRoot, kFiniteRoot, kFirstWord };
  static constexpr int kBlockSize = 4;  // The number of words that one pass over a row eliminates.

  // Vector stores may overwrite the cells after the last column that is still needed.
  struct Matrix {
    T* cells;
    ptrdiff_t pitch;

    T* get_cell(int row, int column) const { return cells + row * pitch + column * kBatchSize; }
  };

  struct Range {
    int begin, count;
  };

  // The state after some eliminations.
  struct Pivots {
    Vec<T> total;
    Vec<T> single_root_score;  // 0, or -inf after a pivot has become the root.
  };

  static Vec<T> make_forbidden() { return broadcast<T>(-kInfinity); }
  static Vec<T> load_cell(const T* cell) {
    return kBatchSize > 1 ? load(cell) : broadcast<T>(*cell);
  }
  static void store_cell(T* cell, const Vec<T>& values) {
    std::memcpy(static_cast<void*>(cell), &values, kBatchSize * sizeof(T));
  }
  static void copy_cells(T* destination, const T* source, int count) {
    for (int i = 0; i < count * kBatchSize; i += kLaneCount<T>)
      store(destination + i, load(source + i));
  }

  int get_root_column() const { return worker_.params.single_root ? kSingleRoot : kFiniteRoot; }

  Matrix allocate_matrix(int row_count, int column_count) const {
    const int pitch = compute_odd_pitch<T>(column_count * kBatchSize + kLaneCount<T>);
    return {worker_.allocate<T>(size_t(row_count) * pitch), pitch};
  }

  // A word that pads a sentence has only the arc to kFiniteRoot.
  Matrix load_graph() const {
    const Matrix graph = allocate_matrix(word_count_, kFirstWord + word_count_);
    if constexpr (kBatchSize > 1)
      interleave_matrices(matrices_, T(-kInfinity), graph.get_cell(0, kFirstWord), graph.pitch,
                          kBatchSize);
    for (int d = 0; d < word_count_; ++d) {
      if constexpr (kBatchSize == 1)
        copy_cells(graph.get_cell(d, kFirstWord), matrices_[0].get_row(d), word_count_);
      store_cell(graph.get_cell(d, kSingleRoot), make_forbidden());
      store_cell(graph.get_cell(d, kFiniteRoot), broadcast<T>(0.0));
      for (size_t lane = 0; lane < matrices_.size(); ++lane) {
        if (d >= matrices_[lane].word_count) continue;
        graph.get_cell(d, kFiniteRoot)[lane] = -kInfinity;
        graph.get_cell(d, get_root_column())[lane] = matrices_[lane].root[d];
      }
    }
    return graph;
  }

  // Fills `forests_` for the dependents and heads in [begin, begin + count). `graph` has those
  // words, and all others are eliminated.
  void solve_range(const Matrix graph, int begin, int count, const Pivots& pivots) {
    if (count == 1) {
      store_cell(forests_.get_cell(kSingleRoot, begin), pivots.total + pivots.single_root_score);
      store_cell(forests_.get_cell(kFiniteRoot, begin), pivots.total);
      store_cell(forests_.get_cell(kFirstWord + begin, begin), make_forbidden());
      const Vec<T> magnitude = pivots.total > make_forbidden() ? broadcast<T>(0.0) - pivots.total
                                                               : broadcast<T>(kInfinity);
      magnitude_ = vector_max(magnitude, magnitude_);
      return;
    }
    const Workspace::Scope scope(worker_.workspace);
    const int left_count =
        count > kMaxShortWordCount ? round_up(count / 2, 16) : std::bit_floor(unsigned(count - 1));
    const int right_count = count - left_count;
    const Matrix swapped = allocate_matrix(count, kFirstWord + count);
    for (int row = 0; row < count; ++row) {
      const T* source = graph.get_cell(row < right_count ? row + left_count : row - right_count, 0);
      copy_cells(swapped.get_cell(row, 0), source, kFirstWord);
      copy_cells(swapped.get_cell(row, kFirstWord), source + (kFirstWord + left_count) * kBatchSize,
                 right_count);
      copy_cells(swapped.get_cell(row, kFirstWord + right_count), source + kFirstWord * kBatchSize,
                 left_count);
    }
    solve_half(graph, begin, left_count, begin + left_count, count, pivots);
    solve_half(swapped, begin + left_count, right_count, begin, count, pivots);
  }

  // Fills `forests_` for the first `kept_count` words of `graph` as dependents, and all its `count`
  // words as heads. The kept words start at `kept_begin` in the sentence, the others at
  // `other_begin`.
  void solve_half(const Matrix graph, int kept_begin, int kept_count, int other_begin, int count,
                  Pivots pivots) {
    for (int end = count; end > kept_count;) {
      if (count > kMaxShortWordCount) worker_.check_interrupt();
      const int first = end - 1 - (end - 1 - kept_count) % kBlockSize;
      eliminate_block(graph, first, end, pivots);
      end = first;
    }
    solve_range(graph, kept_begin, kept_count, pivots);

    for (int first = kept_count; first < count; first += kBlockSize) {
      if (count > kMaxShortWordCount) worker_.check_interrupt();
      const Matrix rows{graph.get_cell(first, 0), graph.pitch};
      const Range columns[] = {{0, kFirstWord},
                               {kFirstWord + kept_begin, kept_count},
                               {kFirstWord + other_begin, first - kept_count}};
      const int row_count = std::min(kBlockSize, count - first);
      const int end = (kept_begin + kept_count) * kBatchSize;
      int i = kept_begin * kBatchSize;
      for (; i + kLaneCount<T> < end; i += 2 * kLaneCount<T>)
        substitute_block<2>(rows, row_count, columns, i);
      if (i < end) substitute_block<1>(rows, row_count, columns, i);
    }
  }

  // Back substitution for a block of eliminated `rows`. `columns` are their columns as rows of
  // `forests_`, where the block follows the last range. Fills kVectorCount vectors from `offset`.
  template <int kVectorCount>
  FASTPARSE_INLINE void substitute_block(const Matrix rows, int row_count,
                                         const Range (&columns)[3], int offset) const {
    const Matrix forests{forests_.cells + offset, forests_.pitch};
    const T* factors[kBlockSize];
    Vec<T> maxima[kBlockSize][kVectorCount];
    unroll<kBlockSize>([&]<int row> {
      factors[row] = rows.get_cell(std::min(row, row_count - 1), 0);
      std::fill_n(maxima[row], kVectorCount, make_forbidden());
    });
    ptrdiff_t index = 0;
    for (const auto [begin, count] : columns) {
      const T* source = forests.get_cell(begin, 0);
      for (int k = 0; k < count; ++k, source += forests.pitch, index += kBatchSize) {
#pragma GCC unroll 4
        for (int row = 0; row < kBlockSize; ++row) {
          const Vec<T> factor = load_cell(factors[row] + index);
#pragma GCC unroll 2
          for (int v = 0; v < kVectorCount; ++v)
            maxima[row][v] = vector_max(factor + load(source + v * kLaneCount<T>), maxima[row][v]);
        }
      }
    }
#pragma GCC unroll 4
    for (int row = 0; row < kBlockSize; ++row)
#pragma GCC unroll 2
      for (int v = 0; v < kVectorCount; ++v)
        if (row < row_count)
          store(forests.get_cell(columns[2].begin + columns[2].count + row, 0) + v * kLaneCount<T>,
                maxima[row][v]);
  }

  // Eliminates the words in [first, end) from the earlier rows and from each other's rows.
  static void eliminate_block(const Matrix graph, int first, int end, Pivots& pivots) {
    for (int word = end - 1; word >= first; --word) {
      const int column = kFirstWord + word;
      T* const pivot_row = graph.get_cell(word, 0);
      normalize_row(pivot_row, column, pivots);
      for (int other = first; other < end; ++other) {
        if (other == word) continue;
        T* const row = graph.get_cell(other, 0);
        const Vec<T> factor = load_cell(row + column * kBatchSize);
        for (int i = 0; i < column * kBatchSize; i += kLaneCount<T>)
          store(row + i, vector_max(factor + load(pivot_row + i), load(row + i)));
      }
    }
    if (end - first > 2)
      update_rows<kBlockSize>(graph, first, end);
    else
      update_rows<2>(graph, first, end);
  }

  // Subtracts the pivot from the first `count` cells of `row`, and adds it to `pivots`.
  static FASTPARSE_INLINE void normalize_row(T* row, int count, Pivots& pivots) {
    const Vec<T> forbidden = make_forbidden();
    Vec<T> pivot = forbidden;
    for (int i = kBatchSize == kLaneCount<T> ? kBatchSize : 0; i < count * kBatchSize;
         i += kLaneCount<T>) {
      Vec<T> scores = load(row + i);
      if constexpr (kBatchSize < kLaneCount<T>)
        scores = (make_indices<T>(i) > 0) & (make_indices<T>(i) < count) ? scores : forbidden;
      pivot = vector_max(scores, pivot);
    }
    if constexpr (kBatchSize == 1) pivot = broadcast<T>(reduce_max<T>(pivot));
    if (compare_greater_equal<T>(forbidden, pivot)) [[unlikely]] {
      const auto has_pivot = pivot > forbidden;
      const Vec<T> root = load_cell(row);
      pivot = has_pivot ? pivot : root + pivots.single_root_score;
      pivots.single_root_score = has_pivot ? pivots.single_root_score : forbidden;
      T* const finite_root = row + kFiniteRoot * kBatchSize;
      store_cell(finite_root, has_pivot ? load_cell(finite_root) : root);
    }
    pivots.total = pivots.total + pivot;
    for (int i = 0; i < count * kBatchSize; i += kLaneCount<T>)
      store(row + i, load(row + i) - pivot);
  }

  // Eliminates the words in [first, end), at most kCount, from the earlier rows. Repeating a row or
  // a word does not change a maximum.
  template <int kCount>
  static FASTPARSE_INLINE void update_rows(const Matrix graph, int first, int end) {
    const T* sources[kCount];
    int columns[kCount];
    unroll<kCount>([&]<int k> {
      sources[k] = graph.get_cell(std::min(first + k, end - 1), 0);
      columns[k] = kFirstWord + std::min(first + k, end - 1);
    });
    for (int row = 0; row < first; row += 2) {
      T *const upper = graph.get_cell(row, 0), *const lower =
                                                   graph.get_cell(std::min(row + 1, first - 1), 0);
      Vec<T> upper_factors[kCount], lower_factors[kCount];
      unroll<kCount>([&]<int k> {
        upper_factors[k] = load_cell(upper + columns[k] * kBatchSize);
        lower_factors[k] = load_cell(lower + columns[k] * kBatchSize);
      });
      for (int i = 0; i < (kFirstWord + first) * kBatchSize; i += kLaneCount<T>) {
        Vec<T> upper_maxima = load(upper + i), lower_maxima = load(lower + i);
#pragma GCC unroll 4
        for (int k = 0; k < kCount; ++k) {
          const Vec<T> source = load(sources[k] + i);
          upper_maxima = vector_max(upper_factors[k] + source, upper_maxima);
          lower_maxima = vector_max(lower_factors[k] + source, lower_maxima);
        }
        store(upper + i, upper_maxima);
        store(lower + i, lower_maxima);
      }
    }
  }

  void add_transposed_forests(const ArcMatrix<T> matrix) const {
    const int last = word_count_ - 1;
    for (int d = 0; d <= last; d += kLaneCount<T>)
      for (int h = 0; h <= last; h += kLaneCount<T>)
        transpose_block<T>(
            [&](int i) { return load(forests_.get_cell(kFirstWord + std::min(h + i, last), d)); },
            [&](int i, Vec<T> forests) {
              if (d + i > last) return;
              T* const arcs = matrix.get_row(d + i) + h;
              store(arcs, load(arcs) + forests);
            });
  }

  Worker& worker_;
  const MatrixBatch<T> matrices_;
  const int word_count_;
  // [column][dependent]: the best forest with the roots ROOT and the dependent, in which the
  // column's word descends from ROOT.
  const Matrix forests_;
  Vec<T> magnitude_ = broadcast<T>(0.0);
};

}  // namespace fastparse::FASTPARSE_ISA

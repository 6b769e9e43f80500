// Eisner's chart under any semiring, with the recurrences of cpu/chart.h. The spans of one width
// are filled together, by a few lanes each, followed by one barrier.
#pragma once

#include "kernels/matrix.h"

namespace fastparse {

// Tables are indexed [head][end] by the sentence's positions, with ROOT at 0. The items
// complete_right and incomplete_right are above the diagonal, and complete_left and incomplete_left
// below it.
template <class T>
struct Chart {
  static constexpr size_t get_bytes(int word_count, bool is_mirrored,
                                    bool reads_incomplete_columns) {
    return Matrix<T>::get_bytes(word_count + 1, is_mirrored) +
           Matrix<T>::get_bytes(word_count + 1, is_mirrored && reads_incomplete_columns);
  }

  template <class Group>
  FASTPARSE_HOST_DEVICE_INLINE Chart(Group& group, int word_count, bool reads_incomplete_columns)
      : first(group.params.single_root),
        last(word_count),
        complete(group, word_count + 1, group.mirrors_matrices),
        incomplete(group, word_count + 1, group.mirrors_matrices && reads_incomplete_columns) {}

  // The positions in the chart. A single root is attached outside it.
  const int first, last;
  const Matrix<T> complete, incomplete;
};

template <class T>
struct BothDirections {
  T right, left;
};

// A Semiring has zero(), one(), add(a, b) and multiply_add(a, b, sum). Its attach(inner, i, j)
// returns the two incomplete spans over [i, j], and finish(sum) the value to store for a complete
// span.
template <class T, class Semiring, class Group>
FASTPARSE_HOST_DEVICE_INLINE void fill_chart(const Group& group, const Chart<T>& chart,
                                             Semiring& semiring) {
  struct Sums {
    T inner, complete_right, complete_left;
  };
  const Matrix<T> complete = chart.complete, incomplete = chart.incomplete;
  group.for_each(chart.last + 1, [&](int i) { complete.store(i, i, Semiring::one()); });

  for (int width = 1; width <= chart.last - chart.first; ++width) {
    group.reduce_items(
        chart.last - chart.first + 1 - width, group.lane_count,
        [&](int span, int lane, int step) {
          const int i = chart.first + span, j = i + width;
          const auto complete_from_i = complete.get_row(i), complete_from_j = complete.get_row(j);
          const auto complete_to_i = complete.get_column(i), complete_to_j = complete.get_column(j);
          const auto arcs_from_i = incomplete.get_row(i), arcs_from_j = incomplete.get_row(j);
          Sums sums{lane ? Semiring::zero() : complete_from_j[i + 1], Semiring::zero(),
                    Semiring::zero()};
          FASTPARSE_UNROLL(kUnrollFactor<T>)
          for (int k = i + 1 + lane; k < j; k += step)
            sums = {Semiring::multiply_add(complete_from_i[k], complete_from_j[k + 1], sums.inner),
                    Semiring::multiply_add(arcs_from_i[k], complete_to_j[k], sums.complete_right),
                    Semiring::multiply_add(arcs_from_j[k], complete_to_i[k], sums.complete_left)};
          return sums;
        },
        [](const Sums& a, const Sums& b) {
          return Sums{Semiring::add(a.inner, b.inner),
                      Semiring::add(a.complete_right, b.complete_right),
                      Semiring::add(a.complete_left, b.complete_left)};
        },
        [&](int span, const Sums& sums) {
          const int i = chart.first + span, j = i + width;
          const BothDirections<T> arcs = semiring.attach(sums.inner, i, j);
          incomplete.store(i, j, arcs.right);
          incomplete.store(j, i, arcs.left);
          complete.store(i, j, semiring.finish(Semiring::add(sums.complete_right, arcs.right)));
          complete.store(j, i, semiring.finish(Semiring::add(sums.complete_left, arcs.left)));
        });
  }
}

}  // namespace fastparse

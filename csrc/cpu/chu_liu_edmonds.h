// The best non-projective tree, in O(n^2) (Chu and Liu, 1965; Edmonds, 1967): the SIMD row
// operations that kernels/chu_liu_edmonds.h uses on the CPU.
#pragma once

#include "cpu/arcs.h"
#include "kernels/chu_liu_edmonds.h"

namespace fastparse::FASTPARSE_ISA {

struct SimdRows {
  SimdRows(Worker&, int) {}

  template <class T>
  static FASTPARSE_INLINE MergedRow<T> merge(Worker& worker, const Arcs<T>& arcs,
                                             const Cycle<T> cycle, Int<T>* outermost_nodes) {
    const int pitch = arcs.pitch;
    T* row = worker.allocate<T>(pitch);
    const Vec<T> forbidden = broadcast<T>(-kInfinity);
    Vec<T> maxima = forbidden;
    for (int h = 0; h < pitch; h += kLaneCount<T>) {
      IntVec<T> nodes = load_as<IntVec<T>>(outermost_nodes + h);
      const Vec<T> scores = cycle.merge(
          nodes, forbidden, [h](const T* source) { return load(source + h); },
          [](Vec<T> a, Vec<T> b) { return vector_max(a, b); });
      maxima = vector_max(maxima, scores);
      store(outermost_nodes + h, nodes);
      store(row + h, scores);
    }
    const T best_score = reduce_max<T>(maxima);
    return {row, {best_score, find_argmax(row, pitch, best_score)}};
  }

  template <class T>
  static FASTPARSE_INLINE T get_first_child_score(int, const Node<T>& child, int head) {
    return child.row[head] - child.best;
  }

  template <class Predicate>
  static FASTPARSE_INLINE int find_first(Worker&, int begin, int end, Predicate predicate) {
    while (begin < end && !predicate(begin)) ++begin;
    return begin;
  }
};

// Returns the heads, or null if there is no tree or T has too little precision.
template <class T>
const int* find_best_spanning_tree(Worker& worker, const Arcs<T>& arcs) {
  return ChuLiuEdmonds<T, Worker, SimdRows>::find_best_tree(worker, arcs);
}

}  // namespace fastparse::FASTPARSE_ISA

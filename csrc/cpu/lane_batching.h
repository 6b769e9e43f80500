// Batches short sentences for the O(n^3) kernels, one sentence per SIMD lane, because the rows of
// one short sentence leave most lanes unused. Results are bit-identical to unbatched ones.
//
// An Algorithm has these static members:
//
//   prepare_matrix(worker, arcs)   returns the matrix to solve, or nullopt if there is none
//   solve_batch(worker, matrices)  returns a bit for each sentence that needs higher precision
//   solve_unbatched(worker, arcs)  does both for one sentence, and returns whether it succeeded
//   DoubleQueue (optional)         a third argument of prepare_matrix in float. It receives the
//                                  sentences that would fail in float, so they are loaded once.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cpu/arc_matrix.h"

namespace fastparse::FASTPARSE_ISA {

// One matrix per lane. The first has the most words.
template <class T>
using MatrixBatch = std::span<const ArcMatrix<T>>;

// Stores the vector of every sentence's cell [d][h] at destination[d * row_stride + h *
// column_stride]. Lanes whose sentence has no such cell receive `padding`.
template <class T>
void interleave_matrices(MatrixBatch<T> matrices, T padding, T* destination, ptrdiff_t row_stride,
                         ptrdiff_t column_stride) {
  const int word_count = matrices[0].word_count;
  T padding_row[kLaneCount<T>];
  std::fill_n(padding_row, kLaneCount<T>, padding);
  for (int d = 0; d < word_count; ++d, destination += row_stride)
    for (int h = 0; h < word_count; h += kLaneCount<T>)
      transpose_block<T>(
          [&](size_t lane) {
            const bool has_cell =
                lane < matrices.size() && std::max(d, h) < matrices[lane].word_count;
            return load(has_cell ? matrices[lane].get_row(d) + h : padding_row);
          },
          [&](int i, Vec<T> values) {
            if (h + i < word_count) store(destination + (h + i) * column_stride, values);
          });
}

// The inverse: replaces each vector of each matrix by combine(that vector, its values in `source`).
template <class T, class Combine>
void deinterleave_matrices(MatrixBatch<T> matrices, const T* source, ptrdiff_t row_stride,
                           ptrdiff_t column_stride, Combine combine) {
  const int word_count = matrices[0].word_count;
  for (int d = 0; d < word_count; ++d, source += row_stride)
    for (int h = 0; h < word_count; h += kLaneCount<T>)
      transpose_block<T>(
          [&](int i) { return load(source + std::min(h + i, word_count - 1) * column_stride); },
          [&](size_t lane, Vec<T> values) {
            if (lane >= matrices.size() || std::max(d, h) >= matrices[lane].word_count) return;
            T* cells = matrices[lane].get_row(d) + h;
            store(cells, combine(load(cells), values));
          });
}

// Estimates whether one batch is faster than solving the matrices one at a time.
template <class T, class Matrix>
bool is_batching_faster(std::span<const Matrix> matrices) {
  int unbatched_cost = 0;
  for (const auto& matrix : matrices) {
    const int n = matrix.word_count;
    unbatched_cost += n * n * (3 * n / (2 * kLaneCount<T>)+8);
  }
  const int max_word_count = matrices[0].word_count;
  return unbatched_cost > max_word_count * max_word_count * (max_word_count + 10);
}

// Collects matrices until they fill a batch.
template <class T, class Algorithm, class Matrix>
class LaneQueue {
 public:
  size_t size() const { return count_; }
  bool is_full() const { return count_ == kLaneCount<T>; }
  // The first matrix must have the most words.
  bool can_push(int word_count) const { return !count_ || word_count <= matrices_[0].word_count; }
  void push(const Matrix& matrix) { matrices_[count_++] = matrix; }

  // Solves all matrices, and calls retry(sentence) for each that needs higher precision.
  template <class Retry>
  void flush(Worker& worker, Retry retry) {
    using Matrices = std::span<const Matrix>;
    const size_t batch_size =
        count_ && is_batching_faster<T>(Matrices(matrices_, count_)) ? count_ : 1;
    for (size_t i = 0; i < count_; i += batch_size)
      for (auto failed_mask = Algorithm::solve_batch(worker, Matrices(matrices_ + i, batch_size));
           failed_mask; failed_mask &= failed_mask - 1)
        retry(*matrices_[i + std::countr_zero(failed_mask)].sentence);
    count_ = 0;
  }

 private:
  Matrix matrices_[kLaneCount<T>];
  size_t count_ = 0;
};

// Runs Algorithm in precision T on the sentences from take_sentence(), until that returns null.
// Sentences that need higher precision are passed to retry(), and those longer than
// kMaxShortWordCount to solve_long(). `extra_arguments` are forwarded to Algorithm::prepare_matrix.
template <class T, class Algorithm, class TakeSentence, class Retry, class SolveLong>
void solve_batches(Worker& worker, TakeSentence take_sentence, Retry retry, SolveLong solve_long,
                   auto&... extra_arguments) {
  using Matrix = typename decltype(Algorithm::prepare_matrix(worker, Arcs<T>{},
                                                             extra_arguments...))::value_type;
  LaneQueue<T, Algorithm, Matrix> queue;
  Workspace::Scope queue_scope(worker.workspace);
  const auto flush_queue = [&] {
    queue.flush(worker, retry);
    queue_scope.release_allocations();
  };

  while (const Sentence* sentence = take_sentence()) {
    if (sentence->word_count > kMaxShortWordCount) {
      solve_long(*sentence);
      continue;
    }
    if (!queue.can_push(sentence->word_count)) flush_queue();
    {
      Workspace::Scope scope(worker.workspace);
      Arcs<T> arcs;
      const LoadStatus status = load_arcs(worker, *sentence, arcs);
      if (status == LoadStatus::kNeedsHigherPrecision) retry(*sentence);
      if (status != LoadStatus::kLoaded) continue;
      const auto matrix = Algorithm::prepare_matrix(worker, arcs, extra_arguments...);
      if (!matrix) continue;
      queue.push(*matrix);
      scope.retain_allocations();
    }
    if (queue.is_full()) flush_queue();
  }
  flush_queue();
}

// Runs Algorithm on all of the worker's sentences, starting in precision T. Short sentences that
// fail in float are batched again in double. FastPath is void or InterleavedEisner.
template <class T, class Algorithm, class FastPath = void>
void run_batched(Worker& worker) {
  const auto solve_arcs = [&](const auto& arcs) {
    return Algorithm::solve_unbatched(worker, arcs);
  };
  const auto solve_unbatched = [&](const Sentence& sentence) {
    solve_with_fallback<T>(worker, sentence, solve_arcs);
  };
  const auto solve_in_double = [&](const Sentence& sentence) {
    solve_with_fallback<double>(worker, sentence, solve_arcs);
  };
  const auto take_sentence = [&] {
    if constexpr (std::is_void_v<FastPath>)
      return take_nonempty_sentence(worker);
    else
      return FastPath::template decode_batches<T>(worker, solve_unbatched);
  };
  if constexpr (std::is_same_v<T, double>) {
    solve_batches<double, Algorithm>(worker, take_sentence, solve_unbatched, solve_unbatched);
  } else {
    std::vector<const Sentence*> deferred;
    const auto defer_sentence = [&](const Sentence& sentence) { deferred.push_back(&sentence); };
    if constexpr (requires { typename Algorithm::DoubleQueue; }) {
      const Workspace::Scope scope(worker.workspace);
      typename Algorithm::DoubleQueue queue(worker);
      solve_batches<float, Algorithm>(worker, take_sentence, defer_sentence, solve_unbatched,
                                      queue);
      queue.flush();
    } else {
      solve_batches<float, Algorithm>(worker, take_sentence, defer_sentence, solve_unbatched);
    }
    size_t taken_count = 0;
    const auto take_deferred = [&] {
      if (taken_count % 16 == 15) worker.check_interrupt();
      return taken_count < deferred.size() ? deferred[taken_count++] : nullptr;
    };
    if (!deferred.empty())
      solve_batches<double, Algorithm>(worker, take_deferred, solve_in_double, solve_in_double);
  }
}

}  // namespace fastparse::FASTPARSE_ISA

// A thread group of one CPU thread, with the reductions of cuda/thread_group.h. See
// kernels/group.h.
#pragma once

#include <cstdlib>

#include "cpu/worker.h"
#include "kernels/group.h"

namespace fastparse {

class SerialGroup {
 public:
  static constexpr bool mirrors_matrices = false;
  static constexpr int lane_count = 1;

  SerialGroup(Worker& worker, size_t scratch_bytes)
      : params(worker.params),
        worker_(worker),
        scope_(worker.workspace),
        scratch_(worker.allocate<char>(scratch_bytes)),
        scratch_end_(scratch_ + scratch_bytes) {}

  static constexpr int size() { return 1; }
  static constexpr int rank() { return 0; }
  static constexpr int lane() { return 0; }

  // There is nothing to wait for, but a long sentence must be interruptible.
  void synchronize() const {
    if (++barrier_count_ % 32 == 0) worker_.check_interrupt();
  }
  static bool vote(bool predicate) { return predicate; }
  static void for_each(int count, auto body) { Worker::for_each(count, body); }
  static bool any_of(int count, auto test) { return Worker::any_of(count, test); }

  static void for_each_cell(int row_count, int column_count, auto body) {
    for (int row = 0; row < row_count; ++row)
      for (int column = 0; column < column_count; ++column) body(row, column);
  }

  void reduce_items(int item_count, int, auto accumulate, auto, auto finish) const {
    for (int item = 0; item < item_count; ++item) finish(item, accumulate(item, 0, 1));
    synchronize();
  }

  template <class Value>
  static Value reduce_in_warp(int count, Value total, auto get_term, auto combine) {
    for (int i = 0; i < count; ++i) total = combine(total, get_term(i));
    return total;
  }

  template <class T>
  static Best<T> find_argmax(int count, auto get_score) {
    Best<T> best{T(-kInfinity), 0};
    for (int i = 0; i < count; ++i)
      if (const T score = get_score(i); score > best.score) best = {score, i};
    return best;
  }

  static int find_first(int begin, int end, auto test) {
    while (begin < end && !test(begin)) ++begin;
    return begin;
  }

  template <class T>
  T* allocate(size_t count) {
    T* const result = reinterpret_cast<T*>(scratch_);
    scratch_ += count_scratch_bytes<T>(count);
    if (scratch_ > scratch_end_) std::abort();  // The solver's get_scratch_bytes is too low.
    return result;
  }

  void add_to_histogram(int arc_class, int64_t amount) const {
    worker_.add_to_histogram(arc_class, amount);
  }

  const KernelParams& params;

 private:
  Worker& worker_;
  const Workspace::Scope scope_;
  char *scratch_, *const scratch_end_;
  mutable unsigned barrier_count_ = 0;
};

}  // namespace fastparse

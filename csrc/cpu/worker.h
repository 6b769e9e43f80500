// One multithreaded pass over a batch: distributes its sentences, collects errors and polls for
// interrupts.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/batch.h"
#include "cpu/workspace.h"

namespace fastparse {

struct Pass;

// One thread's interface to the pass. It is also a thread group of size 1: see kernels/group.h.
class Worker {
 public:
  Worker(Pass& pass, Workspace& workspace, bool is_calling_thread);

  // Returns the next sentence, or null at the end. Lengths are mostly in decreasing order.
  const Sentence* take_sentence() {
    if (cursor_ == range_end_ && !claim_range()) return nullptr;
    return cursor_++;
  }

  // Returns the sentence that was just taken, with those after it that have the same length and
  // strides, up to `max_count` in total. If there are fewer than `min_count`, takes none and
  // returns an empty range.
  std::span<const Sentence> take_uniform_range(ptrdiff_t min_count, ptrdiff_t max_count) {
    const Sentence *first = cursor_ - 1, *end = cursor_;
    while (end != range_end_ && end - first < max_count && end->word_count == first->word_count &&
           end->row_stride == first->row_stride && end->column_stride == first->column_stride)
      ++end;
    if (end - first < min_count) return {};
    return {first, cursor_ = end};
  }

  // Returns the following sentence without taking it, or null if it is not yet claimed.
  const Sentence* peek_sentence() const { return cursor_ == range_end_ ? nullptr : cursor_; }

  // Throws if the pass was interrupted. Kernels call it periodically within a long sentence.
  void check_interrupt();

  // Records that `sentence` has an invalid score or no tree, and sets its outputs to NaN or -1.
  void report_failure(const Sentence& sentence);

  // Runs `kernel` with other parameters on this thread. Returns the lowest index of a failed
  // sentence, or kNoError. Those failures are not recorded in this worker's pass.
  int run_nested_pass(const KernelParams& nested_params, std::span<const Sentence> sentences,
                      void (*kernel)(Worker&));

  template <class Body>
  FASTPARSE_INLINE static void for_each(int count, Body body) {
    for (int i = 0; i < count; ++i) body(i);
  }
  template <class Predicate>
  FASTPARSE_INLINE static bool any_of(int count, Predicate predicate) {
    bool result = false;
    for (int i = 0; i < count; ++i) result |= predicate(i);
    return result;
  }
  template <class Body>
  FASTPARSE_INLINE static int run_once(Body body) {
    return body();
  }
  template <class T>
  T* allocate(size_t count) {
    return workspace.allocate<T>(count);
  }
  void add_to_histogram(int arc_class, int64_t amount) { histogram[arc_class] += amount; }

  const KernelParams& params;
  Workspace& workspace;
  int64_t* histogram = nullptr;  // Thread-local. It is added to `params.histogram` at the end.
  // If not null, receives each range of sentences that this worker claims.
  std::vector<std::span<const Sentence>>* claimed_ranges = nullptr;

 private:
  bool claim_range();

  Pass& pass_;
  bool is_calling_thread_;
  const Sentence *cursor_ = nullptr, *range_end_ = nullptr;
};

// Runs `kernel` on `thread_count` threads, which claim `sentences` in order. The calling thread
// calls `poll_interrupt` about every 50 ms. An exception from that or from `kernel` is rethrown.
// Returns the lowest index of a failed sentence, or kNoError.
int run_pass(const KernelParams& params, std::span<const Sentence> sentences, int thread_count,
             const std::function<void(Worker&)>& kernel, void (*poll_interrupt)());

Workspace& get_thread_workspace();

}  // namespace fastparse

// The kernels in this directory compile for both the CPU and the GPU. The CPU uses the summing ones
// only for derivatives; its other sums and its projective decoder are in cpu/.
//
// They are templates over a Group: the threads that process one sentence. That is one CPU thread
// (Worker and SerialGroup in cpu/) or GPU threads (ThreadGroup in cuda/). All threads of a group
// follow the same control flow. They write to memory only within these calls, each of which returns
// once the writes are visible to the whole group:
//
//   for_each(count, body)  calls body(i) for every i in [0, count), in any order
//   any_of(count, test)    does the same, and returns whether some call returned true
//   run_once(body)         synchronizes, calls body() on one thread, and broadcasts its int result
//
// A group also has `params`, allocate<T>(count) for scratch memory, and
// add_to_histogram(arc_class, amount). The summing kernels need the reductions that
// cuda/thread_group.h documents as well.
#pragma once

#include "core/arcs.h"

namespace fastparse {

// The scratch memory that `allocate<T>(count)` uses.
template <class T>
constexpr size_t count_scratch_bytes(size_t count) {
  return (count * sizeof(T) + 7) / 8 * 8;
}

struct Plus {
  template <class T>
  FASTPARSE_HOST_DEVICE_INLINE T operator()(const T& a, const T& b) const {
    return a + b;
  }
};

// The higher score, and of equal scores the lower index.
struct ArgMax {
  template <class T>
  FASTPARSE_HOST_DEVICE_INLINE Best<T> operator()(const Best<T>& a, const Best<T>& b) const {
    return b.score > a.score || (b.head < a.head && b.score >= a.score) ? b : a;
  }
};

}  // namespace fastparse

// The threads that process one sentence: a block, or several blocks of a cooperative launch. It is
// a Group as defined in kernels/group.h. All threads make the same calls in the same order.
#pragma once

#include <cstdlib>

#include "core/batch.h"
#include "cuda/thread.h"
#include "kernels/group.h"

namespace fastparse::cuda {

// The global memory through which a group's blocks synchronize. It starts as zeros.
struct alignas(128) GroupState {
  unsigned barrier;
  int broadcast_value;
};

class ThreadGroup {
 public:
  const KernelParams& params;
  const Thread thread;
  int* const block_broadcast_value;  // In shared memory.
  int64_t* const histogram;

  GroupState* const state = nullptr;  // Only for several blocks.
  const int block_rank = 0, block_count = 1;

  char *scratch = nullptr, *scratch_end = nullptr;
  bool mirrors_matrices = false;  // See Matrix.
  // The lanes that share a row or a dot product. It depends on only the sentence, so the order of
  // summation is independent of the batch and of the block size.
  int lane_count = 1;

  FASTPARSE_HOST_DEVICE_INLINE int size() const { return block_count * thread.block_size(); }

  // Consecutive warps are in different blocks, so that few items still use many multiprocessors.
  FASTPARSE_HOST_DEVICE_INLINE int rank() const {
    return (thread.index - lane()) * block_count + block_rank * thread.warp_size() + lane();
  }
  FASTPARSE_HOST_DEVICE_INLINE int lane() const { return thread.index & (thread.warp_size() - 1); }

  // Only this block, for work that is too sequential to amortize barriers between blocks.
  FASTPARSE_HOST_DEVICE_INLINE ThreadGroup restrict_to_block() const {
    return {params, thread,  block_broadcast_value, histogram,        nullptr,   0,
            1,      scratch, scratch_end,           mirrors_matrices, lane_count};
  }

  FASTPARSE_HOST_DEVICE_INLINE void synchronize() const {
    thread.synchronize_block();
    if (block_count == 1) return;
    // The blocks' amounts add up to 2^31.
    if (thread.index == 0)
      Thread::arrive_and_wait(&state->barrier, block_rank ? 1 : (1u << 31) - (block_count - 1));
    thread.synchronize_block();
  }

  // Synchronizes, and returns whether any thread passed true.
  FASTPARSE_HOST_DEVICE_INLINE bool vote(bool predicate) const {
    const bool in_block = thread.vote_in_block(predicate);
    if (block_count == 1) return in_block;
    synchronize();
    if (rank() == 0) state->broadcast_value = 0;
    synchronize();
    if (in_block && thread.index == 0) Thread::add_atomically(&state->broadcast_value, 1);
    synchronize();
    return state->broadcast_value;
  }

  template <class Body>
  FASTPARSE_HOST_DEVICE_INLINE void for_each(int count, Body body) const {
    FASTPARSE_UNROLL(1)
    for (int i = rank(); i < count; i += size()) body(i);
    synchronize();
  }

  template <class Test>
  FASTPARSE_HOST_DEVICE_INLINE bool any_of(int count, Test test) const {
    bool result = false;
    FASTPARSE_UNROLL(1)
    for (int i = rank(); i < count; i += size()) result |= test(i);
    return vote(result);
  }

  template <class Body>
  FASTPARSE_HOST_DEVICE_INLINE int run_once(Body body) const {
    int* const broadcast_value = block_count == 1 ? block_broadcast_value : &state->broadcast_value;
    synchronize();
    if (rank() == 0) *broadcast_value = body();
    synchronize();
    return *broadcast_value;
  }

  // Calls body(row, column) for a rectangle, with adjacent threads on adjacent cells.
  template <class Body>
  FASTPARSE_HOST_DEVICE_INLINE void for_each_cell(int row_count, int column_count,
                                                  Body body) const {
    const int row_step = size() / column_count, column_step = size() % column_count;
    for (int row = rank() / column_count, column = rank() % column_count; row < row_count;) {
      body(row, column);
      row += row_step, column += column_step;
      if (column >= column_count) column -= column_count, ++row;
    }
    synchronize();
  }

  // Assigns each item to `lanes` adjacent lanes, a power of two that is capped at the warp size,
  // and calls body(item, lane, lanes) with whole warps, so that it may shuffle. `item` can
  // therefore exceed the count. Does not synchronize.
  template <class Body>
  FASTPARSE_HOST_DEVICE_INLINE void for_each_item(int item_count, int lanes, Body body) const {
    lanes = lanes < thread.warp_size() ? lanes : thread.warp_size();
    const int shift = floor_log2(lanes);
    FASTPARSE_UNROLL(1)
    for (int first = (rank() - lane()) >> shift; first < item_count; first += size() >> shift)
      body(first + (lane() >> shift), lane() & (lanes - 1), lanes);
  }

  // For each item, its lanes compute accumulate(item, first, step) over the terms first, first +
  // step, ... One lane then calls finish(item, combined value).
  template <class Accumulate, class Combine, class Finish>
  FASTPARSE_HOST_DEVICE_INLINE void reduce_items(int item_count, int lanes, Accumulate accumulate,
                                                 Combine combine, Finish finish) const {
    for_each_item(item_count, lanes, [&](int item, int first, int step) {
      decltype(accumulate(0, 0, 0)) value{};
      if (item < item_count) value = accumulate(item, first, step);
      value = thread.reduce_lanes(value, step, combine);
      thread.synchronize_warp();
      if (item < item_count && first == 0) finish(item, value);
    });
    synchronize();
  }

  // The functions below involve one warp and do not synchronize: each warp that calls one computes
  // the whole result. What they read may be written only after the next synchronization.

  // Combines term(0), ..., term(count - 1). `identity` is neutral, and `combine` commutes.
  template <class Value, class Term, class Combine>
  FASTPARSE_HOST_DEVICE_INLINE Value reduce_in_warp(int count, Value identity, Term term,
                                                    Combine combine) const {
    FASTPARSE_UNROLL(1)
    for (int i = lane(); i < count; i += thread.warp_size()) identity = combine(identity, term(i));
    return thread.reduce_lanes(identity, thread.warp_size(), combine);
  }

  // The highest score(i), and the lowest i that has it. No score is NaN.
  template <class T, class Score>
  FASTPARSE_HOST_DEVICE_INLINE Best<T> find_argmax(int count, Score score) const {
    Best<T> best{T(-kInfinity), lane()};
    for (int i = lane(); i < count; i += thread.warp_size())
      if (const T value = score(i); value > best.score) best = {value, i};
    if constexpr (std::is_same_v<T, float>) {
      // This involution maps floats to integers of the same order. Adding 0 turns -0 into +0.
      const auto to_ordered_bits = [](int bits) { return bits ^ ((bits >> 31) & INT32_MAX); };
      const int key = to_ordered_bits(std::bit_cast<int>(best.score + 0.0f));
      const int max_key = thread.reduce_max_in_warp(key);
      return {std::bit_cast<float>(to_ordered_bits(max_key)),
              -thread.reduce_max_in_warp(key == max_key ? -best.head : -count)};
    } else {
      return thread.reduce_lanes(best, thread.warp_size(), ArgMax{});
    }
  }

  // The lowest i in [begin, end) for which test(i) holds, or `end`.
  template <class Test>
  FASTPARSE_HOST_DEVICE_INLINE int find_first(int begin, int end, Test test) const {
    for (; begin < end; begin += thread.warp_size()) {
      const int i = begin + lane();
      const int first = -thread.reduce_max_in_warp(i < end && test(i) ? -i : -end);
      if (first < end) return first;
    }
    return end;
  }

  template <class T>
  FASTPARSE_HOST_DEVICE_INLINE T* allocate(size_t count) {
    T* result = reinterpret_cast<T*>(scratch);
    scratch += count_scratch_bytes<T>(count);
#ifndef __CUDA_ARCH__
    if (scratch > scratch_end) std::abort();  // A solver's get_scratch_bytes is wrong.
#endif
    return result;
  }

  FASTPARSE_HOST_DEVICE_INLINE void add_to_histogram(int arc_class, int64_t amount) const {
    if (amount) Thread::add_atomically(histogram + arc_class, amount);
  }
};

}  // namespace fastparse::cuda

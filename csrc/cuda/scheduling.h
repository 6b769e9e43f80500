// The kernels that distribute sentences to thread groups and run a solver on each. See tiers.h.
#pragma once

#include "cuda/launch.h"
#include "cuda/tiers.h"
#include "kernels/results.h"

namespace fastparse::cuda {

// Solves sentence `index` of the source, unless it does not fit, and updates its pending flag.
template <class Solver>
FASTPARSE_HOST_DEVICE_INLINE void process_sentence(const LaunchParameters& launch,
                                                   ThreadGroup& group, int index,
                                                   const Sentence& sentence, bool fits) {
  const bool is_empty = sentence.word_count == 0 && launch.params.task != Task::kPack;
  bool is_solved = is_empty;
  const bool can_solve = !is_empty && fits && sentence.word_count >= 0;
  if constexpr (SearchSolver<Solver>) {
    if (can_solve) is_solved = Solver::solve(group, sentence, launch.search);
    if (!is_solved && launch.is_last_tier) Solver::emit_failure(group, sentence, launch.search);
  } else {
    if (can_solve) is_solved = Solver::solve(group, sentence);
  }
  if (is_empty || (!is_solved && launch.is_last_tier))
    emit_constant(group, sentence, is_empty ? 0 : double(NAN));
  group.synchronize();
  if (group.rank() == 0) launch.pending[index] = !is_solved;
}

// A block per sentence of one size class, with all scratch in shared memory.
template <class Solver>
struct FastKernel {
  static constexpr int kMaxBlockSize = kMaxFastBlockSize, kMinBlocksPerProcessor = 2;
  static constexpr int kLaneCount = 4;

  LaunchParameters launch;

  FASTPARSE_HOST_DEVICE_INLINE void operator()(Thread thread, char* shared_memory) const {
    Thread::allow_next_kernel();
    int64_t* const counts = reinterpret_cast<int64_t*>(shared_memory + kBroadcastBytes);
    char* const scratch = reinterpret_cast<char*>(counts + launch.histogram_cell_count);
    ThreadGroup group{launch.params, thread, reinterpret_cast<int*>(shared_memory),
                      launch.histogram_cell_count ? counts : launch.params.histogram};
    group.lane_count = kLaneCount;
    if (launch.histogram_cell_count)
      group.for_each(launch.histogram_cell_count, [&](int i) { counts[i] = 0; });

    const int begin =
        launch.is_first_size_class ? 0 : launch.bin_ends[launch.max_shared_word_count + 1];
    const int end = launch.order ? launch.bin_ends[launch.min_word_count] : launch.source.count;
    for (unsigned position = begin + thread.block_index(); position < unsigned(end);
         position += thread.grid_size()) {
      const int index = launch.order ? launch.order[position] : position;
      const Sentence sentence = launch.source.at(index);
      const bool fits = sentence.word_count <= launch.max_shared_word_count;
      if (fits) prefetch_scores(group, sentence);
      group.scratch = scratch;
      group.scratch_end = scratch + Solver::get_scratch_bytes(launch.max_shared_word_count, false);
      process_sentence<Solver>(launch, group, index, sentence, fits);
    }

    for (int i = thread.index; i < launch.histogram_cell_count; i += thread.block_size())
      if (counts[i]) Thread::add_atomically(launch.params.histogram + i, counts[i]);
    // The size classes overlap. This makes each end after the one before it.
    if (thread.block_index() == 0) Thread::wait_for_previous_kernel();
  }

 private:
  // Overlaps the latency of all rows' first reads.
  FASTPARSE_HOST_DEVICE_INLINE static void prefetch_scores(const ThreadGroup& group,
                                                           const Sentence& sentence) {
    constexpr int kCellsPerRequest = 16;
    if (sentence.column_stride > 8) return;
    FASTPARSE_UNROLL(1)
    for (int d = 1 + group.rank(); d <= sentence.word_count; d += group.size()) FASTPARSE_UNROLL(1)
    for (int h = 0; h <= sentence.word_count; h += kCellsPerRequest)
      Thread::prefetch(sentence.scores + d * sentence.row_stride + h * sentence.column_stride);
  }
};

// Takes the pending sentences. Nearly always there are none, unless some are too long for the fast
// tier.
template <class Solver, int kBlockSize>
struct PendingKernel {
  static constexpr int kMaxBlockSize = kBlockSize, kMinBlocksPerProcessor = 1;

  LaunchParameters launch;

  FASTPARSE_HOST_DEVICE_INLINE void operator()(Thread thread, char* shared_memory) const {
    Thread::allow_next_kernel();
    Thread::wait_for_previous_kernel();
    int* const broadcast_value = reinterpret_cast<int*>(shared_memory);
    const ThreadGroup block{launch.params, thread, broadcast_value, launch.params.histogram};
    const bool is_cooperative = launch.states;
    int count = launch.source.count, slot_count = launch.slot_count;
    int slot = thread.block_index(), block_rank = 0, block_count = 1;

    // In a cooperative launch, the blocks are divided among however many sentences are pending.
    if (is_cooperative) {
      const ThreadGroup grid{launch.params, thread, broadcast_value,   nullptr,
                             launch.states, slot,   thread.grid_size()};
      grid.for_each(count, [&](int i) {
        if (launch.pending[i])
          launch.pending_indices[Thread::add_atomically(launch.pending_count, 1)] = i;
      });
      count = *launch.pending_count;
      if (count == 0) return;
      slot_count = std::min(slot_count, count);
      block_count = std::min(thread.grid_size() / slot_count, launch.source.max_word_count / 8 + 1);
      block_rank = slot / slot_count, slot %= slot_count;
      if (block_rank >= block_count) return;
    }

    // Both rounds share one call of the solver, which is large. The first is for the sentences that
    // fit in shared memory, and the second for the groups that have a slot.
    FASTPARSE_UNROLL(1)
    for (int round = is_cooperative; round < 1 + (slot < slot_count); ++round) {
      const int stride = round ? slot_count : thread.grid_size();
      const int candidate_count = slot < count ? (count - slot - 1) / stride + 1 : 0;
      const auto is_assigned = [&](int candidate) {
        const int i = slot + candidate * stride;
        return is_cooperative || ((!slot_count || (launch.source.get_word_count(i) >
                                                   launch.max_shared_word_count) == round) &&
                                  launch.pending[i]);
      };
      for (int next = 0;
           block.any_of(candidate_count - next, [&](int i) { return is_assigned(next + i); });
           ++next) {
        next = block.find_first(next, candidate_count, is_assigned);
        const int position = slot + next * stride;
        const int index = is_cooperative ? launch.pending_indices[position] : position;
        const Sentence sentence = launch.source.at(index);
        ThreadGroup group{launch.params,
                          thread,
                          broadcast_value,
                          launch.params.histogram,
                          is_cooperative ? launch.states + 1 + slot : nullptr,
                          block_rank,
                          block_count};
        group.mirrors_matrices = is_cooperative;
        group.lane_count = sentence.word_count <= 64    ? 4
                           : sentence.word_count <= 256 ? 8
                                                        : kWarpSize;
        group.scratch = round ? launch.scratch_slots + slot * launch.slot_bytes
                              : shared_memory + kBroadcastBytes;
        group.scratch_end = group.scratch + Solver::get_scratch_bytes(
                                                max_of(sentence.word_count, 0), is_cooperative);
        process_sentence<Solver>(launch, group, index, sentence, true);
      }
    }
  }
};

// Tries a second solver where the first fails.
template <class First, class Second>
struct Fallback {
  static constexpr size_t get_scratch_bytes(int word_count, bool is_mirrored) {
    return std::max(First::get_scratch_bytes(word_count, is_mirrored),
                    Second::get_scratch_bytes(word_count, is_mirrored));
  }

  FASTPARSE_HOST_DEVICE_INLINE static bool solve(ThreadGroup& group, const Sentence& sentence) {
    char* const scratch = group.scratch;
    if (First::solve(group, sentence)) return true;
    group.synchronize();
    group.scratch = scratch;
    return Second::solve(group, sentence);
  }
};

template <class Solver, class Kernel>
Tier make_tier() {
  return {Solver::get_scratch_bytes,
          [](Device& device, const LaunchShape& shape, const LaunchParameters& parameters) {
            launch_kernel(device, shape, Kernel{parameters});
          }};
}

template <class Solver>
Tier make_fast_tier() {
  return make_tier<Solver, FastKernel<Solver>>();
}

template <class Solver>
Tier make_general_tier() {
  return make_tier<Solver, PendingKernel<Solver, kGeneralBlockSize>>();
}

template <class Solver>
Tier make_exact_tier() {
  return make_tier<Solver, PendingKernel<Solver, kExactBlockSize>>();
}

// Scores go through the same types as on the CPU, so that trees are the same.
template <template <class> class Decoder>
Tiers make_decoder_tiers(const KernelParams& params, Workload workload) {
  const bool is_double = params.dtype == Dtype::kFloat64;
  return {workload,
          is_double ? make_fast_tier<Decoder<double>>() : make_fast_tier<Decoder<float>>(),
          is_double ? make_general_tier<Decoder<double>>() : make_general_tier<Decoder<float>>(),
          make_exact_tier<Fallback<Decoder<double>, Decoder<FloatExpansion>>>(), false};
}

}  // namespace fastparse::cuda

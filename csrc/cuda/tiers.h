// A pass has up to three tiers of kernels. Each solves the sentences that it can, and marks the
// rest as pending for the next.
//
// A Solver has get_scratch_bytes(word_count, is_mirrored) and solve(group, sentence), which returns
// false if the sentence is invalid or beyond the range of the solver's number type. In a group of
// several blocks, only the first block's result counts, unless the tier is the last.
//
// A SearchSolver's `solve` takes the launch's SearchParams as a third argument, and it has
// emit_failure(group, sentence, search) for the outputs in SearchParams.
#pragma once

#include "cuda/dispatch.h"
#include "cuda/thread_group.h"
#include "cuda/tuning.h"
#include "kernels/search.h"

namespace fastparse::cuda {

// Sentences are sorted by min(length, kLastLengthBin).
inline constexpr int kLastLengthBin = 255;

// Shared memory holds a broadcast value, then any histogram, then scratch.
inline constexpr int kBroadcastBytes = 16;

struct LaunchParameters {
  KernelParams params;
  SentenceSource source;
  uint8_t* pending;           // Per sentence: whether it is unsolved.
  bool is_last_tier;          // An unsolved sentence's results are then set to -1 and NaN.
  int histogram_cell_count;   // In shared memory. If 0, arcs are counted directly in
                              // KernelParams::histogram.
  int max_shared_word_count;  // Of a sentence whose scratch memory fits in shared memory.

  // The fast tier. With `order`, a launch takes the sentences from min_word_count to
  // max_shared_word_count, and if it is the first, the longer ones too.
  const int* order;     // Indices by decreasing length.
  const int* bin_ends;  // Per length: the number of sentences that are at least so long.
  int min_word_count;
  bool is_first_size_class;

  // The other tiers. A slot is the global scratch memory of one group.
  char* scratch_slots;
  size_t slot_bytes;
  int slot_count;
  // Only in a cooperative launch. The first state is the whole grid's, and one per slot follows.
  GroupState* states;
  int *pending_count, *pending_indices;

  SearchParams search;  // Only for a SearchSolver.
};

template <class Solver>
concept SearchSolver = requires { &Solver::emit_failure; };

struct Tier {
  size_t (*get_scratch_bytes)(int word_count, bool is_mirrored) = nullptr;
  void (*launch)(Device&, const LaunchShape&, const LaunchParameters&) = nullptr;

  explicit operator bool() const { return launch; }
};

struct Tiers {
  Workload workload;
  Tier fast;     // A block per sentence, in shared memory, with a native number type.
  Tier general;  // Any length: long sentences have global memory and several blocks.
  Tier exact;    // A slow number type of unlimited range.
  bool general_extends_range = true;  // Otherwise it is only for long sentences.
};

// Each is in a separate .cu file, so that they compile in parallel.
Tiers get_spanning_tree_tiers(const KernelParams& params);
Tiers get_eisner_tiers(const KernelParams& params);
Tiers get_inside_outside_tiers(const KernelParams& params);
Tiers get_matrix_tree_tiers(const KernelParams& params);
Tiers get_independent_tiers(const KernelParams& params);
Tiers get_second_derivative_tiers(const KernelParams& params);
Tiers get_tabulation_tiers(const KernelParams& params);
Tiers get_packing_tiers();

// Fills `order` and `bin_ends`, which has kLastLengthBin + 2 entries.
void sort_by_length(Device& device, const SentenceSource& source, int* order, int* bin_ends);

}  // namespace fastparse::cuda

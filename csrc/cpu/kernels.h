// The table of CPU kernels of one instruction set.
#pragma once

#include <vector>

#include "cpu/worker.h"

namespace fastparse {

struct LabelParams;
struct SearchParams;

struct Kernels {
  const char* name;  // Of the instruction set.
  void (*decode_trees)(Worker&);
  void (*sum_trees)(Worker&);
  void (*sum_trees_exactly)(Worker&);  // Starts in FloatExpansion. Requires a tree structure.
  void (*tabulate_groups)(Worker&);
  // See cpu/groups.h.
  void (*accumulate_group_moments)(Workspace&, const double* scores, int group_count,
                                   int64_t word_count, const double* offsets,
                                   double inverse_temperature, int64_t* sums);
  void (*search_trees)(Worker&, const SearchParams&);
  void (*compute_max_marginals)(Worker&);  // Writes KernelParams::marginals.
  void (*run_label_kernel)(Worker&, const LabelParams&);
};

// The summing kernel for KernelParams::order > 0. It is compiled only for the baseline instruction
// set.
void differentiate_marginals(Worker& worker);

// Returns the tables that this processor supports, from slowest to fastest.
std::vector<const Kernels*> list_supported_kernels();

}  // namespace fastparse

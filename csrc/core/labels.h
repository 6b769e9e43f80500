// The label kernel's parameters, beside KernelParams. Each cell of a sentence is then the first of
// its arc's label scores. The kernel reads only the arcs that exist, so padding costs nothing.
#pragma once

#include "core/batch.h"

namespace fastparse {

// Exactly one output is set. Outputs are laid out like those of KernelParams. The initial values
// are required on the CPU only: a GPU kernel writes every cell.
struct LabelParams {
  int64_t count;
  const ptrdiff_t* strides;  // Between labels, in bytes, per sentence.

  // These two are initially 0.
  void* max_arc_scores = nullptr;          // The best label's score, in the type of marginals.
  double* logsumexp_arc_scores = nullptr;  // The log of the labels' summed weight.

  const int64_t* heads = nullptr;
  int64_t* best_labels = nullptr;  // For each of `heads`, its first best label. Initially -1.

  const double* marginals = nullptr;
  void* label_marginals =
      nullptr;  // `marginals`, divided along a last axis of labels. Initially 0.

  // Between each arc's label distribution and that of `others`, which have the same dtype and
  // lengths, or else itself. Initially 0. It is +inf where only `others` forbid a label.
  double* cross_entropies = nullptr;
  const Sentence* others = nullptr;  // In the caller's order.
  const ptrdiff_t* other_strides = nullptr;
};

}  // namespace fastparse

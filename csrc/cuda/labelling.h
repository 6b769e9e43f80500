// The label kernel of core/labels.h on a device.
#pragma once

#include "core/labels.h"
#include "cuda/dispatch.h"

namespace fastparse::cuda {

// A padded batch whose cells are the first of their arcs' label scores.
struct LabelledSource {
  SentenceSource arcs;
  ptrdiff_t label_stride;
};

// Queues one kernel, which writes the whole output, padding included. Of `labels`, it reads neither
// the strides nor `others`. `other` is for cross-entropies: it has no table, and its lengths are
// ignored.
void run_label_kernel(Device& device, const KernelParams& params, const LabelParams& labels,
                      const LabelledSource& source, const LabelledSource& other);

}  // namespace fastparse::cuda

// Sampling, and decoding and sums with sibling scores, on a device. See kernels/search.h.
#pragma once

#include "cuda/tiers.h"

namespace fastparse::cuda {

// Each is in a separate .cu file, so that they compile in parallel. The caller fills the
// SearchParams's heads with -1, and both kinds of marginals with 0.
Tiers get_sibling_decoding_tiers();    // kKBest, with a count of 1.
Tiers get_projective_sum_tiers();      // kSum, and kSample with or without sibling scores.
Tiers get_sibling_derivative_tiers();  // kSum with a direction.
Tiers get_spanning_sample_tiers();     // kSample.

// Queues the computation of SearchParams::keys. `hashes` is scratch memory of the same size as
// `keys`.
void compute_keys(Device& device, const SentenceSource& source, Dtype dtype, uint64_t seed,
                  uint64_t* hashes, uint64_t* keys);

}  // namespace fastparse::cuda

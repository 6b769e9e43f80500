#include "cuda/chu_liu_edmonds.h"
#include "cuda/scheduling.h"

namespace fastparse::cuda {

Tiers get_spanning_tree_tiers(const KernelParams& params) {
  return make_decoder_tiers<SpanningTree>(params, Workload::kSpanningTree);
}

}  // namespace fastparse::cuda

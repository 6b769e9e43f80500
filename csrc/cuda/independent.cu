#include "cuda/sum_tiers.h"
#include "kernels/independent.h"

namespace fastparse::cuda {

Tiers get_independent_tiers(const KernelParams& params) {
  return make_sum_tiers<Independent, double, double>(params, Workload::kRowWise);
}

}  // namespace fastparse::cuda

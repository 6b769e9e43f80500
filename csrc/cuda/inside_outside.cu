#include "cuda/sum_tiers.h"
#include "kernels/inside_outside.h"

namespace fastparse::cuda {

Tiers get_inside_outside_tiers(const KernelParams& params) {
  return make_sum_tiers<InsideOutside, ExtendedFloat<float>, ExtendedFloat<double>>(
      params, Workload::kInsideOutside);
}

}  // namespace fastparse::cuda

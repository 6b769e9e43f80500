#include "cuda/groups.h"
#include "cuda/scheduling.h"

namespace fastparse::cuda {

Tiers get_tabulation_tiers(const KernelParams& params) {
  return {Workload::kRowWise,
          params.dtype == Dtype::kFloat64 ? make_fast_tier<Tabulation<double>>()
                                          : make_fast_tier<Tabulation<float>>(),
          make_general_tier<Tabulation<double>>(),
          {}};
}

}  // namespace fastparse::cuda

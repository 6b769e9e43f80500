#include "cuda/projective_sums.h"
#include "cuda/scheduling.h"
#include "cuda/search.h"

namespace fastparse::cuda {

Tiers get_projective_sum_tiers() {
  return {Workload::kSearch, make_fast_tier<ProjectiveSums<double>>(),
          make_general_tier<ProjectiveSums<ExtendedFloat<double>>>(),
          make_exact_tier<ProjectiveSums<ExtendedWeight>>()};
}

}  // namespace fastparse::cuda

#include "cuda/projective_sums.h"
#include "cuda/scheduling.h"
#include "cuda/search.h"

namespace fastparse::cuda {

Tiers get_sibling_derivative_tiers() {
  return {Workload::kSearch, make_fast_tier<ProjectiveSums<Dual<double>, true>>(),
          make_general_tier<ProjectiveSums<ExtendedFloat<Dual<double>>, true>>(),
          make_exact_tier<ProjectiveSums<Dual<ExtendedWeight>, true>>()};
}

}  // namespace fastparse::cuda

// Mixed second derivatives of marginals. They are rarely needed, and their number types are large,
// so the build optimizes this file less.
#include "cuda/sum_tiers.h"
#include "kernels/independent.h"
#include "kernels/inside_outside.h"
#include "kernels/matrix_tree.h"

namespace fastparse::cuda {

template <template <class, class> class Algorithm>
Tiers make_second_derivative_tiers(Workload workload) {
  return {workload,
          {},
          make_general_tier<DeviceSumSolver<ExtendedFloat<Dual<Dual<double>>>, Algorithm>>(),
          make_exact_tier<DeviceSumSolver<Dual<Dual<ExtendedWeight>>, Algorithm>>()};
}

Tiers get_second_derivative_tiers(const KernelParams& params) {
  switch (params.structure) {
    case Structure::kProjective:
      return make_second_derivative_tiers<InsideOutside>(Workload::kInsideOutside);
    case Structure::kIndependent:
      return make_second_derivative_tiers<Independent>(Workload::kRowWise);
    default:
      return make_second_derivative_tiers<MatrixTree>(Workload::kMatrixTree);
  }
}

}  // namespace fastparse::cuda

// The number types that the summing algorithms try in turn.
#pragma once

#include "cuda/scheduling.h"
#include "kernels/sum_solver.h"

namespace fastparse::cuda {

template <class W, template <class, class> class Algorithm>
using DeviceSumSolver = SumSolver<W, Algorithm, ThreadGroup>;

// General32 is the general tier's type for scores of up to 32 bits, and General64 for float64.
template <template <class, class> class Algorithm, class General32, class General64>
Tiers make_sum_tiers(const KernelParams& params, Workload workload) {
  if (params.derivative_order == 1)
    return {workload, make_fast_tier<DeviceSumSolver<Dual<double>, Algorithm>>(),
            make_general_tier<DeviceSumSolver<ExtendedFloat<Dual<double>>, Algorithm>>(),
            make_exact_tier<DeviceSumSolver<Dual<ExtendedWeight>, Algorithm>>()};
  const Tier exact = make_exact_tier<DeviceSumSolver<ExtendedWeight, Algorithm>>();
  if (params.dtype == Dtype::kFloat64)
    return {workload, make_fast_tier<DeviceSumSolver<double, Algorithm>>(),
            make_general_tier<DeviceSumSolver<General64, Algorithm>>(), exact};
  return {workload, make_fast_tier<DeviceSumSolver<float, Algorithm>>(),
          make_general_tier<DeviceSumSolver<General32, Algorithm>>(), exact};
}

}  // namespace fastparse::cuda

#include "cuda/sum_tiers.h"
#include "kernels/matrix_tree.h"

namespace fastparse::cuda {

Tiers get_matrix_tree_tiers(const KernelParams& params) {
  return make_sum_tiers<MatrixTree, double, double>(params, Workload::kMatrixTree);
}

}  // namespace fastparse::cuda

#include "cuda/eisner.h"
#include "cuda/scheduling.h"

namespace fastparse::cuda {

Tiers get_eisner_tiers(const KernelParams& params) {
  return make_decoder_tiers<Eisner>(params, Workload::kEisner);
}

}  // namespace fastparse::cuda

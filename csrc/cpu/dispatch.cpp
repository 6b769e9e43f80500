// Detects the instruction sets that the processor supports.
#include "cpu/kernels.h"

namespace fastparse {

namespace baseline {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

std::vector<const Kernels*> list_supported_kernels() {
  std::vector<const Kernels*> supported{&baseline::kernels};
#ifdef FASTPARSE_HAS_AVX
  __builtin_cpu_init();
  // Every processor with AVX2 and BMI2 has F16C, which older compilers cannot query.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return supported;
  supported.push_back(&avx2::kernels);
#endif
#ifdef FASTPARSE_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
    supported.push_back(&avx512::kernels);
#endif
  return supported;
}

}  // namespace fastparse

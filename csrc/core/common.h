// Macros and small functions for code that is compiled for both the CPU and the GPU.
#pragma once

#include <limits>

#ifdef __CUDACC__
#define FASTPARSE_HOST_DEVICE __host__ __device__
#else
#define FASTPARSE_HOST_DEVICE
#endif

#define FASTPARSE_INLINE inline __attribute__((always_inline))

// For slow arithmetic, which inlining would replicate throughout a GPU kernel.
#ifdef __CUDA_ARCH__
#define FASTPARSE_DEVICE_NOINLINE __noinline__
#else
#define FASTPARSE_DEVICE_NOINLINE
#endif

// Unrolls the next loop on a GPU. `factor` is a constant expression.
#ifdef __CUDA_ARCH__
#define FASTPARSE_PRAGMA(text) _Pragma(#text)
#define FASTPARSE_UNROLL(factor) FASTPARSE_PRAGMA(unroll(factor))
#else
#define FASTPARSE_UNROLL(factor)
#endif

// Inlining lets nvcc see which pointers are to shared memory and which loop bounds are constant.
#ifdef __CUDA_ARCH__
#define FASTPARSE_HOST_DEVICE_INLINE __host__ __device__ __forceinline__
#else
#define FASTPARSE_HOST_DEVICE_INLINE FASTPARSE_HOST_DEVICE inline
#endif

namespace fastparse {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE T max_of(T a, T b) {
  return a > b ? a : b;
}

constexpr int round_up(int count, int unit) { return (count + unit - 1) / unit * unit; }

}  // namespace fastparse

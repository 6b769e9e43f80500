// Floating-point routines on SIMD vectors: conversion from the input types, the exponential
// function (Cody and Waite's range reduction, 1980, and a Taylor polynomial), and flush-to-zero.
#pragma once

#include <array>

#include "cpu/simd.h"

namespace fastparse::FASTPARSE_ISA {

// Loads kLaneCount<T> values of type Stored, and converts them to T.
template <class T, class Stored>
FASTPARSE_INLINE Vec<T> load_converted(const void* source) {
  constexpr int N = kLaneCount<T>;
  if constexpr (kIsBuiltinFloat<Stored>) {
    return __builtin_convertvector(load_as<typename Vector<Stored, N>::type>(source), Vec<T>);
  } else {
    constexpr bool kIsFloat16 = std::is_same_v<Stored, Float16>;
#if defined(__AVX512F__)
    if constexpr (kIsFloat16 && sizeof(T) == 4)
      return _mm512_maskz_cvtph_ps(-1, load_as<__m256i>(source));
#elif defined(__AVX2__)
    if constexpr (kIsFloat16 && sizeof(T) == 4) return _mm256_cvtph_ps(load_as<__m128i>(source));
#endif
    using Bits = typename Vector<uint32_t, N>::type;
    using Floats = typename Vector<float, N>::type;
    Bits bits = __builtin_convertvector(load_as<typename Vector<uint16_t, N>::type>(source), Bits);
    if constexpr (kIsFloat16) {
      const Bits shifted = (bits & 0x7fff) << 13;
      const Bits finite = Bits(Floats(shifted) * 0x1p112f);
      bits = (shifted >= 0x7c00 << 13 ? shifted | 0x7f800000 : finite) | (bits & 0x8000) << 16;
    } else {
      bits <<= 16;
    }
    return __builtin_convertvector(Floats(bits), Vec<T>);
  }
}

template <class Stored>
FASTPARSE_INLINE double convert_to_double(Stored value) {
#if defined(__F16C__)
  if constexpr (std::is_same_v<Stored, Float16>) return _cvtsh_ss(value.bits);
#endif
  return double(value);
}

// e^x in each lane, to about 1 ulp of Result. It is exactly 0 where it would be subnormal in T.
template <class T, class Result = T>
FASTPARSE_INLINE auto vector_exp(Vec<T> x) {
  if constexpr (!kIsBuiltinFloat<T>)
    return fastparse::compute_exp(x);
  else {
    constexpr bool kIsFloat = sizeof(T) == 4;
    constexpr int kDegree = sizeof(Result) == 4 ? 7 : 13, kFractionBits = kIsFloat ? 23 : 52;
    constexpr T kMinArgument = kIsFloat ? -87 : -708;
    // Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    constexpr T kRoundingOffset = kIsFloat ? 0x1.8p23 + 127 : 0x1.8p52 + 1023;
    // ln 2 in two parts. The first has so few significant bits that its multiples are exact.
    constexpr T kLn2High = 0.693359375, kLn2Low = -2.121944400546905827679e-4;
    static constexpr auto kCoefficients = [] {
      std::array<T, kDegree + 1> coefficients{1};
      double factorial = 1;
      for (int i = 1; i <= kDegree; ++i) coefficients[i] = T(1 / (factorial *= i));
      return coefficients;
    }();

    const Vec<T> biased_exponent = x * T(1.4426950408889634) + kRoundingOffset;
    const Vec<T> exponent = biased_exponent - kRoundingOffset;
    const Vec<T> remainder = x - exponent * kLn2High - exponent * kLn2Low;
    const Vec<T> square = remainder * remainder;
    Vec<T> series = remainder * kCoefficients[kDegree] + kCoefficients[kDegree - 1];
#pragma GCC unroll 8
    for (int i = kDegree - 2; i > 1; i -= 2)
      series = series * square + (remainder * kCoefficients[i] + kCoefficients[i - 1]);
    series = series * square + remainder + T(1);
    using Bits = typename Vector<std::make_unsigned_t<Int<T>>, kLaneCount<T>>::type;
    return x < kMinArgument ? Vec<T>{} : series * Vec<T>(Bits(biased_exponent) << kFractionBits);
  }
}

// Flushes subnormal results to 0 during its lifetime. They cost 100 cycles on some processors.
class FlushToZero {
 public:
  FlushToZero() : saved_state_(read_control_register()) {
    write_control_register(saved_state_ | kFlag);
  }
  ~FlushToZero() { write_control_register(saved_state_); }

 private:
#if defined(__SSE2__)
  static constexpr uint64_t kFlag = 1 << 15;
  static uint64_t read_control_register() { return _mm_getcsr(); }
  static void write_control_register(uint64_t state) { _mm_setcsr(unsigned(state)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlag = 1 << 24;
  static uint64_t read_control_register() {
    uint64_t state;
    asm volatile("mrs %0, fpcr" : "=r"(state));
    return state;
  }
  static void write_control_register(uint64_t state) {
    asm volatile("msr fpcr, %0" : : "r"(state));
  }
#else
#error "fastparse requires x86-64 or 64-bit Arm"
#endif
  uint64_t saved_state_;
};

}  // namespace fastparse::FASTPARSE_ISA

// Slow number types of unlimited range, for sentences that exceed the range or precision of double:
// those whose trees must all use an arc masked with, say, -1e32, or whose weights span thousands of
// nats.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "core/common.h"

namespace fastparse {

// A score as the sum of five doubles, of which the middle three are multiples of 2^20, 2^60 and
// 2^100. Those have unused low bits, so their sums over a tree are exact, and -1e32 + 3.5 retains
// its 3.5. The last component holds values beyond float32's range.
struct FloatExpansion {
  static constexpr int kComponentCount = 5;
  static constexpr double kHuge = 0x1p140;

  double components[kComponentCount];

  FloatExpansion() = default;

  FASTPARSE_HOST_DEVICE FASTPARSE_DEVICE_NOINLINE FloatExpansion(double value) : components{} {
    if (std::isinf(value) || std::abs(value) >= kHuge) {
      // Beyond float32's range only masks occur. Equal ones must cancel and never overflow.
      int exponent = 0;
      const float leading = float(std::frexp(value, &exponent));
      components[4] = std::ldexp(double(leading), std::min(exponent, 1000));
      return;
    }
    constexpr double kUnits[] = {1, 0x1p20, 0x1p60, 0x1p100};
    for (int i = 3; i > 0 && std::abs(value) >= kUnits[1]; --i) {
      components[i] = std::trunc(value / kUnits[i]) * kUnits[i];
      value -= components[i];
    }
    components[0] = value;
  }

  FASTPARSE_HOST_DEVICE explicit operator double() const {
    return components[4] + components[3] + components[2] + components[1] + components[0];
  }

  friend FASTPARSE_HOST_DEVICE FloatExpansion operator+(FloatExpansion a, const FloatExpansion& b) {
    for (int i = 0; i < kComponentCount; ++i) a.components[i] += b.components[i];
    return a;
  }
  friend FASTPARSE_HOST_DEVICE FloatExpansion operator-(FloatExpansion a, const FloatExpansion& b) {
    for (int i = 0; i < kComponentCount; ++i) a.components[i] -= b.components[i];
    return a;
  }
  friend FASTPARSE_HOST_DEVICE bool operator>(const FloatExpansion& a, const FloatExpansion& b) {
    return double(a - b) > 0;
  }
  friend FASTPARSE_HOST_DEVICE bool operator>=(const FloatExpansion& a, const FloatExpansion& b) {
    return !(b > a);
  }
};

// FloatExpansion's last component is exact only if all the huge scores of a sentence have one
// magnitude.
struct HugeScoreTracker {
  static constexpr char kErrorMessage[] =
      "it has scores of different sizes beyond 1e42; give all masks one value, or -inf";

  double magnitude = 0;
  bool has_mixed_magnitudes = false;

  FASTPARSE_HOST_DEVICE void add(double score) {
    if (std::abs(score) < FloatExpansion::kHuge || std::isinf(score)) return;
    has_mixed_magnitudes |= magnitude > 0 && magnitude != std::abs(score);
    magnitude = std::abs(score);
  }
};

// A weight, mantissa * e^exponent. The exponent is an integer, so aligning two is a table look-up.
struct ExtendedWeight {
  double mantissa;
  FloatExpansion exponent;

  ExtendedWeight() = default;
  FASTPARSE_HOST_DEVICE ExtendedWeight(double value) : ExtendedWeight(value, FloatExpansion{}) {}

  // Keeps the mantissa near enough to 1 that a product cannot overflow.
  FASTPARSE_HOST_DEVICE ExtendedWeight(double value, const FloatExpansion& power)
      : mantissa(value), exponent(power) {
    const double magnitude = std::abs(value);
    if (magnitude > 0x1p100 || (magnitude < 0x1p-100 && magnitude > 0)) [[unlikely]] {
      const double shift = std::clamp(std::round(std::log(magnitude)), -700.0, 700.0);
      mantissa *= std::exp(-shift);
      exponent.components[0] += shift;
    }
  }

  FASTPARSE_HOST_DEVICE explicit operator double() const {
    return mantissa == 0 ? 0 : mantissa * std::exp(double(exponent));
  }

  friend FASTPARSE_HOST_DEVICE FASTPARSE_DEVICE_NOINLINE ExtendedWeight
  operator*(ExtendedWeight a, ExtendedWeight b) {
    return {a.mantissa * b.mantissa, a.exponent + b.exponent};
  }
  friend FASTPARSE_HOST_DEVICE FASTPARSE_DEVICE_NOINLINE ExtendedWeight
  operator/(ExtendedWeight a, ExtendedWeight b) {
    return {a.mantissa / b.mantissa, a.exponent - b.exponent};
  }
  friend FASTPARSE_HOST_DEVICE FASTPARSE_DEVICE_NOINLINE ExtendedWeight
  operator+(ExtendedWeight a, ExtendedWeight b) {
    if (a.mantissa == 0) return b;
    if (b.mantissa == 0) return a;
    const double exponent_gap = double(a.exponent - b.exponent);
    if (exponent_gap >= 0)
      return {a.mantissa + b.mantissa * compute_negative_exp(exponent_gap), a.exponent};
    return {b.mantissa + a.mantissa * compute_negative_exp(-exponent_gap), b.exponent};
  }
  friend FASTPARSE_HOST_DEVICE FASTPARSE_DEVICE_NOINLINE ExtendedWeight
  operator-(ExtendedWeight a, ExtendedWeight b) {
    return a + ExtendedWeight{-b.mantissa, b.exponent};
  }

 private:
  static constexpr int kMaxExponentGap = 200;  // Beyond it, the smaller term is negligible.

  FASTPARSE_HOST_DEVICE static double compute_negative_exp(double gap) {
#ifdef __CUDA_ARCH__
    return gap < kMaxExponentGap ? std::exp(-gap) : 0;
#else
    static const auto table = [] {
      std::array<double, kMaxExponentGap + 1> powers{};
      for (int i = 0; i < kMaxExponentGap; ++i) powers[i] = std::exp(-i);
      return powers;
    }();
    return table[gap < kMaxExponentGap ? int(gap) : kMaxExponentGap];
#endif
  }
};

FASTPARSE_HOST_DEVICE FASTPARSE_DEVICE_NOINLINE inline ExtendedWeight compute_exp(
    FloatExpansion score) {
  if (double(score) == -kInfinity) return 0.0;
  const double fraction = score.components[0] - std::round(score.components[0]);
  score.components[0] -= fraction;
  return {std::exp(fraction), score};
}

FASTPARSE_HOST_DEVICE FASTPARSE_DEVICE_NOINLINE inline FloatExpansion compute_log(
    ExtendedWeight weight) {
  return weight.exponent + std::log(weight.mantissa);
}

}  // namespace fastparse

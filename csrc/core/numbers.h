// Number types for the weights of the summing kernels: ExtendedFloat<float>, ExtendedFloat<double>
// and, as the last fallback, ExtendedWeight. With Dual numbers, the same kernels also compute
// derivatives of their results.
#pragma once

#include <bit>

#include "core/precision.h"

namespace fastparse {

// A number and its derivative in one direction. Nested, it gives mixed second derivatives.
template <class X>
struct Dual {
  X value, tangent;

  Dual() = default;
  FASTPARSE_HOST_DEVICE Dual(double constant) : value(constant), tangent(0.0) {}
  FASTPARSE_HOST_DEVICE Dual(const X& value, const X& tangent) : value(value), tangent(tangent) {}

  friend FASTPARSE_HOST_DEVICE Dual operator+(const Dual& a, const Dual& b) {
    return {a.value + b.value, a.tangent + b.tangent};
  }
  friend FASTPARSE_HOST_DEVICE Dual operator-(const Dual& a, const Dual& b) {
    return {a.value - b.value, a.tangent - b.tangent};
  }
  friend FASTPARSE_HOST_DEVICE Dual operator*(const Dual& a, const Dual& b) {
    return {a.value * b.value, a.value * b.tangent + a.tangent * b.value};
  }
  friend FASTPARSE_HOST_DEVICE Dual operator*(const Dual& a, double factor) {
    return {a.value * factor, a.tangent * factor};
  }
  friend FASTPARSE_HOST_DEVICE Dual operator/(const Dual& a, const Dual& b) {
    const X quotient = a.value / b.value;
    return {quotient, (a.tangent - quotient * b.tangent) / b.value};
  }
};

// Uniform access to a scalar, or to nested Dual numbers over it.
template <class X>
struct DualTraits {
  using Scalar = X;

  FASTPARSE_HOST_DEVICE static X get_value(const X& x) { return x; }
  FASTPARSE_HOST_DEVICE static X get_derivative(const X& x) { return x; }
  FASTPARSE_HOST_DEVICE static X get_magnitude(X x) { return x < 0 ? -x : x; }
  FASTPARSE_HOST_DEVICE static X compute_exp(const X& weight, const double*) { return weight; }
};

template <class X>
struct DualTraits<Dual<X>> {
  using Inner = DualTraits<X>;
  using Scalar = typename Inner::Scalar;

  FASTPARSE_HOST_DEVICE static Scalar get_value(const Dual<X>& x) {
    return Inner::get_value(x.value);
  }
  // The mixed derivative along all directions.
  FASTPARSE_HOST_DEVICE static Scalar get_derivative(const Dual<X>& x) {
    return Inner::get_derivative(x.tangent);
  }
  FASTPARSE_HOST_DEVICE static Scalar get_magnitude(const Dual<X>& x) {
    return max_of(Inner::get_magnitude(x.tangent), Inner::get_magnitude(x.value));
  }
  // e^score, from its value `weight` and the score's tangent in each direction.
  FASTPARSE_HOST_DEVICE static Dual<X> compute_exp(const Scalar& weight, const double* tangents) {
    const X value = Inner::compute_exp(weight, tangents + 1);
    return {value, value * tangents[0]};
  }
};

// mantissa * 2^exponent. It costs a few integer operations more than a float, never overflows, and
// unlike a logarithm has full precision at any magnitude. Results are normalized only when they are
// stored.
template <class M>
struct alignas(8) ExtendedFloat {
  using Scalar = typename DualTraits<M>::Scalar;
  // The exponent of zero. Several of these can be added without overflow.
  static constexpr int kZeroExponent = -(1 << 28);

  M mantissa;
  int exponent;

  ExtendedFloat() = default;
  FASTPARSE_HOST_DEVICE ExtendedFloat(double value)
      : mantissa(Scalar(value)), exponent(value == 0 ? kZeroExponent : 0) {}
  FASTPARSE_HOST_DEVICE ExtendedFloat(const M& mantissa, int exponent)
      : mantissa(mantissa), exponent(exponent) {}

  friend FASTPARSE_HOST_DEVICE ExtendedFloat operator*(const ExtendedFloat& a,
                                                       const ExtendedFloat& b) {
    return {a.mantissa * b.mantissa, a.exponent + b.exponent};
  }
  friend FASTPARSE_HOST_DEVICE ExtendedFloat operator/(const ExtendedFloat& a,
                                                       const ExtendedFloat& b) {
    return {a.mantissa / b.mantissa, a.exponent - b.exponent};
  }
  friend FASTPARSE_HOST_DEVICE ExtendedFloat operator+(const ExtendedFloat& a,
                                                       const ExtendedFloat& b) {
    const int max_exponent = max_of(a.exponent, b.exponent);
    return {a.mantissa * compute_power_of_two(a.exponent - max_exponent) +
                b.mantissa * compute_power_of_two(b.exponent - max_exponent),
            max_exponent};
  }
  friend FASTPARSE_HOST_DEVICE ExtendedFloat operator-(const ExtendedFloat& a,
                                                       const ExtendedFloat& b) {
    return a + ExtendedFloat{b.mantissa * Scalar(-1), b.exponent};
  }

  // The same number, with a mantissa near 1.
  FASTPARSE_HOST_DEVICE ExtendedFloat normalize() const {
    const int biased =
        int(std::bit_cast<Int<Scalar>>(DualTraits<M>::get_magnitude(mantissa)) >> kFractionBits) &
        (2 * kBias + 1);
    if (biased == 0 || exponent < kZeroExponent / 2) return 0.0;
    return {mantissa * compute_power_of_two(kBias - biased), exponent + biased - kBias};
  }

 private:
  static constexpr int kFractionBits = std::numeric_limits<Scalar>::digits - 1;
  static constexpr int kBias = std::numeric_limits<Scalar>::max_exponent - 1;

  // 2^k, or 0 if that is too small.
  FASTPARSE_HOST_DEVICE static Scalar compute_power_of_two(int k) {
    return std::bit_cast<Scalar>(Int<Scalar>(max_of(k + kBias, 0)) << kFractionBits);
  }
};

// Conversions between scores, weights of type W and results. This is for ExtendedWeight and its
// Duals.
template <class W>
struct WeightTraits {
  using Score = FloatExpansion;
  static constexpr double kMinLogPartition = -kInfinity;

  FASTPARSE_HOST_DEVICE static W from_score(const FloatExpansion& score, const double* tangents) {
    return double(score) == -kInfinity ? W(0.0)
                                       : DualTraits<W>::compute_exp(compute_exp(score), tangents);
  }
  FASTPARSE_HOST_DEVICE static bool is_zero(const W& w) {
    return DualTraits<W>::get_value(w).mantissa == 0;
  }
  FASTPARSE_HOST_DEVICE static FloatExpansion to_log(const W& w) {
    return compute_log(DualTraits<W>::get_value(w));
  }
  FASTPARSE_HOST_DEVICE static double to_result(const W& w) {
    return double(DualTraits<W>::get_derivative(w));
  }
};

template <class M>
struct WeightTraits<ExtendedFloat<M>> {
  using Score = double;
  using Scalar = typename DualTraits<M>::Scalar;

  // Arcs below kMinScore are dropped. No arc is above 0 and there are under e^35000 trees, so if
  // log Z is above half of kMinScore, the dropped trees have negligible weight.
  static constexpr double kMinScore = -1e5, kMinLogPartition = kMinScore / 2;
  static constexpr double kLn2 = 0.6931471805599453;

  FASTPARSE_HOST_DEVICE static ExtendedFloat<M> from_score(double score, const double* tangents) {
    if (!(score > kMinScore)) return 0.0;
    const double exponent = std::floor(score * (1 / kLn2));
    const Scalar mantissa = std::exp(Scalar(score - exponent * kLn2));
    return {DualTraits<M>::compute_exp(mantissa, tangents), int(exponent)};
  }
  FASTPARSE_HOST_DEVICE static bool is_zero(const ExtendedFloat<M>& w) {
    return DualTraits<M>::get_value(w.mantissa) == 0;
  }
  FASTPARSE_HOST_DEVICE static double to_log(const ExtendedFloat<M>& w) {
    return std::log(double(DualTraits<M>::get_value(w.mantissa))) + w.exponent * kLn2;
  }
  FASTPARSE_HOST_DEVICE static Scalar to_result(const ExtendedFloat<M>& w) {
    return std::ldexp(DualTraits<M>::get_derivative(w.mantissa), w.exponent);
  }
};

template <class W>
FASTPARSE_HOST_DEVICE W normalize(const W& weight) {
  return weight;
}

template <class M>
FASTPARSE_HOST_DEVICE ExtendedFloat<M> normalize(const ExtendedFloat<M>& weight) {
  return weight.normalize();
}

}  // namespace fastparse

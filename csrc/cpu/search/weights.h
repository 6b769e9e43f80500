// Converts factors to weights e^score, in time linear in their number. The precision fallback is
// double, then ExtendedFloat, then ExtendedWeight.
#pragma once

#include "core/numbers.h"
#include "cpu/search/factors.h"
#include "kernels/random.h"

namespace fastparse::FASTPARSE_ISA {

template <class W>
struct FactorWeightTraits : WeightTraits<W> {
  using Base = WeightTraits<W>;

  // If W is a dual number, `tangents` has one entry per factor.
  static W* compute_weights(Worker& worker, const Factors<typename Base::Score>& factors,
                            const double* tangents = nullptr) {
    W* weights = worker.allocate<W>(factors.layout.factor_count);
    for (int i = 0; i < factors.layout.factor_count; ++i) {
      if (i % 65536 == 65535) worker.check_interrupt();
      const double tangent[] = {tangents ? tangents[i] : 0, 0};
      weights[i] = Base::from_score(factors.scores[i], tangent);
    }
    return weights;
  }

  // Whether the weights that underflowed are negligible.
  static bool is_partition_accurate(double log_partition, double) {
    return log_partition > Base::kMinLogPartition;
  }
};

template <>
struct FactorWeightTraits<double> {
  using Score = double;

  // The weights overwrite `factors.scores`.
  static double* compute_weights(Worker&, const Factors<double>& factors, const double* = nullptr) {
    double* values = factors.scores;
    for (int i = 0, count = factors.layout.factor_count; i < count; i += kLaneCount<double>)
      store(values + i, vector_exp<double>(load(values + i)));
    return values;
  }

  static bool is_partition_accurate(double log_partition, double log_bound) {
    return is_underflow_negligible(log_partition, log_bound);
  }

  static bool is_zero(double weight) { return weight == 0; }
  static double to_log(double weight) { return std::log(weight); }
  static double to_result(double weight) { return weight; }
};

}  // namespace fastparse::FASTPARSE_ISA

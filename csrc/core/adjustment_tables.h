// Holds the tables that the Adjustments of KernelParams point to, in both precisions.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/batch.h"

namespace fastparse {

class AdjustmentTables {
 public:
  // An arc between words loses `distance_penalty` times the log of their distance.
  AdjustmentTables(std::span<const double> offsets, double scale, double distance_penalty,
                   int max_word_count)
      : scale_(scale),
        max_distance_(max_word_count + kTablePadding),
        origin_(offsets.size() + kTablePadding + max_distance_) {
    table64_.resize(origin_ + max_distance_ + 1);
    std::ranges::copy(offsets, table64_.begin());
    for (int distance = 1; distance_penalty != 0 && distance < max_word_count; ++distance)
      table64_[origin_ + distance] = table64_[origin_ - distance] =
          -distance_penalty * std::log(distance);
    table32_.assign(table64_.begin(), table64_.end());
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!(float(scale) > 0 && is_finite(float(scale)) && std::ranges::all_of(table32_, is_finite)))
      throw std::invalid_argument(
          "offsets must be finite in float32, and scale positive, got scale " +
          std::to_string(scale));
  }

  // upload(table) returns the table's address on the device that runs the kernels.
  template <class Upload>
  void apply_to(KernelParams& params, Upload upload) const {
    const float* table32 = upload(std::span(table32_));
    const double* table64 = upload(std::span(table64_));
    params.adjustment32 = {float(scale_), table32, table32 + origin_};
    params.adjustment64 = {scale_, table64, table64 + origin_};
  }

 private:
  double scale_;
  size_t max_distance_,
      origin_;  // The table by distance follows the offsets, with distance 0 at `origin_`.
  std::vector<double> table64_;
  std::vector<float> table32_;
};

}  // namespace fastparse

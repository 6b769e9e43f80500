// Selects the CPU kernel of a call, and its number of threads. Costs are in nanoseconds.
#pragma once

#include <algorithm>
#include <atomic>

#include "core/layout.h"
#include "cpu/kernels.h"

namespace fastparse {

inline std::atomic<const Kernels*> selected_kernels;
inline std::atomic<int> max_thread_count = 1;

inline constexpr double kMinCostPerThread = 20e3;  // Also the minimum for releasing the GIL.
inline constexpr int64_t kMaxLabelCount = 1 << 20;

inline int select_thread_count(const Layout& layout, double cost) {
  return int(std::min(
      {cost / kMinCostPerThread, double(max_thread_count), double(layout.get_sentence_count())}));
}

inline auto select_tree_kernel(const Kernels& kernels, const KernelParams& params) {
  return params.task == Task::kDecode     ? kernels.decode_trees
         : params.task == Task::kTabulate ? kernels.tabulate_groups
         : params.derivative_order        ? differentiate_marginals
                                          : kernels.sum_trees;
}

inline double estimate_tree_cost(const Layout& layout, const KernelParams& params) {
  const bool is_cubic =
      params.structure == Structure::kProjective ||
      (params.structure == Structure::kNonProjective && params.task == Task::kSum);
  const double output_cost = params.marginals ? 0.1 * layout.cell_count : 0;  // Padding included.
  return layout.estimate_cost(is_cubic) * (params.derivative_order ? 10 : 1) + output_cost;
}

inline double estimate_label_cost(const Layout& layout, int64_t label_count) {
  return layout.estimate_cost(false) * double(label_count) / 4;
}

}  // namespace fastparse

// The bindings that decode trees, sum over them, and count their arcs.
#pragma once

#include "bindings/call.h"
#include "bindings/keywords.h"

namespace fastparse {

inline py::object decode_trees(const Batch& batch, TreeOptions options, bool check) {
  Call call(batch, Task::kDecode, options.require_tree());
  const py::object heads = call.allocate_output(call.params.heads, py::dtype::of<int64_t>(), 1);
  call.run_kernel(check);
  return batch.format_result(heads, 1);
}

// Creates no Python object for the batch, which saves time on a single sentence.
inline py::object decode_array(const py::object& scores, TreeOptions options, bool check) {
  return decode_trees(Batch::from_scores(scores, {}, py::none()), options, check);
}

inline py::tuple decode_and_count_arcs(const Batch& batch, TreeOptions options,
                                       const OptionalAdjustment& adjustment,
                                       const py::object& reference_heads) {
  Call call(batch, Task::kDecode, options.require_tree(), adjustment);
  const auto histogram = call.allocate_histogram();
  const py::object heads = call.allocate_output(call.params.heads, py::dtype::of<int64_t>(), 1);
  const py::object gains = call.allocate_output(call.params.gains, py::dtype::of<double>(), 0);
  if (!reference_heads.is_none())
    call.params.reference = call.context.read_operand<int64_t>(
        reference_heads, batch.layout.position_count, "reference_heads");
  call.run_kernel();
  return py::make_tuple(heads, histogram, gains);
}

inline py::tuple sum_trees(const Batch& batch, TreeOptions options, bool with_log_partitions,
                           bool with_marginals, const OptionalAdjustment& adjustment,
                           const py::tuple& directions, bool check) {
  require(!(adjustment && with_log_partitions),
          "with_log_partitions must be False if adjustment is not None, got True");
  require(directions.size() <= kMaxDerivativeOrder, "directions must have at most ",
          kMaxDerivativeOrder, " arrays, got ", directions.size());
  const py::dtype dtype = batch.get_result_dtype();
  Call call(batch, Task::kSum, options, adjustment);
  KernelParams& params = call.params;
  for (py::handle direction : directions)
    params.directions[params.derivative_order++] = call.context.read_operand<double>(
        py::reinterpret_borrow<py::object>(direction), batch.layout.cell_count, "each direction");
  py::object log_partitions = py::none(), marginals = py::none();
  if (with_log_partitions) log_partitions = call.allocate_output(params.log_partitions, dtype, 0);
  if (with_marginals)
    marginals = batch.format_result(call.allocate_output(params.marginals, dtype, 2), 2);
  call.run_kernel(check);
  return py::make_tuple(log_partitions, marginals);
}

inline Array<int64_t> compute_expected_counts(const Batch& batch, TreeOptions options,
                                              const OptionalAdjustment& adjustment) {
  Call call(batch, Task::kSum, options, adjustment);
  const auto histogram = call.allocate_histogram();
  call.run_kernel();
  return histogram;
}

inline void bind_trees(py::module_& module) {
  KeywordFunction::define(module, "decode_trees", &decode_trees, "batch"_a, "options"_a,
                          py::kw_only(), "check"_a = true);
  KeywordFunction::define(module, "decode_array", &decode_array, "scores"_a, "options"_a,
                          py::kw_only(), "check"_a = true);
  KeywordFunction::define(module, "decode_and_count_arcs", &decode_and_count_arcs, "batch"_a,
                          "options"_a, "adjustment"_a, py::kw_only(),
                          "reference_heads"_a = py::none());
  KeywordFunction::define(module, "sum_trees", &sum_trees, "batch"_a, "options"_a, py::kw_only(),
                          "with_log_partitions"_a = true, "with_marginals"_a = true,
                          "adjustment"_a = py::none(), "directions"_a = py::tuple(),
                          "check"_a = true);
  module.def("compute_expected_counts", &compute_expected_counts, "batch"_a, "options"_a,
             "adjustment"_a);
}

}  // namespace fastparse

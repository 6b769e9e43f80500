// The bindings that score groups of arc classes per word, and sum the groups' probabilities.
#pragma once

#include "bindings/call.h"
#include "bindings/keywords.h"

namespace fastparse {

// Per dependent tag. A tag with one group has nothing to select, and is assigned a count of 0.
inline std::vector<int32_t> count_groups(std::span<const int32_t> group_of_class, int tag_count) {
  std::vector<int32_t> group_counts;
  for (int tag = 0, class_count = 2 * tag_count; tag < tag_count; ++tag) {
    const auto [min_group, max_group] =
        std::ranges::minmax(group_of_class.subspan(tag * class_count, class_count));
    require(min_group >= 0 && max_group < class_count, "group_of_class must be in [0, ",
            class_count, "), got ", min_group < 0 ? min_group : max_group);
    group_counts.push_back(max_group ? max_group + 1 : 0);
  }
  return group_counts;
}

inline py::list compute_group_scores(const Batch& batch, const OptionalAdjustment& adjustment,
                                     const Array<int32_t>& group_of_class,
                                     const Array<int64_t>& word_steps,
                                     const Array<int64_t>& first_words, bool use_max) {
  require(adjustment.has_value(), "adjustment is required for group scores, got None");
  Call call(batch, Task::kTabulate, {Structure::kIndependent, false}, adjustment);
  const int tag_count = call.params.tagging.tag_count,
            class_count = call.params.tagging.count_classes();
  require(group_of_class.size() == class_count, "group_of_class must have ", class_count,
          " elements, got ", group_of_class.size());
  require(word_steps.size() == tag_count && first_words.size() == tag_count,
          "word_steps and first_words must have ", tag_count, " elements, got ", word_steps.size(),
          " and ", first_words.size());
  const std::vector<int32_t> group_counts = count_groups(make_span(group_of_class), tag_count);

  const uint8_t* tags = std::get<0>(*adjustment).data();
  std::vector<int64_t> word_counts(tag_count), columns(batch.layout.word_count, -1);
  std::vector<uint64_t> skip_counts(first_words.data(), first_words.data() + tag_count);
  for (size_t word = 0; word < columns.size(); ++word) {
    const int tag = tags[word];
    if (skip_counts[tag]--) continue;
    if (group_counts[tag]) columns[word] = word_counts[tag];
    ++word_counts[tag];
    skip_counts[tag] = uint64_t(word_steps.data()[tag]) - 1;
  }

  py::list matrices;
  std::vector<double*> matrix_pointers;
  for (int tag = 0; tag < tag_count; ++tag) {
    const Buffer matrix =
        call.context.allocate_array(py::dtype::of<double>(), {group_counts[tag], word_counts[tag]});
    matrices.append(matrix.array);
    matrix_pointers.push_back(static_cast<double*>(matrix.data));
  }
  std::vector<float> float_groups(class_count + kTablePadding);
  std::ranges::copy(make_span(group_of_class), float_groups.begin());
  const std::vector<double> double_groups(float_groups.begin(), float_groups.end());
  const auto upload = [&]<class T>(const std::vector<T>& values) {
    return call.context.upload_values(std::span(values));
  };
  call.params.groups = {upload(float_groups),
                        upload(double_groups),
                        upload(group_counts),
                        upload(word_counts),
                        upload(matrix_pointers),
                        upload(columns),
                        use_max};
  call.run_kernel();
  return matrices;
}

inline Array<int64_t> compute_group_moments(const std::vector<Array<double>>& group_scores,
                                            const Array<double>& offsets,
                                            double inverse_temperature) {
  py::ssize_t offset_count = 0, moment_count = 0;
  for (const auto& matrix : group_scores) {
    const py::ssize_t group_count = std::max<py::ssize_t>(matrix.unchecked<2>().shape(0), 1);
    require(group_count <= 512 && matrix.shape(1) <= INT32_MAX,
            "group_scores must have at most 512 groups and 2**31 - 1 words per tag, got ",
            group_count, " and ", matrix.shape(1));
    offset_count += group_count;
    moment_count += group_count * group_count;
  }
  require(offsets.size() == offset_count, "offsets must have ", offset_count,
          " elements, one per group, got ", offsets.size());
  Array<int64_t> moments(moment_count);
  int64_t* tag_moments = moments.mutable_data();
  std::fill_n(tag_moments, moment_count, 0);
  const double* tag_offsets = offsets.data();
  for (const auto& matrix : group_scores) {
    const int group_count = std::max(int(matrix.shape(0)), 1);
    if (matrix.shape(0))
      selected_kernels.load()->accumulate_group_moments(get_thread_workspace(), matrix.data(),
                                                        group_count, matrix.shape(1), tag_offsets,
                                                        inverse_temperature, tag_moments);
    else
      *tag_moments = matrix.shape(1) * int64_t(kFixedPointScale);
    tag_offsets += group_count;
    tag_moments += group_count * group_count;
  }
  return moments;
}

inline void bind_groups(py::module_& module) {
  KeywordFunction::define(module, "compute_group_scores", &compute_group_scores, "batch"_a,
                          "adjustment"_a, py::kw_only(), "group_of_class"_a, "word_steps"_a,
                          "first_words"_a, "use_max"_a = false);
  module.def("compute_group_moments", &compute_group_moments, "group_scores"_a, "offsets"_a,
             "inverse_temperature"_a);
}

}  // namespace fastparse

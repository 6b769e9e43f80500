// The decoder behind fastparse.compat.ufal. It is a METH_O function on one matrix, because
// pybind11's dispatch and a batch's layout take longer than decoding a short sentence.
#pragma once

#include <cmath>

#include "bindings/call.h"

namespace fastparse {

inline py::object decode_with_score(py::handle matrix) {
  const ArrayView view = make_view(matrix, kHost);
  if (view.dtype != Dtype::kFloat64) throw ConversionRequiredError();
  require(view.ndim == 2, "scores must be one sentence's matrix with 2 axes, got ", view.ndim);
  const int64_t size = view.shape[0];
  // Layout's constructor throws the error for an invalid shape.
  if (size < 1 || size != view.shape[1] || size > kMaxWordCount + 1) Layout(view, nullptr);

  constexpr int kMaxStackSize = 48;
  double stack_scores[kMaxStackSize * kMaxStackSize];
  int64_t stack_heads[kMaxStackSize];
  const bool uses_heap = size > kMaxStackSize;
  const std::unique_ptr<double[]> heap_scores(uses_heap ? new double[size * size] : nullptr);
  const std::unique_ptr<int64_t[]> heap_heads(uses_heap ? new int64_t[size] : nullptr);
  double* const scores = uses_heap ? heap_scores.get() : stack_scores;

  const auto copy_scores = [&](auto column_stride) {
    for (int64_t dependent = 0; dependent < size; ++dependent)
      for (int64_t head = 0; head < size; ++head) {
        double score;
        std::memcpy(&score, view.data + dependent * view.strides[0] + head * column_stride, 8);
        scores[dependent * size + head] =
            score > -HUGE_VAL ? score : -HUGE_VAL;  // NaN becomes -inf.
      }
  };
  view.strides[1] == 8 ? copy_scores(std::integral_constant<int64_t, 8>{})
                       : copy_scores(view.strides[1]);

  const char* const bytes = reinterpret_cast<const char*>(scores);
  const Sentence sentence{bytes, size * 8, 8, int32_t(size - 1), 0, 0, 0, 0};
  KernelParams params;
  params.dtype = Dtype::kFloat64;
  params.single_root = false;
  params.heads = uses_heap ? heap_heads.get() : stack_heads;
  std::optional<py::gil_scoped_release> release;
  if (size > 200) release.emplace();
  const int error_index =
      run_pass(params, {&sentence, 1}, 1, selected_kernels.load()->decode_trees, [] {});
  release.reset();
  if (error_index != kNoError)
    Layout({bytes, params.dtype, 2, {size, size}, {size * 8, 8}}, nullptr)
        .throw_score_error(sentence, params);

  py::list heads(size);
  double tree_score = 0;
  for (int64_t word = 0; word < size; ++word) {
    PyList_SET_ITEM(heads.ptr(), word, py::int_(params.heads[word]).release().ptr());
    if (word) tree_score += scores[word * size + params.heads[word]];
  }
  return py::make_tuple(heads, tree_score);
}

inline void bind_one_matrix(py::module_& module) {
  static PyMethodDef methods[] = {{"decode_with_score",
                                   [](PyObject*, PyObject* matrix) -> PyObject* {
                                     try {
                                       return decode_with_score(matrix).release().ptr();
                                     } catch (...) {
                                       py::detail::try_translate_exceptions();
                                       return nullptr;
                                     }
                                   },
                                   METH_O, nullptr},
                                  {}};
  if (PyModule_AddFunctions(module.ptr(), methods)) throw py::error_already_set();
}

}  // namespace fastparse

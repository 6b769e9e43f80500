// The functions behind fastparse/include/fastparse.h. They do not call Python.
#pragma once

#include "../../fastparse/include/fastparse.h"
#include "bindings/call.h"

namespace fastparse::c_api {

inline int run_on_sentence(KernelParams params, const void* scores, int word_count,
                           ptrdiff_t stride, int options) noexcept {
  if (!scores || word_count < 0 || word_count > kMaxWordCount || options < 0 ||
      options >= 2 * FASTPARSE_HEAD_FIRST)
    return FASTPARSE_BAD_ARGUMENT;
  params.dtype = options & FASTPARSE_FLOAT64 ? Dtype::kFloat64 : Dtype::kFloat32;
  params.structure =
      options & FASTPARSE_PROJECTIVE ? Structure::kProjective : Structure::kNonProjective;
  params.single_root = !(options & FASTPARSE_MANY_ROOTS);
  const ptrdiff_t item_size = get_item_size(params.dtype);
  Sentence sentence{
      static_cast<const char*>(scores), stride * item_size, item_size, word_count, 0, 0, 0, 0};
  if (options & FASTPARSE_HEAD_FIRST) std::swap(sentence.row_stride, sentence.column_stride);
  const Kernels& kernels = *selected_kernels;
  try {
    const int error_index = run_pass(
        params, {&sentence, 1}, 1, params.heads ? kernels.decode_trees : kernels.sum_trees, [] {});
    return error_index == kNoError ? FASTPARSE_OK : FASTPARSE_BAD_SCORES;
  } catch (const std::bad_alloc&) {
    return FASTPARSE_NO_MEMORY;
  }
}

inline int decode_sentence(const void* scores, int word_count, ptrdiff_t stride, int options,
                           int64_t* heads) {
  KernelParams params;
  params.heads = heads;
  return heads ? run_on_sentence(params, scores, word_count, stride, options)
               : FASTPARSE_BAD_ARGUMENT;
}

inline int sum_sentence(const void* scores, int word_count, ptrdiff_t stride, int options,
                        void* log_partition, void* marginals) {
  KernelParams params;
  params.task = Task::kSum;
  params.log_partitions = log_partition;
  params.marginals = marginals;
  return run_on_sentence(params, scores, word_count, stride, options);
}

inline void bind_c_api(py::module_& module) {
  static constexpr fastparse_api kApi{FASTPARSE_API_VERSION, decode_sentence, sum_sentence};
  module.attr("C_API") = py::capsule(&kApi, FASTPARSE_CAPSULE);
  module.attr("C_FUNCTION_ADDRESSES") = py::make_tuple(uintptr_t(kApi.decode), uintptr_t(kApi.sum));
}

}  // namespace fastparse::c_api

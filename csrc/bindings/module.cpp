// The extension module. fastparse/_core.pyi documents what it exports.
#include "bindings/c_api.h"
#include "bindings/crf_loss.h"
#include "bindings/groups.h"
#include "bindings/keywords.h"
#include "bindings/labelled.h"
#include "bindings/one_matrix.h"
#include "bindings/search.h"
#include "bindings/trees.h"
#include "bindings/xla.h"

namespace fastparse {
namespace {

py::object get_heads_shape(const Batch& batch) {
  const Layout& layout = batch.layout;
  if (layout.form == Batch::Form::kMatrix) return py::make_tuple(layout.width);
  if (layout.form == Batch::Form::kPadded)
    return py::make_tuple(layout.get_sentence_count(), layout.width);
  return py::none();
}

py::object pack_scores(const Batch& batch) {
  const char* const kDtypeCodes[] = {"f2", "V2", "f4", "f8"};
  const Batch packed_batch = batch.slice_sentences(0, SIZE_MAX);
  Call call(packed_batch, Task::kPack, {Structure::kNonProjective, false});
  const py::object packed_scores =
      call.allocate_output(call.params.packed, py::dtype(kDtypeCodes[int(call.params.dtype)]), 2);
  if (call.context.device)
    call.run_kernel(/*check=*/false);
  else
    packed_batch.layout.pack(static_cast<char*>(call.params.packed));
  return packed_scores;
}

void bind_batch(py::module_& module) {
  py::class_<Batch>(module, "Batch")
      .def_readonly("device", &Batch::device)
      .def("__len__", [](const Batch& batch) { return batch.layout.get_sentence_count(); })
      .def_property_readonly(
          "is_packed", [](const Batch& batch) { return batch.layout.form == Batch::Form::kPacked; })
      .def_property_readonly("heads_shape", &get_heads_shape)
      .def("slice_sentences", &Batch::slice_sentences, "start"_a, "stop"_a)
      .def(
          "set_first_index", [](Batch& batch, size_t index) { batch.layout.first_index = index; },
          "index"_a)
      .def("get_lengths", &Batch::get_lengths)
      .def("pack_scores", &pack_scores)
      .def("unpack_heads", &Batch::unpack_heads, "packed_heads"_a);
  KeywordFunction::define(module, "make_batch", &Batch::from_scores, "scores"_a,
                          "lengths"_a = py::none(), py::kw_only(), "device"_a = py::none());
  KeywordFunction::define(module, "make_packed_batch", &Batch::from_packed, "vectors"_a,
                          "lengths"_a, py::kw_only(), "device"_a = py::none());
  module.def("make_device_batch", &Batch::from_device_tensors, "scores"_a, "lengths"_a, "device"_a);
}

void bind_constants(py::module_& module) {
  module.attr("MAX_WORD_COUNT") = kMaxWordCount;
  module.attr("FIXED_POINT_SCALE") = kFixedPointScale;
  module.attr("COMPILER") = FASTPARSE_COMPILER;
#ifdef FASTPARSE_CUDA_VERSION
  module.attr("CUDA_VERSION") = FASTPARSE_CUDA_VERSION;
#else
  module.attr("CUDA_VERSION") = py::none();
#endif
#ifdef FASTPARSE_EMULATOR
  module.attr("HAS_EMULATOR") = true;
#else
  module.attr("HAS_EMULATOR") = false;
#endif
}

void override_gpu_block_size(int block_size) {
  require(
      block_size >= 0 && block_size <= cuda::kMaxFastBlockSize && block_size % cuda::kWarpSize == 0,
      "block_size must be a multiple of ", cuda::kWarpSize, " from 0 to ", cuda::kMaxFastBlockSize,
      ", got ", block_size);
  cuda::block_size_override = block_size;
}

std::vector<std::string> list_instruction_sets() {
  std::vector<std::string> names;
  for (const Kernels* kernels : list_supported_kernels()) names.push_back(kernels->name);
  return names;
}

void set_instruction_set(size_t index) {
  const auto& supported_kernels = list_supported_kernels();
  require(index < supported_kernels.size(), "index must be less than ", supported_kernels.size(),
          ", the number of supported instruction sets, got ", index);
  selected_kernels = supported_kernels[index];
}

void bind_settings(py::module_& module) {
  module.def("get_num_threads", [] { return max_thread_count.load(); });
  module.def(
      "set_num_threads", [](int thread_count) { max_thread_count = thread_count; },
      "thread_count"_a);
  module.def("override_gpu_block_size", &override_gpu_block_size, "block_size"_a);
  module.def("list_instruction_sets", &list_instruction_sets);
  module.def("get_instruction_set", [] { return selected_kernels.load()->name; });
  module.def("set_instruction_set", &set_instruction_set, "index"_a);
}

}  // namespace
}  // namespace fastparse

PYBIND11_MODULE(_core, module) {
  using namespace fastparse;
  selected_kernels = list_supported_kernels().back();
  py::register_exception<ConversionRequiredError>(module, "ConversionRequiredError",
                                                  PyExc_TypeError);
  py::register_exception<ImpossibleGoldError>(module, "ImpossibleGoldError", PyExc_ValueError);
  bind_constants(module);
  bind_settings(module);
  bind_batch(module);
  bind_trees(module);
  bind_one_matrix(module);
  bind_crf_loss(module);
  bind_groups(module);
  bind_labelled(module);
  bind_search(module);
  c_api::bind_c_api(module);
  xla::bind_xla(module);
}

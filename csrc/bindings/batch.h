// A view of the caller's sentences, and the shapes of their results.
//
// A result's `axis_count` is its number of axes per sentence: 0 for log-partitions, 1 for heads, 2
// for marginals, and 3 with labels or siblings.
#pragma once

#include <optional>

#include "bindings/device_context.h"

namespace fastparse {

using OptionalLengths = std::optional<Array<int64_t>>;

struct Batch {
  using Form = Layout::Form;

  Layout layout;
  py::object owner;                        // Keeps the scores alive.
  py::object device;                       // See DeviceContext.
  py::object device_lengths = py::none();  // A tensor that the host has not read.
  mutable CachedUpload sentence_table{};

  static Batch from_scores(const py::object& scores, const OptionalLengths& lengths,
                           const py::object& device) {
    const Layout::Lengths span = lengths ? make_span(*lengths) : Layout::Lengths{};
    const int gpu_index = get_gpu_index(device);
    if (!PyList_Check(scores.ptr()))
      return {Layout(make_view(scores, gpu_index), lengths ? &span : nullptr), scores, device};
    const py::tuple matrices(scores);
    return {Layout::from_list(make_views(matrices, gpu_index), lengths ? &span : nullptr), matrices,
            device};
  }

  static Batch from_packed(const py::tuple& vectors, const Array<int64_t>& lengths,
                           const py::object& device) {
    return {Layout::from_packed(make_views(vectors, get_gpu_index(device)), make_span(lengths)),
            vectors, device};
  }

  // Takes torch tensors. Returns nothing if a kernel cannot validate `lengths`, which may be None.
  static std::optional<Batch> from_device_tensors(const py::object& scores, py::object lengths,
                                                  const py::object& device) {
    require(!device.is_none(), "device must be a Device, got None");
    if (!is_tensor(scores))
      throw py::type_error(
          format_message("scores must be a tensor, got ", Py_TYPE(scores.ptr())->tp_name));
    const DlpackExchange exchange(device.attr("exchange_api"));
    const DlpackTensor score_tensor = exchange.describe_tensor(scores);
    const int ndim = score_tensor.ndim;
    if ((ndim != 2 && ndim != 3) || score_tensor.shape[ndim - 1] > kMaxWordCount + 1)
      return std::nullopt;
    if (!lengths.is_none()) {
      if (!is_tensor(lengths)) return std::nullopt;
      const DlpackTensor tensor = exchange.describe_tensor(lengths);
      const bool is_integer =
          tensor.type_code == DlpackTensor::kInteger ||
          (tensor.type_code == DlpackTensor::kUnsignedInteger && tensor.bits == 8);
      if (!is_integer || tensor.ndim != ndim - 2 ||
          (tensor.ndim && tensor.shape[0] != score_tensor.shape[0]) ||
          tensor.device_type != score_tensor.device_type ||
          tensor.device_id != score_tensor.device_id)
        return std::nullopt;
      if (tensor.bits != 64 || (tensor.ndim && tensor.strides && tensor.strides[0] != 1))
        lengths = lengths.attr("long")().attr("contiguous")();
    }
    return Batch{Layout::from_device_lengths(make_view(score_tensor, get_gpu_index(device))),
                 scores, device, lengths};
  }

  Batch slice_sentences(size_t start, size_t stop) const {
    return {layout.slice(start, stop), owner, device};
  }

  Array<int64_t> get_lengths() const {
    Array<int64_t> lengths(layout.sentences.size());
    std::ranges::transform(layout.sentences, lengths.mutable_data(), &Sentence::word_count);
    return lengths;
  }

  // The dtype of log-partitions and marginals.
  py::dtype get_result_dtype() const {
    return layout.dtype == Dtype::kFloat64 ? py::dtype::of<double>() : py::dtype::of<float>();
  }

  // Appends the axes of a result to `shape`. A packed result has an `axis_count` of at most 2.
  Shape get_result_shape(int axis_count, Shape shape = {}) const {
    const Py_intptr_t sentence_count = layout.get_sentence_count();
    if (layout.form == Form::kList || layout.form == Form::kPacked)
      return shape.append(axis_count == 0   ? sentence_count
                          : axis_count == 1 ? layout.position_count
                                            : layout.cell_count);
    if (layout.form == Form::kPadded) shape.append(sentence_count);
    for (int axis = 0; axis < axis_count; ++axis) shape.append(layout.width);
    return shape;
  }

  // Splits packed heads or marginals into views if the scores were a list. On the host, a third
  // axis has `label_count` entries.
  py::object format_result(const py::object& result, int axis_count,
                           Py_intptr_t label_count = 1) const {
    if (layout.form != Form::kList) return result;
    if (!device.is_none()) return device.attr("split_sentences")(result, get_lengths(), axis_count);
    auto packed = py::reinterpret_borrow<py::array>(result);
    const py::dtype dtype = packed.dtype();
    py::list views(layout.sentences.size());
    const auto& api = py::detail::npy_api::get();
    char* const data = static_cast<char*>(packed.mutable_data());
    const int64_t cell_size = dtype.itemsize() * label_count;
    for (const Sentence& sentence : layout.sentences) {
      Shape shape{sentence.word_count + 1};
      if (axis_count > 1) shape.append(sentence.word_count + 1);
      if (axis_count > 2) shape.append(label_count);
      const int64_t offset = axis_count == 1 ? sentence.first_position : sentence.first_cell;
      PyObject* view = make_array(dtype, shape, data + cell_size * offset).release().ptr();
      api.PyArray_SetBaseObject_(view, packed.inc_ref().ptr());
      PyList_SET_ITEM(views.ptr(), sentence.index, view);
    }
    return views;
  }

  py::object unpack_heads(const py::object& packed_heads) const {
    if (device.is_none() && !layout.width)
      return format_result(
          convert_array<int64_t>(packed_heads, layout.position_count, "packed_heads"), 1);
    const Buffer heads =
        DeviceContext(device).allocate_array(py::dtype::of<int64_t>(), get_result_shape(1));
    if (!device.is_none()) {
      device.attr("unpack_heads")(packed_heads, get_lengths(), layout.width, heads.array);
      return format_result(heads.array, 1);
    }
    const auto source = convert_array<int64_t>(
        packed_heads, layout.word_count + layout.get_sentence_count(), "packed_heads");
    auto* const destination = static_cast<int64_t*>(heads.data);
    std::fill_n(destination, layout.position_count, -1);
    for (const Sentence& sentence : layout.sentences)
      std::copy_n(source.data() + sentence.first_word + sentence.index, sentence.word_count + 1,
                  destination + sentence.first_position);
    return format_result(heads.array, 1);
  }
};

}  // namespace fastparse

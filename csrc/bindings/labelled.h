// The bindings for scores with a last axis of labels.
#pragma once

#include "bindings/call.h"
#include "core/labels.h"
#include "cuda/labelling.h"

namespace fastparse {

class LabelledBatch {
 public:
  // Python handles invalid shapes, and matrices with different label counts.
  static LabelledBatch from_host_scores(const py::object& scores, const OptionalLengths& lengths) {
    const bool is_list = PyList_Check(scores.ptr());
    const py::tuple arrays = is_list ? py::tuple(scores) : py::tuple(py::make_tuple(scores));
    std::vector<ArrayView> views = make_views(arrays, kHost);
    std::vector<ptrdiff_t> label_strides;
    int64_t label_count = 0;
    for (ArrayView& view : views) {
      const int label_axis = --view.ndim;
      if (label_axis < 2 || label_axis > (is_list ? 2 : 3) ||
          view.shape[label_axis - 1] != view.shape[label_axis - 2] || view.shape[label_axis] < 1 ||
          view.shape[label_axis] > kMaxLabelCount ||
          (label_count && view.shape[label_axis] != label_count))
        throw ConversionRequiredError();
      label_count = view.shape[label_axis];
      label_strides.push_back(view.strides[label_axis]);
    }
    if (!label_count) throw ConversionRequiredError();
    const Layout::Lengths span = lengths ? make_span(*lengths) : Layout::Lengths{};
    const Layout::Lengths* optional_span = lengths ? &span : nullptr;
    Layout layout =
        is_list ? Layout::from_list(views, optional_span) : Layout(views[0], optional_span);
    label_strides.resize(layout.get_sentence_count(), ptrdiff_t(label_strides[0]));
    return {{std::move(layout), arrays, py::none()}, label_count, std::move(label_strides)};
  }

  // `scores` is one array on a device, and `first_label_batch` wraps scores[..., 0].
  static LabelledBatch from_device_scores(const Batch& first_label_batch,
                                          const py::object& scores) {
    const Layout& layout = first_label_batch.layout;
    const ArrayView view = make_view(scores, get_gpu_index(first_label_batch.device));
    const int label_axis = view.ndim - 1;
    require(!first_label_batch.device.is_none() && layout.width && view.dtype == layout.dtype &&
                label_axis == (layout.form == Batch::Form::kPadded ? 3 : 2),
            "first_label_batch must be one array on a device, with the dtype and axes of "
            "scores[..., 0]");
    const int64_t label_count = view.shape[label_axis];
    if (label_count < 1 || label_count > kMaxLabelCount) throw ConversionRequiredError();
    const int width = layout.width, row_axis = label_axis - 2, column_axis = label_axis - 1;
    require(view.shape[row_axis] == width && view.shape[column_axis] == width &&
                (row_axis == 0 || view.shape[0] == int64_t(layout.get_sentence_count())) &&
                (!layout.get_sentence_count() || layout.sentences[0].scores == view.data),
            "first_label_batch must have the shape and address of scores[..., 0]");
    const Sentence first_sentence{
        view.data, view.strides[row_axis], view.strides[column_axis], width - 1, 0, 0, 0, 0};
    const cuda::SentenceSource source{int(layout.get_sentence_count()), width - 1, nullptr,
                                      first_sentence, view.strides[0]};
    return {first_label_batch, label_count, {}, {source, view.strides[label_axis]}};
  }

  py::object max_over_labels() const {
    LabelCall call(*this);
    return call.compute_output(
        call.allocate_cells(call.labels.max_arc_scores, batch.get_result_dtype()), 2);
  }

  py::object logsumexp_over_labels() const {
    LabelCall call(*this);
    return call.compute_output(
        call.allocate_cells(call.labels.logsumexp_arc_scores, py::dtype::of<double>()), 2);
  }

  py::object decode_labels(const py::object& heads) const {
    LabelCall call(*this);
    const int64_t position_count = batch.layout.position_count;
    call.labels.heads = call.context.read_operand<int64_t>(heads, position_count, "heads");
    const py::object labels =
        call.allocate_output(call.labels.best_labels, py::dtype::of<int64_t>(), 1);
    if (!call.context.device) std::fill_n(call.labels.best_labels, position_count, -1);
    return call.compute_output(labels, 1);
  }

  py::object compute_label_marginals(const py::object& arc_marginals) const {
    LabelCall call(*this);
    call.labels.marginals =
        call.context.read_operand<double>(arc_marginals, batch.layout.cell_count, "arc_marginals");
    const py::dtype dtype = batch.get_result_dtype();
    const Shape shape = batch.get_result_shape(2).append(label_count);
    const Buffer marginals = call.context.device
                                 ? call.context.allocate_array(dtype, shape)
                                 : call.context.allocate_filled_array(dtype, shape, 0);
    call.labels.label_marginals = marginals.data;
    return call.compute_output(marginals.array, 3);
  }

  py::object compute_cross_entropies(const LabelledBatch& other) const {
    const Layout &layout = batch.layout, &other_layout = other.batch.layout;
    const bool has_same_lengths =
        batch.device.is_none() ? std::ranges::equal(layout.sentences, other_layout.sentences, {},
                                                    &Sentence::word_count, &Sentence::word_count)
                               : layout.get_sentence_count() == other_layout.get_sentence_count() &&
                                     layout.width == other_layout.width;
    require(label_count == other.label_count, "other must have ", label_count, " labels, got ",
            other.label_count);
    require(layout.dtype == other_layout.dtype && has_same_lengths &&
                batch.device.is(other.batch.device),
            "other must have the dtype, device and lengths of this batch");
    LabelCall call(*this);
    call.other_source = other.padded_source;
    if (&other != this) {
      call.labels.others = other_layout.sentences.data();
      call.labels.other_strides = other.label_strides.data();
    }
    return call.compute_output(
        call.allocate_cells(call.labels.cross_entropies, py::dtype::of<double>()), 2);
  }

  Batch batch;
  int64_t label_count;
  std::vector<ptrdiff_t> label_strides;  // On the host, per sentence.
  cuda::LabelledSource padded_source{};  // On a device. It ignores the lengths.

 private:
  // The CPU kernel requires initialized outputs. A device's kernel writes every cell.
  struct LabelCall : Call {
    explicit LabelCall(const LabelledBatch& input)
        : Call(input.batch, Task::kSum, {Structure::kNonProjective, false}),
          labels{input.label_count, input.label_strides.data()},
          input(input) {}

    template <class T>
    py::object allocate_cells(T*& cells, const py::dtype& dtype) {
      const py::object array = allocate_output(cells, dtype, 2);
      if (!context.device) std::memset(cells, 0, layout_.cell_count * dtype.itemsize());
      return array;
    }

    // Runs the kernel that fills `output`, and returns `output` in the form of the scores.
    py::object compute_output(const py::object& output, int axis_count) {
      if (context.device) {
        if (layout_.get_sentence_count())
          cuda::run_label_kernel(*context.device, params, labels,
                                 {make_source(), input.padded_source.label_stride}, other_source);
        return output;
      }
      const auto kernel = selected_kernels.load()->run_label_kernel;
      run_host_pass(estimate_label_cost(layout_, input.label_count),
                    [&](Worker& worker) { kernel(worker, labels); });
      return batch_.format_result(output, axis_count, axis_count == 3 ? input.label_count : 1);
    }

    LabelParams labels;
    const LabelledBatch& input;
    cuda::LabelledSource other_source{};
  };
};

inline void bind_labelled(py::module_& module) {
  py::class_<LabelledBatch>(module, "LabelledBatch")
      .def(py::init(&LabelledBatch::from_device_scores))
      .def(py::init(&LabelledBatch::from_host_scores))
      .def_property_readonly(
          "dtype", [](const LabelledBatch& self) { return self.batch.get_result_dtype(); })
      .def("max_over_labels", &LabelledBatch::max_over_labels)
      .def("logsumexp_over_labels", &LabelledBatch::logsumexp_over_labels)
      .def("decode_labels", &LabelledBatch::decode_labels, "heads"_a)
      .def("compute_label_marginals", &LabelledBatch::compute_label_marginals, "arc_marginals"_a)
      .def("compute_cross_entropies", &LabelledBatch::compute_cross_entropies, "other"_a);
}

}  // namespace fastparse

// One kernel call on a batch: its parameters and outputs, and its execution on the CPU or a device.
#pragma once

#include "bindings/batch.h"
#include "bindings/host_scheduling.h"
#include "bindings/tree_options.h"
#include "core/adjustment_tables.h"

namespace fastparse {

// Tags, offsets, scale and distance penalty.
using OptionalAdjustment = std::optional<std::tuple<Array<uint8_t>, Array<double>, double, double>>;

class Call {
 public:
  Call(const Batch& batch, Task task, TreeOptions options,
       const OptionalAdjustment& adjustment = {})
      : context(batch.device), batch_(batch), layout_(batch.layout) {
    params.task = task;
    params.dtype = layout_.dtype;
    params.structure = options.structure;
    params.single_root = options.single_root && options.structure != Structure::kIndependent;
    params.width = layout_.width;
    if (!adjustment) return;
    require(!layout_.device_sentence_count,
            "adjustment requires lengths on the host, got a batch from make_device_batch");
    const auto& [tags, offsets, scale, distance_penalty] = *adjustment;
    require(offsets.ndim() == 3 && offsets.shape(0) == offsets.shape(1) && offsets.shape(2) == 2 &&
                offsets.shape(0) <= 256,
            "offsets must have shape [tag_count, tag_count, 2] with tag_count <= 256, got ",
            offsets.ndim(), " axes and ", offsets.size(), " elements");
    const int tag_count = int(offsets.shape(0));
    require(tags.size() == layout_.word_count, "tags must have ", layout_.word_count,
            " elements, got ", tags.size());
    uint8_t max_tag = 0;
    for (const uint8_t tag : make_span(tags)) max_tag = std::max(max_tag, tag);
    require(max_tag < tag_count, "tags must be less than ", tag_count, ", got ", max_tag);
    params.tagging = {context.upload_values(make_span(tags)), tag_count};
    adjustment_tables_.emplace(make_span(offsets), scale, distance_penalty, layout_.max_word_count)
        .apply_to(params, [&](auto table) { return context.upload_values(table); });
  }

  // Points `pointer`, a field of the kernel's parameters, at a new array, and returns the array.
  template <class T>
  py::object allocate_output(T*& pointer, const py::dtype& dtype, int axis_count) {
    const Buffer buffer = context.allocate_array(dtype, batch_.get_result_shape(axis_count));
    pointer = static_cast<T*>(buffer.data);
    return buffer.array;
  }

  // The histogram is returned on the host, also for a batch on a device.
  Array<int64_t> allocate_histogram() {
    require(adjustment_tables_.has_value(), "adjustment is required to count arcs, got None");
    Array<int64_t> histogram({params.tagging.tag_count, params.tagging.tag_count, 2});
    std::fill_n(host_histogram_ = histogram.mutable_data(), histogram.size(), 0);
    params.histogram = const_cast<int64_t*>(context.upload_values(make_span(histogram)));
    return histogram;
  }

  // Without `check`, an invalid sentence is only marked in the outputs.
  void run_kernel(bool check = true) {
    if (context.device) return run_on_device(check);
    if (const int error_index = run_on_host(); check && error_index != kNoError)
      layout_.throw_score_error(layout_.sentences[error_index], params);
  }

  KernelParams params;
  DeviceContext context;

 protected:
  // `cost` is an estimate in nanoseconds. Returns the index of the first invalid sentence, or
  // kNoError.
  int run_host_pass(double cost, const std::function<void(Worker&)>& kernel) const {
    const int thread_count = select_thread_count(layout_, cost);
    std::optional<py::gil_scoped_release> release;
    if (cost >= kMinCostPerThread) release.emplace();
    return run_pass(params, layout_.get_sorted_sentences(), thread_count, kernel, [] {
      const py::gil_scoped_acquire acquire;
      if (PyErr_CheckSignals()) throw py::error_already_set();
    });
  }

  // The batch must be on a device, and not empty.
  cuda::SentenceSource make_source() {
    cuda::SentenceSource source{int(layout_.get_sentence_count()), layout_.max_word_count};
    if (layout_.device_sentence_count) {
      source.first = layout_.sentences[0];
      source.stride = layout_.device_sentence_stride;
      source.lengths = read_device_lengths();
    } else {
      source.table = context.upload_cached(layout_.get_sorted_sentences(), batch_.sentence_table);
    }
    return source;
  }

  // Returns a device pointer, or null if the batch has no lengths on the device.
  const int64_t* read_device_lengths() {
    if (batch_.device_lengths.is_none()) return nullptr;
    return context.read_operand<int64_t>(batch_.device_lengths, layout_.get_sentence_count(),
                                         "lengths");
  }

  // Forwards `arguments` to cuda::run_pass. With `check`, waits for the device and returns the
  // index of the first invalid sentence. Otherwise returns kNoError.
  int run_device_pass(const cuda::SentenceSource& source, bool check, const auto&... arguments) {
    cuda::PassMemory memory{[&](size_t size) { return context.allocate_scratch(size); }, {}};
    if (check) memory.download = std::bind_front(&DeviceContext::download_bytes, &context);
    int error_index = kNoError;
    for (const int i : cuda::run_pass(*context.device, params, source, memory, arguments...))
      error_index = std::min(
          error_index, layout_.device_sentence_count ? i : layout_.get_sorted_sentences()[i].index);
    return error_index;
  }

  // Copies an invalid sentence's scores to `storage`, for its error message. Throws if its length
  // is invalid.
  Sentence download_sentence(cuda::SentenceSource source, int index,
                             std::vector<char>& storage) const {
    const int64_t* lengths = std::exchange(source.lengths, nullptr);
    Sentence sentence = layout_.device_sentence_count ? source.at(index) : layout_.sentences[index];
    if (int64_t length; lengths) {
      context.download_bytes(&length, lengths + index, sizeof length);
      Layout::check_length(index, length, sentence.word_count);
      sentence.word_count = int(length);
    }
    require(sentence.row_stride >= 0 && sentence.column_stride >= 0,
            "scores must not have negative strides on a device");
    storage.resize(sentence.word_count * (sentence.row_stride + sentence.column_stride) +
                   get_item_size(params.dtype));
    context.download_bytes(storage.data(), sentence.scores, storage.size());
    sentence.scores = storage.data();
    return sentence;
  }

  const Batch& batch_;
  const Layout& layout_;

 private:
  int run_on_host() const {
    return run_host_pass(estimate_tree_cost(layout_, params),
                         select_tree_kernel(*selected_kernels, params));
  }

  void run_on_device(bool check) {
    if (!layout_.get_sentence_count()) return;
    const cuda::SentenceSource source = make_source();
    const int error_index = run_device_pass(source, check);
    if (host_histogram_)
      context.download_bytes(host_histogram_, params.histogram,
                             params.tagging.count_classes() * sizeof(int64_t));
    if (std::vector<char> storage; error_index != kNoError)
      layout_.throw_score_error(download_sentence(source, error_index, storage), params);
  }

  std::optional<AdjustmentTables> adjustment_tables_;
  int64_t* host_histogram_ = nullptr;
};

}  // namespace fastparse

// Validates the buffers and attributes of an XLA custom call, and reads them as kernel parameters.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <string_view>
#include <vector>

#include "bindings/errors.h"
#include "bindings/host_scheduling.h"
#include "bindings/xla_abi.h"
#include "core/labels.h"
#include "core/layout.h"

namespace fastparse::xla {

// The first operands are scores [sentence, dependent, head] and lengths [sentence]. From
// kMaxOverLabels on, the scores have a last axis of labels. Further operands and the results are:
enum class Operation {
  kDecodeTrees,           // -> heads
  kSumTrees,              // -> log-partitions[, marginals], or directions -> derivative
  kComputeCrfLoss,        // gold heads -> losses[, gradient]
  kMaxOverLabels,         // -> arc scores
  kLogsumexpOverLabels,   // -> float64 arc scores
  kDecodeLabels,          // heads -> labels
  kComputeLabelMarginals  // float64 arc marginals -> label marginals
};

// Throws std::invalid_argument if the frame does not match its operation.
//
// Integers are int64, or on the host also int32, which the kernels access through a copy. If XLA
// converted them, it would move the program to another thread, which doubles the time of a decode.
class CustomCall {
 public:
  CustomCall(const CallFrame& frame, bool is_on_host) : frame_(frame), is_on_host_(is_on_host) {
    operation = Operation(read_attribute("operation", int(Operation::kComputeLabelMarginals)));
    params.structure = Structure(read_attribute("structure", int(Structure::kIndependent)));
    const bool is_tree = params.structure != Structure::kIndependent;
    params.single_root = read_attribute("single_root", 1) && is_tree;
    require(is_tree || operation == Operation::kSumTrees, "structure must be 0 or 1 for operation ",
            int(operation), ", got 2");
    params.task = operation == Operation::kDecodeTrees ? Task::kDecode : Task::kSum;
    read_scores();
    lengths = read_operand<int64_t>(1, "lengths");
    read_remaining_buffers();
    require(operand_count_ == frame.operands.count && result_count_ == frame.results.count,
            "operation ", int(operation), " must have ", operand_count_, " operands and ",
            result_count_, " results, got ", frame.operands.count, " and ", frame.results.count);
  }

  bool has_labels() const { return operation >= Operation::kMaxOverLabels; }
  int get_sentence_count() const { return int(scores.shape[0]); }

  // Must follow the kernel.
  void store_int32_result() const {
    if (int32_result_) std::ranges::copy(int64_copies_.back(), int32_result_);
  }

  Operation operation;
  KernelParams params;
  LabelParams labels{};  // Without strides.
  ArrayView scores{};    // With labels, the view of the first label.
  const int64_t* lengths;

 private:
  int read_attribute(const char* name, int max_value) const {
    const AttributeList& attributes = frame_.attributes;
    for (int64_t i = 0; i < attributes.count; ++i) {
      if (std::string_view(attributes.names[i]->data, attributes.names[i]->size) != name) continue;
      const auto* scalar = static_cast<const Scalar*>(attributes.items[i]);
      require(attributes.kinds[i] == kScalarKind && scalar->element_type == ElementType::kInt64,
              name, " must be an int64 scalar");
      const int64_t value = *static_cast<const int64_t*>(scalar->value);
      require(value >= 0 && value <= max_value, name, " must be from 0 to ", max_value, ", got ",
              value);
      return int(value);
    }
    throw_value_error("the attribute ", name, " is missing");
  }

  static const Buffer& get_buffer(const BufferList& list, int64_t index, const char* name) {
    require(index < list.count && list.kinds[index] == kBufferKind, "the buffer ", name,
            " is missing");
    const auto& buffer = *static_cast<const Buffer*>(list.items[index]);
    require(buffer.struct_size >= sizeof buffer, "struct_size of ", name, " must be at least ",
            sizeof buffer, ", got ", buffer.struct_size);
    return buffer;
  }

  void read_scores() {
    constexpr ElementType kTypes[] = {ElementType::kFloat16, ElementType::kBfloat16,
                                      ElementType::kFloat32, ElementType::kFloat64};  // By Dtype.
    const Buffer& buffer = get_buffer(frame_.operands, operand_count_++, "scores");
    const auto type = std::ranges::find(kTypes, buffer.element_type);
    require(type != std::end(kTypes), "scores must be float16, bfloat16, float32 or float64, got ",
            "element type ", int(buffer.element_type));
    require(buffer.rank == 3 + has_labels(), "scores must have ", 3 + has_labels(), " axes, got ",
            buffer.rank);
    const int64_t* const shape = buffer.shape;
    require(shape[0] < kNoError, "scores must have fewer than 2^31 sentences, got ", shape[0]);
    require(shape[1] == shape[2] && shape[1] > 0 && shape[1] <= kMaxWordCount + 1,
            "scores must be square, with 1 to ", kMaxWordCount + 1, " positions, got ", shape[1],
            " by ", shape[2]);
    labels.count = has_labels() ? shape[3] : 1;
    require(labels.count > 0 && labels.count <= kMaxLabelCount, "scores must have 1 to ",
            kMaxLabelCount, " labels, got ", labels.count);
    params.dtype = Dtype(type - kTypes);
    params.width = int(shape[1]);
    const int64_t arc_bytes = labels.count * get_item_size(params.dtype);
    scores = {static_cast<const char*>(buffer.data),
              params.dtype,
              3,
              {shape[0], shape[1], shape[2], labels.count},
              {shape[1] * shape[2] * arc_bytes, shape[2] * arc_bytes, arc_bytes}};
  }

  // The buffer must have the first `rank` axes of the scores.
  void* read_data(const Buffer& buffer, ElementType type, int rank, const char* name) {
    const bool is_int32 =
        is_on_host_ && type == ElementType::kInt64 && buffer.element_type == ElementType::kInt32;
    require(is_int32 || buffer.element_type == type, name, " must have element type ", int(type),
            ", got ", int(buffer.element_type));
    require(buffer.rank == rank && std::equal(scores.shape, scores.shape + rank, buffer.shape),
            name, " must have the first ", rank, " axes of the scores");
    if (!is_int32) return buffer.data;
    const auto* const values = static_cast<const int32_t*>(buffer.data);
    const int64_t size =
        std::reduce(buffer.shape, buffer.shape + rank, int64_t(1), std::multiplies{});
    return int64_copies_.emplace_back(values, values + size).data();
  }

  // T is int64_t, double, or void for the dtype of marginals.
  template <class T>
  ElementType get_element_type() const {
    if (std::is_same_v<T, int64_t>) return ElementType::kInt64;
    const bool is_double = std::is_same_v<T, double> || params.dtype == Dtype::kFloat64;
    return is_double ? ElementType::kFloat64 : ElementType::kFloat32;
  }

  template <class T>
  const T* read_operand(int rank, const char* name) {
    const Buffer& buffer = get_buffer(frame_.operands, operand_count_++, name);
    return static_cast<const T*>(read_data(buffer, get_element_type<T>(), rank, name));
  }

  template <class T>
  void read_result(T*& pointer, int rank, const char* name) {
    const Buffer& buffer = get_buffer(frame_.results, result_count_++, name);
    pointer = static_cast<T*>(read_data(buffer, get_element_type<T>(), rank, name));
    if (buffer.element_type == ElementType::kInt32)
      int32_result_ = static_cast<int32_t*>(buffer.data);
  }

  void read_sums() {
    if (!params.derivative_order) read_result(params.log_partitions, 1, "log_partitions");
    if (params.derivative_order || frame_.results.count > 1)
      read_result(params.marginals, 3, "marginals");
  }

  void read_remaining_buffers() {
    switch (operation) {
      case Operation::kDecodeTrees:
        return read_result(params.heads, 2, "heads");
      case Operation::kSumTrees:
        while (params.derivative_order < kMaxDerivativeOrder &&
               operand_count_ < frame_.operands.count)
          params.directions[params.derivative_order++] = read_operand<double>(3, "direction");
        return read_sums();
      case Operation::kComputeCrfLoss:
        params.gold_heads = read_operand<int64_t>(2, "gold_heads");
        return read_sums();
      case Operation::kMaxOverLabels:
        return read_result(labels.max_arc_scores, 3, "best_arcs");
      case Operation::kLogsumexpOverLabels:
        return read_result(labels.logsumexp_arc_scores, 3, "summed_arcs");
      case Operation::kDecodeLabels:
        labels.heads = read_operand<int64_t>(2, "heads");
        return read_result(labels.best_labels, 2, "best_labels");
      case Operation::kComputeLabelMarginals:
        labels.marginals = read_operand<double>(3, "arc_marginals");
        return read_result(labels.label_marginals, 4, "label_marginals");
    }
  }

  const CallFrame& frame_;
  const bool is_on_host_;
  std::vector<std::vector<int64_t>> int64_copies_;  // That of a result is the last.
  int32_t* int32_result_ = nullptr;
  int64_t operand_count_ = 0, result_count_ = 0;  // The buffers that have been read.
};

}  // namespace fastparse::xla

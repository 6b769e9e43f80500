// The binding of the CRF loss, and its error messages for gold heads.
#pragma once

#include <pybind11/native_enum.h>

#include "bindings/call.h"
#include "bindings/keywords.h"
#include "cpu/crf_loss.h"

namespace fastparse {

// Which inputs raise an error. The others return a loss of NaN (scores) or +inf (gold heads).
enum class LossCheck { kNone, kScores, kScoresAndHeads };

class CrfLossCall : public Call {
 public:
  CrfLossCall(const Batch& batch, TreeOptions options)
      : Call(batch, Task::kSum, options.require_tree()) {}

  template <class Real>
  void compute_losses(LossCheck check) {
    if (context.device)
      run_kernel(check != LossCheck::kNone);
    else
      compute_on_host<Real>(check != LossCheck::kNone);
    if (check != LossCheck::kScoresAndHeads) return;
    const auto losses =
        copy_to_host(static_cast<Real*>(params.log_partitions), layout_.get_sentence_count());
    if (const auto infinite = std::ranges::find(losses, kInfinity); infinite != losses.end())
      throw_gold_error(int(infinite - losses.begin()));
  }

 private:
  template <class Real>
  void compute_on_host(bool check) {
    std::vector<UnroundedLogPartition> log_partitions(layout_.get_sentence_count());
    params.unrounded_log_partitions = log_partitions.data();
    const Kernels& kernels = *selected_kernels;
    const int error_index = run_host_pass(layout_.estimate_cost(true), [&](Worker& worker) {
      CrfLossKernel<Real>(worker, kernels).run();
    });
    params.unrounded_log_partitions = nullptr;
    if (check && error_index != kNoError)
      layout_.throw_score_error(layout_.sentences[error_index], params);
  }

  // `source` is in the memory that the kernels use.
  template <class T>
  std::vector<T> copy_to_host(const T* source, size_t count) const {
    if (!context.device || !count) return {source, source + count};
    std::vector<T> values(count);
    context.download_bytes(values.data(), source, count * sizeof(T));
    return values;
  }

  Sentence locate_sentence(int index) {
    if (!layout_.device_sentence_count) return layout_.sentences[index];
    Sentence sentence = layout_.sentences[0];
    sentence.scores += index * layout_.device_sentence_stride;
    sentence.first_position = int64_t(index) * layout_.width;
    if (const int64_t* lengths = read_device_lengths())
      sentence.word_count = int(copy_to_host(lengths + index, 1)[0]);
    return sentence;
  }

  [[noreturn]] void throw_gold_error(int index) {
    const Sentence sentence = locate_sentence(index);
    const auto heads =
        copy_to_host(params.gold_heads + sentence.first_position, sentence.word_count + 1);
    throw ImpossibleGoldError(format_message("sentence ", layout_.first_index + index, ": ",
                                             describe_gold_error(sentence, heads)));
  }

  // Classifies `heads` against scores of 0, because the actual scores may be on a device.
  GoldStatus classify_structure(int word_count, std::span<const int64_t> heads) const {
    const double zero = 0;
    const Sentence sentence{reinterpret_cast<const char*>(&zero), 0, 0, word_count, 0, 0, 0, 0};
    KernelParams host_params = params;
    host_params.gold_heads = heads.data();
    GoldStatus status{};
    run_pass(
        host_params, {}, 1,
        [&](Worker& worker) { status = classify_gold_heads(worker, sentence).status; }, [] {});
    return status;
  }

  std::string describe_gold_error(const Sentence& sentence, std::span<const int64_t> heads) const {
    const auto describe_arc = [&](int word) {
      return format_message("the gold head of word ", word, " is ", heads[word]);
    };
    const GoldStatus status = classify_structure(sentence.word_count, heads);
    if (status > GoldStatus::kUnknown) {
      // The shortest prefix of the heads with the same status ends at an arc that causes it.
      std::vector<int64_t> prefix(heads.size(), -1);
      int word = 0;
      do {
        ++word;
        prefix[word] = heads[word];
      } while (classify_structure(sentence.word_count, prefix) != status);
      return describe_arc(word) +
             (status == GoldStatus::kOutOfRange
                  ? format_message(", but the sentence has only ", sentence.word_count, " words")
              : status == GoldStatus::kCycle ? ", which closes a cycle"
              : status == GoldStatus::kSeveralRoots
                  ? ", which is a second root, but single_root is True"
                  : ", which crosses another gold arc, but projective is True");
    }
    for (int word = 1; word <= sentence.word_count; ++word) {
      if (heads[word] < 0) continue;
      const auto bytes = copy_to_host(
          sentence.scores + word * sentence.row_stride + heads[word] * sentence.column_stride,
          get_item_size(params.dtype));
      if (Sentence{bytes.data(), 0, 0, 0, 0, 0, 0, 0}.get_score(params.dtype, 0, 0) == -kInfinity)
        return describe_arc(word) + ", but that arc scores -inf";
    }
    return format_message("no ", params.structure == Structure::kProjective ? "projective " : "",
                          "tree", params.single_root ? " with a single root" : "",
                          " has all the known gold heads and no arc that scores -inf");
  }
};

// `check` is a LossCheck. Reading it as an int avoids the attribute lookup of pybind11's enums.
inline py::tuple compute_crf_loss(const Batch& batch, TreeOptions options,
                                  const py::object& gold_heads, bool with_gradient, int check) {
  require(check >= 0 && check <= int(LossCheck::kScoresAndHeads),
          "check must be a LossCheck (0, 1 or 2), got ", check);
  CrfLossCall call(batch, options);
  KernelParams& params = call.params;
  params.gold_heads =
      call.context.read_operand<int64_t>(gold_heads, batch.layout.position_count, "gold_heads");
  const py::dtype dtype = batch.get_result_dtype();
  const py::object losses = call.allocate_output(params.log_partitions, dtype, 0);
  py::object gradient = py::none();
  if (with_gradient)
    gradient = batch.format_result(call.allocate_output(params.marginals, dtype, 2), 2);
  if (params.dtype == Dtype::kFloat64)
    call.compute_losses<double>(LossCheck(check));
  else
    call.compute_losses<float>(LossCheck(check));
  return py::make_tuple(losses, gradient);
}

inline void bind_crf_loss(py::module_& module) {
  py::native_enum<LossCheck>(module, "LossCheck", "enum.IntEnum")
      .value("NONE", LossCheck::kNone)
      .value("SCORES", LossCheck::kScores)
      .value("SCORES_AND_HEADS", LossCheck::kScoresAndHeads)
      .finalize();
  KeywordFunction::define(module, "compute_crf_loss", &compute_crf_loss, "batch"_a, "options"_a,
                          "gold_heads"_a, py::kw_only(), "with_gradient"_a = false,
                          "check"_a = LossCheck::kScoresAndHeads);
}

}  // namespace fastparse

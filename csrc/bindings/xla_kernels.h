// Runs an XLA custom call on the CPU or on a device, without Python. An invalid score or length is
// not an error: that sentence gets NaN or -1.
#pragma once

#include <cfenv>

#include "bindings/host_scheduling.h"
#include "bindings/xla_call.h"
#include "cpu/crf_loss.h"
#include "cuda/labelling.h"

namespace fastparse::xla {

// XLA's threads flush subnormal numbers to zero. That would change float16 scores and ties, also in
// the pool threads that this thread starts.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

class HostCall {
 public:
  explicit HostCall(const CustomCall& call)
      : call_(call), params_(call.params), layout_(make_layout(call)) {}

  void run_kernel() {
    if (call_.has_labels()) return run_label_kernel();
    if (!params_.gold_heads)
      run_on_threads(estimate_tree_cost(layout_, params_), select_tree_kernel(kernels_, params_));
    else if (params_.dtype == Dtype::kFloat64)
      compute_losses<double>();
    else
      compute_losses<float>();
    mark_invalid_lengths();
  }

 private:
  static bool is_valid_length(int64_t length, int width) { return length >= 0 && length < width; }

  // A sentence with an invalid length has no words.
  static Layout make_layout(const CustomCall& call) {
    std::vector<int64_t> lengths(call.lengths, call.lengths + call.get_sentence_count());
    for (int64_t& length : lengths)
      if (!is_valid_length(length, call.params.width)) length = 0;
    const Layout::Lengths span = lengths;
    return {call.scores, &span};
  }

  void run_on_threads(double cost, const std::function<void(Worker&)>& kernel) const {
    run_pass(params_, layout_.get_sorted_sentences(), select_thread_count(layout_, cost), kernel,
             [] {});
  }

  template <class Real>
  void compute_losses() {
    std::vector<UnroundedLogPartition> log_partitions(layout_.get_sentence_count());
    params_.unrounded_log_partitions = log_partitions.data();
    run_on_threads(layout_.estimate_cost(true),
                   [&](Worker& worker) { CrfLossKernel<Real>(worker, kernels_).run(); });
    params_.unrounded_log_partitions = nullptr;
  }

  void mark_invalid_lengths() const {
    std::vector<Sentence> invalid;
    for (const Sentence& sentence : layout_.sentences)
      if (!is_valid_length(call_.lengths[sentence.index], params_.width))
        invalid.push_back(sentence);
    if (invalid.empty()) return;
    const auto report_failures = [](Worker& worker) {
      while (const Sentence* sentence = worker.take_sentence()) worker.report_failure(*sentence);
    };
    run_pass(params_, invalid, 1, report_failures, [] {});
  }

  // The CPU kernel requires initialized outputs.
  void run_label_kernel() const {
    LabelParams labels = call_.labels;
    const std::vector<ptrdiff_t> strides(layout_.get_sentence_count(),
                                         get_item_size(params_.dtype));
    labels.strides = strides.data();
    const size_t arc_bytes = layout_.cell_count * (params_.dtype == Dtype::kFloat64 ? 8 : 4);
    if (labels.max_arc_scores) std::memset(labels.max_arc_scores, 0, arc_bytes);
    if (labels.logsumexp_arc_scores)
      std::fill_n(labels.logsumexp_arc_scores, layout_.cell_count, 0);
    if (labels.best_labels) std::fill_n(labels.best_labels, layout_.position_count, -1);
    if (labels.label_marginals) std::memset(labels.label_marginals, 0, arc_bytes * labels.count);
    run_on_threads(estimate_label_cost(layout_, labels.count),
                   [&](Worker& worker) { kernels_.run_label_kernel(worker, labels); });
  }

  const CustomCall& call_;
  KernelParams params_;
  const Layout layout_;
  const Kernels& kernels_ = *selected_kernels;
};

// Only queues work: the kernels read the lengths, and nothing is copied from or to the host.
// `allocate_scratch` is PassMemory::allocate. The batch is not empty.
inline void run_on_device(const CustomCall& call, cuda::Device& device,
                          const std::function<char*(size_t)>& allocate_scratch) {
  const ArrayView& scores = call.scores;
  const int max_word_count = call.params.width - 1;
  const Sentence first{
      scores.data, scores.strides[1], scores.strides[2], max_word_count, 0, 0, 0, 0};
  const cuda::SentenceSource source{call.get_sentence_count(), max_word_count, nullptr, first,
                                    scores.strides[0],         call.lengths};
  if (call.has_labels())
    cuda::run_label_kernel(device, call.params, call.labels,
                           {source, ptrdiff_t(get_item_size(scores.dtype))}, {});
  else
    cuda::run_pass(device, call.params, source, {allocate_scratch, {}});
}

}  // namespace fastparse::xla

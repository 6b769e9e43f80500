#include "cpu/worker.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>

#include "cpu/parallel.h"
#include "kernels/results.h"

namespace fastparse {

struct Pass {
  using Clock = std::chrono::steady_clock;
  struct Cancelled {};

  const KernelParams& params;
  std::span<const Sentence> sentences;
  const std::function<void(Worker&)>& kernel;
  void (*poll_interrupt)();
  Worker* parent = nullptr;  // Set in a nested pass. The parent handles interrupts.

  Clock::time_point next_poll_time{};
  std::atomic<bool> is_cancelled = false;
  alignas(64) std::atomic<size_t> claimed_count = 0;

  std::mutex mutex{};  // Guards the members below and `params.histogram`.
  std::exception_ptr exception{};
  int first_failed_index = kNoError;

  void poll_if_due() {
    const auto now = Clock::now();
    if (now < next_poll_time) return;
    if (next_poll_time != Clock::time_point{}) poll_interrupt();
    next_poll_time = now + std::chrono::milliseconds(50);
  }

  // The first exception is stored, and cancels every thread.
  template <class Body>
  void capture_exception(Body body) {
    try {
      if (!is_cancelled) body();
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!is_cancelled.exchange(true)) exception = std::current_exception();
    }
  }

  void run_worker(Workspace& workspace, bool is_calling_thread) {
    const Workspace::Scope scope(workspace);
    Worker worker(*this, workspace, is_calling_thread);
    const int class_count = params.histogram ? params.tagging.count_classes() : 0;
    if (class_count)
      std::fill_n(worker.histogram = workspace.allocate<int64_t>(class_count), class_count, 0);
    kernel(worker);
    const std::lock_guard lock(mutex);
    for (int i = 0; i < class_count; ++i) params.histogram[i] += worker.histogram[i];
  }
};

Worker::Worker(Pass& pass, Workspace& workspace, bool is_calling_thread)
    : params(pass.params),
      workspace(workspace),
      pass_(pass),
      is_calling_thread_(is_calling_thread) {}

bool Worker::claim_range() {
  const size_t sentence_count = pass_.sentences.size();
  size_t first = pass_.claimed_count.load(std::memory_order_relaxed), last;
  do {
    if (first == sentence_count) return false;
    const int word_count = pass_.sentences[first].word_count;
    const size_t range_size = word_count > kMaxShortWordCount         ? 1
                              : word_count > kMaxInterleavedWordCount ? 16
                                                                      : 64;
    last = std::min(sentence_count, first + range_size);
  } while (!pass_.claimed_count.compare_exchange_weak(first, last, std::memory_order_relaxed));
  if (first) check_interrupt();
  cursor_ = pass_.sentences.data() + first;
  range_end_ = pass_.sentences.data() + last;
  if (claimed_ranges) claimed_ranges->emplace_back(cursor_, range_end_);
  return true;
}

int Worker::run_nested_pass(const KernelParams& nested_params, std::span<const Sentence> sentences,
                            void (*kernel)(Worker&)) {
  check_interrupt();
  const std::function<void(Worker&)> function = kernel;
  Pass nested_pass{nested_params, sentences, function, nullptr, this};
  nested_pass.run_worker(workspace, /*is_calling_thread=*/false);
  return nested_pass.first_failed_index;
}

void Worker::check_interrupt() {
  if (pass_.parent) return pass_.parent->check_interrupt();
  if (pass_.is_cancelled.load(std::memory_order_relaxed)) throw Pass::Cancelled{};
  if (is_calling_thread_) pass_.poll_if_due();
}

void Worker::report_failure(const Sentence& sentence) {
  emit_constant(*this, sentence, NAN);
  const std::lock_guard lock(pass_.mutex);
  pass_.first_failed_index = std::min(pass_.first_failed_index, sentence.index);
}

Workspace& get_thread_workspace() {
  thread_local Workspace workspace;
  return workspace;
}

int run_pass(const KernelParams& params, std::span<const Sentence> sentences, int thread_count,
             const std::function<void(Worker&)>& kernel, void (*poll_interrupt)()) {
  Pass pass{params, sentences, kernel, poll_interrupt};
  run_on_threads(
      thread_count,
      [&](bool is_calling_thread) {
        Workspace& workspace = get_thread_workspace();
        pass.capture_exception([&] { pass.run_worker(workspace, is_calling_thread); });
        workspace.free_excess_memory();
      },
      [&] { pass.capture_exception([&] { pass.poll_if_due(); }); });
  if (pass.exception) std::rethrow_exception(pass.exception);
  return pass.first_failed_index;
}

}  // namespace fastparse

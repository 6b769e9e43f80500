// Plans the launches of a pass. A caller that waits for the device learns which sentences are
// pending, so later tiers and their memory are used only when needed. Otherwise all tiers are
// queued.
#include "cuda/dispatch.h"

#include <algorithm>
#include <ranges>

#include "cuda/tiers.h"

namespace fastparse::cuda {
namespace {

constexpr int kMaxHistogramCells = 1024;

// Why a tier is launched. It determines how much global scratch memory the launch gets.
enum class LaunchReason {
  kKnown,           // The host knows that sentences are pending, or are too long for the fast tier.
  kMaybeLong,       // The batch is padded beyond the fast tier's limit, and its lengths are unread.
  kMaybeImprecise,  // Only scores beyond the previous tier's range would need it.
};

Tiers get_tiers(const KernelParams& params) {
  const bool is_projective = params.structure == Structure::kProjective;
  switch (params.task) {
    case Task::kPack:
      return get_packing_tiers();
    case Task::kTabulate:
      return get_tabulation_tiers(params);
    case Task::kDecode:
      return is_projective ? get_eisner_tiers(params) : get_spanning_tree_tiers(params);
    default:
      if (params.derivative_order == 2) return get_second_derivative_tiers(params);
      return params.structure == Structure::kIndependent ? get_independent_tiers(params)
             : is_projective                             ? get_inside_outside_tiers(params)
                                                         : get_matrix_tree_tiers(params);
  }
}

constexpr size_t align_size(size_t bytes) { return (bytes + 127) / 128 * 128; }

// One launch of the general or the exact tier.
struct PendingLaunch {
  const Tier* tier = nullptr;
  LaunchShape shape{};
  int max_shared_word_count = -1, slot_count = 0;
  size_t slot_bytes = 0, state_bytes = 0, index_bytes = 0;

  size_t get_bytes() const { return slot_count * slot_bytes + state_bytes + index_bytes; }
};

class Pass {
 public:
  Pass(Device& device, const KernelParams& params, const SentenceSource& source, const Tiers& tiers,
       const SearchParams& search)
      : device_(device), source_(source), tiers_(tiers) {
    parameters_.search = search;
    parameters_.params = params;
    parameters_.source = source;
    const int class_count = params.histogram ? params.tagging.count_classes() : 0;
    if (class_count <= std::min(kMaxHistogramCells, device.max_shared_bytes / 64))
      parameters_.histogram_cell_count = class_count;
    header_bytes_ = kBroadcastBytes + parameters_.histogram_cell_count * sizeof(int64_t);
    if (tiers_.fast) fast_word_limit_ = find_word_limit(tiers_.fast, header_bytes_);
  }

  std::vector<int> run(const PassMemory& memory) {
    const bool is_synchronous = bool(memory.download);
    const LaunchReason reason = source_.max_word_count <= fast_word_limit_
                                    ? LaunchReason::kMaybeImprecise
                                : source_.lengths && tiers_.fast ? LaunchReason::kMaybeLong
                                                                 : LaunchReason::kKnown;
    const bool may_need_general =
        tiers_.general && (reason != LaunchReason::kMaybeImprecise || tiers_.general_extends_range);
    PendingLaunch queued[2];
    if (may_need_general && (!is_synchronous || reason == LaunchReason::kKnown))
      queued[0] = plan_launch(tiers_.general, reason);
    if (!is_synchronous && tiers_.exact) {
      queued[1] = plan_launch(tiers_.exact, LaunchReason::kMaybeImprecise);
      queued[1].shape.overlaps_previous &= !queued[0].shape.is_cooperative;
    }

    const size_t pending_bytes = align_size(source_.count);
    const size_t order_bytes =
        needs_sorting() ? align_size((size_t(source_.count) + kLastLengthBin + 2) * sizeof(int))
                        : 0;
    char* const buffer = memory.allocate(pending_bytes + order_bytes +
                                         std::max(queued[0].get_bytes(), queued[1].get_bytes()));
    parameters_.pending = reinterpret_cast<uint8_t*>(buffer);
    if (tiers_.fast)
      launch_fast_tier(order_bytes ? reinterpret_cast<int*>(buffer + pending_bytes) : nullptr);
    else
      device_.fill(parameters_.pending, 1, source_.count);
    for (const PendingLaunch& launch : queued)
      if (launch.tier) launch_pending(launch, buffer + pending_bytes + order_bytes);
    if (!is_synchronous) return {};

    std::vector<int> pending = download_pending(memory);
    for (const Tier* tier : {&tiers_.general, &tiers_.exact}) {
      const bool is_applicable = tier == &tiers_.exact || (may_need_general && !queued[0].tier);
      if (pending.empty() || !*tier || !is_applicable) continue;
      const PendingLaunch launch = plan_launch(*tier, LaunchReason::kKnown, int(pending.size()));
      launch_pending(launch, launch.get_bytes() ? memory.allocate(launch.get_bytes()) : nullptr);
      pending = download_pending(memory);
    }
    return pending;
  }

 private:
  // The length, up to the batch's maximum, whose scratch memory still fits in shared memory.
  int find_word_limit(const Tier& tier, size_t header_bytes) const {
    const auto fits = [&](int word_count) {
      return header_bytes + tier.get_scratch_bytes(word_count, false) <=
             size_t(device_.max_shared_bytes);
    };
    if (fits(source_.max_word_count)) return source_.max_word_count;
    return *std::ranges::partition_point(std::views::iota(0, source_.max_word_count + 1), fits) - 1;
  }

  bool is_small_batch() const {
    const size_t bytes = header_bytes_ + tiers_.fast.get_scratch_bytes(fast_word_limit_, false);
    const int sentences_per_multiprocessor =
        std::min(kSmallBatchPerProcessor, int(device_.max_shared_bytes / bytes));
    return source_.count <= sentences_per_multiprocessor * device_.multiprocessor_count;
  }

  bool needs_sorting() const {
    return (source_.table || source_.lengths) && fast_word_limit_ > kSizeClassLimits[0] &&
           !is_small_batch();
  }

  // Long sentences go first, so that short ones fill the multiprocessors that they leave idle.
  void launch_fast_tier(int* order) const {
    LaunchParameters parameters = parameters_;
    parameters.is_last_tier = !tiers_.general;
    if (order) {
      int* const bin_ends = order + source_.count;
      sort_by_length(device_, source_, order, bin_ends);
      parameters.order = order, parameters.bin_ends = bin_ends;
    }
    const int max_size_class =
        int(std::ranges::lower_bound(kSizeClassLimits, fast_word_limit_) - kSizeClassLimits);
    for (int size_class = max_size_class; size_class >= (order ? 0 : max_size_class);
         --size_class) {
      parameters.is_first_size_class = size_class == max_size_class;
      parameters.min_word_count = size_class ? kSizeClassLimits[size_class - 1] + 1 : 0;
      parameters.max_shared_word_count = std::min(kSizeClassLimits[size_class], fast_word_limit_);
      const int block_size = block_size_override;
      LaunchShape shape{source_.count,
                        block_size
                            ? block_size
                            : kBlockSizes[int(tiers_.workload)][!is_small_batch()][size_class],
                        int(header_bytes_ + tiers_.fast.get_scratch_bytes(
                                                parameters.max_shared_word_count, false))};
      // A class may be empty, and each block adds its histogram to the global one.
      shape.max_waves = order || parameters.histogram_cell_count ? 2 : 16;
      shape.overlaps_previous = !parameters.is_first_size_class;
      tiers_.fast.launch(device_, shape, parameters);
    }
  }

  // In bytes. A launch gets one slot even if that is more.
  size_t get_slot_budget(LaunchReason reason, bool is_general) const {
    const size_t size = source_.max_word_count + 1, score_bytes = source_.count * size * size * 4;
    constexpr size_t kMiB = 1 << 20;
    if (reason == LaunchReason::kKnown) return 1024 * kMiB;
    if (reason == LaunchReason::kMaybeLong) return std::clamp(score_bytes, 96 * kMiB, 1024 * kMiB);
    return is_general ? 32 * kMiB : std::min(score_bytes, 32 * kMiB);
  }

  PendingLaunch plan_launch(const Tier& tier, LaunchReason reason,
                            int max_pending = INT32_MAX) const {
    const bool is_general = &tier == &tiers_.general;
    PendingLaunch launch{&tier};
    launch.shape = {std::min(source_.count, device_.multiprocessor_count),
                    is_general ? kGeneralBlockSize : kExactBlockSize, kBroadcastBytes};
    launch.max_shared_word_count = find_word_limit(tier, kBroadcastBytes);
    if (launch.max_shared_word_count < source_.max_word_count) {
      launch.shape.is_cooperative = is_general && reason != LaunchReason::kMaybeImprecise;
      launch.slot_bytes =
          align_size(tier.get_scratch_bytes(source_.max_word_count, launch.shape.is_cooperative));
      launch.slot_count =
          int(std::clamp<size_t>(get_slot_budget(reason, is_general) / launch.slot_bytes, 1,
                                 std::min(launch.shape.block_count, max_pending)));
    }
    if (launch.shape.is_cooperative) {
      launch.shape.block_count = device_.multiprocessor_count;
      launch.state_bytes = (launch.slot_count + 2) * sizeof(GroupState);
      launch.index_bytes = source_.count * sizeof(int);
    } else {
      launch.shape.shared_bytes += int(tier.get_scratch_bytes(launch.max_shared_word_count, false));
      launch.shape.overlaps_previous = bool(tiers_.fast);
    }
    return launch;
  }

  void launch_pending(const PendingLaunch& launch, char* buffer) const {
    LaunchParameters parameters = parameters_;
    parameters.is_last_tier = launch.tier == &tiers_.exact || !tiers_.exact;
    parameters.max_shared_word_count = launch.max_shared_word_count;
    parameters.scratch_slots = buffer;
    parameters.slot_bytes = launch.slot_bytes;
    parameters.slot_count = launch.slot_count;
    if (launch.shape.is_cooperative) {
      char* const states = buffer + launch.slot_count * launch.slot_bytes;
      device_.fill(states, 0, launch.state_bytes);
      parameters.pending_count = reinterpret_cast<int*>(states);
      parameters.states = reinterpret_cast<GroupState*>(states) + 1;
      parameters.pending_indices = reinterpret_cast<int*>(states + launch.state_bytes);
    }
    launch.tier->launch(device_, launch.shape, parameters);
  }

  std::vector<int> download_pending(const PassMemory& memory) const {
    std::vector<uint8_t> flags(source_.count);
    memory.download(flags.data(), parameters_.pending, flags.size());
    std::vector<int> indices;
    for (int i = 0; i < source_.count; ++i)
      if (flags[i]) indices.push_back(i);
    return indices;
  }

  Device& device_;
  const SentenceSource& source_;
  const Tiers tiers_;
  LaunchParameters parameters_{};
  size_t header_bytes_;
  int fast_word_limit_ = -1;
};

}  // namespace

std::vector<int> run_pass(Device& device, const KernelParams& params, const SentenceSource& source,
                          const PassMemory& memory) {
  return run_pass(device, params, source, memory, get_tiers(params), {});
}

std::vector<int> run_pass(Device& device, const KernelParams& params, const SentenceSource& source,
                          const PassMemory& memory, const Tiers& tiers,
                          const SearchParams& search) {
  return Pass(device, params, source, tiers, search).run(memory);
}

}  // namespace fastparse::cuda

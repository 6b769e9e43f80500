// The launch parameters of the kernels. `python -m benchmarks.gpu_kernels --tune` measures the
// block sizes and prints their table. They do not affect results.
#pragma once

#include <atomic>

namespace fastparse::cuda {

enum class Workload { kSpanningTree, kEisner, kInsideOutside, kMatrixTree, kRowWise, kSearch };

inline constexpr int kWorkloadCount = int(Workload::kSearch) + 1;

// A batch of mixed lengths has a launch per size class, so that short sentences do not reserve the
// shared memory of long ones. The last class ends where shared memory does.
inline constexpr int kSizeClassCount = 6;
inline constexpr int kSizeClassLimits[kSizeClassCount] = {16, 28, 44, 64, 104, 4096};

// Up to this many sentences per multiprocessor, if they fit at once, a batch has one launch that is
// tuned for latency.
inline constexpr int kSmallBatchPerProcessor = 3;

inline constexpr int kMaxFastBlockSize = 512, kGeneralBlockSize = 512, kExactBlockSize = 256;

// Threads per block, by workload, [small batch, large batch] and size class.
// clang-format off
inline constexpr int kBlockSizes[kWorkloadCount][2][kSizeClassCount] = {
    {{64, 128, 128, 256, 256, 512}, {32, 32, 32, 64, 128, 256}},
    {{64, 128, 192, 256, 416, 512}, {32, 32, 64, 128, 256, 512}},
    {{64, 128, 192, 256, 416, 512}, {32, 64, 96, 192, 416, 512}},
    {{64, 128, 128, 256, 256, 512}, {32, 32, 64, 128, 256, 512}},
    {{64, 128, 192, 256, 416, 512}, {32, 64, 64, 128, 256, 512}},
    {{256, 512, 512, 512, 512, 512}, {64, 128, 256, 512, 512, 512}},
};
// clang-format on
static_assert(kBlockSizes[kWorkloadCount - 1][0][0], "kBlockSizes lacks a row");

// If positive, replaces the table's entries. The tuning command sets it.
inline std::atomic<int> block_size_override = 0;

}  // namespace fastparse::cuda

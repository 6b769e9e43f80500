// The inputs and outputs of a kernel.
//
// A sentence of n words is an (n+1) x (n+1) matrix [dependent, head] with ROOT at position 0. It is
// read from the caller's array, without copying. Row 0 and the diagonal are never used.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/common.h"

namespace fastparse {

inline constexpr int kMaxWordCount = 4096;
// Sentences up to this length are assigned to threads in ranges, and several fit in one vector.
inline constexpr int kMaxShortWordCount = 64;
// Up to this length, the projective decoder loads one sentence per SIMD lane.
inline constexpr int kMaxInterleavedWordCount = 14;

enum class Dtype { kFloat16, kBfloat16, kFloat32, kFloat64 };

struct Float16 {
  uint16_t bits;

  FASTPARSE_HOST_DEVICE explicit operator double() const {
    const uint32_t shifted = uint32_t(bits & 0x7fff) << 13;
    const float magnitude = shifted >= 0x7c00 << 13 ? std::bit_cast<float>(shifted | 0x7f800000)
                                                    : std::bit_cast<float>(shifted) * 0x1p112f;
    return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | uint32_t(bits & 0x8000) << 16);
  }
};

struct Bfloat16 {
  uint16_t bits;

  FASTPARSE_HOST_DEVICE explicit operator double() const {
    return std::bit_cast<float>(uint32_t(bits) << 16);
  }
};

// Calls `body` with a value of the C++ type that `dtype` names.
template <class Body>
FASTPARSE_HOST_DEVICE auto dispatch_dtype(Dtype dtype, Body&& body) {
  switch (dtype) {
    case Dtype::kFloat16:
      return body(Float16{});
    case Dtype::kBfloat16:
      return body(Bfloat16{});
    case Dtype::kFloat32:
      return body(float{});
    default:
      return body(double{});
  }
}

struct Sentence {
  const char* scores;
  ptrdiff_t row_stride, column_stride;  // In bytes, of any sign.
  int32_t word_count;
  int32_t index;           // Into the caller's batch.
  int64_t first_word;      // Into arrays with an entry per word, such as tags.
  int64_t first_position;  // Into heads.
  int64_t first_cell;      // Into marginals.

  template <class Stored>
  FASTPARSE_HOST_DEVICE Stored at(int dependent, int head) const {
    const char* cell = scores + dependent * row_stride + head * column_stride;
#ifdef __CUDA_ARCH__  // Arrays on a GPU are aligned.
    return *reinterpret_cast<const Stored*>(cell);
#else
    Stored value;
    std::memcpy(&value, cell, sizeof value);
    return value;
#endif
  }

  template <class T = double>
  FASTPARSE_HOST_DEVICE T get_score(Dtype dtype, int dependent, int head) const {
    return dispatch_dtype(dtype, [&]<class Stored>(Stored) {
      using Exact = std::conditional_t<std::is_class_v<Stored>, double, Stored>;
      return T(Exact(at<Stored>(dependent, head)));
    });
  }
};

// Tags are small integers, and tag 0 is ROOT's. An arc's class is (dependent tag, head tag, whether
// the dependent precedes its head). Offsets and histograms are tables over those three axes.
inline constexpr int kRootTag = 0;

struct TagTable {
  const uint8_t* tags = nullptr;  // One per word.
  int tag_count = 0;

  FASTPARSE_HOST_DEVICE int count_classes() const { return 2 * tag_count * tag_count; }

  FASTPARSE_HOST_DEVICE int get_arc_class(const Sentence& sentence, int dependent, int head) const {
    const uint8_t* sentence_tags = tags + sentence.first_word;
    const int head_tag = head ? sentence_tags[head - 1] : kRootTag;
    return (sentence_tags[dependent - 1] * tag_count + head_tag) * 2 + (dependent < head);
  }
};

// Kernels use scale * score + offsets[class] + by_distance[head - dependent]. Both tables can be
// read kTablePadding entries beyond their ends.
inline constexpr int kTablePadding = 64;

template <class T>
struct Adjustment {
  T scale = 1;
  const T* offsets = nullptr;
  const T* by_distance = nullptr;
};

// Expected counts are summed in fixed point, so that the order of summation cannot change them.
inline constexpr double kFixedPointScale = 0x1p32;

enum class Structure { kNonProjective, kProjective, kIndependent };

// Per word, the score of each group of arc classes. Words of one tag share a [group, word] matrix.
struct ArcGroupTable {
  // Each class's group, numbered from 0 within its dependent tag, and padded like offsets.
  const float* group_of_class32;
  const double* group_of_class64;
  const int32_t* group_counts;  // Per tag.
  const int64_t* word_counts;   // Per tag.
  double* const* matrices;      // Per tag.
  const int64_t* columns;       // Per word; -1 omits the word.
  bool use_max;                 // A group scores its best arc, not the log of its summed weight.

  template <class T>
  FASTPARSE_HOST_DEVICE const T* get_class_groups() const {
    if constexpr (sizeof(T) == 4)
      return group_of_class32;
    else
      return group_of_class64;
  }
};

enum class Task { kDecode, kSum, kTabulate, kPack };

inline constexpr int kMaxDerivativeOrder = 2;

struct UnroundedLogPartition;

// The parameters of one pass over a batch. A null output is not computed.
struct KernelParams {
  Task task = Task::kDecode;
  Dtype dtype = Dtype::kFloat32;
  Structure structure = Structure::kNonProjective;
  bool single_root = true;
  int width = 0;  // Positions per sentence in padded outputs, or 0 if they are packed.

  TagTable tagging;  // Without tags there is no adjustment.
  Adjustment<float> adjustment32;
  Adjustment<double> adjustment64;
  int64_t* histogram = nullptr;  // Arcs per class: counted, or expected in kFixedPointScale.

  // kDecode.
  int64_t* heads = nullptr;
  const int64_t* reference = nullptr;  // Other trees, laid out like `heads`.
  // With a histogram, per sentence: its tree's score minus the reference's, without offsets.
  double* gains = nullptr;

  // kSum. Both are double for float64 scores, else float.
  void *log_partitions = nullptr, *marginals = nullptr;
  // `marginals` receives their derivative along this many directions, which are laid out like it.
  int derivative_order = 0;
  const double* directions[kMaxDerivativeOrder] = {};
  // Turns kSum into the CRF loss. It is laid out like `heads`. A negative head is unknown, and
  // position 0 and padding are ignored. It requires a tree structure, no tags, `derivative_order` 0
  // and `log_partitions`; `marginals` may be null.
  //
  // Let Z' sum the trees that have every known arc. `log_partitions` receives log Z - log Z', and
  // `marginals` its gradient: the marginals under Z minus those under Z', with 0 in unused cells.
  // With all heads known, log Z' is the gold tree's score; otherwise it takes a second sum. Offsets
  // and masks that are in both terms cancel before rounding. See kernels/gold_heads.h.
  //
  // Invalid scores or lengths are an error, with NaN results, whatever the gold heads are.
  // Otherwise, if Z' is 0 (a head out of range, a -inf arc, or no such tree of this structure), the
  // loss is +inf and the gradient 0. That is not an error: a caller that checks looks for +inf.
  const int64_t* gold_heads = nullptr;
  // On the CPU only, per sentence: log Z before it is rounded for `log_partitions`.
  UnroundedLogPartition* unrounded_log_partitions = nullptr;

  ArcGroupTable groups{};  // kTabulate.
  void* packed = nullptr;  // kPack: the concatenated matrices, in `dtype`.

  FASTPARSE_HOST_DEVICE int count_positions(const Sentence& sentence) const {
    return width ? width : sentence.word_count + 1;
  }

  template <class T>
  FASTPARSE_HOST_DEVICE const Adjustment<T>& get_adjustment() const {
    if constexpr (sizeof(T) == 4)
      return adjustment32;
    else
      return adjustment64;
  }
};

// A pass returns the index of the first sentence with an invalid score or no tree, or this value.
inline constexpr int kNoError = INT32_MAX;

}  // namespace fastparse

// The parameters, beside KernelParams, of the kernels that sample trees, rank them, and sum them
// with sibling scores. The CPU's are in cpu/search/. The GPU's are declared in cuda/search.h.
#pragma once

#include "core/batch.h"

namespace fastparse {

// Sibling scores take n^3 / 3 numbers of scratch memory.
inline constexpr int kMaxWordCountWithSiblings = 512;

// Scores [sentence, dependent, head, sibling] in KernelParams::dtype. The sibling is the head's
// next dependent inwards, so only the cells between dependent and head are used.
struct StridedScores {
  const char* scores = nullptr;
  ptrdiff_t strides[4] = {};  // In bytes, of any sign.

  FASTPARSE_HOST_DEVICE const char* get_cell(const Sentence& sentence, int dependent, int head,
                                             int sibling) const {
    return scores + sentence.index * strides[0] + dependent * strides[1] + head * strides[2] +
           sibling * strides[3];
  }

  double get_score(Dtype dtype, const Sentence& sentence, int dependent, int head,
                   int sibling) const {
    const Sentence row{get_cell(sentence, dependent, head, sibling), 0, 0, 0, 0, 0, 0, 0};
    return row.get_score(dtype, 0, 0);
  }
};

// The number of possible siblings of an arc: the positions between the dependent and the head.
FASTPARSE_HOST_DEVICE inline int count_siblings(int dependent, int head, bool single_root) {
  return head == dependent || (single_root && !head)
             ? 0
             : max_of(head - dependent, dependent - head) - 1;
}

// Other scores for the same trees, in KernelParams::dtype, which is float32 or float64. The arcs
// have no last stride.
struct ExpectationScores {
  StridedScores arcs, siblings;
};
inline constexpr int kMaxExpectationCount = 2;

struct SearchParams {
  enum class Goal { kSample, kKBest, kSum, kExpect };

  Goal goal;
  StridedScores siblings{};  // Only for projective trees.

  // kSample and kKBest. The outputs are initially -1 and -inf.
  int64_t count = 0, sentence_count = 0;
  int64_t* heads = nullptr;        // [count, sentence, position]
  double* totals = nullptr;        // kKBest on the CPU: [count, sentence]
  const uint64_t* keys = nullptr;  // kSample: a seed per sentence.

  // kSum, in addition to the outputs in KernelParams. Both are contiguous. The first is initially
  // 0.
  void* sibling_marginals = nullptr;
  const double* sibling_direction = nullptr;  // Accompanies KernelParams::directions[0].

  // kExpect. `totals` are initially 0, and receive log Z and then `count` - 1 expected scores.
  ExpectationScores expected[kMaxExpectationCount] = {};

  FASTPARSE_HOST_DEVICE int64_t* get_tree(const KernelParams& params, const Sentence& sentence,
                                          int64_t index) const {
    return heads + index * sentence_count * params.width + sentence.first_position;
  }
  double& get_total(const Sentence& sentence, int64_t index) const {
    return totals[index * sentence_count + sentence.index];
  }
};

}  // namespace fastparse

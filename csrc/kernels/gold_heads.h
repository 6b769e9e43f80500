// Validates a sentence's gold heads for the CRF loss (KernelParams::gold_heads), and writes its
// loss.
#pragma once

#include <cfloat>

#include "kernels/results.h"
#include "kernels/trees.h"

namespace fastparse {

// Gold heads are numbered as in Arcs, with kRoot for ROOT.
inline constexpr int kUnknownHead = -2;

enum class GoldStatus {
  kComplete,  // A valid tree. Z' is its weight, and on it the gradient is marginal - 1.
  kPartial,   // Z' sums the arcs that `allows` accepts. It may still be 0.
  kUnknown,   // No head is known, or there are no words: the loss and the gradient are 0.
  // For all the rest, the loss is +inf and the gradient is 0.
  kOutOfRange,
  kForbiddenArc,
  kCycle,  // Includes a self-loop.
  kSeveralRoots,
  kCrossingArcs,
};

struct GoldHeads {
  GoldStatus status;
  const int* heads;  // One per word, in the group's scratch memory.

  FASTPARSE_HOST_DEVICE bool is_impossible() const { return status > GoldStatus::kUnknown; }

  FASTPARSE_HOST_DEVICE bool allows(int word, int head) const {
    return heads[word] == kUnknownHead || heads[word] == head;
  }
};

// The number of ints that `classify_gold_heads` allocates, in at most two allocations.
constexpr size_t count_gold_scratch_ints(size_t word_count) { return 4 * word_count + 2; }

// The sentence's length is valid. Scores are read only at known arcs, and only compared to -inf.
template <class Group>
FASTPARSE_HOST_DEVICE GoldHeads classify_gold_heads(Group& group, const Sentence& sentence) {
  const KernelParams& params = group.params;
  const int word_count = sentence.word_count;
  const int64_t* input_heads = params.gold_heads + sentence.first_position + 1;
  int* const heads = group.template allocate<int>(2 * word_count);
  int* const completed_heads = heads + word_count;  // With ROOT for each unknown head.
  const auto test_any_word = [&](auto test) { return group.any_of(word_count, test); };

  if (test_any_word([&](int d) {
        heads[d] = input_heads[d] < 0 || input_heads[d] > word_count ? kUnknownHead
                                                                     : int(input_heads[d]) - 1;
        completed_heads[d] = max_of(heads[d], kRoot);
        return input_heads[d] > word_count;
      }))
    return {GoldStatus::kOutOfRange, heads};
  const bool is_partial = test_any_word([&](int d) { return heads[d] == kUnknownHead; });
  if (!word_count ||
      (is_partial && !test_any_word([&](int d) { return heads[d] != kUnknownHead; })))
    return {GoldStatus::kUnknown, heads};
  if (word_count == 1 ? heads[0] == 0 : find_cycles(group, completed_heads, word_count) != nullptr)
    return {GoldStatus::kCycle, heads};
  if (params.single_root && test_any_word([&](int d) {
        bool has_earlier_root = false;
        if (heads[d] == kRoot)
          for (int other = 0; other < d; ++other) has_earlier_root |= heads[other] == kRoot;
        return has_earlier_root;
      }))
    return {GoldStatus::kSeveralRoots, heads};
  if (params.structure == Structure::kProjective && test_any_word([&](int d) {
        const int head = heads[d] == kUnknownHead ? d : heads[d];
        bool crosses = false;
        for (int inner = (d < head ? d : head) + 1; inner < max_of(d, head); ++inner)
          crosses |=
              (heads[inner] != kUnknownHead) & (compute_crossing_sign(d, head, inner, heads) < 0);
        return crosses;
      }))
    return {GoldStatus::kCrossingArcs, heads};
  if (test_any_word([&](int d) {
        return heads[d] != kUnknownHead &&
               sentence.get_score(params.dtype, d + 1, heads[d] + 1) == -kInfinity;
      }))
    return {GoldStatus::kForbiddenArc, heads};
  return {is_partial ? GoldStatus::kPartial : GoldStatus::kComplete, heads};
}

// `loss` is log Z - log Z' where Z' is not 0. Rounding may have made it negative, and masks may
// have put it beyond the output type's range. It is clamped, so that +inf means that Z' is 0.
FASTPARSE_HOST_DEVICE inline void emit_loss(const KernelParams& params, const Sentence& sentence,
                                            double loss) {
  const double limit = params.dtype == Dtype::kFloat64 ? DBL_MAX : FLT_MAX;
  store_real(params, params.log_partitions, sentence.index,
             loss > limit ? limit : max_of(loss, 0.0));
}

}  // namespace fastparse

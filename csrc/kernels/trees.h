// The greedy heads, which both decoders try first. `heads` has an entry per word, numbered as in
// Arcs.
#pragma once

#include "core/arcs.h"

namespace fastparse {

// Up to this length, Eisner's chart costs less than checking whether the greedy heads are a
// projective tree.
inline constexpr int kMaxWordsWithoutGreedyCheck = 14;

template <class Group, class T>
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE void choose_greedy_heads(Group& group, const Arcs<T> arcs,
                                                                int* heads) {
  group.for_each(arcs.word_count,
                 [&](int d) { heads[d] = arcs.best_head[d] | -int(arcs.attaches_to_root(d)); });
}

// Returns each word's farthest ancestor, which is kRoot or a word on a cycle, or null if all are
// kRoot. Pointer doubling takes more steps than a walk, but has no branch to mispredict.
template <class Group>
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE const int* find_cycles(Group& group, const int* heads,
                                                              int word_count) {
  int* const tables = group.template allocate<int>(2 * (word_count + 1));
  int *ancestors = tables + 1, *next = ancestors + word_count + 1;
  group.for_each(word_count, [&](int d) { ancestors[d] = heads[d]; });
  group.for_each(1, [&](int) { ancestors[kRoot] = next[kRoot] = kRoot; });
  for (int distance = 1; distance < word_count; distance *= 4) {
    if (!group.any_of(word_count, [&](int d) {
          return (next[d] = ancestors[ancestors[ancestors[ancestors[d]]]]) != kRoot;
        }))
      return nullptr;
    int* const previous_ancestors = next;
    next = ancestors;
    ancestors = previous_ancestors;
  }
  return word_count > 1 ? ancestors : nullptr;
}

// In a tree, arcs cross exactly if some word under an arc has its head outside that arc. This is
// negative if that holds for word d and the arc between `word` and `head`, which may be vectors.
template <class Positions>
FASTPARSE_HOST_DEVICE FASTPARSE_INLINE Positions compute_crossing_sign(Positions word,
                                                                       Positions head, int d,
                                                                       const int* heads) {
  const Positions low = word < head ? word : head, high = word < head ? head : word;
  return (low - d) & (d - high) & ((heads[d] - low) | (high - heads[d]));
}

}  // namespace fastparse

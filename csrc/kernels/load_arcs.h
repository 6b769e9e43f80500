// Reads a sentence's scores into Arcs, with the CPU's arithmetic.
#pragma once

#include "kernels/gold_heads.h"
#include "kernels/matrix.h"

namespace fastparse {

// The scratch memory of `allocate_arcs`.
template <class T>
constexpr size_t get_arcs_bytes(size_t word_count) {
  return count_scratch_bytes<T>(word_count) + count_scratch_bytes<int>(word_count) +
         count_scratch_bytes<HighPrecision<T>>(word_count);
}

// The rows use the memory of `storage`, a matrix of at least the sentence's length.
template <class T, class Cell, class Group>
FASTPARSE_HOST_DEVICE_INLINE Arcs<T> allocate_arcs(Group& group, const Sentence& sentence,
                                                   const Matrix<Cell>& storage) {
  const int word_count = sentence.word_count;
  return {&sentence,
          word_count,
          storage.pitch,
          group.params.single_root,
          storage.template reuse_storage_as<T>(),
          group.template allocate<T>(word_count),
          group.template allocate<int>(word_count),
          group.template allocate<HighPrecision<T>>(word_count),
          0};
}

// Stores get_score(word, head) in the rows and get_root_score(word) in `margin`, and finds each
// row's maximum. A lane issues a chunk of loads before it uses the first.
template <class T, class GetScore, class GetRootScore, class Group>
FASTPARSE_HOST_DEVICE_INLINE void fill_arcs(const Group& group, const Arcs<T>& arcs,
                                            GetScore get_score, GetRootScore get_root_score) {
  constexpr int kChunkSize = kIsBuiltinFloat<T> ? 5 : 1;
  const int word_count = arcs.word_count;
  group.reduce_items(
      word_count, group.lane_count,
      [&](int word, int first, int step) {
        Best<T> best{T(-kInfinity), first};
        T* const row = arcs.rows + word * arcs.pitch;
        FASTPARSE_UNROLL(1)
        for (int start = first; start < word_count; start += kChunkSize * step) {
          T scores[kChunkSize];
          FASTPARSE_UNROLL(kChunkSize)
          for (int i = 0, head = start; i < kChunkSize; ++i, head += step)
            scores[i] = head < word_count && head != word ? get_score(word, head) : T(-kInfinity);
          FASTPARSE_UNROLL(kChunkSize)
          for (int i = 0, head = start; i < kChunkSize; ++i, head += step) {
            if (head < word_count) row[head] = scores[i];
            if (scores[i] > best.score) best = {scores[i], head};
          }
        }
        return best;
      },
      ArgMax{},
      [&](int word, const Best<T>& best) {
        arcs.margin[word] = get_root_score(word);
        arcs.best[word] = best.score;
        arcs.best_head[word] = best.head;
      });
}

// Returns whether this thread read NaN or +inf.
template <class T, class Group>
FASTPARSE_HOST_DEVICE_INLINE bool read_scores(const Group& group, const Arcs<T>& arcs) {
  const KernelParams& params = group.params;
  const Sentence& sentence = *arcs.sentence;
  bool is_invalid = false;
  const auto fill = [&](auto read) {
    fill_arcs(group, arcs, read, [&](int word) { return read(word, kRoot); });
  };
  if constexpr (kIsBuiltinFloat<T>) {
    dispatch_dtype(params.dtype, [&]<class Stored>(Stored) {
      using Exact = std::conditional_t<std::is_class_v<Stored>, double, Stored>;
      if constexpr (sizeof(Stored) <= sizeof(T))
        fill([&](int word, int head) {
          const T score = T(Exact(sentence.at<Stored>(word + 1, head + 1)));
          is_invalid |= !(score < T(kInfinity));
          return score;
        });
    });
  } else {
    is_invalid = group.rank() == 0 && find_huge_scores(params, sentence).has_mixed_magnitudes;
    fill([&](int word, int head) {
      is_invalid |= !(sentence.get_score(params.dtype, word + 1, head + 1) < kInfinity);
      return compute_exact_score(params, sentence, word + 1, head + 1);
    });
  }
  return is_invalid;
}

// Applies the scale, offsets and distance penalty. For FloatExpansion, compute_exact_score has done
// so.
template <class T, class Group>
FASTPARSE_HOST_DEVICE_INLINE void adjust_scores(const Group& group, const Arcs<T>& arcs) {
  const KernelParams& params = group.params;
  const Adjustment<T>& adjustment = params.template get_adjustment<T>();
  const auto get_shift = [&](int word) {
    return arcs.best[word] > T(-kInfinity) ? arcs.best[word] : T(0);
  };
  const auto get_offset = [&](int word, int head) {
    return adjustment.offsets[params.tagging.get_arc_class(*arcs.sentence, word + 1, head + 1)];
  };
  fill_arcs(
      group, arcs,
      [&](int word, int head) {
        const T added = get_offset(word, head) + adjustment.by_distance[head - word];
        return adjust_score(arcs.get_row(word)[head], get_shift(word), adjustment.scale, added);
      },
      [&](int word) {
        return adjust_score(arcs.margin[word], get_shift(word), adjustment.scale,
                            get_offset(word, kRoot));
      });
}

// Returns false if a score is invalid, or if in this precision the sentence seems to have no tree.
// With `gold`, only the arcs that it allows are retained.
template <class T, class Group>
FASTPARSE_HOST_DEVICE_INLINE bool load_arcs(const Group& group, Arcs<T>& arcs,
                                            const GoldHeads* gold = nullptr) {
  bool is_invalid = read_scores(group, arcs);
  if constexpr (kIsBuiltinFloat<T>)
    if (group.params.tagging.tags) adjust_scores(group, arcs);
  if (gold)
    fill_arcs(
        group, arcs,
        [&](int word, int head) {
          return gold->allows(word, head) ? arcs.get_row(word)[head] : T(-kInfinity);
        },
        [&](int word) {
          return gold->allows(word, kRoot) ? arcs.margin[word] : HighPrecision<T>(-kInfinity);
        });

  // Arcs::find_best_root_child, in parallel.
  for (int word = group.rank(); word < arcs.word_count; word += group.size())
    is_invalid |= !arcs.convert_to_margin(word);
  if (group.vote(is_invalid)) return false;
  if (!arcs.single_root) return true;
  const auto get_margin = [&](int word) { return arcs.margin[word]; };
  const Best<HighPrecision<T>> first =
      group.template find_argmax<HighPrecision<T>>(arcs.word_count, get_margin);
  arcs.best_root_child = first.head;
  constexpr double kLimit = kMaxScoreGap<HighPrecision<T>>;
  const auto is_other_large_margin = [&](int word) {
    return word != first.head && double(get_margin(word)) >= kLimit;
  };
  return double(first.score) > -kLimit &&
         (double(first.score) < kLimit || !group.any_of(arcs.word_count, is_other_large_margin));
}

// Calls store(word, head, arcs.get_relative_score(word, head)) for all heads, kRoot included. Then
// calls finish(word, total) with the sum of what `store` returned.
template <class T, class Store, class Finish, class Group>
FASTPARSE_HOST_DEVICE_INLINE void map_relative_scores(const Group& group, const Arcs<T>& arcs,
                                                      Store store, Finish finish) {
  group.reduce_items(
      arcs.word_count, group.lane_count,
      [&](int word, int first, int step) {
        const T best = arcs.best[word], shift = arcs.get_row_shift(word);
        const T* const row = arcs.rows + word * arcs.pitch;
        float total = 0;
        FASTPARSE_UNROLL(sizeof(T) == 4 ? 2 : 1)
        for (int head = first; head < arcs.word_count; head += step)
          total += store(word, head, row[head] - best - shift);
        return total;
      },
      Plus{},
      [&](int word, float total) {
        finish(word, total + store(word, kRoot, arcs.get_root_score(word)));
      });
}

}  // namespace fastparse

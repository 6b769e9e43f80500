// Each word's score per group of arcs, as in cpu/groups.h, with a thread per word and group.
#pragma once

#include "cuda/thread_group.h"
#include "kernels/load_arcs.h"

namespace fastparse::cuda {

template <class T>
struct Tabulation {
  static constexpr size_t get_scratch_bytes(int word_count, bool) {
    return Matrix<T>::get_bytes(word_count) + get_arcs_bytes<T>(word_count);
  }

  FASTPARSE_HOST_DEVICE_INLINE static bool solve(ThreadGroup& threads, const Sentence& sentence) {
    const ArcGroupTable& table = threads.params.groups;
    const TagTable tagging = threads.params.tagging;
    const int64_t* columns = table.columns + sentence.first_word;
    if (!threads.any_of(sentence.word_count, [&](int d) { return columns[d] >= 0; })) return true;
    Arcs<T> arcs = allocate_arcs<T>(threads, sentence, Matrix<T>(threads, sentence.word_count));
    if (!load_arcs(threads, arcs)) return false;

    constexpr int kLaneCount = 4;
    threads.for_each(kLaneCount * arcs.word_count, [&](int i) {
      const int d = i / kLaneCount, tag = tagging.tags[sentence.first_word + d];
      const T* row = arcs.get_row(d);
      for (int group = i % kLaneCount; columns[d] >= 0 && group < table.group_counts[tag];
           group += kLaneCount) {
        const auto is_in_group = [&](int h) {
          return table.group_of_class32[tagging.get_arc_class(sentence, d + 1, h + 1)] == group;
        };
        T max_score = T(-kInfinity), total = 0;
        for (int h = 0; h < arcs.word_count; ++h)
          if (row[h] > max_score && is_in_group(h)) max_score = row[h];
        for (int h = 0; !table.use_max && h < arcs.word_count; ++h)
          if (row[h] > T(-kInfinity) && is_in_group(h)) total += std::exp(row[h] - max_score);
        table.matrices[tag][group * table.word_counts[tag] + columns[d]] =
            compute_group_score(table, arcs, d, is_in_group(kRoot), max_score, total);
      }
    });
    return true;
  }
};

}  // namespace fastparse::cuda

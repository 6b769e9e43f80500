// Loads a sentence's scores into Arcs with SIMD, in O(n^2), and retries a solver in higher
// precision when it fails. The pitch of the rows is a multiple of the lane count.
#pragma once

#include "cpu/simd_math.h"
#include "cpu/worker.h"
#include "kernels/results.h"

namespace fastparse::FASTPARSE_ISA {

// In a table over arc classes, each dependent tag has a row. Returns each word's column in such a
// row, for when that word is a head to the left of the dependent.
template <class T>
const Int<T>* compute_head_columns(Workspace& workspace, const uint8_t* tags, int word_count) {
  const int pitch = round_up(word_count, kLaneCount<T>);
  Int<T>* columns = workspace.allocate<Int<T>>(pitch);
  store(columns + pitch - kLaneCount<T>, IntVec<T>{});
  for (int h = 0; h < word_count; ++h) columns[h] = 2 * tags[h];
  return columns;
}

// Returns the columns of the arcs to dependent d from the heads h, h + 1, ...
template <class T>
FASTPARSE_INLINE IntVec<T> load_class_columns(const Int<T>* head_columns, int d, int h) {
  const IntVec<T> columns = load_as<IntVec<T>>(head_columns + h);
  return make_indices<T>(h) > d ? columns + 1 : columns;
}

// Fills `rows`, `best` and `best_head` of `arcs`, and stores each root score in `margin`. Returns
// whether all scores are valid. kVectorCount is the number of vectors per row, or 0 for any number.
template <class Stored, bool kIsAdjusted, int kVectorCount, class T>
bool read_rows(Worker& worker, const Arcs<T> arcs) {
  const Sentence sentence = *arcs.sentence;
  const int word_count = arcs.word_count;
  const int pitch = kVectorCount ? kVectorCount * kLaneCount<T> : arcs.pitch;
  const Vec<T> forbidden = broadcast<T>(-kInfinity);
  const Adjustment<T> adjustment = worker.params.get_adjustment<T>();
  const TagTable tagging = worker.params.tagging;
  const uint8_t* tags = kIsAdjusted ? tagging.tags + sentence.first_word : nullptr;

  const Int<T>* head_columns =
      kIsAdjusted ? compute_head_columns<T>(worker.workspace, tags, word_count) : nullptr;

  // Vector loads read past the end of a row. A row is copied first if that would read outside the
  // matrix, or if it is not contiguous.
  Stored* row_copy = worker.workspace.allocate<Stored>(pitch);
  const bool is_contiguous = sentence.column_stride == sizeof(Stored);
  const ptrdiff_t max_row_offset = std::max<ptrdiff_t>(0, word_count * sentence.row_stride);
  const ptrdiff_t max_safe_offset =
      max_row_offset - (pitch - word_count) * ptrdiff_t(sizeof(Stored));

  const Sentence* next_sentence = worker.peek_sentence();
  const bool should_prefetch = next_sentence && next_sentence->word_count <= kMaxShortWordCount;

  // These sums stay -inf unless NaN or +inf is added.
  Vec<T> validity_sum = forbidden;
  double root_validity_sum = -kInfinity;
  for (int d = 0; d < word_count; ++d) {
    const ptrdiff_t row_offset = (d + 1) * sentence.row_stride;
    const char* source = sentence.scores + row_offset + sizeof(Stored);
    if (!is_contiguous || row_offset > max_safe_offset) {
      for (int h = 0; h < word_count; ++h) row_copy[h] = sentence.at<Stored>(d + 1, h + 1);
      source = reinterpret_cast<const char*>(row_copy);
    }
    const uintptr_t prefetch_address =
        should_prefetch ? uintptr_t(next_sentence->scores) + (d + 1) * next_sentence->row_stride
                        : uintptr_t(source);

    T* row = arcs.rows + size_t(d) * pitch;
    Vec<T> maxima = forbidden;
    for (int h = 0; h < pitch; h += kLaneCount<T>) {
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch_address + h * sizeof(Stored)));
      const IntVec<T> heads = make_indices<T>(h);
      Vec<T> scores = load_converted<T, Stored>(source + h * sizeof(Stored));
      scores = heads < word_count ? scores : forbidden;
      scores = heads == d ? forbidden : scores;
      validity_sum += scores;
      maxima = vector_max(maxima, scores);
      store(row + h, scores);
    }
    T best_score = reduce_max<T>(maxima);
    double root_score = convert_to_double(sentence.at<Stored>(d + 1, 0));
    root_validity_sum += root_score;

    if constexpr (kIsAdjusted) {
      const T shift = best_score > -kInfinity ? best_score : 0;
      const int column_count = 2 * tagging.tag_count;
      const T* class_offsets = adjustment.offsets + tags[d] * column_count;
      maxima = forbidden;
      for (int h = 0; h < pitch; h += kLaneCount<T>) {
        const Vec<T> offsets =
            gather_entries(class_offsets, column_count, load_class_columns<T>(head_columns, d, h)) +
            load(adjustment.by_distance + h - d);
        const Vec<T> scores = adjust_score(load(row + h), shift, adjustment.scale, offsets);
        maxima = vector_max(maxima, scores);
        store(row + h, scores);
      }
      best_score = reduce_max<T>(maxima);
      root_score = adjust_score(root_score, shift, adjustment.scale, class_offsets[2 * kRootTag]);
    }
    arcs.best[d] = best_score;
    arcs.best_head[d] = find_argmax(row, pitch, best_score);
    arcs.margin[d] = root_score;
  }
  return root_validity_sum < 0 &&
         compare_greater_equal<T>(forbidden, validity_sum) == kAllLanesMask<T>;
}

// Dispatches on the number of vectors per row, which is at most 3 in most sentences.
template <class Stored, bool kIsAdjusted, class T>
bool read_rows(Worker& worker, const Arcs<T>& arcs) {
  // Narrower input types are read as double only after float has failed, which is rare.
  if constexpr (sizeof(T) == 4 || sizeof(Stored) == 8) {
    if (arcs.pitch == kLaneCount<T>) return read_rows<Stored, kIsAdjusted, 1>(worker, arcs);
    if (arcs.pitch == 2 * kLaneCount<T>) return read_rows<Stored, kIsAdjusted, 2>(worker, arcs);
    if (arcs.pitch == 3 * kLaneCount<T>) return read_rows<Stored, kIsAdjusted, 3>(worker, arcs);
  }
  return read_rows<Stored, kIsAdjusted, 0>(worker, arcs);
}

// As `read_rows`. The sentence has already passed the check for NaN in double.
inline bool read_rows_exactly(const KernelParams& params, const Arcs<FloatExpansion>& arcs) {
  for (int d = 0; d < arcs.word_count; ++d) {
    FloatExpansion* row = arcs.get_row(d);
    int best_head = 0;
    for (int h = 0; h < arcs.word_count; ++h) {
      row[h] = h == d ? -kInfinity : compute_exact_score(params, *arcs.sentence, d + 1, h + 1);
      if (row[h] > row[best_head]) best_head = h;
    }
    arcs.best[d] = row[best_head];
    arcs.best_head[d] = best_head;
    arcs.margin[d] = compute_exact_score(params, *arcs.sentence, d + 1, 0);
  }
  return !find_huge_scores(params, *arcs.sentence).has_mixed_magnitudes;
}

enum class LoadStatus {
  kLoaded,
  kInvalid,               // The failure has been reported to the worker.
  kNeedsHigherPrecision,  // In this precision the sentence appears to have no tree.
};

// `sentence` must have at least one word.
template <class T>
LoadStatus load_arcs(Worker& worker, const Sentence& sentence, Arcs<T>& arcs) {
  const KernelParams& params = worker.params;
  arcs = Arcs<T>::create(worker, sentence, round_up(sentence.word_count, kLaneCount<T>));
  const bool is_valid = dispatch_dtype(params.dtype, [&]<class Stored>(Stored) {
    if constexpr (!kIsBuiltinFloat<T>)
      return read_rows_exactly(params, arcs);
    else if constexpr (sizeof(Stored) > sizeof(T))
      return false;  // Unreachable: float64 scores are never loaded as float.
    else if (params.tagging.tags)
      return read_rows<Stored, true>(worker, arcs);
    else
      return read_rows<Stored, false>(worker, arcs);
  });
  if (!is_valid) {
    worker.report_failure(sentence);
    return LoadStatus::kInvalid;
  }
  arcs.best_root_child = arcs.find_best_root_child();
  return arcs.best_root_child < 0 ? LoadStatus::kNeedsHigherPrecision : LoadStatus::kLoaded;
}

// Calls solve(arcs) in precision T, then in each higher precision until it returns true.
// FloatExpansion is exact, so if that fails too, the sentence has no tree.
template <class T, class Solve>
void solve_with_fallback(Worker& worker, const Sentence& sentence, Solve solve) {
  {
    const Workspace::Scope scope(worker.workspace);
    Arcs<T> arcs;
    const LoadStatus status = load_arcs(worker, sentence, arcs);
    if (status == LoadStatus::kInvalid || (status == LoadStatus::kLoaded && solve(arcs))) return;
  }
  if constexpr (std::is_same_v<T, float>)
    solve_with_fallback<double>(worker, sentence, solve);
  else if constexpr (std::is_same_v<T, double>)
    solve_with_fallback<FloatExpansion>(worker, sentence, solve);
  else
    worker.report_failure(sentence);
}

// Returns the worker's next nonempty sentence, or null. Emits the results of the empty ones.
inline const Sentence* take_nonempty_sentence(Worker& worker) {
  const Sentence* sentence;
  while ((sentence = worker.take_sentence()) && sentence->word_count == 0)
    emit_constant(worker, *sentence, 0);
  return sentence;
}

}  // namespace fastparse::FASTPARSE_ISA

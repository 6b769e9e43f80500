// Writes a sentence's marginals to the output array and to the histogram of arc classes, in O(n^2).
#pragma once

#include "cpu/arc_matrix.h"

namespace fastparse::FASTPARSE_ISA {

inline bool needs_marginals(const KernelParams& params) {
  return params.marginals || params.histogram;
}

template <class Real, class W>
void write_marginals(const KernelParams& params, const ArcMatrix<W> marginals) {
  const ptrdiff_t pitch = params.count_positions(*marginals.sentence);
  Real* output = static_cast<Real*>(params.marginals) + marginals.sentence->first_cell;
  // Zeroes row 0, or with padding the whole matrix: one fill is faster than one per row.
  std::fill_n(output, pitch > marginals.word_count + 1 ? pitch * pitch : pitch, Real(0));
  const auto convert_marginal = [](const W& value) {
    return clip_probability(Real(std::conditional_t<kIsBuiltinFloat<W>, W, double>(value)));
  };
  for (int d = 0; d < marginals.word_count; ++d) {
    output += pitch;
    output[0] = convert_marginal(marginals.root[d]);
    const W* row = marginals.get_row(d);
    int h = 0;
    if constexpr (kIsBuiltinFloat<W>) {
      // The last vector overlaps the previous one.
      for (; kLaneCount<W> <= marginals.word_count && h < marginals.word_count;
           h += kLaneCount<W>) {
        const int start = std::min(h, marginals.word_count - kLaneCount<W>);
        const Vec<W> values = vector_max(load(row + start), Vec<W>{});
        store(output + 1 + start,
              __builtin_convertvector(values < 1 ? values : broadcast<W>(1),
                                      typename Vector<Real, kLaneCount<W>>::type));
      }
    }
    for (; h < marginals.word_count; ++h) output[h + 1] = convert_marginal(row[h]);
  }
}

// The rows of all words with one tag are summed first, separately left and right of the diagonal,
// so that the scalar work is per tag and not per word.
template <class W>
void add_marginals_to_histogram(Worker& worker, const ArcMatrix<W> marginals) {
  const TagTable tagging = worker.params.tagging;
  const uint8_t* tags = tagging.tags + marginals.sentence->first_word;
  const int word_count = marginals.word_count, pitch = marginals.pitch;
  const Workspace::Scope scope(worker.workspace);
  W* sums = worker.workspace.allocate<W>(2 * pitch);  // [head is on the right][head]
  const auto quantize_count = [](const W& value) { return convert_to_fixed_point(double(value)); };
  bool is_tag_counted[256] = {};
  for (int word = 0; word < word_count; ++word) {
    const int tag = tags[word];
    int64_t* counts = worker.histogram + 2 * tag * tagging.tag_count;
    counts[2 * kRootTag] += quantize_count(marginals.root[word]);
    if (std::exchange(is_tag_counted[tag], true)) continue;
    std::fill_n(sums, 2 * pitch, W(0.0));
    for (int d = word; d < word_count; ++d) {
      for (int h = 0; tags[d] == tag && h < pitch; h += kLaneCount<W>) {
        const Vec<W> values = load(marginals.get_row(d) + h), zero = broadcast<W>(0.0);
        store(sums + h, load(sums + h) + (make_indices<W>(h) < d ? values : zero));
        store(sums + pitch + h, load(sums + pitch + h) + (make_indices<W>(h) > d ? values : zero));
      }
    }
    for (int h = 0; h < word_count; ++h) {
      counts[2 * tags[h]] += quantize_count(sums[h]);
      counts[2 * tags[h] + 1] += quantize_count(sums[pitch + h]);
    }
  }
}

template <class W>
void emit_marginals(Worker& worker, const ArcMatrix<W>& marginals) {
  const KernelParams& params = worker.params;
  if (params.marginals && params.dtype == Dtype::kFloat64)
    write_marginals<double>(params, marginals);
  else if (params.marginals)
    write_marginals<float>(params, marginals);
  if (params.histogram) add_marginals_to_histogram(worker, marginals);
}

}  // namespace fastparse::FASTPARSE_ISA

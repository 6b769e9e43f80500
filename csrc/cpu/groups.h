// The independent-head model (Meng, Peng and Chang, 2019) reduced to arc groups: the sets of arc
// classes that constraints distinguish. One pass tabulates each word's score per group, in O(n^2).
// The moments under any offsets then cost O(group_count^2) per word, without the arc scores.
#pragma once

#include "cpu/arcs.h"

namespace fastparse::FASTPARSE_ISA {

template <class T>
bool tabulate_group_scores(Worker& worker, const ArcGroupTable& table, const Arcs<T>& arcs) {
  if constexpr (!kIsBuiltinFloat<T>)
    return false;  // The fallback gets this far only if a word has no possible head.
  else {
    Workspace& workspace = worker.workspace;
    const TagTable tagging = worker.params.tagging;
    const uint8_t* tags = tagging.tags + arcs.sentence->first_word;
    const int word_count = arcs.word_count, pitch = arcs.pitch,
              column_count = 2 * tagging.tag_count;
    const Int<T>* head_columns = compute_head_columns<T>(workspace, tags, word_count);
    // Per head: its group, and its group's maximum, which is then replaced by its weight.
    T *head_groups = workspace.allocate<T>(pitch), *terms = workspace.allocate<T>(pitch);
    T* group_maxima = workspace.allocate<T>(column_count + kTablePadding);
    const Vec<T> forbidden = broadcast<T>(-kInfinity);
    const auto select_group = [&](int group, int h, const T* values, Vec<T> fill_value) {
      return load(head_groups + h) == T(group) ? load(values + h) : fill_value;
    };

    for (int d = 0; d < word_count; ++d) {
      const int64_t output_column = table.columns[arcs.sentence->first_word + d];
      if (output_column < 0) continue;
      const int group_count = table.group_counts[tags[d]];
      const T* class_groups = table.get_class_groups<T>() + tags[d] * column_count;
      const T* row = arcs.get_row(d);
      for (int h = 0; h < pitch; h += kLaneCount<T>) {
        store(head_groups + h, gather_entries(class_groups, column_count,
                                              load_class_columns<T>(head_columns, d, h)));
        store(terms + h, Vec<T>{});
      }
      for (int group = 0; group < group_count; ++group) {
        Vec<T> lane_maxima = forbidden;
        for (int h = 0; h < pitch; h += kLaneCount<T>)
          lane_maxima = vector_max(lane_maxima, select_group(group, h, row, forbidden));
        const T maximum = group_maxima[group] = reduce_max<T>(lane_maxima);
        for (int h = 0; !table.use_max && h < pitch; h += kLaneCount<T>)
          store(terms + h,
                load(head_groups + h) == T(group) ? broadcast<T>(maximum) : load(terms + h));
      }
      // Weights are relative to their group's maximum, so that improbable groups do not underflow.
      for (int h = 0; !table.use_max && h < pitch; h += kLaneCount<T>) {
        const Vec<T> scores = load(row + h);
        store(terms + h, vector_exp<T>(scores > forbidden ? scores - load(terms + h) : forbidden));
      }

      const int root_group = int(class_groups[2 * kRootTag]);
      double* output = table.matrices[tags[d]] + output_column;
      for (int group = 0; group < group_count; ++group, output += table.word_counts[tags[d]]) {
        const T total = table.use_max ? 0 : sum_terms<T>(word_count, [&](int h) {
          return select_group(group, h, terms, Vec<T>{});
        });
        *output =
            compute_group_score(table, arcs, d, group == root_group, group_maxima[group], total);
      }
    }
    return true;
  }
}

// Sums probabilities in fixed point, in units of 1 / kFixedPointScale. Each term is rounded
// separately, so the sum does not depend on their order.
template <class GetTerms>
FASTPARSE_INLINE int64_t sum_in_fixed_point(int count, GetTerms get_terms) {
  using Bits = typename Vector<uint64_t, kLaneCount<double>>::type;
  constexpr double kRoundingOffset = 0x1p52 / kFixedPointScale;  // Its ulp is 1 / kFixedPointScale.
  Bits lane_sums{};
  for (int i = 0; i < count; i += kLaneCount<double>)
    lane_sums += std::bit_cast<Bits>(get_terms(i) + kRoundingOffset) -
                 std::bit_cast<uint64_t>(kRoundingOffset);
  uint64_t total = 0;
  for (int lane = 0; lane < kLaneCount<double>; ++lane) total += lane_sums[lane];
  return int64_t(total);
}

// Each word selects a group with probability softmax(inverse_temperature * (scores + offsets)),
// where `scores` is [group, word]. `sums` is [group, group], zero-initialized. Summed over all
// words, its diagonal receives each group's probability, and its lower triangle the product of two
// groups' probabilities.
inline void accumulate_group_moments(Workspace& workspace, const double* scores, int group_count,
                                     int64_t word_count, const double* offsets,
                                     double inverse_temperature, int64_t* sums) {
  constexpr int kTileSize = 256, kStep = kLaneCount<double>;
  const Workspace::Scope scope(workspace);
  const FlushToZero flush_to_zero;
  double* tile = workspace.allocate<double>(group_count * kTileSize);
  for (int64_t first = 0; first < word_count; first += kTileSize) {
    const int tile_word_count = int(std::min<int64_t>(kTileSize, word_count - first));
    for (int g = 0; g < group_count; ++g) {
      store(tile + g * kTileSize + (tile_word_count - 1) / kStep * kStep, Vec<double>{});
      std::copy_n(scores + g * word_count + first, tile_word_count, tile + g * kTileSize);
    }
    for (int w = 0; w < tile_word_count; w += kStep) {
      const auto get_cell = [&](int g) { return tile + g * kTileSize + w; };
      Vec<double> maxima = broadcast<double>(-kInfinity), total{};
      for (int g = 0; g < group_count; ++g)
        maxima = vector_max(maxima, load(get_cell(g)) + offsets[g]);
      for (int g = 0; g < group_count; ++g) {
        const Vec<double> weight =
            vector_exp<double>((load(get_cell(g)) + offsets[g] - maxima) * inverse_temperature);
        store(get_cell(g), weight);
        total += weight;
      }
      const Vec<double> inverse =
          make_indices<double>(w) < tile_word_count ? 1 / total : Vec<double>{};
      for (int g = 0; g < group_count; ++g) store(get_cell(g), load(get_cell(g)) * inverse);
    }
    for (int g = 0; g < group_count; ++g) {
      const double* row = tile + g * kTileSize;
      sums[g * group_count + g] +=
          sum_in_fixed_point(tile_word_count, [&](int w) { return load(row + w); });
      for (int other = 0; other < g; ++other) {
        const double* other_row = tile + other * kTileSize;
        sums[g * group_count + other] += sum_in_fixed_point(
            tile_word_count, [&](int w) { return load(row + w) * load(other_row + w); });
      }
    }
  }
}

}  // namespace fastparse::FASTPARSE_ISA

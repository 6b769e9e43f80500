// Backtracks a filled Viterbi chart (Eisner, 1996) in all lanes at once, in O(n^2). The trees are
// those of Backtracker, which is O(n) but slower for short sentences.
#pragma once

#include "cpu/chart.h"

namespace fastparse::FASTPARSE_ISA {

// Each position is one bit of a lane.
inline constexpr int kMaxSimdBacktrackPositions = 30;

// `root` and `last` are each lane's root position and last position. Sets `heads` for each
// position, with words numbered as in Arcs.
//
// Each part of a span has one endpoint in common with it. So a span of the tree records each of its
// parts at that endpoint, as a bit for the part's other endpoint. Spans are visited by decreasing
// width, and each tests the bit sets of both its endpoints.
template <class T, class Viterbi>
void backtrack_lanes(const Chart<T> chart, const Viterbi viterbi, IntVec<T> root, IntVec<T> last,
                     IntVec<T>* heads) {
  const IntVec<T> zero{}, one = broadcast_int<T>(1);
  struct Endpoint {
    IntVec<T> complete_right, complete_left, dependents;  // Bit sets of positions.
    IntVec<T> head;
  } endpoints[kMaxSimdBacktrackPositions];
  for (int i = 0; i < chart.position_count; ++i)
    endpoints[i] = {last == i ? one << root : zero, zero, zero, broadcast_int<T>(kRoot)};
  endpoints[0].complete_left = one << root;
  for (int width = chart.position_count - 1; width; --width) {
    IntVec<T> start_bit = one, end_bit = one << width;
    IntVec<T> start_word = broadcast_int<T>(-chart.first_word_position);
    for (int i = 0, j = width; j < chart.position_count;
         ++i, ++j, start_bit += start_bit, end_bit += end_bit, start_word += 1) {
      const auto load_split_bit = [&]<class Split>(const Split* table) {
        const auto splits =
            load_as<typename Vector<Split, kLaneCount<T>>::type>(table + chart.get_index(i, j));
        return start_bit << __builtin_convertvector(splits, IntVec<T>);
      };
      const Endpoint start = endpoints[i], end = endpoints[j];
      // Each split is 0 in the lanes whose tree does not contain that item.
      const IntVec<T> right_split =
          load_split_bit(viterbi.complete_right_splits) &
          ((start.complete_right & end_bit) + (end.complete_right & start_bit) > 0);
      const IntVec<T> left_split =
          load_split_bit(viterbi.complete_left_splits) &
          ((start.complete_left & end_bit) + (end.complete_left & start_bit) > 0);
      const IntVec<T> start_dependents = start.dependents | right_split;
      const IntVec<T> end_dependents = end.dependents | left_split;
      const IntVec<T> has_right_arc = (start_dependents & end_bit) > 0;
      const IntVec<T> has_left_arc = (end_dependents & start_bit) > 0;
      const IntVec<T> inner_split =
          load_split_bit(viterbi.inner_splits) & (has_right_arc | has_left_arc);
      endpoints[i] = {start.complete_right | inner_split, start.complete_left | left_split,
                      start_dependents, has_left_arc ? start_word + width : start.head};
      endpoints[j] = {end.complete_right | right_split, end.complete_left | inner_split << 1,
                      end_dependents, has_right_arc ? start_word : end.head};
    }
  }
  for (int i = 0; i < chart.position_count; ++i) heads[i] = endpoints[i].head;
}

}  // namespace fastparse::FASTPARSE_ISA

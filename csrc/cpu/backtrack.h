// Follows the backpointers of a filled Viterbi chart (Eisner, 1996) to the best tree, in O(n).
//
// Of equally good splits, the chart stores the leftmost. The chart is read through a ChartView of
// cpu/eisner.h.
#pragma once

#include "core/arcs.h"
#include "cpu/workspace.h"

namespace fastparse {

template <class T>
class Backtracker {
 public:
  int* heads;
  int root_position;  // Set by `select_root`.

  Backtracker() = default;

  FASTPARSE_INLINE Backtracker(Workspace& workspace, int word_count)
      : heads(workspace.allocate<int>(word_count)),
        queue_(workspace.allocate<Span>(word_count + 1)),
        word_count_(word_count) {}

  // get_arc_score(dependent, head) returns an arc's score as in the chart.
  template <class View, class GetArcScore>
  FASTPARSE_INLINE void select_root(const View& chart, GetArcScore get_arc_score) {
    const int last = chart.first_word_position + word_count_ - 1;
    root_position = 0;
    T best_score = chart.first_word_position ? chart.get_complete_score(0, last) : T(-kInfinity);
    for (int r = 0; !chart.first_word_position && r <= last; ++r) {
      const T score = chart.get_complete_score(r, 0) + chart.get_complete_score(r, last) +
                      get_arc_score(r, kRoot);
      root_position += (r - root_position) & -int(score > best_score);  // Branchless select.
      best_score = max_of(score, best_score);
    }
    heads[root_position] = kRoot;
    tree_score_ = best_score;
    queue_size_ = double(best_score) == -kInfinity
                      ? 0
                      : push_span(push_span(0, root_position, 0), root_position, last);
  }

  // Splits the queued span at index `step`, which yields one arc. There is at most one per word.
  template <class View>
  FASTPARSE_INLINE void split_span(const View& chart, int step) {
    if (step >= queue_size_) return;
    const auto [head, end] = queue_[step];
    const int dependent = chart.get_outermost_dependent(head, end);
    const int left = head < dependent ? head : dependent, right = head + dependent - left;
    const int split = chart.get_inner_split(left, right);
    queue_size_ =
        push_span(push_span(push_span(queue_size_, dependent, end), left, split), right, split + 1);
    heads[dependent - chart.first_word_position] = head - chart.first_word_position;
  }

  // False if there is no tree, or if an arc's score is so low that T has rounded away the
  // differences between the others.
  template <class GetArcScore>
  FASTPARSE_INLINE bool is_reliable(GetArcScore get_arc_score) const {
    if (double(tree_score_) == -kInfinity) return false;
    for (int d = 0; double(tree_score_) < -kMaxScoreGap<T> && d < word_count_; ++d)
      if (double(get_arc_score(d, heads[d])) < -kMaxScoreGap<T>) return false;
    return true;
  }

 private:
  struct Span {
    int head, end;
  };

  // Returns the new queue size. A span of one position is not queued.
  int push_span(int queue_size, int head, int end) const {
    queue_[queue_size] = {head, end};
    return queue_size + (head != end);
  }

  Span* queue_;  // Complete spans of the tree.
  int word_count_, queue_size_;
  T tree_score_;
};

}  // namespace fastparse

// Enumerates non-projective trees by decreasing score (Lawler, 1972), in at most O(n^3) each.
//
// Once the best tree of a subproblem is known, its other trees are partitioned into one subproblem
// per word: those that agree with the best tree on the earlier words, and differ on that word. A
// subproblem enters the heap with an upper bound, the score of its words' best heads, and is solved
// by Chu-Liu-Edmonds only when it reaches the top. Words that do not have their best head are
// ordered first, which makes the bound tight for the subproblems of all other words.
#pragma once

#include <numeric>
#include <queue>
#include <vector>

#include "cpu/chu_liu_edmonds.h"
#include "cpu/search/factors.h"

namespace fastparse::FASTPARSE_ISA {

template <class T>
class SpanningKBest {
 public:
  SpanningKBest(Worker& worker, const Factors<T>& factors)
      : worker_(worker), position_count_(factors.layout.size), scores_(factors.scores) {
    heap_.push({0.0, {kNone, 1}, kNone});
  }

  // Writes the next tree to `heads` and returns its score, or returns -inf if there is none.
  // `needs_more` is false in the last call.
  T pop_tree(int64_t* heads, bool needs_more) {
    while (!heap_.empty()) {
      const Candidate candidate = heap_.top();
      heap_.pop();
      mask_excluded_arcs(candidate.subproblem);
      if (candidate.tree_index == kNone)
        solve_subproblem(candidate);
      else if (needs_more)
        partition_subproblem(candidate);
      for (; !masked_arcs_.empty(); masked_arcs_.pop_back())
        *masked_arcs_.back().cell = masked_arcs_.back().original_score;
      if (candidate.tree_index == kNone) continue;
      const std::vector<int>& tree_heads = trees_[candidate.tree_index].heads;
      std::copy(tree_heads.begin() + 1, tree_heads.end(), heads + 1);
      return candidate.score;
    }
    return -kInfinity;
  }

 private:
  static constexpr int kNone = -1;

  // The trees of the parent tree's subproblem that first differ from the parent tree at the word
  // word_order[branch_index].
  struct Subproblem {
    int parent_index, branch_index;
  };
  struct Tree {
    Subproblem subproblem;
    std::vector<int> heads, word_order;  // Both start with ROOT.
  };
  struct Candidate {
    T score;  // An upper bound while `tree_index` is kNone.
    Subproblem subproblem;
    int tree_index;

    bool operator<(const Candidate& other) const {
      return other.score > score || (other.score >= score && other.tree_index > tree_index);
    }
  };
  struct MaskedArc {
    T* cell;
    T original_score;
  };

  T* get_row(int word) const { return scores_ + word * position_count_; }

  void mask_excluded_arcs(Subproblem subproblem) {
    for (; subproblem.parent_index != kNone;
         subproblem = trees_[subproblem.parent_index].subproblem) {
      const Tree& parent = trees_[subproblem.parent_index];
      const int word = parent.word_order[subproblem.branch_index];
      T* cell = get_row(word) + parent.heads[word];
      masked_arcs_.push_back({cell, std::exchange(*cell, T(-kInfinity))});
    }
  }

  void solve_subproblem(const Candidate& candidate) {
    if (position_count_ > kMaxShortWordCount) worker_.check_interrupt();
    const Subproblem subproblem = candidate.subproblem;
    Tree tree{subproblem, std::vector<int>(position_count_, kNone),
              std::vector<int>(position_count_)};
    if (subproblem.parent_index == kNone) {
      std::iota(tree.word_order.begin(), tree.word_order.end(), 0);
    } else {
      const Tree& parent = trees_[subproblem.parent_index];
      tree.word_order = parent.word_order;
      for (int i = 1; i < subproblem.branch_index; ++i)
        tree.heads[tree.word_order[i]] = parent.heads[tree.word_order[i]];
    }
    // Decoding in double also fails if every tree of the subproblem has a masked arc.
    if (!decode_free_heads<T>(tree.heads) &&
        !(kIsBuiltinFloat<T> && decode_free_heads<FloatExpansion>(tree.heads)))
      return;
    T score = 0.0;
    for (int d = 1; d < position_count_; ++d) score = score + get_row(d)[tree.heads[d]];
    if (!(double(score) > -kInfinity)) return;
    heap_.push({min_of(score, candidate.score), subproblem, int(trees_.size())});
    trees_.push_back(std::move(tree));
  }

  // Replaces each kNone in `heads` by its head in the best tree that has the other heads.
  template <class Score>
  bool decode_free_heads(std::vector<int>& heads) {
    const Workspace::Scope scope(worker_.workspace);
    const int word_count = position_count_ - 1;
    const Sentence sentence{nullptr, 0, 0, word_count, 0, 0, 0, 0};
    Arcs<Score> arcs =
        Arcs<Score>::create(worker_, sentence, round_up(word_count, kLaneCount<Score>));
    std::fill_n(arcs.rows, size_t(word_count) * arcs.pitch, Score(-kInfinity));
    for (int d = 0; d < word_count; ++d) {
      const int fixed_head = heads[d + 1];
      Score* row = arcs.get_row(d);
      if (fixed_head == kNone) std::copy_n(get_row(d + 1) + 1, word_count, row);
      if (fixed_head > 0) row[fixed_head - 1] = 0.0;
      Vec<Score> maxima = load(row);
      for (int h = 0; h < arcs.pitch; h += kLaneCount<Score>)
        maxima = vector_max(maxima, load(row + h));
      arcs.best[d] = reduce_max<Score>(maxima);
      arcs.best_head[d] = find_argmax(row, arcs.pitch, arcs.best[d]);
      arcs.margin[d] =
          fixed_head == kNone ? Score(get_row(d + 1)[0]) : Score(fixed_head ? -kInfinity : 0.0);
    }
    if ((arcs.best_root_child = arcs.find_best_root_child()) < 0) return false;
    const int* best_heads = find_best_spanning_tree(worker_, arcs);
    for (int d = 0; best_heads && d < word_count; ++d) heads[d + 1] = best_heads[d] + 1;
    return best_heads;
  }

  void partition_subproblem(const Candidate& candidate) {
    const Workspace::Scope scope(worker_.workspace);
    Tree& tree = trees_[candidate.tree_index];
    const int first_free_index = candidate.subproblem.branch_index;
    // Per word: the change in score if it takes its best other head.
    T* gains = worker_.allocate<T>(position_count_);
    const auto free_words = tree.word_order.begin() + first_free_index;
    for (auto word = free_words; word != tree.word_order.end(); ++word) {
      const int head = tree.heads[*word];
      T best_other_score = -kInfinity;
      for (int h = 0; h < position_count_; ++h)
        best_other_score =
            h == head ? best_other_score : max_of(get_row(*word)[h], best_other_score);
      gains[*word] = best_other_score - get_row(*word)[head];
    }
    std::partition(free_words, tree.word_order.end(),
                   [&](int word) { return gains[word] > T(0.0); });
    T max_suffix_gain = 0.0;  // Of the words after index i.
    for (int i = position_count_ - 1; i >= first_free_index; --i) {
      const T gain = gains[tree.word_order[i]];
      if (double(gain) > -kInfinity)
        heap_.push({candidate.score + min_of(gain + max_suffix_gain, 0.0),
                    {candidate.tree_index, i},
                    kNone});
      max_suffix_gain = max_suffix_gain + max_of(gain, T(0.0));
    }
  }

  static T min_of(const T& a, const T& b) { return a > b ? b : a; }

  Worker& worker_;
  const int position_count_;
  T* const scores_;
  std::vector<Tree> trees_;
  std::vector<MaskedArc> masked_arcs_;
  std::priority_queue<Candidate> heap_;
};

}  // namespace fastparse::FASTPARSE_ISA

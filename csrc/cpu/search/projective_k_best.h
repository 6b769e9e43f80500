// Enumerates projective trees by decreasing score (Lawler, 1972), in O(n^3) and then O(n^2) each.
//
// A derivation of kernels/grammar.h is a sequence of choices among hyperedges. Every derivation but
// the best has a last choice that is not the best edge, and so has a unique parent: the same
// earlier choices, the next better edge at that step, and the best edges afterwards. No child
// scores above its parent, so the next derivation is always in a heap of the children of those
// already enumerated.
#pragma once

#include <queue>
#include <vector>

#include "cpu/search/factors.h"
#include "kernels/grammar.h"

namespace fastparse::FASTPARSE_ISA {

template <class T>
class ProjectiveKBest {
 public:
  ProjectiveKBest(Worker& worker, const Factors<T>& factors)
      : grammar_(factors.layout),
        factor_scores_(factors.scores),
        item_scores_(worker.allocate<T>(grammar_.count_items() + kVectorPadding)),
        stack_(worker.allocate<int>(grammar_.get_stack_size(factors.layout.size))) {
    std::fill_n(item_scores_, grammar_.count_items() + kVectorPadding, T(0.0));
    grammar_.for_each_rule(worker, [&](const auto& rule) __attribute__((always_inline)) {
      item_scores_[rule.item] = item_scores_[rule.transposed_item] = compute_max_edge_score(rule);
    });
    push_candidate({item_scores_[grammar_.get_goal_item()], 0, -1, 0});
  }

  // Writes the next tree to `heads` and returns its score, or returns -inf if there is none.
  // `needs_more` is false in the last call.
  T pop_tree(int64_t* heads, bool needs_more) {
    if (heap_.empty()) return -kInfinity;
    const Candidate candidate = heap_.top();
    heap_.pop();
    const size_t choices_offset = choices_.size();
    int step = 0;
    grammar_.follow_derivation(stack_, heads, [&](const auto& rule) {
      const int edge = step < candidate.step    ? choices_[candidate.parent_offset + step]
                       : step == candidate.step ? candidate.edge
                                                : find_next_edge(rule, kNoEdge);
      if (needs_more) {
        choices_.push_back(edge);
        const int next_edge = step < candidate.step ? kNoEdge : find_next_edge(rule, edge);
        if (next_edge != kNoEdge) {
          const T gap = compute_edge_score(rule, edge) - compute_edge_score(rule, next_edge);
          push_candidate({candidate.score - gap, choices_offset, step, next_edge});
        }
      }
      ++step;
      return edge;
    });
    return candidate.score;
  }

 private:
  static constexpr int kNoEdge = -2;

  // The derivation that follows its parent before `step`, takes `edge`, and then the best edges.
  struct Candidate {
    T score;
    size_t parent_offset;  // Into `choices_`.
    int step, edge;

    bool operator<(const Candidate& other) const { return other.score > score; }
  };

  void push_candidate(const Candidate& candidate) {
    if (double(candidate.score) > -kInfinity) heap_.push(candidate);
  }

  FASTPARSE_INLINE T compute_edge_score(const auto& rule, int k) const {
    if (k == rule.kUnaryEdge)
      return item_scores_[rule.unary_item] + factor_scores_[rule.factor + k];
    const T score = item_scores_[rule.a + k] + item_scores_[rule.b + k];
    return rule.kHasArc ? score + factor_scores_[rule.factor + k] : score;
  }

  FASTPARSE_INLINE T compute_max_edge_score(const auto& rule) const {
    Vec<T> maxima =
        broadcast<T>(rule.kHasArc ? compute_edge_score(rule, rule.kUnaryEdge) : T(-kInfinity));
    for (int k = 0; k < rule.count; k += kLaneCount<T>) {
      Vec<T> scores = load(item_scores_ + rule.a + k) + load(item_scores_ + rule.b + k);
      if (rule.kHasArc) scores = scores + load(factor_scores_ + rule.factor + k);
      if constexpr (kIsBuiltinFloat<T>) scores = make_indices<T>(k) < rule.count ? scores : maxima;
      maxima = vector_max(scores, maxima);
    }
    return reduce_max<T>(maxima);
  }

  // Edges are ordered by decreasing score, then by index. Returns the edge after `previous`, or the
  // first edge if that is kNoEdge.
  int find_next_edge(const auto& rule, int previous) const {
    const T limit = previous == kNoEdge ? T(kInfinity) : compute_edge_score(rule, previous);
    T best_score = -kInfinity;
    int best_edge = kNoEdge;
    for (int k = rule.kFirst; k < rule.count; ++k) {
      const T score = compute_edge_score(rule, k);
      if (score > best_score && (k > previous ? limit >= score : limit > score))
        best_score = score, best_edge = k;
    }
    return best_edge;
  }

  const Grammar<FactorLayout> grammar_;
  const T* const factor_scores_;
  T* const item_scores_;  // The Viterbi chart.
  int* const stack_;
  std::vector<int> choices_;  // The concatenated edges of the derivations enumerated so far.
  std::priority_queue<Candidate> heap_;
};

}  // namespace fastparse::FASTPARSE_ISA

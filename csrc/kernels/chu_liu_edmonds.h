// The best non-projective tree, in O(n^2): Chu and Liu (1965), Edmonds (1967), in the dense form of
// Tarjan (1977).
//
// A node is a word or a contracted cycle of nodes, and has a row of scores over all head words.
// Contraction merges rows by elementwise maxima. For a single root, the root arc belongs to the
// node that gains most from it, and all other nodes take their best word. That is the best tree
// under some penalty on root arcs, and therefore the best tree with one root (Gabow and Tarjan,
// 1984). No large constant is used.
#pragma once

#include "kernels/trees.h"

namespace fastparse {

template <class T>
struct Node {
  const T* row;
  HighPrecision<T> margin;  // The root score minus `best`.
  T best;
  int best_head;
  int first_child, next_sibling;  // Children form a ring: the cycle that was contracted.
};

// A cycle that is being contracted to the node `merged`.
template <class T>
struct Cycle {
  const Node<T>* nodes;
  int start, merged;

  // For one head or a vector of them, returns the new node's scores and updates `owners`, the
  // outermost nodes that contain the heads. read(row) returns a row's scores for those heads.
  template <class Scores, class Owners, class Read, class Maximum>
  FASTPARSE_HOST_DEVICE FASTPARSE_INLINE Scores merge(Owners& owners, Scores forbidden, Read read,
                                                      Maximum maximum) const {
    const Owners new_owner = Owners{} + merged;
    Scores scores = forbidden;
    int child = start;
    do {
      scores = maximum(scores, read(nodes[child].row) - nodes[child].best);
      owners = owners == child ? new_owner : owners;
      child = nodes[child].next_sibling;
    } while (child != start);
    return owners == merged ? forbidden : scores;
  }
};

template <class T>
struct MergedRow {
  const T* scores;
  Best<T> best;
};

// Rows is constructed from the group and the word count. It stores and scans rows in a
// device-specific way:
//
//   merge(group, arcs, cycle, outermost)       applies cycle.merge to a whole row
//   get_first_child_score(node, child, head)  compares with the node's other children's scores as
//                                             child.row[head] - child.best did before the merge
//   find_first(group, begin, end, test)        the lowest index that passes the test, or `end`
template <class T, class Group, class Rows>
class ChuLiuEdmonds {
 public:
  // Returns null if there is no tree, or if T lacks the precision.
  FASTPARSE_HOST_DEVICE static const int* find_best_tree(Group& group, const Arcs<T>& arcs) {
    int* heads = group.template allocate<int>(2 * arcs.word_count);  // One per node.
    choose_greedy_heads(group, arcs, heads);
    const int* ancestors = find_cycles(group, heads, arcs.word_count);
    return !ancestors || ChuLiuEdmonds(group, arcs, heads).solve(ancestors) ? heads : nullptr;
  }

 private:
  static constexpr int kUnattached = -2;
  static constexpr int kAttached = -1, kFailed = -2;

  FASTPARSE_HOST_DEVICE ChuLiuEdmonds(Group& group, const Arcs<T>& arcs, int* heads)
      : group_(group),
        arcs_(arcs),
        rows_(group, arcs.word_count),
        nodes_(group.template allocate<Node<T>>(2 * arcs.word_count)),
        heads_(heads),
        outermost_(group.template allocate<Int<T>>(arcs.pitch)),
        node_count_(arcs.word_count),
        root_node_(arcs.best_root_child) {
    group.for_each(arcs_.word_count, [&](int d) {
      nodes_[d] = {arcs_.get_row(d), arcs_.margin[d], arcs_.best[d], arcs_.best_head[d], 0, 0};
    });
    group.for_each(arcs.pitch, [outermost = outermost_](int h) { outermost[h] = h; });
  }

  FASTPARSE_HOST_DEVICE bool solve(const int* ancestors) {
    const auto leads_to_cycle = [&](int d) {
      const int word = ancestors[d];
      return word != kRoot && outermost_[word] == word;
    };
    for (int d = 0;
         (d = Rows::find_first(group_, d, arcs_.word_count, leads_to_cycle)) < arcs_.word_count;
         ++d)
      contract(ancestors[d]);
    for (int first = arcs_.word_count, first_round_end = node_count_; first < first_round_end;
         ++first) {
      int node = first;
      while ((node = group_.run_once([&] { return attach(node); })) >= 0) node = contract(node);
      if (node == kFailed) return false;
    }
    return group_.run_once([&] { return expand(), true; });
  }

  // Replaces the cycle through `start` by a new node. Until `attach`, its `margin` holds its root
  // score.
  FASTPARSE_HOST_DEVICE int contract(int start) {
    const int merged = node_count_++;
    group_.run_once([&] {
      HighPrecision<T> root = -kInfinity;
      int child = start;
      do {
        root = max_of(root, nodes_[child].margin);
        child = nodes_[child].next_sibling = int(outermost_[heads_[child]]);
      } while (child != start);
      nodes_[merged].margin = root;
      return heads_[merged] = kUnattached;
    });
    const MergedRow<T> row =
        rows_.merge(group_, arcs_, Cycle<T>{nodes_, start, merged}, outermost_);
    group_.for_each(1, [&](int) {
      nodes_[merged] = {row.scores, nodes_[merged].margin, row.best.score, row.best.head, start, 0};
    });
    return merged;
  }

  // Selects a new node's head. Returns a node on the cycle that this closes, or kAttached, or
  // kFailed.
  FASTPARSE_HOST_DEVICE int attach(int node) {
    Node<T>& new_node = nodes_[node];
    const HighPrecision<T> root_penalty = arcs_.single_root ? nodes_[root_node_].margin : 0.0;
    if (!(double(new_node.best) > -kMaxScoreGap<T> ||
          double(new_node.margin - root_penalty) > -kMaxScoreGap<T>))
      return kFailed;
    new_node.margin = new_node.margin - HighPrecision<T>(new_node.best);
    if (arcs_.single_root ? new_node.margin > root_penalty : new_node.margin >= root_penalty) {
      heads_[node] = kRoot;
      if (!arcs_.single_root) return kAttached;
      const int previous_root = root_node_;
      root_node_ = node;
      node = previous_root;
    }
    heads_[node] = nodes_[node].best_head;
    int ancestor = node;
    do ancestor = int(outermost_[heads_[ancestor]]);
    while (ancestor != node && heads_[ancestor] >= 0);
    return ancestor == node ? node : kAttached;
  }

  // Assigns each contracted node's head to the child with the best score for it. The other children
  // retain their heads in the cycle.
  FASTPARSE_HOST_DEVICE void expand() {
    for (int node = node_count_ - 1; node >= arcs_.word_count; --node) {
      const int head = heads_[node], start = nodes_[node].first_child;
      const auto get_score = [&](const Node<T>& child) {
        return head == kRoot ? child.margin : HighPrecision<T>(child.row[head] - child.best);
      };
      int best_child = start;
      HighPrecision<T> best =
          head == kRoot ? nodes_[start].margin
                        : HighPrecision<T>(rows_.get_first_child_score(node, nodes_[start], head));
      for (int c = nodes_[start].next_sibling; c != start; c = nodes_[c].next_sibling) {
        const HighPrecision<T> candidate = get_score(nodes_[c]);
        best_child = candidate > best ? c : best_child;
        best = max_of(best, candidate);
      }
      heads_[best_child] = head;
    }
  }

  Group& group_;
  const Arcs<T> arcs_;
  const Rows rows_;
  Node<T>* const nodes_;
  int* const heads_;         // Per node: a word, kRoot or kUnattached.
  Int<T>* const outermost_;  // Per word: the uncontracted node that contains it.
  int node_count_;
  int root_node_;  // Valid only in the thread that executes `run_once`.
};

}  // namespace fastparse

// Samples non-projective trees, in at most O(n^3) each.
//
// A single root is sampled first, from its marginal distribution. Wilson's (1996) loop-erased
// random walks then usually find a tree in a few steps per word, but they almost never leave a
// cycle of probability near 1. Their tree is independent of the erased loops (Propp and Wilson,
// 1998), so a step limit causes no bias. At that limit, each word's head is sampled given the heads
// of the earlier words, in proportion to the arc's weight times the probability that a walk from
// the head reaches ROOT before the word. Those probabilities are computed by recursively
// eliminating half of the words, without subtraction.
#pragma once

#include "cpu/search/weights.h"

namespace fastparse::FASTPARSE_ISA {

template <class W>
class SpanningSampler {
 public:
  using Traits = FactorWeightTraits<W>;

  SpanningSampler(Worker& worker, const FactorLayout& layout, const W* weights)
      : worker_(worker),
        position_count_(layout.size),
        single_root_(layout.single_root),
        weights_(weights),
        root_probabilities_(worker.allocate<double>(position_count_)),
        transition_cdf_(worker.allocate<double>(position_count_ * position_count_)) {}

  // Returns false if Z is 0 in W, or if W has too little range.
  bool compute_sums() {
    double log_bound = 0;
    for (int d = 1; d < position_count_; ++d) {
      const W* row = weights_ + d * position_count_;
      const W total = sum_weights(row + single_root_, position_count_ - single_root_);
      const W inverse = Traits::is_zero(total) ? total : W(1.0) / total;
      double cumulative_probability = 0;
      for (int h = 0; h < position_count_; ++h)
        transition_cdf_[d * position_count_ + h] = cumulative_probability +=
            h < single_root_ ? 0 : Traits::to_result(row[h] * inverse);
      log_bound += std::log(Traits::to_result(single_root_ ? total + row[0] : total));
    }
    // With a single root, a word that has no path to the remaining words must be eliminated last.
    const int failed_position = compute_root_probabilities(1, log_bound);
    return !failed_position || (failed_position > 1 && single_root_ &&
                                !compute_root_probabilities(failed_position, log_bound));
  }

  void sample_tree(Random& random, int64_t* heads) {
    const Workspace::Scope scope(worker_.workspace);
    root_word_ = single_root_ ? sample_index(random, 1, position_count_,
                                             [&](int r) { return root_probabilities_[r]; })
                              : 0;
    if (sample_by_random_walks(random, heads)) return;
    const ReducedGraph graph = allocate_graph(position_count_);
    for (int p = 0; p < position_count_; ++p)
      for (int h = 0; h < position_count_; ++h) {
        graph.get_row(p)[h] = p == h ? 1.0 : 0.0;
        if (p) graph.get_row(position_count_ - 1 + p)[h] = get_weight(p, h);
      }
    sample_by_elimination(random, heads, graph, 1, position_count_);
  }

 private:
  // The graph reduced to ROOT (column 0) and a subset of the words (the other columns). The first
  // `position_count_` rows hold, for each position, the probability that a walk from it reaches
  // each column first. Then each word of the subset has a row of transition weights.
  struct ReducedGraph {
    W* cells;
    size_t pitch;

    W* get_row(int index) const { return cells + index * pitch; }
  };

  ReducedGraph allocate_graph(size_t column_count) const {
    return {worker_.allocate<W>((position_count_ + column_count) * column_count), column_count};
  }

  static W sum_weights(const W* row, int count) {
    W total = 0.0;
    for (int h = 0; h < count; ++h) total = total + row[h];
    return normalize(total);
  }

  static void add_scaled_row(W* __restrict destination, const W& factor, const W* __restrict source,
                             int count) {
    if (Traits::is_zero(factor)) return;
    const W scale = factor;  // `factor` may be in the same row as `destination`.
    for (int h = 0; h < count; ++h) destination[h] = normalize(destination[h] + scale * source[h]);
  }

  // The arc's weight, conditioned on `root_word_`.
  W get_weight(int d, int h) const {
    if (single_root_ && (d == root_word_ || !h)) return d == root_word_ && !h ? 1.0 : 0.0;
    return weights_[d * position_count_ + h];
  }

  // Eliminates the words (Grassmann, Taksar and Heyman, 1985), with `last_word` swapped to position
  // 1. Returns 0 on success, the position of a zero pivot, or 1 if Z is out of range.
  int compute_root_probabilities(int last_word, double log_bound) {
    const Workspace::Scope scope(worker_.workspace);
    const auto get_word = [&](int p) { return p == 1 ? last_word : p == last_word ? 1 : p; };
    const ReducedGraph matrix{worker_.allocate<W>(position_count_ * position_count_),
                              size_t(position_count_)};
    for (int d = 1; d < position_count_; ++d)
      for (int h = 0; h < position_count_; ++h)
        matrix.get_row(d)[h] = weights_[get_word(d) * position_count_ + get_word(h)];
    typename Traits::Score log_partition = 0.0;
    const int first = single_root_;
    for (int k = position_count_ - 1; k > first; --k) {
      if (position_count_ > kMaxShortWordCount) worker_.check_interrupt();
      const W pivot = sum_weights(matrix.get_row(k) + first, k - first);
      if (Traits::is_zero(pivot)) return k;
      log_partition = log_partition + Traits::to_log(pivot);
      const W inverse = W(1.0) / pivot;
      for (int d = 1; d < k; ++d) {
        W* row = matrix.get_row(d);
        add_scaled_row(row + first, row[k] = normalize(row[k] * inverse), matrix.get_row(k) + first,
                       k - first);
      }
    }
    if (single_root_) {
      // By the Markov chain tree theorem, the weight of the trees rooted at each word is
      // proportional to the stationary distribution of the walk.
      W* root_weights = matrix.get_row(0);
      for (int k = 1; k < position_count_; ++k) root_weights[k] = k == 1 ? 1.0 : 0.0;
      for (int k = 1; k < position_count_; ++k) {
        add_scaled_row(root_weights + k + 1, root_weights[k], matrix.get_row(k) + k + 1,
                       position_count_ - k - 1);
        root_weights[k] = normalize(root_weights[k] * matrix.get_row(k)[0]);
      }
      const W total = sum_weights(root_weights + 1, position_count_ - 1);
      if (Traits::is_zero(total)) return 1;
      log_partition = log_partition + Traits::to_log(total);
      for (int k = 1; k < position_count_; ++k)
        root_probabilities_[get_word(k)] = Traits::to_result(root_weights[k] / total);
    }
    return !Traits::is_partition_accurate(double(log_partition), log_bound);
  }

  // Wilson's algorithm. Returns false after about the time that `sample_by_elimination` takes.
  bool sample_by_random_walks(Random& random, int64_t* heads) const {
    bool* is_attached = worker_.allocate<bool>(position_count_);
    std::fill_n(is_attached, position_count_, false);
    is_attached[0] = is_attached[root_word_] = true;
    if (root_word_) heads[root_word_] = 0;
    int64_t remaining_steps =
        8 * position_count_ + int64_t(position_count_) * position_count_ * position_count_ / 32;
    for (int start = 1; start < position_count_; ++start) {
      for (int64_t d = start; !is_attached[d]; d = heads[d]) {
        if (--remaining_steps < 0) return false;
        if (remaining_steps % 65536 == 65535) worker_.check_interrupt();
        heads[d] =
            sample_by_bisection(random, transition_cdf_ + d * position_count_, position_count_);
      }
      for (int64_t d = start; !is_attached[d]; d = heads[d]) is_attached[d] = true;
    }
    return true;
  }

  // Samples the heads of the words of `graph`, which are [first, end).
  void sample_by_elimination(Random& random, int64_t* heads, const ReducedGraph& graph, int first,
                             int end) {
    Workspace::Scope scope(worker_.workspace);
    const int word_count = end - first, half = word_count / 2;
    if (word_count == 1) {
      W* head_weights = worker_.allocate<W>(position_count_);
      for (int h = 0; h < position_count_; ++h)
        head_weights[h] = normalize(get_weight(first, h) * graph.get_row(h)[0]);
      const W inverse = W(1.0) / sum_weights(head_weights, position_count_);
      heads[first] = sample_index(random, 0, position_count_, [&](int h) {
        return Traits::to_result(head_weights[h] * inverse);
      });
      return;
    }
    sample_by_elimination(random, heads, reduce_graph(graph, word_count, 0, half), first,
                          first + half);
    scope.release_allocations();
    for (int i = 0; i < half; ++i)
      std::copy_n(graph.get_row(int(heads[first + i])), word_count + 1,
                  graph.get_row(position_count_ + i));
    sample_by_elimination(random, heads, reduce_graph(graph, word_count, half, word_count - half),
                          first + half, end);
  }

  // Eliminates all of the graph's `word_count` words except `retained_count` from index `offset`.
  ReducedGraph reduce_graph(const ReducedGraph& graph, int word_count, int offset,
                            int retained_count) const {
    const ReducedGraph reduced = allocate_graph(word_count + 1);
    for (int i = 0; i < position_count_ + word_count; ++i) {
      const W* source = graph.get_row(
          i < position_count_ ? i : position_count_ + (i - position_count_ + offset) % word_count);
      reduced.get_row(i)[0] = source[0];
      std::rotate_copy(source + 1, source + 1 + offset, source + 1 + word_count,
                       reduced.get_row(i) + 1);
    }
    for (int k = word_count; k > retained_count; --k) {
      if (word_count > kMaxShortWordCount) worker_.check_interrupt();
      W* pivot_row = reduced.get_row(position_count_ - 1 + k);
      const W inverse = W(1.0) / sum_weights(pivot_row, k);
      for (int h = 0; h < k; ++h) pivot_row[h] = normalize(pivot_row[h] * inverse);
      for (int i = 0; i < position_count_ - 1 + k; ++i)
        add_scaled_row(reduced.get_row(i), reduced.get_row(i)[k], pivot_row, k);
    }
    return reduced;
  }

  Worker& worker_;
  const int position_count_;
  const bool single_root_;
  const W* const weights_;
  double* const root_probabilities_;
  double* const transition_cdf_;  // [dependent][head], cumulative over heads.
  int root_word_ = 0;             // 0 with multiple roots.
};

}  // namespace fastparse::FASTPARSE_ISA

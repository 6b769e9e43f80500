// The inside weights of kernels/grammar.h, in O(n^3). They yield the log-partition, the marginals
// as its gradient (Eisner, 2016), and samples in O(n^2) each, by sampling hyperedges top-down.
#pragma once

#include "cpu/search/weights.h"
#include "kernels/grammar.h"
#include "kernels/results.h"

namespace fastparse::FASTPARSE_ISA {

template <class W>
class ProjectiveSums {
 public:
  using Traits = FactorWeightTraits<W>;

  ProjectiveSums(Worker& worker, const FactorLayout& layout, const W* weights)
      : worker_(worker),
        word_count_(layout.size - 1),
        grammar_(layout),
        weights_(weights),
        inside_(allocate_zero_chart()) {}

  // Fills the inside chart. Returns false if Z is 0 in W, or if W has too little range.
  bool compute_sums() {
    grammar_.for_each_leaf([&](int item) { inside_[item] = 1.0; });
    grammar_.for_each_rule(worker_, [&](const auto& rule) __attribute__((always_inline)) {
      W total = rule.kHasArc ? compute_edge_weight(rule, rule.kUnaryEdge) : W(0.0);
      if constexpr (kIsBuiltinFloat<W>) {
        if (rule.count)
          total += sum_terms<W>(rule.count, [&](int k) {
            return mask_excess_lanes(rule, k, compute_edge_weights(rule, k));
          });
      } else {
        for (int k = 0; k < rule.count; ++k) total = total + compute_edge_weight(rule, k);
      }
      inside_[rule.item] = inside_[rule.transposed_item] = normalize(total);
    });
    if (Traits::is_zero(inside_[grammar_.get_goal_item()])) return false;
    const double log_partition = double(compute_log_partition());
    if (kIsBuiltinFloat<W> && log_partition > 650) return false;  // 1 / Z would underflow.
    return Traits::is_partition_accurate(log_partition, kLogProjectiveTreesPerWord * word_count_);
  }

  auto compute_log_partition() const { return Traits::to_log(inside_[grammar_.get_goal_item()]); }

  void sample_tree(Random& random, int64_t* heads) const {
    const Workspace::Scope scope(worker_.workspace);
    int* stack = worker_.allocate<int>(grammar_.get_stack_size(word_count_ + 1));
    grammar_.follow_derivation(stack, heads, [&](const auto& rule) {
      if (rule.kFirst + 1 == rule.count) return rule.kFirst;
      const W inverse = W(1.0) / inside_[rule.item];
      return sample_index(random, rule.kFirst, rule.count, [&](int k) {
        return Traits::to_result(compute_edge_weight(rule, k) * inverse);
      });
    });
  }

  // Calls emit(rule, arc marginal, sibling marginals) once for each arc.
  template <class Emit>
  void compute_marginals(Emit emit) {
    W* outside = allocate_zero_chart();
    double* sibling_marginals = worker_.allocate<double>(word_count_ + kVectorPadding);
    outside[grammar_.get_goal_item()] = W(1.0) / inside_[grammar_.get_goal_item()];
    grammar_.for_each_rule<true>(worker_, [&](const auto& rule) __attribute__((always_inline)) {
      const W gradient = normalize(
          rule.kHasArc ? outside[rule.item] : outside[rule.item] + outside[rule.transposed_item]);
      for (int k = 0; k < rule.count; k += kLaneCount<W>) {
        const auto add_gradient = [&](int item, const Vec<W>& values) {
          store(outside + item + k, load(outside + item + k) + mask_excess_lanes(rule, k, values));
        };
        const Vec<W> a = load(inside_ + rule.a + k), b = load(inside_ + rule.b + k);
        const Vec<W> edge_gradient =
            rule.kHasArc ? load(weights_ + rule.factor + k) * gradient : broadcast<W>(gradient);
        add_gradient(rule.a, edge_gradient * b);
        add_gradient(rule.b, edge_gradient * a);
        if constexpr (kIsBuiltinFloat<W>) {
          if (rule.kHasArc) store(sibling_marginals + k, edge_gradient * b * a);
        } else {
          if (rule.kHasArc) sibling_marginals[k] = Traits::to_result(edge_gradient * b * a);
        }
      }
      if (!rule.kHasArc) return;
      outside[rule.unary_item] =
          outside[rule.unary_item] + gradient * weights_[rule.factor + rule.kUnaryEdge];
      emit(rule, Traits::to_result(gradient * inside_[rule.item]), sibling_marginals);
    });
  }

 protected:
  W* allocate_zero_chart() const {
    W* chart = worker_.allocate<W>(grammar_.count_items() + kVectorPadding);
    std::fill_n(chart, grammar_.count_items() + kVectorPadding, W(0.0));
    return chart;
  }

  FASTPARSE_INLINE W compute_edge_weight(const auto& rule, int k) const {
    if (k == rule.kUnaryEdge) return inside_[rule.unary_item] * weights_[rule.factor + k];
    const W product = inside_[rule.a + k] * inside_[rule.b + k];
    return rule.kHasArc ? product * weights_[rule.factor + k] : product;
  }

  // The weights of the binary edges k, k + 1, ...
  FASTPARSE_INLINE Vec<W> compute_edge_weights(const auto& rule, int k) const {
    const Vec<W> product = load(inside_ + rule.a + k) * load(inside_ + rule.b + k);
    return rule.kHasArc ? product * load(weights_ + rule.factor + k) : product;
  }

  // `values` starts at edge k. Zeroes the lanes past the rule's last edge.
  static FASTPARSE_INLINE Vec<W> mask_excess_lanes(const auto& rule, int k, const Vec<W>& values) {
    if constexpr (kIsBuiltinFloat<W>)
      return make_indices<W>(k) < rule.count ? values : Vec<W>{};
    else
      return values;
  }

  Worker& worker_;
  const int word_count_;
  const Grammar<FactorLayout> grammar_;
  const W* const weights_;
  W* const inside_;
};

}  // namespace fastparse::FASTPARSE_ISA

// The directional derivatives of the marginals of ProjectiveSums, in O(n^3), by forward-mode
// differentiation (Li and Eisner, 2009). ProjectiveSums with dual numbers computes the same over a
// wider range. Here the tangents are in separate charts, which vectorizes: it is 3 times as fast.
#pragma once

#include "cpu/search/projective_sums.h"

namespace fastparse::FASTPARSE_ISA {

class ProjectiveTangents : public ProjectiveSums<double> {
 public:
  // `score_tangents` has one entry per factor, and kVectorPadding more.
  ProjectiveTangents(Worker& worker, const FactorLayout& layout, const double* weights,
                     const double* score_tangents)
      : ProjectiveSums(worker, layout, weights),
        score_tangents_(score_tangents),
        factor_count_(layout.factor_count) {}

  // Also returns false if products of weights and tangents could overflow or underflow.
  bool compute_sums() {
    if (word_count_ > 150) return false;  // Up to this length, no inside weight exceeds e^300.
    int are_all_bounded = true, is_any_significant = false;
    for (int i = 0; i < factor_count_; ++i) {
      are_all_bounded &= std::abs(score_tangents_[i]) < 1e40;
      is_any_significant |= std::abs(score_tangents_[i]) > 1e-40;
    }
    return are_all_bounded && is_any_significant && ProjectiveSums::compute_sums() &&
           compute_log_partition() > -250;
  }

  // As in ProjectiveSums, but emits the derivatives of the marginals.
  template <class Emit>
  void compute_marginals(Emit emit) {
    const double* const inside_tangents = compute_inside_tangents();
    double *const outside = allocate_zero_chart(), *const outside_tangents = allocate_zero_chart();
    double* const sibling_tangents = worker_.allocate<double>(word_count_ + kVectorPadding);
    const int goal = grammar_.get_goal_item();
    outside[goal] = 1 / inside_[goal];
    outside_tangents[goal] = -inside_tangents[goal] * outside[goal] * outside[goal];
    grammar_.for_each_rule<true>(worker_, [&](const auto& rule) __attribute__((always_inline)) {
      const auto read_item = [&](const double* chart) {
        return rule.kHasArc ? chart[rule.item] : chart[rule.item] + chart[rule.transposed_item];
      };
      const double gradient = read_item(outside), gradient_tangent = read_item(outside_tangents);
      for (int k = 0; k < rule.count; k += kLaneCount<double>) {
        const auto add_to = [&](double* items, const Doubles& values) {
          store(items + k, load(items + k) + mask_excess_lanes(rule, k, values));
        };
        const Doubles a = load(inside_ + rule.a + k);
        const Doubles a_tangent = load(inside_tangents + rule.a + k);
        const Doubles b = load(inside_ + rule.b + k);
        const Doubles b_tangent = load(inside_tangents + rule.b + k);
        Doubles edge_gradient = broadcast<double>(gradient);
        Doubles edge_tangent = broadcast<double>(gradient_tangent);
        if (rule.kHasArc) {
          const Doubles weight = load(weights_ + rule.factor + k);
          edge_tangent =
              (edge_tangent + edge_gradient * load(score_tangents_ + rule.factor + k)) * weight;
          edge_gradient *= weight;
        }
        const Doubles a_gradient_tangent = edge_tangent * b + edge_gradient * b_tangent;
        add_to(outside + rule.a, edge_gradient * b);
        add_to(outside_tangents + rule.a, a_gradient_tangent);
        add_to(outside + rule.b, edge_gradient * a);
        add_to(outside_tangents + rule.b, edge_tangent * a + edge_gradient * a_tangent);
        if (rule.kHasArc)
          store(sibling_tangents + k, a_gradient_tangent * a + edge_gradient * b * a_tangent);
      }
      if (!rule.kHasArc) return;
      const int unary_factor = rule.factor + rule.kUnaryEdge;
      outside[rule.unary_item] += gradient * weights_[unary_factor];
      outside_tangents[rule.unary_item] +=
          (gradient_tangent + gradient * score_tangents_[unary_factor]) * weights_[unary_factor];
      emit(rule, gradient_tangent * inside_[rule.item] + gradient * inside_tangents[rule.item],
           sibling_tangents);
    });
  }

 private:
  using Doubles = Vec<double>;

  const double* compute_inside_tangents() const {
    double* const tangents = allocate_zero_chart();
    grammar_.for_each_rule(worker_, [&](const auto& rule) __attribute__((always_inline)) {
      double total = sum_terms<double>(rule.count, [&](int k) {
        const Doubles a = load(inside_ + rule.a + k), b = load(inside_ + rule.b + k);
        Doubles tangent = load(tangents + rule.a + k) * b + a * load(tangents + rule.b + k);
        if (const int factor = rule.factor + k; rule.kHasArc)
          tangent = (tangent + a * b * load(score_tangents_ + factor)) * load(weights_ + factor);
        return mask_excess_lanes(rule, k, tangent);
      });
      if (const int factor = rule.factor + rule.kUnaryEdge; rule.kHasArc)
        total += (tangents[rule.unary_item] + inside_[rule.unary_item] * score_tangents_[factor]) *
                 weights_[factor];
      tangents[rule.item] = tangents[rule.transposed_item] = total;
    });
    return tangents;
  }

  const double* const score_tangents_;
  const int factor_count_;
};

}  // namespace fastparse::FASTPARSE_ISA

// The chart of kernels/grammar.h under any semiring, in O(n^3). A stage is the rules of one kind
// and one width. They are evaluated together, by a few lanes each, followed by one barrier.
#pragma once

#include "cuda/factors.h"
#include "kernels/grammar.h"

namespace fastparse::cuda {

using FactorGrammar = Grammar<FactorShape>;

template <class T>
constexpr size_t get_items_bytes(size_t word_count) {
  return count_scratch_bytes<T>(FactorGrammar::kPlaneCount * (word_count + 1) * (word_count + 1));
}

// Calls visit(rule_count, lane_count, get_rule) for each stage, in the order of
// Grammar::for_each_rule. A lane gets at most 4 edges, up to a width of 128. `lane_count` depends
// on only the width, so the order of summation is independent of the batch, the tier and the block
// size.
template <bool kDownwards, class Visit>
FASTPARSE_HOST_DEVICE_INLINE void for_each_stage(const FactorShape& shape, Visit visit) {
  const FactorGrammar grammar(shape);
  FASTPARSE_UNROLL(1)
  for (int step = 1; step < shape.size; ++step) {
    const int width = kDownwards ? shape.size - step : step, span_count = shape.size - width;
    const int lane_count = 1 << floor_log2((width - 1) / 2 | 1);
    // Rules with the head on the left come first. ROOT is never on the right.
    const auto get_head = [&](int i) { return i < span_count ? i : i - span_count + 1 + width; };
    const auto get_end = [&](int i) { return i < span_count ? i + width : i - span_count + 1; };
    FASTPARSE_UNROLL(1)
    for (int stage = 0; stage < 3; ++stage) {
      const bool is_inner = stage == (kDownwards ? 2 : 0);
      const int rule_count = is_inner ? span_count : 2 * span_count - 1;
      if (stage == 1)
        visit(rule_count, lane_count,
              [&](int i) { return grammar.incomplete(get_head(i), get_end(i)); });
      else
        visit(rule_count, lane_count, [&](int i) {
          return is_inner ? grammar.inner(i, i + width) : grammar.complete(get_head(i), get_end(i));
        });
    }
  }
}

// A Semiring has a Value type, zero(), one(), add(a, b), multiply(a, b), and
// convert(factor, rule, edge), which turns a factor's score into a Value.
template <class Semiring, class Score>
class Derivations {
 public:
  using Value = typename Semiring::Value;

  FASTPARSE_HOST_DEVICE_INLINE Derivations(ThreadGroup& group, const Factors<Score>& factors,
                                           const Semiring& semiring)
      : grammar(factors.shape),
        items(group.allocate<Value>(grammar.count_items())),
        group_(group),
        factors_(factors),
        semiring_(semiring) {}

  // Returns the goal's value.
  FASTPARSE_HOST_DEVICE_INLINE Value fill_items() const {
    grammar.for_each_leaf([&](int item) { items[item] = Semiring::one(); }, group_.rank(),
                          group_.size());
    group_.synchronize();
    for_each_stage<false>(factors_.shape, [&](int rule_count, int lane_count, auto get_rule) {
      group_.reduce_items(
          rule_count, lane_count,
          [&](int i, int first, int step) {
            const auto rule = get_rule(i);
            Value total = rule.kHasArc && first == 0 ? get_unary_value(rule) : Semiring::zero();
            for_each_edge(rule, first, step,
                          [&](int, const Value& value) { total = Semiring::add(total, value); });
            return total;
          },
          [](const Value& a, const Value& b) { return Semiring::add(a, b); },
          [&](int i, const Value& total) {
            const auto rule = get_rule(i);
            items[rule.item] = items[rule.transposed_item] = normalize(total);
          });
    });
    return items[grammar.get_goal_item()];
  }

  template <class Rule>
  FASTPARSE_HOST_DEVICE_INLINE Value get_unary_factor(const Rule& rule) const {
    return semiring_.convert(factors_.get_score(rule.dependent, rule.head), rule, rule.kUnaryEdge);
  }

  template <class Rule>
  FASTPARSE_HOST_DEVICE_INLINE Value get_unary_value(const Rule& rule) const {
    return Semiring::multiply(items[rule.unary_item], get_unary_factor(rule));
  }

  // Calls body(edge, factor) for the edges first, first + step, ... of an incomplete item's rule.
  template <int kChunkSize = kUnrollFactor<Value>, class Rule, class Body>
  FASTPARSE_HOST_DEVICE_INLINE void for_each_factor(const Rule& rule, int first, int step,
                                                    Body body) const {
    factors_.template for_each_sibling<kChunkSize>(
        rule, first, step,
        [&](int edge, const Score& score) { body(edge, semiring_.convert(score, rule, edge)); });
  }

  // Calls body(edge, value) for the edges first, first + step, ... of any rule.
  template <int kChunkSize = kUnrollFactor<Value>, class Rule, class Body>
  FASTPARSE_HOST_DEVICE_INLINE void for_each_edge(const Rule& rule, int first, int step,
                                                  Body body) const {
    const auto multiply_parts = [&](int edge) {
      return Semiring::multiply(items[rule.a + edge], items[rule.b + edge]);
    };
    if constexpr (Rule::kHasArc) {
      for_each_factor<kChunkSize>(rule, first, step, [&](int edge, const Value& factor) {
        body(edge, Semiring::multiply(multiply_parts(edge), factor));
      });
    } else {
      FASTPARSE_UNROLL(kChunkSize)
      for (int edge = first; edge < rule.count; edge += step) body(edge, multiply_parts(edge));
    }
  }

  template <class Rule>
  FASTPARSE_HOST_DEVICE_INLINE Value get_edge_value(const Rule& rule, int edge) const {
    if (edge == rule.kUnaryEdge) return get_unary_value(rule);
    Value result{};
    for_each_edge<1>(rule, edge, rule.count, [&](int, const Value& value) { result = value; });
    return result;
  }

  const FactorGrammar grammar;
  Value* const items;

 private:
  const ThreadGroup& group_;
  const Factors<Score>& factors_;
  const Semiring semiring_;
};

}  // namespace fastparse::cuda

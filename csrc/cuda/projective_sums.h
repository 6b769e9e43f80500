// The inside weights of kernels/grammar.h in O(n^3), and what follows from them: the log-partition,
// marginals, their derivative if W has a tangent, and samples.
#pragma once

#include "cuda/derivations.h"
#include "kernels/random.h"

namespace fastparse::cuda {

// Indices into contiguous arrays that have the shape of the arc scores or of the sibling scores.
struct CellIndexer {
  int64_t first_cell;
  int width;

  template <class Rule>
  FASTPARSE_HOST_DEVICE_INLINE int64_t get_arc_index(const Rule& rule) const {
    return first_cell + int64_t(rule.dependent) * width + rule.head;
  }
  template <class Rule>
  FASTPARSE_HOST_DEVICE_INLINE int64_t get_sibling_index(const Rule& rule, int edge) const {
    return get_arc_index(rule) * width + std::min(rule.dependent, rule.head) + 1 + edge;
  }
};

template <class W, bool kHasTangent>
struct SumProductFactors {
  using Value = W;

  CellIndexer cells;
  const double *arc_direction, *sibling_direction;

  FASTPARSE_HOST_DEVICE_INLINE static W zero() { return 0.0; }
  FASTPARSE_HOST_DEVICE_INLINE static W one() { return 1.0; }
  FASTPARSE_HOST_DEVICE_INLINE static W add(const W& a, const W& b) { return a + b; }
  FASTPARSE_HOST_DEVICE_INLINE static W multiply(const W& a, const W& b) { return a * b; }
  template <class Rule>
  FASTPARSE_HOST_DEVICE_INLINE W convert(const ScoreOf<W>& score, const Rule& rule,
                                         int edge) const {
    double tangents[kMaxDerivativeOrder] = {};
    if constexpr (kHasTangent) {
      tangents[0] = arc_direction[cells.get_arc_index(rule)];
      if (edge != rule.kUnaryEdge)
        tangents[0] += sibling_direction[cells.get_sibling_index(rule, edge)];
    }
    return WeightTraits<W>::from_score(score, tangents);
  }
};

template <class W, bool kHasTangent = false>
class ProjectiveSums : public SearchSolverBase {
  using Score = ScoreOf<W>;
  using Inside = Derivations<SumProductFactors<W, kHasTangent>, Score>;

 public:
  static constexpr size_t get_scratch_bytes(int word_count, bool) {
    return Factors<Score>::get_bytes(word_count) + 2 * get_items_bytes<W>(word_count);
  }

  FASTPARSE_HOST_DEVICE_INLINE static bool solve(ThreadGroup& group, const Sentence& sentence,
                                                 const SearchParams& search) {
    const KernelParams& params = group.params;
    Factors<Score> factors(group, sentence, search.siblings);
    if (!factors.load()) return false;
    const CellIndexer cells{sentence.first_cell, params.width};
    const Inside inside(group, factors, {cells, params.directions[0], search.sibling_direction});
    const W partition = inside.fill_items();
    if (WeightTraits<W>::is_zero(partition)) return false;
    const Score log_partition = WeightTraits<W>::to_log(partition);
    if (!is_in_range<W>(double(log_partition), kLogProjectiveTreesPerWord * sentence.word_count))
      return false;

    if (params.log_partitions && group.rank() == group.lane()) {
      const FloatExpansion shift = factors.compute_shift();
      if (group.lane() == 0)
        emit_log_partition(params, sentence, shift + FloatExpansion(log_partition));
    }
    if (params.marginals) write_marginals(group, search, cells, factors.shape, inside);
    if constexpr (!kHasTangent)
      if (search.heads) sample_trees(group, sentence, search, inside);
    return true;
  }

 private:
  // Each rule adds to the outside weights of its parts. Two rules of a stage share no cell except
  // those of single words, which are skipped, so there are no atomics and no reductions.
  FASTPARSE_HOST_DEVICE_INLINE static void write_marginals(ThreadGroup& group,
                                                           const SearchParams& search,
                                                           const CellIndexer& cells,
                                                           const FactorShape& shape,
                                                           const Inside& inside) {
    const KernelParams& params = group.params;
    const int item_count = inside.grammar.count_items(), goal = inside.grammar.get_goal_item();
    const W* const items = inside.items;
    W* const outside = group.allocate<W>(item_count);
    const W inverse = W(1.0) / items[goal];
    group.for_each(item_count, [&](int item) { outside[item] = item == goal ? inverse : W(0.0); });
    const auto write = [&](void* output, int64_t index, const W& weight) {
      const double value = WeightTraits<W>::to_result(weight);
      store_real(params, output, index, kHasTangent || value < 1 ? value : 1);
    };

    for_each_stage<true>(shape, [&](int rule_count, int lane_count, auto get_rule) {
      group.for_each_item(rule_count, lane_count, [&](int i, int first, int step) {
        if (i >= rule_count) return;
        const auto rule = get_rule(i);
        // Returns the edge's marginal.
        const auto propagate = [&](int edge, const W& parent_gradient) {
          const int a = rule.a + edge, b = rule.b + edge;
          const W item_a = items[a], a_gradient = parent_gradient * items[b],
                  b_gradient = parent_gradient * item_a;
          if (edge != rule.a_leaf) outside[a] = outside[a] + a_gradient;
          if (edge != rule.b_leaf) outside[b] = outside[b] + b_gradient;
          return a_gradient * item_a;
        };
        if constexpr (decltype(rule)::kHasArc) {
          const W item_gradient = normalize(outside[rule.item]);
          inside.for_each_factor(rule, first, step, [&](int edge, const W& factor) {
            write(search.sibling_marginals, cells.get_sibling_index(rule, edge),
                  propagate(edge, factor * item_gradient));
          });
          if (first) return;
          write(params.marginals, cells.get_arc_index(rule), item_gradient * items[rule.item]);
          if (std::abs(rule.dependent - rule.head) > 1)
            outside[rule.unary_item] =
                outside[rule.unary_item] + item_gradient * inside.get_unary_factor(rule);
        } else {
          const W item_gradient = normalize(outside[rule.item] + outside[rule.transposed_item]);
          FASTPARSE_UNROLL(1)
          for (int edge = first; edge < rule.count; edge += step) propagate(edge, item_gradient);
        }
      });
      group.synchronize();
    });
  }

  // A thread per draw, with the random numbers and the edge order of cpu/search/projective_sums.h.
  // The stacks take the memory of the outside weights.
  FASTPARSE_HOST_DEVICE_INLINE static void sample_trees(ThreadGroup& group,
                                                        const Sentence& sentence,
                                                        const SearchParams& search,
                                                        const Inside& inside) {
    const int stack_size = FactorGrammar::get_stack_size(sentence.word_count + 1);
    const int capacity = 2 * inside.grammar.count_items();
    const int thread_count = std::min(group.size(), capacity / stack_size);
    int* const stacks = group.allocate<int>(capacity);
    if (group.rank() >= thread_count) return;
    int* const stack = stacks + group.rank() * stack_size;
    FASTPARSE_UNROLL(1)
    for (int64_t draw = group.rank(); draw < search.count; draw += thread_count) {
      Random random(search.keys[sentence.index], draw);
      inside.grammar.follow_derivation(
          stack, search.get_tree(group.params, sentence, draw), [&](const auto& rule) {
            if (rule.kFirst + 1 == rule.count) return int(rule.kFirst);
            const W inverse = W(1.0) / inside.items[rule.item];
            return sample_index(random, rule.kFirst, rule.count, [&](int edge) {
              return WeightTraits<W>::to_result(inside.get_edge_value(rule, edge) * inverse);
            });
          });
    }
  }
};

}  // namespace fastparse::cuda

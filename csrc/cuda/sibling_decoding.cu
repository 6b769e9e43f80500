// The best projective tree with sibling scores, in O(n^3) (McDonald and Pereira, 2006). It has the
// arithmetic of cpu/search/projective_k_best.h, and takes the first of equal edges as that does.
#include <cfloat>

#include "cuda/derivations.h"
#include "cuda/scheduling.h"
#include "cuda/search.h"

namespace fastparse::cuda {

template <class T>
struct MaxPlusFactors {
  using Value = T;

  FASTPARSE_HOST_DEVICE_INLINE static T zero() { return T(-kInfinity); }
  FASTPARSE_HOST_DEVICE_INLINE static T one() { return T(0.0); }
  FASTPARSE_HOST_DEVICE_INLINE static T add(const T& a, const T& b) { return max_of(b, a); }
  FASTPARSE_HOST_DEVICE_INLINE static T multiply(const T& a, const T& b) { return a + b; }
  template <class Rule>
  FASTPARSE_HOST_DEVICE_INLINE static T convert(const T& score, const Rule&, int) {
    return score;
  }
};

template <class T>
struct SiblingDecoder : SearchSolverBase {
  static constexpr size_t get_scratch_bytes(int word_count, bool) {
    return Factors<T>::get_bytes(word_count) + get_items_bytes<T>(word_count) +
           count_scratch_bytes<int>(FactorGrammar::get_stack_size(word_count + 1));
  }

  FASTPARSE_HOST_DEVICE_INLINE static bool solve(ThreadGroup& group, const Sentence& sentence,
                                                 const SearchParams& search) {
    Factors<T> factors(group, sentence, search.siblings);
    if (!factors.load()) return false;
    const Derivations<MaxPlusFactors<T>, T> chart(group, factors, {});
    if (!(double(chart.fill_items()) >= (kIsBuiltinFloat<T> ? -kMaxNativeScore : -DBL_MAX)))
      return false;
    int* const stack = group.allocate<int>(FactorGrammar::get_stack_size(factors.shape.size));
    if (group.rank()) return true;
    chart.grammar.follow_derivation(
        stack, search.get_tree(group.params, sentence, 0), [&](const auto& rule) {
          Best<T> best{rule.kHasArc ? chart.get_unary_value(rule) : T(-kInfinity), rule.kFirst};
          chart.for_each_edge(rule, 0, 1, [&](int edge, const T& score) {
            if (score > best.score) best = {score, edge};
          });
          return best.head;
        });
    return true;
  }
};

Tiers get_sibling_decoding_tiers() {
  return {Workload::kSearch, make_fast_tier<SiblingDecoder<double>>(),
          make_general_tier<SiblingDecoder<double>>(),
          make_exact_tier<SiblingDecoder<FloatExpansion>>(), false};
}

}  // namespace fastparse::cuda

// The entry point for sampling, k-best decoding and sums with sibling scores, with their precision
// fallbacks. Compiled once per instruction set, which FASTPARSE_ISA names.
#include "cpu/search/expectations.h"
#include "cpu/search/projective_k_best.h"
#include "cpu/search/projective_tangents.h"
#include "cpu/search/spanning_k_best.h"
#include "cpu/search/spanning_samples.h"

namespace fastparse::FASTPARSE_ISA {
namespace {

// Each method that returns bool returns false if the sentence is invalid or needs a wider type.
struct SentenceSolver {
  Worker& worker;
  const SearchParams& search;
  const Sentence& sentence;
  const KernelParams& params = worker.params;

  bool solve_sentence() const {
    const bool is_projective = params.structure == Structure::kProjective;
    switch (search.goal) {
      case SearchParams::Goal::kSample:
        return is_projective ? sample_with_fallback<ProjectiveSums>()
                             : sample_with_fallback<SpanningSampler>();
      case SearchParams::Goal::kKBest:
        return is_projective ? decode_k_best<ProjectiveKBest, double>() ||
                                   decode_k_best<ProjectiveKBest, FloatExpansion>()
                             : decode_k_best<SpanningKBest, double>() ||
                                   decode_k_best<SpanningKBest, FloatExpansion>();
      case SearchParams::Goal::kExpect:
        return compute_expected_scores<double>() ||
               compute_expected_scores<ExtendedFloat<double>>();
      default:
        return params.derivative_order
                   ? compute_tangents() || sum_trees<ExtendedFloat<Dual<double>>>() ||
                         sum_trees<Dual<ExtendedWeight>>()
                   : sum_trees<double>() || sum_trees<ExtendedFloat<double>>() ||
                         sum_trees<ExtendedWeight>();
    }
  }

  template <template <class> class Sampler>
  bool sample_with_fallback() const {
    return sample_trees<Sampler, double>() || sample_trees<Sampler, ExtendedFloat<double>>() ||
           sample_trees<Sampler, ExtendedWeight>();
  }

  template <template <class> class Sampler, class W>
  bool sample_trees() const {
    const Workspace::Scope scope(worker.workspace);
    Factors<typename FactorWeightTraits<W>::Score> factors(worker, search, sentence);
    if (!factors.load_scores()) return false;
    Sampler<W> sampler(worker, factors.layout,
                       FactorWeightTraits<W>::compute_weights(worker, factors));
    if (!sampler.compute_sums()) return false;
    for (int64_t i = 0; i < search.count; ++i) {
      if (i % 16 == 15) worker.check_interrupt();
      Random random(search.keys[sentence.index], i);
      sampler.sample_tree(random, search.get_tree(params, sentence, i));
    }
    return true;
  }

  template <template <class> class KBest, class T>
  bool decode_k_best() const {
    const Workspace::Scope scope(worker.workspace);
    Factors<T> factors(worker, search, sentence);
    if (!factors.load_scores()) return false;
    KBest<T> k_best(worker, factors);
    for (int64_t i = 0; i < search.count; ++i) {
      if (i % 16 == 15) worker.check_interrupt();
      const T score = k_best.pop_tree(search.get_tree(params, sentence, i), i + 1 < search.count);
      if (double(score) == -kInfinity) return i > 0;
      if (kIsBuiltinFloat<T> && double(score) < -kMaxNativeScore) return false;
      search.get_total(sentence, i) = double(factors.shift + score);
    }
    return true;
  }

  template <class W>
  bool sum_trees() const {
    const Workspace::Scope scope(worker.workspace);
    Factors<typename FactorWeightTraits<W>::Score> factors(worker, search, sentence);
    if (!factors.load_scores()) return false;
    const W* weights = FactorWeightTraits<W>::compute_weights(
        worker, factors, params.derivative_order ? load_score_tangents(factors.layout) : nullptr);
    return emit_sums(factors, ProjectiveSums<W>(worker, factors.layout, weights));
  }

  bool compute_tangents() const {
    const Workspace::Scope scope(worker.workspace);
    Factors<double> factors(worker, search, sentence);
    if (!factors.load_scores()) return false;
    const double* weights = FactorWeightTraits<double>::compute_weights(worker, factors);
    return emit_sums(factors, ProjectiveTangents(worker, factors.layout, weights,
                                                 load_score_tangents(factors.layout)));
  }

  bool emit_sums(const auto& factors, auto sums) const {
    if (!sums.compute_sums()) return false;
    emit_log_partition(params, sentence, factors.shift + sums.compute_log_partition());
    if (!params.marginals) return true;
    sums.compute_marginals([&](const auto& rule, double arc_value, const double* sibling_values) {
      // Marginals are clipped to 1, and their derivatives are not.
      const auto write_values = [&](auto* output, const double* values, int count) {
        if (params.derivative_order)
          std::copy_n(values, count, output);
        else
          for (int i = 0; i < count; ++i) output[i] = values[i] < 1 ? values[i] : 1;
      };
      const auto write_as = [&]<class Real>(Real) {
        const int d = rule.dependent, h = rule.head;
        write_values(static_cast<Real*>(params.marginals) + get_arc_index(d, h), &arc_value, 1);
        write_values(static_cast<Real*>(search.sibling_marginals) + get_first_sibling_index(d, h),
                     sibling_values, rule.count);
      };
      params.dtype == Dtype::kFloat64 ? write_as(0.0) : write_as(0.0f);
    });
    return true;
  }

  template <class W>
  bool compute_expected_scores() const {
    const Workspace::Scope scope(worker.workspace);
    Factors<double> factors(worker, search, sentence);
    if (!factors.load_scores()) return false;
    ProjectiveSums<W> sums(worker, factors.layout,
                           FactorWeightTraits<W>::compute_weights(worker, factors));
    if (!sums.compute_sums()) return false;
    search.get_total(sentence, 0) = double(factors.shift + sums.compute_log_partition());
    if (search.count == 1) return true;
    ExpectedScores expected_scores(params, search, sentence);
    sums.compute_marginals(
        [&](const auto& rule, double arc_marginal, const double* sibling_marginals) {
          expected_scores.add_arc(rule.dependent, rule.head, arc_marginal, sibling_marginals,
                                  rule.count);
        });
    for (int i = 1; i < search.count; ++i)
      search.get_total(sentence, i) = expected_scores.totals[i - 1];
    return true;
  }

  void emit_failure() const {
    worker.report_failure(sentence);
    for (int64_t i = 0; search.totals && i < search.count; ++i) search.get_total(sentence, i) = NAN;
    for (int64_t i = get_arc_index(0, 0) * params.width;
         params.marginals && i < get_arc_index(params.width, 0) * params.width; ++i)
      store_real(params, search.sibling_marginals, i, NAN);
  }

  // Indices into contiguous arrays with the shapes of the arc scores and the sibling scores.
  int64_t get_arc_index(int d, int h) const {
    return sentence.first_cell + int64_t(d) * params.width + h;
  }
  int64_t get_first_sibling_index(int d, int h) const {
    return get_arc_index(d, h) * params.width + std::min(d, h) + 1;
  }

  // Returns the derivative of each factor's score along `params.directions[0]` and
  // `search.sibling_direction`.
  const double* load_score_tangents(const FactorLayout& layout) const {
    double* tangents = worker.allocate<double>(layout.factor_count + kVectorPadding);
    std::fill_n(tangents, layout.size, 0);
    std::fill_n(tangents + layout.factor_count, kVectorPadding, 0);
    for (int d = 1; d < layout.size; ++d)
      for (int h = 0; h < layout.size; ++h) {
        double* arc_tangents = tangents + layout.arc(d, h);
        arc_tangents[0] = h == d ? 0 : params.directions[0][get_arc_index(d, h)];
        for (int s = 0; s < layout.siblings(d, h); ++s)
          arc_tangents[1 + s] =
              arc_tangents[0] + search.sibling_direction[get_first_sibling_index(d, h) + s];
      }
    return tangents;
  }
};

}  // namespace

void search_trees(Worker& worker, const SearchParams& search) {
  const FlushToZero flush_to_zero;
  while (const Sentence* sentence = worker.take_sentence()) {
    if (sentence->word_count) {
      const SentenceSolver solver{worker, search, *sentence};
      if (!solver.solve_sentence()) solver.emit_failure();
    } else {
      emit_constant(worker, *sentence, 0);
      if (search.totals) search.get_total(*sentence, 0) = 0;
    }
  }
}

}  // namespace fastparse::FASTPARSE_ISA

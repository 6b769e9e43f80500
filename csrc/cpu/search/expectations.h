// The expected tree score under other arc and sibling scores, in O(n^3), for cross-entropies. It is
// accumulated during the outside pass, so the O(n^3) sibling marginals are never stored. If a
// masked score could affect it, the result is NaN, and the caller must use the marginals.
#pragma once

#include "cpu/search/projective_sums.h"

namespace fastparse::FASTPARSE_ISA {

class ExpectedScores {
 public:
  ExpectedScores(const KernelParams& params, const SearchParams& search, const Sentence& sentence)
      : dtype_(params.dtype), search_(search), sentence_(sentence) {}

  // Takes the marginals of one arc, from ProjectiveSums::compute_marginals.
  void add_arc(int d, int h, double arc_marginal, const double* sibling_marginals,
               int sibling_count) {
    dtype_ == Dtype::kFloat64
        ? add_arc_as<double>(d, h, arc_marginal, sibling_marginals, sibling_count)
        : add_arc_as<float>(d, h, arc_marginal, sibling_marginals, sibling_count);
  }

  double totals[kMaxExpectationCount] = {};

 private:
  static constexpr double kMinMaskMagnitude = 0x1p18;

  template <class Stored>
  FASTPARSE_INLINE void add_arc_as(int d, int h, double arc_marginal,
                                   const double* sibling_marginals, int sibling_count) {
    const int first_sibling = std::min(d, h) + 1;
    for (int i = 0; i + 1 < search_.count; ++i) {
      const ExpectationScores& other = search_.expected[i];
      const double arc_score = load_as<Stored>(other.arcs.get_cell(sentence_, d, h, 0));
      double total = std::abs(arc_score) < kMinMaskMagnitude
                         ? arc_marginal * arc_score
                         : compute_masked_term(arc_marginal, arc_score, sentence_.at<Stored>(d, h));
      const ptrdiff_t stride = other.siblings.strides[3];
      const char* cells = other.siblings.get_cell(sentence_, d, h, 0);
      for (int k = 0; k < sibling_count; ++k) {
        const double sibling_score = load_as<Stored>(cells + (first_sibling + k) * stride);
        if (std::abs(sibling_score) < kMinMaskMagnitude) [[likely]]
          total += sibling_marginals[k] * sibling_score;
        else
          total += compute_masked_term(
              sibling_marginals[k], sibling_score,
              load_as<Stored>(search_.siblings.get_cell(sentence_, d, h, first_sibling + k)));
      }
      totals[i] += total;
    }
  }

  // The term is 0 if the distribution's score for that part is at least as low as `other_score`.
  static double compute_masked_term(double marginal, double other_score,
                                    double distribution_score) {
    return marginal == 0 && distribution_score <= other_score && other_score < 0 ? 0 : NAN;
  }

  const Dtype dtype_;
  const SearchParams& search_;
  const Sentence& sentence_;
};

}  // namespace fastparse::FASTPARSE_ISA

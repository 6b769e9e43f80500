// The peak rates of one core. Built with -march=native when benchmarks run.
#include <cstddef>
#include <cstring>

#ifdef __AVX512F__
#include <immintrin.h>
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kChains = 12;
typedef float Vec __attribute__((vector_size(kLanes * sizeof(float))));

static Vec max_of(Vec a, Vec b) {
#ifdef __AVX512F__
  return _mm512_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

// Independent chains of `step` in registers, `terms` steps over all lanes.
template <class Step>
static float run_chains(size_t terms, Step step) {
  Vec sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = Vec{} + float(terms + i);
  for (size_t term_count = 0; term_count < terms; term_count += kChains * kLanes)
#pragma GCC unroll 12
    for (Vec& sum : sums) sum = step(sum);
  for (int i = 1; i < kChains; ++i) sums[0] += sums[i];
  return sums[0][0] + sums[0][kLanes - 1];
}

extern "C" float add_and_max(size_t terms, float a, float b) {
  return run_chains(terms, [=](Vec sum) { return max_of(sum + a, Vec{} + b); });
}

extern "C" float multiply_and_add(size_t terms, float a, float b) {
  return run_chains(terms, [=](Vec sum) { return sum * a + b; });
}

extern "C" float read_scores(const float* scores, size_t count) {
  Vec best[4] = {};
  for (size_t i = 0; i + 4 * kLanes <= count; i += 4 * kLanes) {
    for (int part = 0; part < 4; ++part) {
      Vec values;
      std::memcpy(&values, scores + i + part * kLanes, sizeof values);
      best[part] = max_of(best[part], values);
    }
  }
  const Vec all = best[0] + best[1] + best[2] + best[3];
  float total = 0;
  for (int lane = 0; lane < kLanes; ++lane) total += all[lane];
  return total;
}

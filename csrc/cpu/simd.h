// SIMD vector types and operations for the instruction set of this translation unit.
//
// FloatExpansion and ExtendedWeight count as vectors of one lane, so a kernel is written once for
// all number types. Results do not depend on the vector width: no operation is fused, and sums
// follow a fixed order.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include "core/batch.h"
#include "core/precision.h"

namespace fastparse::FASTPARSE_ISA {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#define FASTPARSE_X86(name) _mm256_##name
#elif defined(__SSE2__)
inline constexpr int kVectorBytes = 16;
#define FASTPARSE_X86(name) _mm_##name
#else
inline constexpr int kVectorBytes = 16;
#endif

template <class T>
inline constexpr int kLaneCount = kIsBuiltinFloat<T> ? kVectorBytes / sizeof(T) : 1;

template <class T, int N>
struct Vector {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T>
struct Vector<T, 1> {
  using type = T;
};

// Vec<T> has kLaneCount<T> values of type T, and IntVec<T> as many of type Int<T>.
template <class T>
using Vec = typename Vector<T, kLaneCount<T>>::type;
template <class T>
using IntVec = typename Vector<Int<T>, kLaneCount<T>>::type;

// One number per sentence of a lane batch. A kernel treats it as a scalar.
template <class T>
struct LaneBatch {
  Vec<T> lanes;

  LaneBatch() = default;
  LaneBatch(Vec<T> values) : lanes(values) {}
  LaneBatch(double value) : lanes(T(value) - Vec<T>{}) {}

  friend LaneBatch operator+(LaneBatch a, LaneBatch b) { return a.lanes + b.lanes; }
  friend LaneBatch operator-(LaneBatch a, LaneBatch b) { return a.lanes - b.lanes; }
  friend LaneBatch operator*(LaneBatch a, LaneBatch b) { return a.lanes * b.lanes; }
  friend LaneBatch operator/(LaneBatch a, LaneBatch b) { return a.lanes / b.lanes; }
};

// The number of vector accumulators in `sum_terms`.
template <class T>
inline constexpr int kAccumulatorCount = kIsBuiltinFloat<T> ? 64 / kVectorBytes : 1;
template <class T>
inline constexpr int kAccumulatorCount<LaneBatch<T>> = 64 / sizeof(T);

// Rounds `count` values up to an odd number of cache lines, so that the cells of a column map to
// different cache sets.
template <class T>
constexpr int compute_odd_pitch(int count) {
  constexpr int kValuesPerLine = kIsBuiltinFloat<T> ? 64 / sizeof(T) : 1;
  return (round_up(count, kValuesPerLine) / kValuesPerLine | 1) * kValuesPerLine;
}

// Calls body.operator()<i>() for each i in [0, kCount).
template <int kCount, class Body>
FASTPARSE_INLINE void unroll(Body body) {
  [&]<int... i>(std::integer_sequence<int, i...>) __attribute__((always_inline)) {
    (body.template operator()<i>(), ...);
  }(std::make_integer_sequence<int, kCount>{});
}

template <class V>
FASTPARSE_INLINE V load_as(const void* source) {
  V value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
FASTPARSE_INLINE Vec<T> load(const T* source) {
  return load_as<Vec<T>>(source);
}

template <class V>
FASTPARSE_INLINE void store(void* destination, const V& value) {
  std::memcpy(destination, &value, sizeof value);
}

// Unlike `store`, this can alias only values of type T, so pointers and sizes stay in registers.
template <class T>
FASTPARSE_INLINE void store_aligned(T* destination, Vec<T> values) {
  *reinterpret_cast<Vec<T>*>(destination) = values;
}

template <class T>
FASTPARSE_INLINE Vec<T> broadcast(std::type_identity_t<T> value) {
  if constexpr (kIsBuiltinFloat<T>)
    return value - Vec<T>{};
  else
    return value;
}

template <class T>
FASTPARSE_INLINE IntVec<T> broadcast_int(int value) {
  return Int<T>(value) + IntVec<T>{};
}

// Returns first, first + 1, ...
template <class T>
FASTPARSE_INLINE IntVec<T> make_indices(int first) {
  static constexpr Int<T> kOffsets[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_as<IntVec<T>>(kOffsets) + Int<T>(first);
}

// a > b ? a : b in each lane.
template <class V>
FASTPARSE_INLINE V vector_max(const V& a, const V& b) {
#if defined(__AVX512F__)  // The masked forms avoid a false warning from GCC 12.
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_maskz_max_ps(-1, a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm512_maskz_max_pd(-1, a, b);
#elif defined(FASTPARSE_X86)
  if constexpr (std::is_same_v<V, Vec<float>>) return FASTPARSE_X86(max_ps)(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return FASTPARSE_X86(max_pd)(a, b);
#endif
  return a > b ? a : b;
}

// Lane i of the result is lane SelectLane{}(i) of the concatenation of a and b.
template <class T, class SelectLane>
FASTPARSE_INLINE Vec<T> shuffle_lanes(Vec<T> a, Vec<T> b, SelectLane) {
  return [&]<int... i>(std::integer_sequence<int, i...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, SelectLane{}(i)...);
#else
    return __builtin_shuffle(a, b, IntVec<T>{SelectLane{}(i)...});
#endif
  }(std::make_integer_sequence<int, kLaneCount<T>>{});
}

// Tree reduction: combines the upper half of the lanes with the lower half, down to one value.
template <class T, int kStep = kLaneCount<T> / 2, class Combine>
FASTPARSE_INLINE T reduce_lanes(Vec<T> values, Combine combine) {
  if constexpr (!kIsBuiltinFloat<T>)
    return values;
  else if constexpr (kStep == 0)
    return values[0];
  else {
    const auto swapped = shuffle_lanes<T>(values, values, [](int i) { return i ^ kStep; });
    return reduce_lanes<T, kStep / 2>(combine(values, swapped), combine);
  }
}

template <class T>
FASTPARSE_INLINE T reduce_max(Vec<T> values) {
  return reduce_lanes<T>(values, [](auto a, auto b) { return vector_max(a, b); });
}

template <class T>
FASTPARSE_INLINE T reduce_sum(Vec<T> values) {
  return reduce_lanes<T>(values, [](auto a, auto b) { return a + b; });
}

// Returns a bit mask in which bit i is set if a >= b in lane i.
template <class T>
FASTPARSE_INLINE uint64_t compare_greater_equal(Vec<T> a, Vec<T> b) {
  if constexpr (!kIsBuiltinFloat<T>)
    return a >= b;
  else {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4)
      return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
    else
      return _mm512_cmp_pd_mask(a, b, _CMP_GE_OQ);
#elif defined(FASTPARSE_X86)
    if constexpr (sizeof(T) == 4)
      return FASTPARSE_X86(movemask_ps)(Vec<T>(a >= b));
    else
      return FASTPARSE_X86(movemask_pd)(Vec<T>(a >= b));
#else
    const auto mask = a >= b;
    uint64_t bits = 0;
    for (int i = 0; i < kLaneCount<T>; ++i) bits |= mask[i] & (1 << i);
    return bits;
#endif
  }
}

// The result of `compare_greater_equal` if the comparison holds in every lane.
template <class T>
inline constexpr uint64_t kAllLanesMask = (uint64_t(1) << kLaneCount<T>)-1;

// Returns the first index of `maximum` in `row`. `count` is a multiple of the lane count.
template <class T>
FASTPARSE_INLINE int find_argmax(const T* row, int count, T maximum) {
  for (int start = 0;; start += 64) {
    uint64_t bits = 0;
    for (int i = start; i < std::min(count, start + 64); i += kLaneCount<T>)
      bits |= compare_greater_equal<T>(load(row + i), broadcast<T>(maximum)) << (i - start);
    if (bits || start + 64 >= count) return start + std::countr_zero(bits);
  }
}

// Sums get_terms(i), the vector of terms from index i, over [0, count) rounded up to whole vectors.
// The order of additions is that of 64-byte vectors in every instruction set.
template <class T, class GetTerms>
FASTPARSE_INLINE T sum_terms(int count, GetTerms get_terms) {
  constexpr int kSumCount = kAccumulatorCount<T>;
  Vec<T> sums[kSumCount] = {};
  for (int start = 0; start < count; start += kSumCount * kLaneCount<T>)
#pragma GCC unroll 16
    for (int u = 0; u < kSumCount; ++u)
      if (const int i = start + u * kLaneCount<T>; i < count) sums[u] = sums[u] + get_terms(i);
#pragma GCC unroll 4
  for (int half = kSumCount / 2; half; half /= 2)
#pragma GCC unroll 8
    for (int u = 0; u < half; ++u) sums[u] = sums[u] + sums[u + half];
  return reduce_sum<T>(sums[0]);
}

template <class T, int kStep = kLaneCount<T> / 2>
FASTPARSE_INLINE void transpose_vectors(Vec<T> (&rows)[kLaneCount<T>]) {
  if constexpr (kStep > 0) {
    const auto select_upper = [](int i) { return i & kStep ? kLaneCount<T> + i - kStep : i; };
    const auto select_lower = [](int i) { return i & kStep ? kLaneCount<T> + i : i + kStep; };
#pragma GCC unroll 16
    for (int row = 0; row < kLaneCount<T>; ++row) {
      if (row & kStep) continue;
      const Vec<T> a = rows[row], b = rows[row + kStep];
      rows[row] = shuffle_lanes<T>(a, b, select_upper);
      rows[row + kStep] = shuffle_lanes<T>(a, b, select_lower);
    }
    transpose_vectors<T, kStep / 2>(rows);
  }
}

// Transposes the square block with rows read_row(i), and calls write_row(i, row i of the result).
template <class T, class ReadRow, class WriteRow>
FASTPARSE_INLINE void transpose_block(ReadRow read_row, WriteRow write_row) {
  Vec<T> rows[kLaneCount<T>];
#pragma GCC unroll 16
  for (int i = 0; i < kLaneCount<T>; ++i) rows[i] = read_row(i);
  transpose_vectors<T>(rows);
#pragma GCC unroll 16
  for (int i = 0; i < kLaneCount<T>; ++i) write_row(i, rows[i]);
}

// Returns table[indices] in each lane. At least 64 entries of `table` must be readable.
template <class T>
FASTPARSE_INLINE Vec<T> gather_entries(const T* table, [[maybe_unused]] int entry_count,
                                       IntVec<T> indices) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) {
    const auto gather_32 = [&](const T* entries) -> Vec<T> {
      return _mm512_permutex2var_ps(load(entries), __m512i(indices), load(entries + 16));
    };
    if (entry_count <= 32) return gather_32(table);
    if (entry_count <= 64) return indices < 32 ? gather_32(table) : gather_32(table + 32);
  }
#endif
  return [&]<int... i>(std::integer_sequence<int, i...>) {
    return Vec<T>{table[indices[i]]...};
  }(std::make_integer_sequence<int, kLaneCount<T>>{});
}

}  // namespace fastparse::FASTPARSE_ISA

// Every sentence is first solved in the fastest type that holds its scores. A kernel that cannot
// guarantee its precision reports failure, and runs again in the next type: float, then double,
// then FloatExpansion.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/float_expansion.h"

namespace fastparse {

template <class T>
inline constexpr bool kIsBuiltinFloat = std::is_floating_point_v<T>;

// The integer type with as many vector lanes as T.
template <class T>
using Int = std::conditional_t<std::is_same_v<T, double>, int64_t, int32_t>;

// The type of root scores and of totals over a sentence.
template <class T>
using HighPrecision = std::conditional_t<kIsBuiltinFloat<T>, double, FloatExpansion>;

// If an arc of the best tree is further than this below its word's best arc, the differences
// between the tree's other arcs may be lost to rounding.
template <class T>
inline constexpr double kMaxScoreGap = sizeof(T) == 4       ? 0x1p10
                                       : kIsBuiltinFloat<T> ? 0x1p31
                                                            : kInfinity;

// Weights that underflow are lost. Kernels therefore add kWeightFloor to them, which yields an
// upper bound on the partition function Z. Z is convex in the added amounts, so log Z is too high
// by at most kWeightFloor times the summed gradient of log Z. If that sum is below kMaxGradientSum,
// the error is negligible.
template <class W>
inline constexpr double kWeightFloor = sizeof(W) == 4       ? 0x1p-116
                                       : kIsBuiltinFloat<W> ? 0x1p-1000
                                                            : 0;
template <class W>
inline constexpr double kMaxGradientSum = sizeof(W) == 4       ? 0x1p96
                                          : kIsBuiltinFloat<W> ? 0x1p950
                                                               : kInfinity;

// The matrix-tree gradient subtracts expected counts of up to n. Beyond this length, the
// cancellation error is too large for float.
inline constexpr int kMaxFloatEliminationWords = 512;

}  // namespace fastparse

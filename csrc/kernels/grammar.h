// The items and rules of Eisner's (1996) algorithm, and of its extension to adjacent siblings
// (McDonald and Pereira, 2006). Each projective tree has exactly one derivation.
//
//   complete(h, e)   = sum over r of incomplete(h, r) complete(r, e)
//   inner(i, j)      = sum over k of complete(i, k) complete(j, k + 1)
//   incomplete(h, d) = arc(d, h) inner(h, d), or with siblings
//                      arc(d, h) complete(d, next to h)
//                      + sum over s of factor(d, h, s) incomplete(h, s) inner(s, d)
//
// An item is an index into a chart. A complete or incomplete item is a right one if its head
// precedes its other end, and otherwise a left one. Complete and inner items are stored twice,
// indexed by either end, so that every sum reads adjacent cells. Both the CPU and the GPU use these
// rules.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "core/batch.h"

namespace fastparse {

// The hyperedges that derive an item. Edge k combines the items a + k and b + k. An incomplete item
// also has the edge kUnaryEdge from `unary_item`, and its edges have the factors `factor` + k.
template <bool kIncomplete>
struct Rule {
  static constexpr bool kHasArc = kIncomplete;
  static constexpr int kUnaryEdge = -1, kFirst = kIncomplete ? kUnaryEdge : 0;

  int item, transposed_item;  // `transposed_item` is the item's second copy.
  int a, b, count;
  int a_leaf = -1, b_leaf = -1;  // The edge, if any, at which that item is a single word.
  int unary_item = 0, factor = 0, dependent = 0, head = 0;
};

// A Shape has the members of FactorLayout in cpu/search/factors.h, except its storage.
template <class Shape>
class Grammar {
 public:
  static constexpr int kPlaneCount = 4;

  FASTPARSE_HOST_DEVICE explicit Grammar(const Shape& shape) : shape_(shape), size_(shape.size) {}

  FASTPARSE_HOST_DEVICE int count_items() const { return kPlaneCount * size_ * size_; }
  FASTPARSE_HOST_DEVICE int get_goal_item() const { return get_item(kComplete, 0, size_ - 1); }
  // For `follow_derivation`: no derivation has more rules.
  static constexpr int get_stack_size(int size) { return 3 * size; }

  // Visits the single-word items of the positions first, first + step, ...
  template <class Visit>
  FASTPARSE_HOST_DEVICE void for_each_leaf(Visit visit, int first = 0, int step = 1) const {
    for (int h = first; h < size_; h += step)
      visit(get_item(kComplete, h, h)), visit(get_item(kCompleteByEnd, h, h));
  }

  // Visits every rule after those of its antecedents, or with kDownwards before them.
  template <bool kDownwards = false, class Visit>
  FASTPARSE_INLINE void for_each_rule(auto& worker, Visit visit) const {
    for (int step = 1; step < size_; ++step) {
      if (size_ > kMaxShortWordCount) worker.check_interrupt();
      const int width = kDownwards ? size_ - step : step, span_count = size_ - width;
      const auto visit_both_directions = [&](auto get_rule) __attribute__((always_inline)) {
        for (int i = 0; i < span_count; ++i) visit(get_rule(i, i + width));
        for (int i = 1; i < span_count; ++i) visit(get_rule(i + width, i));
      };
      const auto visit_complete = [&] {
        visit_both_directions([&](int h, int e) { return complete(h, e); });
      };
      const auto visit_inner = [&] {
        for (int i = 0; i < span_count; ++i) visit(inner(i, i + width));
      };
      kDownwards ? visit_complete() : visit_inner();
      visit_both_directions([&](int h, int d) { return incomplete(h, d); });
      kDownwards ? visit_inner() : visit_complete();
    }
  }

  // Follows one derivation down from the goal, along the edges that choose(rule) returns.
  template <class Choose>
  FASTPARSE_HOST_DEVICE void follow_derivation(int* stack, int64_t* heads, Choose choose) const {
    int* top = stack;
    const auto follow = [&](const auto& rule) {
      const int edge = choose(rule);
      if (rule.kHasArc) heads[rule.dependent] = rule.head;
      if (edge == rule.kUnaryEdge)
        *top++ = rule.unary_item;
      else
        *top++ = rule.a + edge, *top++ = rule.b + edge;
    };
    for (*top++ = get_goal_item(); top != stack;) {
      const int item = *--top, row_index = item / size_;
      const int plane = row_index / size_, x = row_index % size_, y = item % size_;
      if (x == y) continue;
      if (plane == kIncomplete)
        follow(incomplete(x, y));
      else
        follow(plane == kInner      ? inner(std::min(x, y), std::max(x, y))
               : plane == kComplete ? complete(x, y)
                                    : complete(y, x));
    }
  }

  FASTPARSE_HOST_DEVICE FASTPARSE_INLINE Rule<false> complete(int head, int end) const {
    const int first = head < end ? head + 1 : end;
    return {get_item(kComplete, head, end),
            get_item(kCompleteByEnd, end, head),
            get_item(kIncomplete, head, first),
            get_item(kCompleteByEnd, end, first),
            std::abs(end - head),
            -1,
            end - first};
  }

  // With a single root, ROOT has no other dependent.
  FASTPARSE_HOST_DEVICE FASTPARSE_INLINE Rule<false> inner(int i, int j) const {
    return {get_item(kInner, i, j),
            get_item(kInner, j, i),
            get_item(kComplete, i, i),
            get_item(kComplete, j, i + 1),
            shape_.single_root && !i ? 1 : j - i,
            0,
            j - i - 1};
  }

  FASTPARSE_HOST_DEVICE FASTPARSE_INLINE Rule<true> incomplete(int h, int d) const {
    const int item = get_item(kIncomplete, h, d), first = std::min(h, d) + 1;
    const int unary_item = shape_.has_siblings() ? get_item(kComplete, d, h < d ? h + 1 : h - 1)
                                                 : get_item(kInner, h, d);
    return {item,
            item,
            get_item(kIncomplete, h, first),
            get_item(kInner, d, first),
            shape_.siblings(d, h),
            -1,
            -1,
            unary_item,
            shape_.arc(d, h) + 1,
            d,
            h};
  }

 private:
  enum { kComplete, kCompleteByEnd, kIncomplete, kInner };

  FASTPARSE_HOST_DEVICE int get_item(int plane, int row, int column) const {
    return (plane * size_ + row) * size_ + column;
  }

  const Shape shape_;
  const int size_;
};

}  // namespace fastparse

// Samples of non-projective trees, by the method of cpu/search/spanning_samples.h. Each draw first
// gets one thread for Wilson's walks. The whole group then completes, by elimination, each draw
// whose walks reached the step limit.
#include "cuda/factors.h"
#include "cuda/scheduling.h"
#include "cuda/search.h"
#include "kernels/random.h"

namespace fastparse::cuda {

template <class W>
class SpanningSampler : public SearchSolverBase {
  using Score = ScoreOf<W>;
  using Traits = WeightTraits<W>;

 public:
  static constexpr size_t get_scratch_bytes(int word_count, bool) {
    return Factors<Score>::get_bytes(word_count) +
           count_scratch_bytes<W>(count_scratch_cells(word_count + 1)) +
           3 * count_scratch_bytes<W>(word_count + 1) + count_scratch_bytes<double>(word_count + 1);
  }

  FASTPARSE_HOST_DEVICE_INLINE static bool solve(ThreadGroup& group, const Sentence& sentence,
                                                 const SearchParams& search) {
    Factors<Score> factors(group, sentence, search.siblings);
    if (!factors.load()) return false;
    const SpanningSampler sampler(group, factors);
    if (!sampler.compute_sums()) return false;
    sampler.sample_trees(sentence, search);
    return true;
  }

 private:
  // As `ReducedGraph` in cpu/search/spanning_samples.h. Without cells, it is the whole graph.
  struct Graph {
    W* cells;
    int pitch;

    FASTPARSE_HOST_DEVICE_INLINE W& operator()(int row, int column) const {
      return cells[row * pitch + column];
    }
  };

  static constexpr int kAttached = 1 << 15;

  static constexpr int count_graph_cells(int size, int word_count) {
    return (size + word_count) * (word_count + 1);
  }

  // One reduced graph for each level of halving. The other phases need at most two matrices.
  static constexpr int count_scratch_cells(int size) {
    int total = 0;
    for (int word_count = size - 1; word_count > 1; word_count = (word_count + 1) / 2)
      total += count_graph_cells(size, word_count);
    return std::max(total, 2 * size * size);
  }

  FASTPARSE_HOST_DEVICE_INLINE SpanningSampler(ThreadGroup& group, const Factors<Score>& factors)
      : group_(group),
        factors_(factors),
        size_(factors.shape.size),
        single_root_(factors.shape.single_root),
        scratch_(group.allocate<W>(count_scratch_cells(size_))),
        row_totals_(group.allocate<W>(size_)),
        pivots_(group.allocate<W>(size_)),
        products_(group.allocate<W>(size_)),
        root_probabilities_(group.allocate<double>(size_)) {}

  FASTPARSE_HOST_DEVICE_INLINE W get_weight(int d, int h) const {
    constexpr double kZeroTangents[kMaxDerivativeOrder] = {};
    return Traits::from_score(factors_.get_score(d, h), kZeroTangents);
  }

  // Given that `root` is the single root, unless it is 0.
  FASTPARSE_HOST_DEVICE_INLINE W get_weight(int d, int h, int root) const {
    if (root && (d == root || !h)) return d == root && !h ? 1.0 : 0.0;
    return get_weight(d, h);
  }

  FASTPARSE_HOST_DEVICE_INLINE W sum_in_warp(const W* values, int count) const {
    return normalize(
        group_.reduce_in_warp(count, W(0.0), [&](int i) { return values[i]; }, Plus{}));
  }

  // Returns false if W cannot show that there is a tree, or lacks the range.
  FASTPARSE_HOST_DEVICE_INLINE bool compute_sums() const {
    group_.reduce_items(
        size_ - 1, 8,
        [&](int word, int first, int step) {
          W total = 0.0;
          FASTPARSE_UNROLL(1)
          for (int h = single_root_ + first; h < size_; h += step)
            total = total + get_weight(word + 1, h);
          return total;
        },
        Plus{}, [&](int word, const W& total) { row_totals_[word + 1] = normalize(total); });
    double log_bound = 0;
    if constexpr (kIsBuiltinFloat<W>) {
      const auto get_log = [&](int word) {
        return std::log(row_totals_[word + 1] + (single_root_ ? get_weight(word + 1, 0) : 0));
      };
      log_bound = group_.reduce_in_warp(size_ - 1, 0.0, get_log, Plus{});
    }
    // With a single root, a word that reaches none of those left must be eliminated last.
    FASTPARSE_UNROLL(1)
    for (int last = 1;;) {
      const int failed_step = compute_root_probabilities(last, log_bound);
      group_.synchronize();
      if (failed_step <= 1 || last > 1 || !single_root_) return !failed_step;
      last = failed_step;
    }
  }

  // Adds row `pivot_row`, over the columns [first_column, k) and divided by its sum there, to the
  // rows [first_row, pivot_row), each times its entry in column k. Returns that sum.
  FASTPARSE_HOST_DEVICE_INLINE W eliminate(const Graph& graph, int pivot_row, int k, int first_row,
                                           int first_column) const {
    const W pivot = sum_in_warp(&graph(pivot_row, first_column), k - first_column);
    if (Traits::is_zero(pivot)) return pivot;
    const W inverse = W(1.0) / pivot;
    group_.for_each_cell(pivot_row - first_row, k - first_column, [&](int i, int j) {
      const int row = first_row + i, column = first_column + j;
      graph(row, column) =
          normalize(graph(row, column) + graph(row, k) * (graph(pivot_row, column) * inverse));
    });
    return pivot;
  }

  // Eliminates the words, with `last` and word 1 swapped. Returns 0, or the step whose pivot was 0,
  // or 1 if the partition function is out of range.
  FASTPARSE_HOST_DEVICE_INLINE int compute_root_probabilities(int last, double log_bound) const {
    const auto permute = [&](int p) { return p == 1 ? last : p == last ? 1 : p; };
    const Graph matrix{scratch_, size_};
    group_.for_each_cell(size_, size_, [&](int d, int h) {
      matrix(d, h) = d ? get_weight(permute(d), permute(h)) : W(0.0);
    });
    FASTPARSE_UNROLL(1)
    for (int k = size_ - 1; k > single_root_; --k) {
      const W pivot = eliminate(matrix, k, k, 1, single_root_);
      if (Traits::is_zero(pivot)) return k;
      if (group_.rank() == 0) pivots_[k] = pivot;
    }
    group_.synchronize();

    // The trees over words that end in each word weigh as a walk's stationary distribution does.
    // Row 0 accumulates that, and the total replaces the last pivot.
    if (single_root_) {
      FASTPARSE_UNROLL(1)
      for (int k = 1; k < size_; ++k) {
        const W stationary = k == 1 ? W(1.0) : normalize(matrix(0, k) / pivots_[k]);
        group_.for_each(size_ - k, [&](int i) {
          if (i)
            matrix(0, k + i) = normalize(matrix(0, k + i) + stationary * matrix(k, k + i));
          else
            products_[k] = normalize(stationary * matrix(k, 0));
        });
      }
      const W total = sum_in_warp(products_ + 1, size_ - 1);
      if (Traits::is_zero(total)) return 1;
      group_.for_each(size_ - 1, [&](int word) {
        root_probabilities_[permute(word + 1)] = Traits::to_result(products_[word + 1] / total);
        if (word == 0) pivots_[1] = total;
      });
    }
    const auto get_log = [&](int word) { return double(Traits::to_log(pivots_[word + 1])); };
    return !is_in_range<W>(group_.reduce_in_warp(size_ - 1, 0.0, get_log, Plus{}), log_bound);
  }

  // [dependent][head]: the probability of a step to this head or to one before it.
  FASTPARSE_HOST_DEVICE_INLINE void fill_cumulative(double* cumulative) const {
    group_.for_each_cell(size_ - 1, size_, [&](int word, int h) {
      const W total = row_totals_[word + 1];
      cumulative[(word + 1) * size_ + h] = h < single_root_ || Traits::is_zero(total)
                                               ? 0
                                               : Traits::to_result(get_weight(word + 1, h) / total);
    });
    group_.for_each(size_ - 1, [&](int word) {
      double* const row = cumulative + (word + 1) * size_;
      FASTPARSE_UNROLL(1)
      for (int h = 1; h < size_; ++h) row[h] += row[h - 1];
    });
  }

  FASTPARSE_HOST_DEVICE_INLINE int sample_root(Random& random) const {
    return single_root_
               ? sample_index(random, 1, size_, [&](int r) { return root_probabilities_[r]; })
               : 0;
  }

  // The CPU's limit up to 41 words. Beyond that, a walk of one GPU thread would take far longer
  // than the elimination.
  FASTPARSE_HOST_DEVICE_INLINE int get_step_limit() const {
    return 8 * size_ + std::min(size_ * size_, 56 * 32) * size_ / 32;
  }

  FASTPARSE_HOST_DEVICE_INLINE void sample_trees(const Sentence& sentence,
                                                 const SearchParams& search) const {
    const uint64_t key = search.keys[sentence.index];
    const auto get_tree = [&](int64_t draw) {
      return search.get_tree(group_.params, sentence, draw);
    };
    double* const cumulative = reinterpret_cast<double*>(scratch_);
    uint16_t* const paths = reinterpret_cast<uint16_t*>(cumulative + size_ * size_);
    fill_cumulative(cumulative);
    const int thread_count = std::min(group_.size(), 4 * size_), rank = group_.rank();
    bool has_incomplete_draw = false;
    FASTPARSE_UNROLL(1)
    for (int64_t draw = rank; rank < thread_count && draw < search.count; draw += thread_count)
      has_incomplete_draw |= !sample_by_random_walks(Random(key, draw), cumulative,
                                                     paths + rank * size_, get_tree(draw));
    if (!group_.vote(has_incomplete_draw)) return;

    // The search runs in pieces, so that its indices fit in an int.
    constexpr int kChunkSize = 1 << 20;
    FASTPARSE_UNROLL(1)
    for (int64_t draw = 0; draw < search.count;) {
      const int count = int(std::min<int64_t>(search.count - draw, +kChunkSize));
      const int offset =
          group_.find_first(0, count, [&](int i) { return get_tree(draw + i)[1] < 0; });
      draw += offset;
      if (offset == count) continue;
      group_.synchronize();
      sample_by_elimination(Random(key, draw), get_tree(draw));
      ++draw;
    }
  }

  // Returns false, with `heads` unchanged, at the step limit. An entry of `path` is a word's latest
  // head, plus kAttached once the word is in the tree.
  FASTPARSE_HOST_DEVICE_INLINE bool sample_by_random_walks(Random random, const double* cumulative,
                                                           uint16_t* path, int64_t* heads) const {
    const int root = sample_root(random);
    FASTPARSE_UNROLL(1)
    for (int d = 0; d < size_; ++d) path[d] = d == 0 || d == root ? kAttached : 0;
    FASTPARSE_UNROLL(1)
    for (int start = 1, remaining_steps = get_step_limit(); start < size_; ++start) {
      for (int d = start; path[d] < kAttached; d = path[d]) {
        if (--remaining_steps < 0) return false;
        path[d] = uint16_t(sample_by_bisection(random, cumulative + d * size_, size_));
      }
      for (int d = start; path[d] < kAttached; d = path[d] - kAttached) path[d] += kAttached;
    }
    FASTPARSE_UNROLL(1)
    for (int d = 1; d < size_; ++d) heads[d] = path[d] - kAttached;
    return true;
  }

  // For each word, descends through the halves that contain it, and reduces the graph for those
  // that it is the first word of.
  FASTPARSE_HOST_DEVICE_INLINE void sample_by_elimination(Random random, int64_t* heads) const {
    const int root = sample_root(random);
    random.skip(get_step_limit());
    FASTPARSE_UNROLL(1)
    for (int word = 1; word < size_; ++word) {
      Graph graph{nullptr, 0};
      W* cells = scratch_;
      FASTPARSE_UNROLL(1)
      for (int first = 1, count = size_ - 1, capacity = count; count > 1;) {
        const int half = count / 2, skipped_count = word < first + half ? 0 : half;
        const int retained_count = skipped_count ? count - half : half;
        const Graph reduced{cells, count + 1};
        if (word == first + skipped_count) {
          copy_rotated(graph, reduced, count, skipped_count, heads + first, root);
          FASTPARSE_UNROLL(1)
          for (int k = count; k > retained_count; --k) eliminate(reduced, size_ - 1 + k, k, 0, 0);
        }
        cells += count_graph_cells(size_, capacity);
        graph = reduced, first += skipped_count, count = retained_count,
        capacity = (capacity + 1) / 2;
      }
      group_.for_each(size_, [&](int h) {
        products_[h] = normalize(get_weight(word, h, root) * (graph.cells ? graph(h, 0) : W(1.0)));
      });
      if (group_.rank() == group_.lane()) {
        const W inverse = W(1.0) / sum_in_warp(products_, size_);
        const auto get_probability = [&](int h) {
          return Traits::to_result(products_[h] * inverse);
        };
        if (group_.lane() == 0) heads[word] = sample_index(random, 0, size_, get_probability);
      }
      group_.synchronize();
    }
  }

  // Moves the first `skipped_count` of the graph's `count` words to the end. Those have drawn
  // `heads`, so each gets the row of its head.
  FASTPARSE_HOST_DEVICE_INLINE void copy_rotated(const Graph& graph, const Graph& copy, int count,
                                                 int skipped_count, const int64_t* heads,
                                                 int root) const {
    const auto rotate = [&](int i) {
      return i + skipped_count - (i + skipped_count < count ? 0 : count);
    };
    group_.for_each_cell(size_ + count, count + 1, [&](int i, int j) {
      int row = i;
      if (i >= size_) {
        const int word = rotate(i - size_);
        row = word < skipped_count ? int(heads[word]) : size_ + word;
      }
      const int column = j ? 1 + rotate(j - 1) : 0;
      copy(i, j) = graph.cells    ? graph(row, column)
                   : row >= size_ ? get_weight(row - size_ + 1, column, root)
                                  : W(row == column ? 1.0 : 0.0);
    });
  }

  const ThreadGroup& group_;
  const Factors<Score>& factors_;
  const int size_;
  const bool single_root_;
  W* const scratch_;
  W* const row_totals_;  // Without ROOT's column if there is a single root.
  W *const pivots_, *const products_;
  double* const root_probabilities_;
};

Tiers get_spanning_sample_tiers() {
  return {Workload::kSearch, make_fast_tier<SpanningSampler<double>>(),
          make_general_tier<SpanningSampler<ExtendedFloat<double>>>(),
          make_exact_tier<SpanningSampler<ExtendedWeight>>()};
}

}  // namespace fastparse::cuda

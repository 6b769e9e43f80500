#include "bindings/search.h"

#include <unordered_map>

#include "bindings/call.h"
#include "bindings/keywords.h"
#include "core/arcs.h"
#include "cuda/search.h"
#include "kernels/random.h"
#include "kernels/results.h"
#include "kernels/search.h"

namespace fastparse {
namespace {

class SearchCall : public Call {
 public:
  SearchCall(const Batch& batch, SearchParams::Goal goal, TreeOptions options,
             const py::object& sibling_scores)
      : Call(batch, Task::kSum, options.require_tree()), search{goal} {
    require(layout_.width, "batch must be one matrix or a padded array, got packed sentences");
    search.sentence_count = layout_.get_sentence_count();
    if (sibling_scores.is_none()) return;
    require(options.structure == Structure::kProjective,
            "options.structure must be PROJECTIVE with sibling_scores, got NON_PROJECTIVE");
    search.siblings = read_scores(sibling_scores, 3, "sibling_scores");
    for (const Sentence& sentence : layout_.sentences)
      require(sentence.word_count <= kMaxWordCountWithSiblings, "sentence ", sentence.index,
              ": it has ", sentence.word_count, " words, and the limit with sibling scores is ",
              kMaxWordCountWithSiblings);
  }

  // Reads the parameter `name`, which has `axis_count` axes per sentence.
  StridedScores read_scores(const py::object& scores, int axis_count, const char* name) const {
    const ArrayView view = make_view(scores, get_gpu_index(batch_.device));
    require(view.dtype == params.dtype && view.ndim <= ArrayView::kMaxAxisCount &&
                std::ranges::equal(batch_.get_result_shape(axis_count),
                                   std::span(view.shape, view.ndim)),
            name, " must have the dtype and sentence count of the batch, and ", axis_count,
            " axes of size ", layout_.width, " per sentence");
    StridedScores result{view.data};
    std::copy_n(view.strides, view.ndim, result.strides + 1 + axis_count - view.ndim);
    return result;
  }

  // The result has `search.count` values per sentence.
  Array<double> allocate_totals(double initial_value) {
    Array<double> totals(batch_.get_result_shape(0, {search.count}).to_vector());
    std::fill_n(search.totals = totals.mutable_data(), totals.size(), initial_value);
    return totals;
  }

  // The heads are initialized to -1.
  py::object allocate_heads(int64_t tree_count) {
    search.count = tree_count;
    const Buffer buffer = context.allocate_filled_array(
        py::dtype::of<int64_t>(), batch_.get_result_shape(1, {tree_count}), 0xff);
    search.heads = static_cast<int64_t*>(buffer.data);
    return buffer.array;
  }

  py::object allocate_marginals(void*& pointer, int axis_count) const {
    const Buffer buffer = context.allocate_filled_array(batch_.get_result_dtype(),
                                                        batch_.get_result_shape(axis_count), 0);
    pointer = buffer.data;
    return buffer.array;
  }

  // A sentence's random key depends on `seed`, its scores and the number of its earlier duplicates.
  void compute_keys(uint64_t seed) {
    const size_t sentence_count = layout_.get_sentence_count();
    if (!sentence_count) return;
    if (context.device) {
      auto* const keys = reinterpret_cast<uint64_t*>(
          context.allocate_scratch(2 * sentence_count * sizeof(uint64_t)));
      cuda::compute_keys(*context.device, make_source(), params.dtype, seed, keys + sentence_count,
                         keys);
      search.keys = keys;
      return;
    }
    host_keys_.resize(sentence_count);
    run_host_pass(layout_.estimate_cost(false), [&](Worker& worker) {
      while (const Sentence* sentence = worker.take_sentence()) {
        uint64_t& hash = host_keys_[sentence->index];
        for (int word = 1; word <= sentence->word_count; ++word)
          hash = Random::mix(hash, hash_row(params.dtype, *sentence, word));
      }
    });
    std::unordered_map<uint64_t, uint64_t> duplicate_counts;
    for (uint64_t& key : host_keys_) key = make_key(key, duplicate_counts[key]++, seed);
    search.keys = host_keys_.data();
  }

  void run_search(bool check) {
    if (context.device) return search_on_device(check);
    const double cost = 4 * layout_.estimate_cost(true) + 100.0 * search.count * layout_.word_count;
    const auto kernel = selected_kernels.load()->search_trees;
    const int error_index = run_host_pass(cost, [&](Worker& worker) { kernel(worker, search); });
    if (check && error_index != kNoError)
      throw_score_error(layout_.sentences[error_index], search.siblings);
  }

  SearchParams search;

 private:
  cuda::Tiers get_tiers() const {
    if (search.goal == SearchParams::Goal::kKBest) return cuda::get_sibling_decoding_tiers();
    if (params.structure != Structure::kProjective) return cuda::get_spanning_sample_tiers();
    return params.derivative_order ? cuda::get_sibling_derivative_tiers()
                                   : cuda::get_projective_sum_tiers();
  }

  void search_on_device(bool check) {
    if (!layout_.get_sentence_count()) return;
    const cuda::SentenceSource source = make_source();
    const int error_index = run_device_pass(source, check, get_tiers(), search);
    if (error_index == kNoError) return;
    std::vector<char> arc_storage, sibling_storage;
    const Sentence sentence = download_sentence(source, error_index, arc_storage);
    StridedScores siblings = search.siblings;
    if (siblings.scores) {
      require(std::ranges::min(siblings.strides) >= 0,
              "sibling_scores must not have negative strides on a device");
      const int last_word = sentence.word_count;
      const char* const first_cell = siblings.get_cell(sentence, 0, 0, 0);
      sibling_storage.resize(siblings.get_cell(sentence, last_word, last_word, last_word) -
                             first_cell + get_item_size(params.dtype));
      context.download_bytes(sibling_storage.data(), first_cell, sibling_storage.size());
      siblings.scores = sibling_storage.data();
      siblings.strides[0] = 0;
    }
    throw_score_error(sentence, siblings);
  }

  // `sentence` is invalid, and its scores are on the host.
  [[noreturn]] void throw_score_error(const Sentence& sentence,
                                      const StridedScores& siblings) const {
    if (siblings.scores) check_siblings(sentence, siblings);
    layout_.throw_score_error(sentence, params);
  }

  void check_siblings(const Sentence& sentence, const StridedScores& siblings) const {
    HugeScoreTracker huge_scores = find_huge_scores(params, sentence);
    for (int word = 1; word <= sentence.word_count; ++word)
      for (int head = 0; head <= sentence.word_count; ++head)
        for (int i = 0; i < count_siblings(word, head, params.single_root); ++i) {
          const int sibling = std::min(word, head) + 1 + i;
          const double score = siblings.get_score(params.dtype, sentence, word, head, sibling);
          huge_scores.add(score);
          require(score < kInfinity, "sentence ", sentence.index, ": the score of word ", word,
                  " with head ", head, " and sibling ", sibling, " is ",
                  score > 0 ? "+inf" : "NaN");
        }
    require(!huge_scores.has_mixed_magnitudes, "sentence ", sentence.index, ": ",
            HugeScoreTracker::kErrorMessage);
  }

  std::vector<uint64_t> host_keys_;
};

py::object sample_trees(const Batch& batch, TreeOptions options, int64_t sample_count,
                        uint64_t seed, const py::object& sibling_scores, bool check) {
  SearchCall call(batch, SearchParams::Goal::kSample, options, sibling_scores);
  const py::object heads = call.allocate_heads(sample_count);
  call.compute_keys(seed);
  call.run_search(check);
  return heads;
}

py::tuple decode_k_best_trees(const Batch& batch, TreeOptions options, int64_t k,
                              const py::object& sibling_scores, bool check) {
  require(k > 0, "k must be at least 1, got ", k);
  require(batch.device.is_none() || (k == 1 && !sibling_scores.is_none()),
          "a batch on a device requires sibling_scores and k=1, got k=", k);
  SearchCall call(batch, SearchParams::Goal::kKBest, options, sibling_scores);
  const py::object heads = call.allocate_heads(k);
  if (call.context.device) {
    call.run_search(check);
    return py::make_tuple(heads, py::none());
  }
  auto tree_scores = call.allocate_totals(-kInfinity);
  call.run_search(check);
  if (call.params.dtype == Dtype::kFloat64) return py::make_tuple(heads, tree_scores);
  Array<float> float_scores(batch.get_result_shape(0, {k}).to_vector());
  std::copy_n(tree_scores.data(), float_scores.size(), float_scores.mutable_data());
  return py::make_tuple(heads, float_scores);
}

py::tuple sum_sibling_trees(const Batch& batch, TreeOptions options,
                            const py::object& sibling_scores, bool with_marginals,
                            const std::optional<std::pair<py::object, py::object>>& direction,
                            bool check) {
  require(!sibling_scores.is_none(), "sibling_scores must be an array, got None");
  SearchCall call(batch, SearchParams::Goal::kSum, options, sibling_scores);
  if (direction) {
    const Layout& layout = batch.layout;
    call.params.directions[call.params.derivative_order++] =
        call.context.read_operand<double>(direction->first, layout.cell_count, "direction[0]");
    call.search.sibling_direction = call.context.read_operand<double>(
        direction->second, layout.cell_count * layout.width, "direction[1]");
  }
  const py::object log_partitions =
      call.allocate_output(call.params.log_partitions, batch.get_result_dtype(), 0);
  py::object arc_marginals = py::none(), sibling_marginals = py::none();
  if (with_marginals) {
    arc_marginals = call.allocate_marginals(call.params.marginals, 2);
    sibling_marginals = call.allocate_marginals(call.search.sibling_marginals, 3);
  }
  call.run_search(check);
  return py::make_tuple(log_partitions, arc_marginals, sibling_marginals);
}

Array<double> compute_expected_scores(
    const Batch& batch, TreeOptions options, const py::array& sibling_scores,
    const std::vector<std::pair<py::array, py::array>>& other_scores) {
  require(other_scores.size() <= kMaxExpectationCount, "other_scores must have at most ",
          kMaxExpectationCount, " pairs, got ", other_scores.size());
  require(batch.layout.dtype >= Dtype::kFloat32,
          "batch must be float32 or float64, got 16-bit scores");
  require(batch.device.is_none(), "batch must be on the host, got a batch on a device");
  SearchCall call(batch, SearchParams::Goal::kExpect, options, sibling_scores);
  call.search.count = 1;
  for (const auto& [arcs, siblings] : other_scores)
    call.search.expected[call.search.count++ - 1] = {call.read_scores(arcs, 2, "other_scores"),
                                                     call.read_scores(siblings, 3, "other_scores")};
  const auto totals = call.allocate_totals(0);
  call.run_search(/*check=*/false);
  return totals;
}

class MaxMarginalCall : public Call {
 public:
  MaxMarginalCall(const Batch& batch, TreeOptions options)
      : Call(batch, Task::kSum, options.require_tree()) {
    require(layout_.width, "batch must be one matrix or a padded array, got packed sentences");
    require(batch.device.is_none(), "batch must be on the host, got a batch on a device");
  }

  py::object compute_result(bool check) {
    const py::object result = allocate_output(params.marginals, batch_.get_result_dtype(), 2);
    const double cost = 3 * layout_.estimate_cost(true) + 0.1 * layout_.cell_count;
    const int error_index = run_host_pass(cost, selected_kernels.load()->compute_max_marginals);
    if (check && error_index != kNoError)
      layout_.throw_score_error(layout_.sentences[error_index], params);
    // The kernel writes 0 for an empty sentence, as for marginals.
    for (const Sentence& sentence : layout_.sentences)
      for (int64_t i = 0; !sentence.word_count && i < int64_t(params.width) * params.width; ++i)
        store_real(params, params.marginals, sentence.first_cell + i, -kInfinity);
    return result;
  }
};

py::object compute_max_marginals(const Batch& batch, TreeOptions options, bool check) {
  return MaxMarginalCall(batch, options).compute_result(check);
}

}  // namespace

void bind_search(py::module_& module) {
  module.attr("MAX_WORD_COUNT_WITH_SIBLINGS") = kMaxWordCountWithSiblings;
  KeywordFunction::define(module, "sample_trees", &sample_trees, "batch"_a, "options"_a,
                          py::kw_only(), "sample_count"_a, "seed"_a,
                          "sibling_scores"_a = py::none(), "check"_a = true);
  KeywordFunction::define(module, "decode_k_best_trees", &decode_k_best_trees, "batch"_a,
                          "options"_a, py::kw_only(), "k"_a = 1, "sibling_scores"_a = py::none(),
                          "check"_a = true);
  KeywordFunction::define(module, "sum_sibling_trees", &sum_sibling_trees, "batch"_a, "options"_a,
                          "sibling_scores"_a, py::kw_only(), "with_marginals"_a = true,
                          "direction"_a = py::none(), "check"_a = true);
  KeywordFunction::define(module, "compute_max_marginals", &compute_max_marginals, "batch"_a,
                          "options"_a, py::kw_only(), "check"_a = true);
  module.def("compute_expected_scores", &compute_expected_scores, "batch"_a, "options"_a,
             "sibling_scores"_a, "other_scores"_a);
}

}  // namespace fastparse

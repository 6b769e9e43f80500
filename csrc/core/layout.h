// The addresses of a batch's sentences, the offsets of their results, and their processing order.
// Invalid shapes and lengths throw std::invalid_argument.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/batch.h"

namespace fastparse {

// An array of up to kMaxAxisCount axes, with strides in bytes.
struct ArrayView {
  static constexpr int kMaxAxisCount = 4;

  const char* data;
  Dtype dtype;
  int ndim;
  int64_t shape[kMaxAxisCount], strides[kMaxAxisCount];
};

inline size_t get_item_size(Dtype dtype) {
  return dispatch_dtype(dtype, [](auto stored) { return sizeof stored; });
}

class Layout {
 public:
  // The layout of results. The last two are packed, without padding.
  enum class Form { kMatrix, kPadded, kList, kPacked };
  using Lengths = std::span<const int64_t>;

  // One matrix, or a padded batch of them.
  Layout(const ArrayView& array, const Lengths* lengths);
  // The same, for a device that reads the lengths itself. `sentences` holds only the first
  // sentence, with its padding counted as words.
  static Layout from_device_lengths(const ArrayView& array);
  // Separate matrices.
  static Layout from_list(std::span<const ArrayView> matrices, const Lengths* lengths);
  // Contiguous vectors of concatenated matrices. No matrix spans two vectors.
  static Layout from_packed(std::span<const ArrayView> vectors, Lengths lengths);
  // The sentences [start, stop), with packed results.
  Layout slice(size_t start, size_t stop) const;

  // Concatenates the matrices into `cell_count` entries of `dtype`.
  void pack(char* destination) const;

  // Throws the error that explains why a kernel failed on this sentence.
  [[noreturn]] void throw_score_error(const Sentence& sentence, const KernelParams& params) const;
  static void check_length(size_t sentence, int64_t length, int64_t capacity) {
    if (length < 0 || length > capacity || length > kMaxWordCount)
      throw_length_error(sentence, length, capacity);
  }

  size_t get_sentence_count() const {
    return device_sentence_count ? device_sentence_count : sentences.size();
  }

  // An estimate in nanoseconds, which determines the number of threads.
  double estimate_cost(bool is_cubic) const {
    return 30.0 * word_count + 0.2 * squared_length_sum_ +
           (is_cubic ? 0.03 * cubed_length_sum_ : 0);
  }

  std::span<const Sentence> get_sorted_sentences() const {
    return sorted_.empty() ? sentences : sorted_;
  }

  Form form;
  Dtype dtype = Dtype::kFloat32;
  int width = 0;                    // As in KernelParams.
  std::vector<Sentence> sentences;  // In the caller's order.
  int64_t word_count = 0, position_count = 0, cell_count = 0;
  int max_word_count = 0;
  size_t first_index = 0;  // The first sentence's index in error messages.
  int64_t device_sentence_count = 0,
          device_sentence_stride = 0;  // See from_device_lengths.

 private:
  explicit Layout(Form form) : form(form) {}
  [[noreturn]] static void throw_length_error(size_t sentence, int64_t length, int64_t capacity);
  void add(const char* scores, int64_t row_stride, int64_t column_stride, int64_t length);
  void add_matrix(const ArrayView& array, const char* scores, const Lengths* lengths);
  void sort();

  std::vector<Sentence> sorted_;  // Empty if `sentences` are in that order already.
  double squared_length_sum_ = 0, cubed_length_sum_ = 0;
};

}  // namespace fastparse

#include "core/layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "core/arcs.h"

namespace fastparse {
namespace {

using std::to_string;

[[noreturn]] void throw_sentence_error(size_t sentence, const std::string& message) {
  throw std::invalid_argument("sentence " + to_string(sentence) + ": " + message);
}

void check_length_count(const Layout::Lengths* lengths, size_t sentence_count) {
  if (lengths && lengths->size() != sentence_count)
    throw std::invalid_argument("got " + to_string(lengths->size()) + " lengths for " +
                                to_string(sentence_count) + " sentences");
}

bool is_square(const ArrayView& array) {
  return array.shape[array.ndim - 2] == array.shape[array.ndim - 1] &&
         array.shape[array.ndim - 1] > 0;
}

std::string format_shape_error(const ArrayView& array) {
  const int64_t rows = array.shape[array.ndim - 2], columns = array.shape[array.ndim - 1];
  return "scores must be square, with a row and a column for ROOT, not " + to_string(rows) +
         " by " + to_string(columns);
}

}  // namespace

Layout::Layout(const ArrayView& array, const Lengths* lengths)
    : form(array.ndim == 2 ? Form::kMatrix : Form::kPadded), dtype(array.dtype) {
  if (array.ndim != 2 && array.ndim != 3)
    throw std::invalid_argument(
        "scores must have the axes [dependent, head] or [sentence, dependent, head], not " +
        to_string(array.ndim) + " axes");
  const int64_t count = array.ndim == 3 ? array.shape[0] : 1;
  if (count >= kNoError)
    throw std::invalid_argument("scores must have fewer than 2^31 sentences, got " +
                                to_string(count));
  if (count && !is_square(array)) throw std::invalid_argument(format_shape_error(array));
  check_length_count(lengths, count);
  width = int(std::min<int64_t>(array.shape[array.ndim - 1], INT32_MAX));
  sentences.reserve(count);
  for (int64_t i = 0; i < count; ++i) add_matrix(array, array.data + i * array.strides[0], lengths);
  sort();
}

Layout Layout::from_device_lengths(const ArrayView& array) {
  ArrayView first = array;
  // The constructor rejects a batch with too many sentences.
  if (array.ndim == 3 && array.shape[0] < kNoError)
    first.shape[0] = std::min<int64_t>(array.shape[0], 1);
  Layout layout(first, nullptr);
  layout.device_sentence_count = array.ndim == 3 ? array.shape[0] : 1;
  layout.device_sentence_stride = array.strides[0];
  layout.position_count *= layout.device_sentence_count;
  layout.cell_count *= layout.device_sentence_count;
  return layout;
}

Layout Layout::from_list(std::span<const ArrayView> matrices, const Lengths* lengths) {
  Layout layout(Form::kList);
  check_length_count(lengths, matrices.size());
  layout.sentences.reserve(matrices.size());
  for (const ArrayView& matrix : matrices) {
    const size_t index = layout.sentences.size();
    if (matrix.ndim != 2)
      throw_sentence_error(index, "scores must have the axes [dependent, head], not " +
                                      to_string(matrix.ndim) + " axes");
    if (!is_square(matrix)) throw_sentence_error(index, format_shape_error(matrix));
    layout.dtype = matrix.dtype;
    layout.add_matrix(matrix, matrix.data, lengths);
  }
  layout.sort();
  return layout;
}

Layout Layout::from_packed(std::span<const ArrayView> vectors, Lengths lengths) {
  Layout layout(Form::kPacked);
  layout.sentences.reserve(lengths.size());
  for (const ArrayView& vector : vectors) {
    const int64_t bytes = get_item_size(layout.dtype = vector.dtype);
    if (vector.ndim != 1 || (vector.shape[0] > 1 && vector.strides[0] != bytes))
      throw std::invalid_argument("packed scores must be one contiguous vector, got " +
                                  to_string(vector.ndim) + " axes with a first stride of " +
                                  to_string(vector.strides[0]) + " bytes");
    for (int64_t offset = 0; offset < vector.shape[0];) {
      const size_t index = layout.sentences.size();
      if (index == lengths.size())
        throw std::invalid_argument(
            "more packed scores than the lengths need: " + to_string(lengths.size()) +
            " sentences end at element " + to_string(offset) + " of " + to_string(vector.shape[0]));
      check_length(index, lengths[index], INT64_MAX);
      const int64_t size = lengths[index] + 1;
      layout.add(vector.data + offset * bytes, size * bytes, bytes, lengths[index]);
      offset += size * size;
      if (offset > vector.shape[0])
        throw_sentence_error(index, "the packed scores end within its matrix");
    }
  }
  if (layout.sentences.size() < lengths.size())
    throw_sentence_error(layout.sentences.size(), "the packed scores end before its matrix");
  layout.sort();
  return layout;
}

Layout Layout::slice(size_t start, size_t stop) const {
  Layout layout(Form::kPacked);
  layout.dtype = dtype;
  layout.first_index = first_index + start;
  for (size_t i = start; i < std::min(stop, sentences.size()); ++i) {
    const Sentence& sentence = sentences[i];
    layout.add(sentence.scores, sentence.row_stride, sentence.column_stride, sentence.word_count);
  }
  layout.sort();
  return layout;
}

inline void Layout::add_matrix(const ArrayView& array, const char* scores, const Lengths* lengths) {
  const int64_t capacity = array.shape[array.ndim - 1] - 1;
  const int64_t length = lengths ? (*lengths)[sentences.size()] : capacity;
  check_length(sentences.size(), length, capacity);
  add(scores, array.strides[array.ndim - 2], array.strides[array.ndim - 1], length);
}

void Layout::throw_length_error(size_t sentence, int64_t length, int64_t capacity) {
  if (length < 0) throw_sentence_error(sentence, "its length is negative: " + to_string(length));
  if (length > capacity)
    throw_sentence_error(sentence, "its length is " + to_string(length) +
                                       " but its matrix holds only " + to_string(capacity) +
                                       " words (lengths do not count ROOT)");
  throw_sentence_error(sentence, "it has " + to_string(length) + " words, and the limit is " +
                                     to_string(kMaxWordCount));
}

inline void Layout::add(const char* scores, int64_t row_stride, int64_t column_stride,
                        int64_t length) {
  sentences.push_back({scores, row_stride, column_stride, int32_t(length),
                       int32_t(sentences.size()), word_count, position_count, cell_count});
  const int64_t size = width ? width : length + 1;
  word_count += length;
  position_count += size;
  cell_count += size * size;
  max_word_count = std::max(max_word_count, int(length));
  squared_length_sum_ += double(length * length);
  cubed_length_sum_ += double(length * length * length);
}

void Layout::sort() {
  if (std::ranges::is_sorted(sentences, std::greater{}, &Sentence::word_count)) return;
  sorted_.reserve(sentences.size());
  // Long sentences go first, for load balance at the end of the pass.
  const auto is_long = [](const Sentence& sentence) {
    return sentence.word_count > kMaxShortWordCount;
  };
  if (max_word_count > kMaxShortWordCount)
    std::ranges::copy_if(sentences, std::back_inserter(sorted_), is_long);
  std::ranges::sort(sorted_, std::greater{}, &Sentence::word_count);
  // Short sentences are sorted within windows, which preserves memory locality in a large corpus.
  constexpr size_t kWindow = 2048;
  for (size_t start = 0; start < sentences.size(); start += kWindow) {
    auto window = std::span(sentences).subspan(start, std::min(kWindow, sentences.size() - start));
    size_t offsets[kMaxShortWordCount + 2] = {sorted_.size()};
    for (const Sentence& sentence : window)
      if (!is_long(sentence)) ++offsets[kMaxShortWordCount - sentence.word_count + 1];
    std::partial_sum(std::begin(offsets), std::end(offsets), offsets);
    sorted_.resize(offsets[kMaxShortWordCount + 1]);
    for (const Sentence& sentence : window)
      if (!is_long(sentence))
        sorted_[offsets[kMaxShortWordCount - sentence.word_count]++] = sentence;
  }
}

void Layout::pack(char* destination) const {
  dispatch_dtype(dtype, [&](auto stored) {
    constexpr ptrdiff_t kBytes = sizeof stored;
    for (const Sentence& sentence : sentences) {
      const int size = sentence.word_count + 1;
      for (int d = 0; d < size; ++d, destination += size * kBytes) {
        const char* row = sentence.scores + d * sentence.row_stride;
        if (sentence.column_stride == kBytes)
          std::memcpy(destination, row, size * kBytes);
        else
          for (int h = 0; h < size; ++h)
            std::memcpy(destination + h * kBytes, row + h * sentence.column_stride, kBytes);
      }
    }
  });
}

void Layout::throw_score_error(const Sentence& sentence, const KernelParams& params) const {
  const size_t index = first_index + sentence.index;
  int word_without_head = 0;
  for (int d = 1; d <= sentence.word_count; ++d) {
    bool has_head = false;
    for (int h = 0; h <= sentence.word_count; ++h) {
      if (h == d) continue;
      const double score = sentence.get_score(dtype, d, h);
      if (!(score < INFINITY))
        throw_sentence_error(index, "the score of word " + to_string(d) + " with head " +
                                        to_string(h) + " is " + (score > 0 ? "+inf" : "NaN"));
      has_head |= score > -INFINITY;
    }
    if (!has_head && !word_without_head) word_without_head = d;
  }
  const std::string prefix = "no tree is possible, because ";
  if (word_without_head)
    throw_sentence_error(
        index, prefix + "every head of word " + to_string(word_without_head) + " scores -inf");
  if (find_huge_scores(params, sentence).has_mixed_magnitudes)
    throw_sentence_error(index, HugeScoreTracker::kErrorMessage);
  throw_sentence_error(
      index, prefix + "-inf scores rule out every " +
                 (params.structure == Structure::kProjective ? "projective tree" : "tree") +
                 (params.single_root ? " with a single root" : ""));
}

}  // namespace fastparse

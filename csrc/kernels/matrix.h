// A square matrix in scratch memory, which dot products read along rows and along columns.
#pragma once

#include "kernels/group.h"

namespace fastparse {

template <class T>
struct StridedVector {
  const T* first;
  int stride;

  FASTPARSE_HOST_DEVICE_INLINE const T& operator[](int index) const {
    return first[index * stride];
  }
};

// With a pitch of 3 modulo 8, a warp that reads 4 adjacent cells for each of 8 adjacent spans has
// no bank conflict, along rows or columns. Neither has one that reads 32 cells of a column.
constexpr int compute_pitch(int size) { return (size + 4) / 8 * 8 + 3; }

// A mirrored matrix also stores its transpose, so that reads of a column from global memory
// coalesce.
template <class T>
class Matrix {
 public:
  static constexpr size_t get_bytes(int size, bool is_mirrored = false) {
    return (1 + is_mirrored) * count_scratch_bytes<T>(size_t(size) * compute_pitch(size));
  }

  template <class Group>
  FASTPARSE_HOST_DEVICE_INLINE Matrix(Group& group, int size, bool is_mirrored = false)
      : pitch(compute_pitch(size)),
        is_mirrored_(is_mirrored),
        cells_(group.template allocate<T>(size * pitch)),
        mirror_(is_mirrored ? group.template allocate<T>(size * pitch) : cells_) {}

  // A mirrored matrix is written through `store` only.
  FASTPARSE_HOST_DEVICE_INLINE T& operator()(int row, int column) const {
    return cells_[row * pitch + column];
  }

  FASTPARSE_HOST_DEVICE_INLINE void store(int row, int column, const T& value) const {
    cells_[row * pitch + column] = value;
    if (is_mirrored_) mirror_[column * pitch + row] = value;
  }

  FASTPARSE_HOST_DEVICE_INLINE StridedVector<T> get_row(int row) const {
    return {cells_ + row * pitch, 1};
  }
  FASTPARSE_HOST_DEVICE_INLINE StridedVector<T> get_column(int column) const {
    return {mirror_ + column * (is_mirrored_ ? pitch : 1), is_mirrored_ ? 1 : pitch};
  }

  // The memory, for cells of a type that is no larger, until the matrix is first written.
  template <class Other>
  FASTPARSE_HOST_DEVICE_INLINE Other* reuse_storage_as() const {
    static_assert(sizeof(Other) <= sizeof(T));
    return reinterpret_cast<Other*>(cells_);
  }

  const int pitch;

 private:
  const bool is_mirrored_;
  T *const cells_, *const mirror_;
};

// Loops over numbers that fit in registers are unrolled, so that their loads overlap.
template <class T>
inline constexpr int kUnrollFactor = sizeof(T) <= 8 ? 4 : 1;

}  // namespace fastparse

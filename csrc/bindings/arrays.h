// Reads NumPy arrays and DLPack capsules without copying, and allocates NumPy arrays.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/dlpack.h"
#include "bindings/errors.h"
#include "core/layout.h"

namespace fastparse {

namespace py = pybind11;
using namespace py::literals;

template <class T>
using Array = py::array_t<T, py::array::c_style>;

// The GPU index that stands for host memory.
inline constexpr int kHost = -1;

// The shape of a result, stored without a heap allocation.
class Shape {
 public:
  Shape(std::initializer_list<Py_intptr_t> sizes = {}) {
    for (const Py_intptr_t size : sizes) append(size);
  }

  Shape& append(Py_intptr_t size) {
    sizes_[axis_count_++] = size;
    return *this;
  }

  int size() const { return axis_count_; }
  const Py_intptr_t* begin() const { return sizes_; }
  const Py_intptr_t* end() const { return sizes_ + axis_count_; }
  std::vector<py::ssize_t> to_vector() const { return {begin(), end()}; }

 private:
  Py_intptr_t sizes_[ArrayView::kMaxAxisCount] = {};
  int axis_count_ = 0;
};

// Calls NumPy directly, because py::array's constructor is as slow as decoding a short sentence.
// With `data`, the result is a view that does not own it.
inline py::array make_array(const py::dtype& dtype, const Shape& shape, void* data = nullptr) {
  const auto& api = py::detail::npy_api::get();
  PyObject* array =
      api.PyArray_NewFromDescr_(api.PyArray_Type_, dtype.inc_ref().ptr(), shape.size(),
                                const_cast<Py_intptr_t*>(shape.begin()), nullptr, data,
                                data ? api.NPY_ARRAY_WRITEABLE_ : 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

inline Dtype get_float_dtype(size_t item_size) {
  if (item_size != 2 && item_size != 4 && item_size != 8) throw ConversionRequiredError();
  return item_size == 2 ? Dtype::kFloat16 : item_size == 4 ? Dtype::kFloat32 : Dtype::kFloat64;
}

// Sets every field of `view` except the dtype.
inline void read_numpy_layout(py::handle numpy_array, ArrayView& view) {
  const auto& array = *py::detail::array_proxy(numpy_array.ptr());
  view.data = array.data;
  view.ndim = array.nd;
  for (int axis = 0; axis < ArrayView::kMaxAxisCount && axis < array.nd; ++axis)
    view.shape[axis] = array.dimensions[axis], view.strides[axis] = array.strides[axis];
}

inline const DlpackTensor& get_dlpack_tensor(py::handle capsule) {
  using Versioned = VersionedDlpackTensor;
  if (PyCapsule_IsValid(capsule.ptr(), DlpackTensor::kCapsuleName))
    return *static_cast<DlpackTensor*>(
        PyCapsule_GetPointer(capsule.ptr(), DlpackTensor::kCapsuleName));
  if (!PyCapsule_IsValid(capsule.ptr(), Versioned::kCapsuleName)) throw ConversionRequiredError();
  const auto& versioned =
      *static_cast<Versioned*>(PyCapsule_GetPointer(capsule.ptr(), Versioned::kCapsuleName));
  if (versioned.major_version != Versioned::kMajorVersion)
    throw py::type_error(format_message("scores must use DLPack version 1, got DLPack version ",
                                        versioned.major_version));
  return versioned.tensor;
}

// `gpu_index` is the GPU that the tensor must be on, or kHost.
inline ArrayView make_view(const DlpackTensor& tensor, int gpu_index) {
  using Tensor = DlpackTensor;
  const bool is_on_device =
      gpu_index == kHost
          ? tensor.device_type == Tensor::kCpu || tensor.device_type == Tensor::kPinnedHost
          : tensor.device_type == Tensor::kCuda && tensor.device_id == gpu_index;
  if (!is_on_device) throw ConversionRequiredError();
  ArrayView view{};
  if (tensor.type_code == Tensor::kBfloat && tensor.bits == 16)
    view.dtype = Dtype::kBfloat16;
  else if (tensor.type_code == Tensor::kFloat)
    view.dtype = get_float_dtype(tensor.bits / 8);
  else
    throw ConversionRequiredError();
  if (!tensor.data && std::ranges::count(tensor.shape, tensor.shape + tensor.ndim, 0) == 0)
    throw py::type_error("scores must have storage, got a tensor with no data (a fake tensor?)");
  view.data = static_cast<const char*>(tensor.data) + tensor.byte_offset;
  view.ndim = tensor.ndim;
  for (int64_t axis = std::min(view.ndim, ArrayView::kMaxAxisCount) - 1, dense_stride = 1;
       axis >= 0; dense_stride *= view.shape[axis--]) {
    view.shape[axis] = tensor.shape[axis];
    view.strides[axis] = (tensor.strides ? tensor.strides[axis] : dense_stride) * (tensor.bits / 8);
  }
  return view;
}

// `object` is a NumPy array or a DLPack capsule.
inline ArrayView make_view(py::handle object, int gpu_index) {
  if (gpu_index != kHost || Py_TYPE(object.ptr()) != py::detail::npy_api::get().PyArray_Type_)
    return make_view(get_dlpack_tensor(object), gpu_index);
  ArrayView view{};
  const auto array = py::reinterpret_borrow<py::array>(object);
  const py::dtype dtype = array.dtype();
  // NumPy has no bfloat16. Its extensions and ScoredCorpus store it as two opaque bytes.
  if (dtype.kind() == 'V' && dtype.itemsize() == 2 && !dtype.has_fields())
    view.dtype = Dtype::kBfloat16;
  else if (dtype.kind() == 'f' && dtype.byteorder() != '>')
    view.dtype = get_float_dtype(dtype.itemsize());
  else
    throw ConversionRequiredError();
  read_numpy_layout(array, view);
  return view;
}

inline std::vector<ArrayView> make_views(const py::tuple& arrays, int gpu_index) {
  std::vector<ArrayView> views;
  views.reserve(arrays.size());
  const PyTypeObject* const numpy_type = py::detail::npy_api::get().PyArray_Type_;
  const PyObject* previous_dtype = nullptr;
  for (py::handle array : arrays) {
    const PyObject* dtype =
        Py_TYPE(array.ptr()) == numpy_type ? py::detail::array_proxy(array.ptr())->descr : nullptr;
    if (dtype && dtype == previous_dtype)
      read_numpy_layout(array, views.emplace_back(views.front()));
    else
      views.push_back(make_view(array, gpu_index));
    previous_dtype = dtype;
    if (views.back().dtype != views.front().dtype) throw ConversionRequiredError();
  }
  return views;
}

// Converts the parameter `name` to a contiguous array, which must have `size` elements.
template <class T>
Array<T> convert_array(py::handle object, int64_t size, const char* name) {
  auto array = Array<T>::ensure(object);
  if (!array)
    throw py::type_error(format_message(name, " must be convertible to an array of ",
                                        std::string(py::str(py::dtype::of<T>())), ", got ",
                                        Py_TYPE(object.ptr())->tp_name));
  require(array.size() == size, name, " must have ", size, " elements, got ", array.size());
  return array;
}

template <class T>
std::span<const T> make_span(const Array<T>& array) {
  return {array.data(), size_t(array.size())};
}

}  // namespace fastparse

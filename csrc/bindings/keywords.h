// Defines functions with keyword-only parameters.
//
// In a call with any keyword, pybind11 interns the name of every parameter, which takes about as
// long as decoding a short sentence. These functions intern the names once, and pass all arguments
// to pybind11 by position.
#pragma once

#include "bindings/arrays.h"

namespace fastparse {

class KeywordFunction {
 public:
  // A replacement for module.def(). Each parameter is a py::arg, with or without a default, or
  // py::kw_only.
  template <class Function, class... Parameters>
  static void define(py::module_& module, const char* name, Function function,
                     const Parameters&... parameters) {
    static_assert(sizeof...(Parameters) <= kMaxParameterCount);
    auto* self = new KeywordFunction;
    const py::capsule owner(self,
                            [](void* pointer) { delete static_cast<KeywordFunction*>(pointer); });
    (self->add_parameter(parameters), ...);
    self->function_ = py::cpp_function(function, py::name(name), drop_kw_only(parameters)...);
    self->definition_ = {name, PyCFunction(reinterpret_cast<void (*)()>(dispatch_call)),
                         METH_FASTCALL | METH_KEYWORDS, nullptr};
    PyObject* wrapper =
        PyCFunction_NewEx(&self->definition_, owner.ptr(), module.attr("__name__").ptr());
    if (!wrapper) throw py::error_already_set();
    module.attr(name) = py::reinterpret_steal<py::object>(wrapper);
  }

 private:
  static constexpr size_t kMaxParameterCount = 8;

  struct Parameter {
    py::object name, default_value;  // The default is null for a required parameter.
  };

  void add_parameter(const py::arg& parameter, py::object default_value = {}) {
    parameters_.push_back(
        {py::reinterpret_steal<py::object>(PyUnicode_InternFromString(parameter.name)),
         std::move(default_value)});
  }
  void add_parameter(const py::arg_v& parameter) { add_parameter(parameter, parameter.value); }
  void add_parameter(py::kw_only) { max_positional_count_ = parameters_.size(); }

  static const auto& drop_kw_only(const auto& parameter) { return parameter; }
  static py::doc drop_kw_only(py::kw_only) {
    return py::doc(nullptr);
  }  // An attribute with no effect.

  static PyObject* dispatch_call(PyObject* owner, PyObject* const* arguments,
                                 Py_ssize_t positional_count, PyObject* keywords) {
    const auto& self = *static_cast<KeywordFunction*>(PyCapsule_GetPointer(owner, nullptr));
    if (positional_count > self.max_positional_count_)
      return PyErr_Format(PyExc_TypeError, "%s() takes at most %zd positional arguments, got %zd",
                          self.definition_.ml_name, self.max_positional_count_, positional_count);
    PyObject* values[kMaxParameterCount];
    if (keywords && self.bind_arguments(arguments, positional_count, keywords, values))
      return PyObject_Vectorcall(self.function_.ptr(), values, self.parameters_.size(), nullptr);
    return PyObject_Vectorcall(self.function_.ptr(), arguments, positional_count, keywords);
  }

  // Fills `values` with one argument per parameter. Returns false, which leaves the call to
  // pybind11, if an argument is missing or a keyword is unknown, redundant or not interned.
  bool bind_arguments(PyObject* const* arguments, Py_ssize_t positional_count, PyObject* keywords,
                      PyObject** values) const {
    std::copy_n(arguments, positional_count, values);
    const Py_ssize_t keyword_count = PyTuple_GET_SIZE(keywords);
    Py_ssize_t matched_count = 0;
    for (size_t index = positional_count; index < parameters_.size(); ++index) {
      values[index] = parameters_[index].default_value.ptr();
      for (Py_ssize_t keyword = 0; keyword < keyword_count; ++keyword)
        if (PyTuple_GET_ITEM(keywords, keyword) == parameters_[index].name.ptr())
          values[index] = arguments[positional_count + keyword], ++matched_count;
      if (!values[index]) return false;
    }
    return matched_count == keyword_count;
  }

  py::object function_;  // Accepts every parameter by position.
  std::vector<Parameter> parameters_;
  Py_ssize_t max_positional_count_ = 0;
  PyMethodDef definition_{};
};

}  // namespace fastparse

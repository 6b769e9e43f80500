// Reads fastparse.arrays.options.TreeOptions, a named tuple, without attribute lookups.
#pragma once

#include "bindings/arrays.h"

namespace fastparse {

struct TreeOptions {
  Structure structure;
  bool single_root;

  // For the kernels that have no implementation for independent heads.
  TreeOptions require_tree() const {
    require(structure != Structure::kIndependent,
            "options.structure must be NON_PROJECTIVE or PROJECTIVE, got INDEPENDENT");
    return *this;
  }
};

}  // namespace fastparse

template <>
struct pybind11::detail::type_caster<fastparse::TreeOptions> {
  PYBIND11_TYPE_CASTER(fastparse::TreeOptions, const_name("TreeOptions"));

  bool load(handle source, bool convert) {
    using fastparse::Structure;
    PyObject* const tuple = source.ptr();
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) != 2) return false;
    make_caster<int> structure;
    make_caster<bool> single_root;
    if (!structure.load(PyTuple_GET_ITEM(tuple, 0), convert) ||
        !single_root.load(PyTuple_GET_ITEM(tuple, 1), convert))
      return false;
    const int code = structure;
    fastparse::require(code >= 0 && code <= int(Structure::kIndependent),
                       "options.structure must be 0, 1 or 2, got ", code);
    value = {Structure(code), bool(single_root)};
    return true;
  }
};

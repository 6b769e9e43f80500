// The bindings for samples, k-best lists and sibling scores. Batches are one matrix or a padded
// array.
#pragma once

#include <pybind11/pybind11.h>

namespace fastparse {

void bind_search(pybind11::module_& module);

}  // namespace fastparse

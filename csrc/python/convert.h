// Between the runtime's data and Python's: NumPy arrays for tensors, and lists for sequences.
// A tensor on a device stays a Tensor.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "runtime/datum.h"
#include "runtime/kernel.h"

namespace ferrule::python {

// A tensor borrows its array, which must be aligned, row-major, and outlive it.
Data borrow(const pybind11::list& values);

// Tensors have memory of their own, so that the arrays can go away without the GIL's help.
Data copy(const pybind11::list& values);

// The arrays share the tensors' memory, except where that is borrowed or has another holder.
pybind11::list release(Data data);

// An array over a tensor's memory, which it keeps alive. A string's handle shows as an int64.
pybind11::array as_array(const std::shared_ptr<Tensor>& tensor);

// An array's elements, which keep it alive and may be let go without the GIL.
Memory hold(pybind11::array array);

Layout layout_of(const pybind11::array& array);

}  // namespace ferrule::python

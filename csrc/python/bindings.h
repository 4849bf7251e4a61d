#pragma once

#include <pybind11/pybind11.h>

namespace ferrule::python {

// The parts that a target assembles a program from.
void bind_program(pybind11::module_& module);

// What the process may use of the machine.
void bind_system(pybind11::module_& module);

void bind_executor(pybind11::module_& module);
void bind_cpu(pybind11::module_& module);
void bind_cuda(pybind11::module_& module);
void bind_dlpack(pybind11::module_& module);

}  // namespace ferrule::python

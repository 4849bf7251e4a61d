#pragma once

#include <pybind11/pybind11.h>

namespace ferrule::python {

// Binds a plain struct with a constructor that takes its fields in order.
template <class Struct, class... Fields>
auto bind_struct(pybind11::module_& module, const char* name) {
  pybind11::classh<Struct> bound(module, name);
  bound.def(pybind11::init([](Fields... fields) { return Struct{std::move(fields)...}; }));
  return bound;
}

// The parts that a target assembles a program from.
void bind_program(pybind11::module_& module);

// What the process may use of the machine.
void bind_system(pybind11::module_& module);

// What runs a program for its callers, and writes it to a bundle.
void bind_model(pybind11::module_& module);

void bind_cpu(pybind11::module_& module);
void bind_cuda(pybind11::module_& module);
void bind_dlpack(pybind11::module_& module);

}  // namespace ferrule::python

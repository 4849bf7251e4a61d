// Between the runtime's tensors and ports, and those of the C header.
#pragma once

#include <optional>

#include "c/ferrule.h"
#include "runtime/ports.h"

namespace ferrule::c {

std::optional<DType> dtype_numbered(int32_t number);

// A tensor over the caller's memory. Throws RunError unless kernels can read it as the port's type.
TensorPointer borrow(const Port& port, const ferrule_tensor& input);

// Outputs that `release` frees. If it throws, it has written nothing.
void hand_over(Data results, ferrule_tensor* outputs);
void release(ferrule_tensor& output);

// It points into the port, which must outlive it.
class PortView {
 public:
  explicit PortView(const Port& port);
  PortView(PortView&&) = default;

  const ferrule_port& get() const { return port_; }

 private:
  Dims shape_;
  std::vector<const char*> size_names_;
  ferrule_port port_;
};

}  // namespace ferrule::c

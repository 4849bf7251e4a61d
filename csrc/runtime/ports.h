// A model's inputs, outputs and state as its callers see them, and the check of what they pass.
#pragma once

#include <string>
#include <vector>

#include "runtime/datum.h"

namespace ferrule {

struct Dimension {
  static constexpr int kNone = -1;

  int64_t size;        // kNone if it is free
  int symbol;          // the free sizes of one symbol must be equal; kNone for any size
  std::string name;    // of a free size
  std::string advice;  // for a caller whose size differs from its symbol's
};

using Shape = std::vector<Dimension>;

// A tensor, or each of those in a sequence.
struct Port {
  std::string name;
  std::string label;  // its name as a message shows it
  DType dtype;
  std::vector<Shape> shapes;  // one for each rank that it may have
};

// The values of the ports' symbols in one call. The ports must outlive it.
class Sizes {
 public:
  explicit Sizes(size_t symbols) : values_(symbols), setters_(symbols) {}

  // Takes them from a shape that is known to suit a port of one rank.
  void set(const Port& port, std::span<const int64_t> shape);

  // Throws RunError unless the inputs have their ports' shapes, and agree on the symbols with each
  // other and with what has been set. It sets the others.
  void match(std::span<const Port> ports, const Data& inputs);

  // Those that are not set are 0.
  const Dims& values() const { return values_; }

 private:
  void match(const Port& port, const Datum& input);
  void match(const Port& port, const Shape& wanted, const Dims& shape);

  Dims values_;
  std::vector<const Port*> setters_;
};

}  // namespace ferrule

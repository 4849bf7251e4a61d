#include "cpu/fusion/program.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/layer.h"

namespace ferrule::cpu {

Kernel make_elementwise(Loader& loader, const Attributes& attributes) {
  return [program = std::make_shared<const FusedProgram>(loader.catalog.routines(), attributes)](
             const Signature& signature) {
    const FusedLoop loop(program, signature.operands, false);
    // Threads share out rows, and the blocks of long rows.
    const int64_t pieces = ceil_div(loop.columns(), FusedLoop::kBlock);
    const auto run = [loop, pieces](const Frame& frame) {
      frame.for_ranges(
          loop.rows() * pieces, loop.columns() / pieces,
          [&](int64_t begin, int64_t end, int thread) {
            if (pieces == 1)
              return loop.run({frame.data[0], frame.data.subspan(1)}, frame.scratch(thread),
                              {begin, end - begin, 0, loop.columns()});
            for (int64_t item = begin; item < end; ++item) {
              const int64_t column = item % pieces * FusedLoop::kBlock;
              const int64_t columns = std::min(FusedLoop::kBlock, loop.columns() - column);
              loop.run({frame.data[0], frame.data.subspan(1)}, frame.scratch(thread),
                       {item / pieces, 1, column, columns});
            }
          });
    };
    return Launch{run, loop.scratch_bytes()};
  };
}

LayerPlanner elementwise_layer(Loader& loader, const Attributes& attributes) {
  return [kernel = make_elementwise(loader, attributes),
          program = std::make_shared<const FusedProgram>(loader.catalog.routines(), attributes)](
             const Signature& signature) {
    const FusedLoop loop(program, signature.operands, true);
    const auto part = [loop](const Frame& frame, int64_t place, int64_t count, std::byte* scratch) {
      loop.run({frame.data[0], frame.data.subspan(1)}, scratch, {place, count, 0, loop.columns()});
    };
    const Launch launch = kernel(signature);
    return Layer{launch, launch, part, 0, 0, {}};
  };
}

}  // namespace ferrule::cpu

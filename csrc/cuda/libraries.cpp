#include "cuda/libraries.h"

#include <limits>

#include "cuda/stream.h"

namespace ferrule::cuda {

Launch prefer(std::optional<LibraryLaunch> library, Launch generated) {
  if (!library) return generated;
  const auto run = [first = std::move(library->run),
                    second = std::move(generated.run)](const Frame& frame) {
    const bool aligned = std::ranges::all_of(frame.data, [](const std::byte* start) {
      return on_device(start) % kOperandAlignment == 0;
    });
    if (!aligned || !first(frame)) second(frame);
  };
  return {.run = run, .workspace_bytes = library->workspace_bytes + kWorkspaceAlignment};
}

bool fits_libraries(const Signature& signature) {
  constexpr int64_t kMax = std::numeric_limits<int32_t>::max();
  return std::ranges::all_of(signature.operands, [](const Layout& operand) {
    return operand.count() > 0 && operand.count() <= kMax &&
           std::ranges::all_of(operand.strides, [](int64_t stride) { return stride <= kMax; });
  });
}

}  // namespace ferrule::cuda

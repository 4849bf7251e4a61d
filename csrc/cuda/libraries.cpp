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

KernelLoader kernel_loader(std::shared_ptr<const Code> code,
                           std::shared_ptr<const Session<CublasLt>> matmuls,
                           std::shared_ptr<const Session<Cudnn>> convolutions) {
  return [=](const std::string& name, const Attributes& attributes) {
    std::optional<int64_t> seed;
    if (attributes.has("seed")) seed = attributes.get<int64_t>("seed");
    const Kernel generated = code->kernel(name, seed);
    if (!attributes.has("library")) return generated;
    return attributes.get<std::string>("library") == "matmul"
               ? make_matmul(matmuls, attributes, generated)
               : make_conv(convolutions, attributes, generated);
  };
}

}  // namespace ferrule::cuda

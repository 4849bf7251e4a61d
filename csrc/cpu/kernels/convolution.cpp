// Convolution with channels last, as a product whose rows are places and whose segments are taps.
// It sees the image through a table of pointers to its pixels, which is filled for a block of
// places at a time and so stays in the cache.
#include "cpu/kernels.h"
#include "cpu/layer.h"
#include "cpu/split/gemm.h"
#include "cpu/window.h"
#include "cpu/winograd.h"

namespace ferrule::cpu {
namespace {

struct Convolution {
  Convolution(const Routines& routines, const Attributes& attributes, const Epilogue& epilogue,
              const Signature& signature)
      : window(attributes, signature, 0),
        shape(shape_of(signature, window)),
        group_size(signature.operands[2].strides[0]),
        planned(epilogue.plan(signature)),
        gemm(plan_product(routines, shape, planned, signature.threads, attributes.flag("paired"))),
        least_cost(gemm->cost()) {
    if (attributes.flag("direct") || attributes.flag("paired")) return;
    if (shape.groups == 1) winograd = Winograd::plan(routines, window, signature, planned);
    if (winograd) least_cost = std::min(least_cost, winograd->cost());
    if (attributes.flag("tiles"))
      split = SplitGemm::plan(shape, planned, signature.threads, least_cost);
    if (split) winograd.reset(), least_cost = split->cost();
  }

  static GemmShape shape_of(const Signature& signature, const Window& window) {
    const int64_t groups = signature.operands[2].shape[0];
    return {.groups = groups,
            .rows = window.places(),
            .columns = signature.operands[0].shape.back() / groups,
            .segments = window.taps(),
            .depth = signature.operands[1].shape.back() / groups,
            .width = signature.operands[2].shape.back(),
            .groups_side_by_side = true};
  }

  void with_operands(const Frame& frame, auto body) const {
    const auto locate = [&](int64_t group, int64_t place, int64_t count, const float** pointers) {
      window.locate(frame.operand<float>(1), place, count, pointers);
      return group * shape.depth;
    };
    const auto panels = [&](int64_t group) -> const float* {
      return frame.operand<float>(2) + group * group_size;
    };
    body(GemmOperands{locate, panels});
  }

  void run(const Frame& frame, bool is_plain) const {
    if (!is_plain && winograd && winograd->run(frame)) return;
    with_operands(frame, [&](const GemmOperands& operands) {
      if (is_plain || !split || !split->run(frame, operands)) gemm->run(frame, operands);
    });
  }

  int64_t scratch_bytes() const {
    return std::max({gemm->scratch_bytes(), winograd ? winograd->scratch_bytes() : 0,
                     split ? split->scratch_bytes() : 0});
  }

  Window window;
  GemmShape shape;
  int64_t group_size;
  Epilogue::Planned planned;
  std::shared_ptr<const Product> gemm;
  double least_cost;
  std::optional<Winograd> winograd;
  std::optional<SplitGemm> split;
};

}  // namespace

LayerPlanner conv_layer(const Routines& routines, const Attributes& attributes) {
  return [&routines, attributes,
          epilogue = Epilogue(routines, attributes)](const Signature& signature) {
    const auto conv =
        std::make_shared<const Convolution>(routines, attributes, epilogue, signature);
    const auto part = [conv](const Frame& frame, int64_t place, int64_t count, std::byte* scratch) {
      conv->with_operands(frame, [&](const GemmOperands& operands) {
        conv->gemm->run_rows(frame, operands, place, count, scratch);
      });
    };
    return Layer{.quickest = {[conv](const Frame& frame) { conv->run(frame, false); },
                              conv->scratch_bytes()},
                 .plain = {[conv](const Frame& frame) { conv->run(frame, true); },
                           conv->gemm->scratch_bytes()},
                 .part = part,
                 .cost = conv->gemm->cost(),
                 .quickest_cost = conv->least_cost,
                 .reach = conv->window.reach()};
  };
}

Kernel make_conv(const Routines& routines, const Attributes& attributes) {
  return whole(conv_layer(routines, attributes));
}

}  // namespace ferrule::cpu

// Convolution with channels last, as a product whose rows are places and whose segments are taps.
#include "cpu/gemm/patches.h"
#include "cpu/gemm/selector.h"
#include "cpu/kernels/layer.h"

namespace ferrule::cpu {

LayerPlanner conv_layer(Loader& loader, const Attributes& attributes) {
  if (LayerPlanner narrow = narrow_conv_layer(loader, attributes)) return narrow;
  return [&routines = loader.catalog.routines(), attributes,
          selector =
              std::make_shared<const Selector>(loader, attributes)](const Signature& signature) {
    const int64_t groups = selector->right(signature).shape[0];
    const int64_t depth = signature.operands[1].shape.back() / groups;
    auto patches = std::make_unique<const Patches>(routines, attributes, signature, depth);
    const Window& window = patches->window();
    const GemmShape shape = {.batch = 1,
                             .groups = groups,
                             .rows = window.places(),
                             .columns = signature.operands[0].shape.back() / groups,
                             .segments = window.taps(),
                             .depth = depth};
    const auto problem = selector->pose(signature, shape, std::move(patches), {groups});

    const auto launch = [&](Selector::Choice& choice) {
      return Driver::launch(
          std::make_shared<const Driver>(std::move(choice.method), signature.threads));
    };
    Selector::Choice rows = selector->by_rows(problem, signature, signature.threads);
    const Launch plain = launch(rows);
    const auto alone =
        std::make_shared<const Driver>(selector->by_rows(problem, signature, 1).method, 1);
    const auto part = [alone](const Frame& frame, int64_t place, int64_t count,
                              std::byte* scratch) {
      alone->run_rows({frame, scratch}, place, count);
    };
    Layer layer = {plain, plain, part, rows.cost, rows.cost, window.reach()};
    if (auto tiles = selector->by_tiles(problem, signature, window, rows.cost)) {
      layer.quickest = launch(*tiles), layer.quickest_cost = tiles->cost;
    }
    return layer;
  };
}

Kernel make_conv(Loader& loader, const Attributes& attributes) {
  return whole(conv_layer(loader, attributes));
}

}  // namespace ferrule::cpu

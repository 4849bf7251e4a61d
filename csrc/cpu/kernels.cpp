#include "cpu/kernels.h"

#include <utility>

namespace ferrule::cpu {

Kernel make_kernel(std::string_view name, const Routines& routines, const Attributes& attributes) {
  static constexpr std::pair<std::string_view, KernelMaker*> kMakers[] = {
      {"arg_reduce", make_arg_reduce},
      {"attention", make_attention},
      {"conv", make_conv},
      {"copy", make_copy},
      {"cumulative", make_cumulative},
      {"depthwise", make_depthwise},
      {"elementwise", make_elementwise},
      {"gather", make_gather},
      {"integers", make_integers},
      {"layer_norm", make_layer_norm},
      {"matmul", make_matmul},
      {"overlap_add", make_overlap_add},
      {"pack", make_pack},
      {"plain_matmul", make_plain_matmul},
      {"pool", make_pool},
      {"random", make_random},
      {"reduce", make_reduce},
      {"scatter", make_scatter},
      {"softmax", make_softmax},
      {"suppress", make_suppress},
      {"top_k", make_top_k},
      {"wrap_index", make_wrap_index},
  };
  for (const auto& [known, make] : kMakers) {
    if (known == name) return make(routines, attributes);
  }
  throw std::invalid_argument("there is no kernel called " + std::string(name));
}

}  // namespace ferrule::cpu

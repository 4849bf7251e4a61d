#include "cpu/kernels.h"

#include <utility>

#include "cpu/integer/kernels.h"

namespace ferrule::cpu {

Kernel make_kernel(std::string_view name, const Routines& routines, const Attributes& attributes) {
  static constexpr std::pair<std::string_view, KernelMaker*> kMakers[] = {
      {"arg_reduce", make_arg_reduce},
      {"attention", make_attention},
      {"chain", make_chain},
      {"conv", make_conv},
      {"copy", make_copy},
      {"cumulative", make_cumulative},
      {"depthwise", make_depthwise},
      {"elementwise", make_elementwise},
      {"gather", make_gather},
      {"integer_conv", make_integer_conv},
      {"integer_depthwise", make_integer_depthwise},
      {"integer_matmul", make_integer_matmul},
      {"integers", make_integers},
      {"layer_norm", make_layer_norm},
      {"matmul", make_matmul},
      {"narrow_conv", make_narrow_conv},
      {"overlap_add", make_overlap_add},
      {"pack", make_pack},
      {"pack_codes", make_pack_codes},
      {"packed_matmul", make_packed_matmul},
      {"plain_matmul", make_plain_matmul},
      {"pool", make_pool},
      {"pool_codes", make_pool_codes},
      {"random", make_random},
      {"range", make_range},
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

#include "cpu/kernels/kernels.h"

#include <utility>

namespace ferrule::cpu {

Kernel make_kernel(std::string_view name, Loader& loader, const Attributes& attributes) {
  static constexpr std::pair<std::string_view, KernelMaker*> kMakers[] = {
      {"arg_reduce", make_arg_reduce},
      {"attention", make_attention},
      {"blend", make_blend},
      {"conv", make_conv},
      {"copy", make_copy},
      {"cumulative", make_cumulative},
      {"depth_first", make_depth_first},
      {"depthwise", make_depthwise},
      {"elementwise", make_elementwise},
      {"fourier", make_fourier},
      {"fourier_filters", make_fourier_filters},
      {"gather", make_gather},
      {"gather_columns", make_gather_columns},
      {"integer_conv", make_conv},
      {"integer_depthwise", make_integer_depthwise},
      {"integer_matmul", make_matmul},
      {"integer_pool", make_integer_pool},
      {"integers", make_integers},
      {"layer_norm", make_layer_norm},
      {"lookup", make_lookup},
      {"matmul", make_matmul},
      {"overlap_add", make_overlap_add},
      {"packed_matmul", make_matmul},
      {"plain_matmul", make_plain_matmul},
      {"pool", make_pool},
      {"random", make_random},
      {"range", make_range},
      {"recurrent", make_recurrent},
      {"reduce", make_reduce},
      {"rotary", make_rotary},
      {"scatter", make_scatter},
      {"softmax", make_softmax},
      {"suppress", make_suppress},
      {"top_k", make_top_k},
      {"trees", make_trees},
      {"wrap_index", make_wrap_index},
  };
  for (const auto& [known, make] : kMakers) {
    if (known == name) return make(loader, attributes);
  }
  throw std::invalid_argument("there is no kernel called " + std::string(name));
}

}  // namespace ferrule::cpu

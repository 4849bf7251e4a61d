#include <pybind11/stl.h>

#include "cpu/bands.h"
#include "cpu/integer/sets.h"
#include "cpu/isa.h"
#include "cpu/kernels.h"
#include "cpu/paired/weights.h"
#include "python/bindings.h"
#include "python/convert.h"
#include "python/gil.h"

namespace py = pybind11;

namespace ferrule::python {
namespace {

// Runs a kernel that needs no scratch memory, at once: the compiler lays out weights with it.
void run_kernel(const Kernel& kernel, const std::vector<py::array>& operands, int threads) {
  Signature signature{{}, {}, threads};
  std::vector<std::byte*> data;
  for (const py::array& array : operands) {
    signature.operands.push_back(layout_of(array));
    data.push_back(static_cast<std::byte*>(const_cast<void*>(array.data())));
  }
  if (signature.operands.at(0).count() == 0) return;
  const ReleasedGil no_gil;
  const Launch launch = kernel(signature);
  if (launch.scratch_bytes > 0) throw std::logic_error("this kernel can run only in a program");
  Randomness unused{0, 0};
  Queue queue;
  launch.run({data, nullptr, 0, nullptr, threads, unused, queue, RunError::kNoSite});
}

// `source` is float32 [segments, depth, columns], and `packed` is dense and of `paired_shape`.
bool pack_paired(py::array packed, const py::array& source, const std::string& isa, int threads) {
  const auto [dtype, shape, strides] = layout_of(source);
  const cpu::StridedMatrix matrix = {static_cast<const float*>(source.data()),
                                     shape.at(0),
                                     shape.at(1),
                                     shape.at(2),
                                     strides[0],
                                     {strides[1], strides[2]}};
  auto* const target = static_cast<float*>(packed.mutable_data());
  const ReleasedGil no_gil;
  return cpu::pack_paired(*cpu::routines_named(isa).paired, matrix, target, threads);
}

}  // namespace

void bind_cpu(py::module_& module) {
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const cpu::Routines* routines : cpu::available_routines()) names.push_back(routines->name);
    return names;
  });
  module.def("integer_sets", [] {
    std::vector<std::string> names;
    for (const cpu::Multiplier* found : cpu::available_multipliers()) names.push_back(found->name);
    return names;
  });
  module.def("enable_amx", &cpu::enable_amx);
  module.def("has_spare_adders", &cpu::has_spare_adders);
  module.def("has_paired_products",
             [](const std::string& isa) { return cpu::routines_named(isa).paired != nullptr; });
  module.def("paired_shape", [](int64_t depth, int64_t columns) {
    const cpu::PairedLayout layout(depth, columns);
    return std::pair(layout.start_of(layout.panels()) / cpu::kPairedWidth, cpu::kPairedWidth);
  });
  module.def("pack_paired", &pack_paired);
  module.def("code_panel", [](const std::string& name) {
    const cpu::Multiplier& multiplier = cpu::multiplier_named(name);
    return std::pair(multiplier.panel_width, multiplier.depth_unit);
  });
  module.def("panel_width",
             [](const std::string& isa) { return cpu::routines_named(isa).panel_width; });
  module.def("cpu_kernel", [](const std::string& name, const std::string& isa,
                              std::map<std::string, Attributes::Value> attributes) {
    return cpu::make_kernel(name, cpu::routines_named(isa), Attributes(std::move(attributes)));
  });
  module.def("is_narrow_conv", [](int64_t filters, bool is_grouped, const std::string& isa) {
    return filters > 0 && cpu::routines_named(isa).narrow_conv(filters, is_grouped) != nullptr;
  });
  using LinkParts =
      std::tuple<std::string, std::map<std::string, Attributes::Value>, size_t, size_t>;
  module.def("cpu_bands", [](const std::vector<LinkParts>& parts, const std::string& isa) {
    std::vector<cpu::Link> links;
    for (const auto& [kernel, attributes, operands, parameters] : parts)
      links.push_back({kernel, Attributes(attributes), operands, parameters});
    return cpu::make_bands(cpu::routines_named(isa), links);
  });
  module.def("run_kernel", &run_kernel);
}

}  // namespace ferrule::python

#include "cpu/gemm/quantized.h"

namespace ferrule::cpu {

QuantizedWeights::QuantizedWeights(Loader& loader, const Attributes& attributes,
                                   int64_t panel_width)
    : bits_(attributes.get<int64_t>("bits")), block_(attributes.get<int64_t>("block")) {
  const auto parameter = [&](const std::string& name) {
    return load(loader, *attributes.get<std::shared_ptr<Weights>>(name), panel_width);
  };
  scales_ = parameter("scales");
  if (attributes.has("zeros")) {
    zeros_ = parameter("zeros");
  } else {
    zero_ = static_cast<int32_t>(attributes.get<int64_t>("zero"));
  }
}

QuantizedWeights::Parameter QuantizedWeights::load(Loader& loader, Weights& weights,
                                                   int64_t panel_width) {
  const PanelFormat format = {panel_width};
  const Layout& layout = weights.layout();
  const Memory panels = format.load(weights, loader);
  const int64_t stride = layout.shape.end()[-2] > 1 ? panel_width : 0;
  return {panels, format.panel_bytes(layout), {panels.get(), stride, layout.dtype}};
}

QuantizedPanel::Parameter QuantizedWeights::Parameter::at(int64_t panel) const {
  return {panels.get() + panel * panel_bytes, first.stride, first.dtype};
}

QuantizedPanel QuantizedWeights::panel(const Panels& words, const Frame& frame, int64_t matrix,
                                       int64_t panel) const {
  const int64_t number = words.number(frame, matrix, panel);
  return {words.at<uint32_t>(frame, matrix, panel),
          scales_.at(number),
          zeros_.at(number),
          zero_,
          bits_,
          block_};
}

}  // namespace ferrule::cpu

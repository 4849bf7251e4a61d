#include "cpu/gemm/selector.h"

#include "cpu/gemm/blockwise.h"
#include "cpu/gemm/dequantizing.h"
#include "cpu/gemm/integer.h"
#include "cpu/gemm/integer_winograd.h"

namespace ferrule::cpu {
namespace {

// Whether a matrix is large enough to repay the packing of the rows that it meets, if they are
// many.
bool repays_packing(const Microkernel& kernel, int64_t segments, int64_t depth, int64_t columns) {
  constexpr int64_t kManyRows = 1024;
  return Guarded::cost({1, 1, kManyRows, columns, segments, depth}, kernel) <
         static_cast<double>(kManyRows) * round_up(columns, kFloatsPerLine) * segments * depth;
}

std::shared_ptr<Weights> weights_of(const Attributes& attributes, const std::string& name) {
  return attributes.has(name) ? attributes.get<std::shared_ptr<Weights>>(name) : nullptr;
}

const Microkernel* plain_kernel(const Catalog& catalog, const Attributes& attributes) {
  if (attributes.is_set("doubles")) return catalog.find(DType::kFloat64);
  const bool is_quantized = attributes.has("bits");
  if (attributes.is_set("rounds") &&
      (!is_quantized ||
       Blockwise::takes(attributes.get<int64_t>("bits"), attributes.get<int64_t>("block")))) {
    if (const Microkernel* kernel = catalog.find(is_quantized ? DType::kInt8 : DType::kBFloat16))
      return kernel;
  }
  if (!attributes.has("max_weight"))
    return catalog.find(DType::kFloat32, [](const Microkernel& kernel) { return !kernel.guard; });
  return catalog.find(DType::kUInt8,
                      [most = attributes.get<int64_t>("max_weight")](const Microkernel& kernel) {
                        return kernel.max_weight == 0 || most <= kernel.max_weight;
                      });
}

}  // namespace

Selector::Selector(Loader& loader, const Attributes& attributes)
    : routines_(loader.catalog.routines()),
      epilogue_(routines_, attributes),
      weights_(weights_of(attributes, "weights")),
      kernel_(plain_kernel(loader.catalog, attributes)),
      is_symmetric_(attributes.is_set("symmetric")),
      chooses_(attributes.is_set("chooses")) {
  if (!weights_) return;
  if (weights_->layout().rank() < 3)
    throw std::invalid_argument("weights are no stack of matrices");
  format_ = PanelFormat::of(*kernel_, weights_->layout().shape.back());
  if (attributes.has("bits")) {
    load_quantized(loader, attributes);
  } else if (kernel_->left == DType::kFloat32 && loader.allows_quick_methods) {
    load_floats(loader, attributes);
  }
  panels_ = format_.load(*weights_, loader);
  if (is_symmetric_ && loader.allows_quick_methods) {
    integer_winograd_ =
        IntegerWinograd::load(loader, *kernel_, attributes, weights_->layout(), panels_.get());
  }
}

void Selector::load_quantized(Loader& loader, const Attributes& attributes) {
  const int64_t bits = attributes.get<int64_t>("bits");
  if (bits < 1 || bits > 8) throw std::invalid_argument("quantised weights have 1 to 8 bits");
  // A run of rounded floats meets whole words, which may go beyond the depth.
  const int64_t words_in_run = kRoundedRun * bits / 32;
  format_ = {kernel_->panel_width, 1, kernel_->left == DType::kInt8 ? words_in_run : 1};
  quantized_.emplace(loader, attributes, format_.width);
}

void Selector::load_floats(Loader& loader, const Attributes& attributes) {
  const Layout& layout = weights_->layout();
  const int64_t segments = layout.shape.end()[-3], depth = layout.shape.end()[-2];
  const int64_t columns = layout.shape.back(), total_depth = segments * depth;
  if (layout.count() == 0 || layout.count() != total_depth * columns) return;
  const bool rounds = attributes.is_set("rounds");
  if (attributes.has("window")) {
    const Dims window = attributes.get<Dims>("window"), strides = attributes.get<Dims>("strides");
    if (window.size() != strides.size() || product(window) != segments)
      throw std::invalid_argument("a window does not suit its weights");
    winograd_ = Winograd::find_forms(routines_, window, strides, depth, rounds);
  }
  // Winograd's method saves most, so its layers keep the plain microkernel's width of panel. So do
  // those that round, or narrow vectors of integers would replace wide ones of floats.
  const Microkernel* guarded = loader.catalog.find(DType::kFloat32, [&](const Microkernel& kernel) {
    if (!kernel.guard || (kernel.round_right && !rounds)) return false;
    return kernel.panel_width == format_.width || (winograd_.empty() && !kernel.round_right);
  });
  if (guarded && !repays_packing(*guarded, segments, depth, columns)) guarded = nullptr;
  if (guarded) format_.width = guarded->panel_width;

  skips_zeros_ = attributes.is_set("skips_zeros") && format_.width == routines_.panel_width &&
                 columns >= routines_.sparse.panels * format_.width;

  // Pairing saves too little to be tried after either of those.
  if (guarded && guarded->guard->adds_operands && (skips_zeros_ || !winograd_.empty()))
    guarded = nullptr;
  const int64_t padded = round_up(columns, routines_.lanes), wider = kernel_->wider_panel;
  if (!guarded && !skips_zeros_ && wider > 0 && padded % wider == 0 && padded % format_.width != 0)
    format_.width = wider;
  if (!guarded && winograd_.empty()) return;
  Memory floats = format_.load(*weights_, loader);
  std::weak_ptr<const void>& shared = loader.derived[{floats.get(), guarded}];
  if (layout.dtype != DType::kFloat32) {
    const int64_t count = format_.bytes(layout) / size_of(layout.dtype);
    const Memory halves = std::exchange(floats, allocate(count * sizeof(float)));
    widen(routines_, layout.dtype, halves.get(), count, reinterpret_cast<float*>(floats.get()));
  }
  const PanelPacking matrix = {floats.get(), format_.width, total_depth, columns};
  guarded_ = std::static_pointer_cast<const GuardedWeights>(shared.lock());
  if (guarded && !guarded_)
    shared = guarded_ = GuardedWeights::load(loader, *guarded, matrix, segments);
  for (Winograd::Loaded& form : std::exchange(winograd_, {})) {
    if (Winograd::load(loader, matrix, form)) winograd_.push_back(std::move(form));
  }
}

const Layout& Selector::right(const Signature& signature) const {
  return weights_ ? weights_->layout() : signature.operands[epilogue_.first_operand(signature) - 1];
}

std::shared_ptr<const Problem> Selector::pose(const Signature& signature, const GemmShape& shape,
                                              std::unique_ptr<const LeftMatrix> left,
                                              const Dims& matrices) const {
  const PanelFormat format = weights_ ? format_ : PanelFormat::of(*kernel_, shape.columns);
  const size_t operand = epilogue_.first_operand(signature) - 1;
  Panels panels(format, right(signature), matrices, panels_.get(), operand);
  if (chooses_) panels.choose_by(operand);
  return std::make_shared<const Problem>(Problem{shape, std::move(left), std::move(panels),
                                                 epilogue_.plan(signature), routines_, *kernel_,
                                                 skips_zeros_});
}

Selector::Choice Selector::by_rows(const std::shared_ptr<const Problem>& problem,
                                   const Signature& signature, int threads) const {
  const double plain = Direct::cost(*problem);
  if (kernel_->sums == DType::kInt32)
    return {std::make_unique<IntegerProduct>(problem, signature, is_symmetric_), plain};
  if (kernel_->left == DType::kBFloat16)
    return {std::make_unique<Rounded>(problem, signature.operands[1].dtype),
            Rounded::cost(*problem)};
  if (kernel_->left == DType::kInt8)
    return {std::make_unique<Blockwise>(problem, *quantized_), plain};
  if (quantized_) return {std::make_unique<Dequantizing>(problem, *quantized_), plain};
  const double guarded = guarded_ ? Guarded::cost(problem->shape, *guarded_->kernel) : plain;
  if (guarded < plain) return {std::make_unique<Guarded>(problem, *guarded_), guarded};
  return {std::make_unique<Direct>(problem, threads), plain};
}

std::optional<Selector::Choice> Selector::by_tiles(const std::shared_ptr<const Problem>& problem,
                                                   const Signature& signature, const Window& window,
                                                   double rival) const {
  if (integer_winograd_ && IntegerWinograd::repays(problem->shape, window)) {
    return Choice{
        std::make_unique<IntegerWinograd>(problem, signature, window, integer_winograd_.get()),
        rival};
  }
  std::optional<Choice> best;
  for (const Winograd::Loaded& form : winograd_) {
    Tiling tiling(window, form.outputs);
    const double cost = Winograd::cost(*problem, form, tiling);
    if (cost < (best ? best->cost : rival))
      best = Choice{std::make_unique<Winograd>(problem, form, std::move(tiling), signature.threads),
                    cost};
  }
  return best;
}

}  // namespace ferrule::cpu

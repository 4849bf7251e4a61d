#include "cuda/libraries.h"

#include <optional>

namespace ferrule::cuda {
namespace {

constexpr size_t kProductOperands = 3;
constexpr int64_t kNotableResult = 1 << 16;  // elements; the tiled kernel does fewer in no time

class LibraryKernel {
 public:
  LibraryKernel(std::shared_ptr<Chooser> chooser, const Attributes& attributes, Kernel sums,
                Kernel epilogue, Warn warn)
      : chooser_(std::move(chooser)),
        settings_{.operands = {},
                  .epilogue = {attributes.flag("has_bias"), attributes.flag("has_addend"),
                               attributes.flag("has_relu")},
                  .tf32 = attributes.flag("tf32"),
                  .strides = attributes.get<Dims>("strides"),
                  .dilations = attributes.get<Dims>("dilations")},
        own_parameters_(attributes.get<int64_t>("own_parameters")),
        sums_(std::move(sums)),
        epilogue_(std::move(epilogue)),
        warn_(std::move(warn)) {}

  Launch operator()(const Signature& signature) const {
    const Dims& parameters = signature.parameters;
    const auto middle = parameters.begin() + own_parameters_;
    const auto last = parameters.end() - settings_.strides.size();
    const std::vector<Layout> factors(signature.operands.begin(),
                                      signature.operands.begin() + kProductOperands);
    const Run epilogue = epilogue_ ? epilogue_({signature.operands, {middle, last}, 1}).run : Run{};
    const Run sums = sums_({factors, {parameters.begin(), middle}, 1}).run;
    const Run tiled = [=](const Frame& frame) {
      Frame product = frame;
      product.data = frame.data.first(kProductOperands);
      sums(product);
      if (epilogue) epilogue(frame);
    };
    Problem problem = settings_;
    problem.operands = signature.operands;
    problem.before.assign(last, parameters.end());
    if (epilogue_) {
      try {
        return by_library(problem, "fused", {}, tiled);
      } catch (const Declined&) {
        problem.operands = factors;
        problem.epilogue = {};
      }
    }
    try {
      return by_library(problem, epilogue_ ? "unfused" : "library", epilogue, tiled);
    } catch (const Declined& declined) {
      report(problem, declined);
      return {.run = tiled, .method = "tiled"};
    }
  }

 private:
  using Run = std::function<void(const Frame&)>;

  // Addresses are not known until a launch, so the library may yet leave one to `otherwise`.
  Launch by_library(const Problem& problem, std::string_view method, Run afterwards,
                    Run otherwise) const {
    const AlgorithmPointer algorithm = chooser_->choose(problem);
    const auto run = [=, this](const Frame& frame) {
      const auto operands = frame.data.first(problem.operands.size());
      try {
        for (const std::byte* start : operands) {
          if (on_device(start) % kOperandAlignment != 0) throw Declined("an operand is misaligned");
        }
        algorithm->run(operands, aligned_workspace(frame.workspace), Stream::of(frame));
      } catch (const Declined& declined) {
        report(problem, declined);
        return otherwise(frame);
      }
      if (afterwards) afterwards(frame);
    };
    return {.run = run,
            .workspace_bytes = algorithm->workspace_bytes() + kWorkspaceAlignment,
            .method = method};
  }

  void report(const Problem& problem, const Declined& declined) const {
    if (problem.operands[0].count() < kNotableResult) return;
    warn_(chooser_->name() +
          " declines a layer, which runs on a slower kernel: " + declined.what());
  }

  std::shared_ptr<Chooser> chooser_;
  Problem settings_;
  int64_t own_parameters_;
  Kernel sums_, epilogue_;  // the second is null if nothing follows the sums
  Warn warn_;
};

}  // namespace

KernelLoader kernel_loader(std::shared_ptr<const Code> code,
                           std::map<std::string, std::shared_ptr<Chooser>> choosers, Warn warn) {
  return [=](const std::string& name, const Attributes& attributes) -> Kernel {
    std::optional<int64_t> seed;
    if (attributes.has("seed")) seed = attributes.get<int64_t>("seed");
    const Kernel generated = code->kernel(name, seed);
    if (!attributes.has("library")) return generated;
    Kernel epilogue;
    if (attributes.has("epilogue"))
      epilogue = code->kernel(attributes.get<std::string>("epilogue"), {});
    return LibraryKernel(choosers.at(attributes.get<std::string>("library")), attributes, generated,
                         epilogue, warn);
  };
}

}  // namespace ferrule::cuda

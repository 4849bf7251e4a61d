#include "c/loaded_model.h"

#include <cstdlib>

#include "bundle/reader.h"
#include "platform/paths.h"
#include "platform/threads.h"

namespace ferrule::c {
namespace {

cpu::Catalog allowed_catalog() {
  const char* const cap = std::getenv("FERRULE_ISA");
  try {
    return cpu::Catalog(cap ? cap : "");
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(std::string("FERRULE_ISA ") + error.what());
  }
}

// Kernels take a boolean to be 0 or 1.
void require_booleans(const Port& port, const Tensor& tensor) {
  const std::span bytes(tensor.data<uint8_t>(), static_cast<size_t>(tensor.bytes()));
  if (std::ranges::any_of(bytes, [](uint8_t byte) { return byte > 1; }))
    throw RunError("input " + port.label + " has a boolean that is neither 0 nor 1");
}

}  // namespace

std::shared_ptr<const LoadedModel> LoadedModel::load(const char* path, int threads) {
  given(path, "its path");
  if (threads < 0) throw std::invalid_argument("`threads` is negative");
  // Threads beyond the cores could only wait for each other.
  const int usable =
      threads == 0 ? platform::default_threads() : std::min(threads, platform::schedulable_cores());
  return std::make_shared<const LoadedModel>(
      bundle::read_program(platform::path_from_utf8(path), allowed_catalog(), usable), usable);
}

LoadedModel::LoadedModel(bundle::Description description, int threads)
    : model_(std::make_shared<const Executor>(std::move(description.program), threads,
                                              [] { return std::make_unique<Queue>(); }),
             std::move(description.interface)),
      wordings_(std::move(description.wordings)) {
  for (const Port& port : model_.interface().inputs) inputs_.emplace_back(port);
  for (const Port& port : model_.interface().outputs) outputs_.emplace_back(port);
}

void LoadedModel::run(HeldPointer* held, const ferrule_tensor* inputs,
                      ferrule_tensor* outputs) const {
  if (!outputs_.empty()) given(outputs, "`outputs`");
  std::fill_n(outputs, outputs_.size(), ferrule_tensor{});
  if (held == nullptr && has_state())
    throw std::invalid_argument("the model has state, so run a session of it: ferrule_session_new");
  try {
    Host host;
    Outcome outcome = model_.run(held ? *held : nullptr, borrowed(inputs), host, {});
    hand_over(std::move(outcome.outputs), outputs);
    if (held) *held = std::move(outcome.after);
  } catch (const RunError& error) {
    throw std::runtime_error(explained(error) + error.note);
  }
}

Data LoadedModel::borrowed(const ferrule_tensor* inputs) const {
  const std::vector<Port>& ports = model_.interface().inputs;
  if (!ports.empty()) given(inputs, "`inputs`");
  Data data;
  for (size_t i = 0; i < ports.size(); ++i) data.push_back(borrow(ports[i], inputs[i]));
  if (std::ranges::count(ports, DType::kBool, &Port::dtype) == 0) return data;
  // Elements are read only once their shapes are known to be right.
  Sizes(model_.interface().first_sizes.symbols()).match(ports, data);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].dtype == DType::kBool) require_booleans(ports[i], as_tensor(data[i]));
  }
  return data;
}

std::string LoadedModel::explained(const RunError& error) const {
  if (error.site < 0) return error.what();
  std::string text;
  auto value = error.values.begin();
  for (const char letter : wordings_.at(error.site)) {
    if (letter != '\0') {
      text += letter;
    } else {
      text += value == error.values.end() ? error.what() : std::to_string(*value++);
    }
  }
  return text;
}

}  // namespace ferrule::c

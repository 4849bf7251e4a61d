#pragma once

#include "bundle/format.h"
#include "c/tensors.h"

namespace ferrule::c {

// What a model's handle shares with its sessions.
class LoadedModel {
 public:
  // The arguments are those of `ferrule_load`.
  static std::shared_ptr<const LoadedModel> load(const char* path, int threads);

  LoadedModel(bundle::Description description, int threads);

  const Model& model() const { return model_; }
  std::span<const PortView> inputs() const { return inputs_; }
  std::span<const PortView> outputs() const { return outputs_; }
  bool has_state() const { return !model_.interface().states.empty(); }

  // `held` is a session's state, which it takes one step on, or null for a call of the model.
  void run(HeldPointer* held, const ferrule_tensor* inputs, ferrule_tensor* outputs) const;

 private:
  Data borrowed(const ferrule_tensor* inputs) const;
  std::string explained(const RunError& error) const;

  Model model_;
  std::vector<bundle::Wording> wordings_;
  std::vector<PortView> inputs_, outputs_;
};

// What a caller's pointer must point to.
template <class T>
T& given(T* pointer, const char* what) {
  if (pointer == nullptr) throw std::invalid_argument(std::string(what) + " is NULL");
  return *pointer;
}

}  // namespace ferrule::c

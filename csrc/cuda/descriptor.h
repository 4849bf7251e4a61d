// The one kind of object in cuDNN's graph API: it is given attributes, finalized, and then read.
#pragma once

#include <span>
#include <vector>

#include "cuda/algorithms.h"
#include "cuda/api/cudnn.h"

namespace ferrule::cuda {

// Throws Declined if the status is a refusal, and DeviceError if it is a failure.
inline void require_accepted(const Cudnn& api, const char* function, int status) {
  const int category = status / 1000 * 1000;
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) {
    throw Declined(api.error_string(status));
  }
  if (status != 0) api.fail(function, status);
}

// Copies share the object, which keeps alive the descriptors among its attributes.
class Descriptor {
 public:
  Descriptor(const Cudnn& api, int kind) : api_(&api), state_(std::make_shared<State>()) {
    void* handle = nullptr;
    api.call(api.create_descriptor, kind, &handle);
    state_->handle = {handle, {api.destroy_descriptor.address}};
  }

  void* handle() const { return state_->handle.get(); }

  // T is the C type of cuDNN's `type`.
  template <class T>
  Descriptor& set(int name, int type, const std::vector<T>& values) {
    check(api_->set, name, type, std::ssize(values), values.data());
    return *this;
  }

  template <class T>
  Descriptor& set(int name, int type, T value) {
    check(api_->set, name, type, 1, &value);
    return *this;
  }

  Descriptor& set(int name, const std::vector<Descriptor>& parts) {
    for (const Descriptor& part : parts) state_->parts.push_back(part.state_);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles_of(parts));
  }

  Descriptor finalized() {
    check(api_->finalize);
    return *this;
  }

  template <class T>
  std::vector<T> get(int name, int type, size_t most = 1) const {
    return read(name, type, std::vector<T>(most));
  }

  // Descriptors of a `kind`, which cuDNN fills in and finalizes.
  std::vector<Descriptor> parts(int name, int kind, size_t most = 1) const {
    std::vector<Descriptor> found;
    while (found.size() < most) found.emplace_back(*api_, kind).state_->parts = {state_};
    const size_t count = read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles_of(found)).size();
    found.erase(found.begin() + count, found.end());
    return found;
  }

 private:
  struct State {
    std::vector<std::shared_ptr<const State>> parts;  // destroyed after the handle
    Handle handle;
  };

  static std::vector<void*> handles_of(const std::vector<Descriptor>& descriptors) {
    std::vector<void*> handles;
    for (const Descriptor& descriptor : descriptors) handles.push_back(descriptor.handle());
    return handles;
  }

  template <class T>
  std::vector<T> read(int name, int type, std::vector<T> room) const {
    int64_t count = 0;
    check(api_->get, name, type, std::ssize(room), &count, room.data());
    room.resize(std::min<size_t>(count, room.size()));
    return room;
  }

  template <class Signature, class... Arguments>
  void check(const Function<Signature>& function, Arguments... arguments) const {
    require_accepted(*api_, function.name, function(handle(), arguments...));
  }

  const Cudnn* api_;
  std::shared_ptr<State> state_;
};

}  // namespace ferrule::cuda

#include "c/ferrule.h"

#include <array>
#include <cstdio>
#include <mutex>

#include "c/loaded_model.h"

namespace ferrule::c {
namespace {

// Of a fixed size, so that a lack of memory can be reported too.
thread_local std::array<char, 4096> last_error;

// No exception may reach a C frame. Returns whether `action` succeeded.
template <class Action>
bool reporting(const Action& action, const char* doing = "", const char* subject = "") noexcept {
  const auto report = [&](const char* reason) {
    std::snprintf(last_error.data(), last_error.size(), "%s%s%s%s", doing, subject,
                  *doing ? ": " : "", reason);
  };
  try {
    action();
    return true;
  } catch (const std::bad_alloc&) {
    report("there is not enough memory");
  } catch (const std::exception& error) {
    report(error.what());
  }
  return false;
}

const ferrule_port* port_at(std::span<const PortView> ports, int index) {
  if (index < 0 || index >= std::ssize(ports))
    throw std::out_of_range("the model has no port of index " + std::to_string(index));
  return &ports[index].get();
}

}  // namespace
}  // namespace ferrule::c

using namespace ferrule::c;

struct ferrule_model {
  std::shared_ptr<const LoadedModel> loaded;
};

struct ferrule_session {
  explicit ferrule_session(std::shared_ptr<const LoadedModel> model) : loaded(std::move(model)) {}

  const std::shared_ptr<const LoadedModel> loaded;
  std::mutex mutex;
  ferrule::HeldPointer held;  // under `mutex`; null until the first step
};

const char* ferrule_error() { return last_error.data(); }

size_t ferrule_type_size(int32_t type) {
  const std::optional<ferrule::DType> dtype = dtype_numbered(type);
  return dtype ? ferrule::size_of(*dtype) : 0;
}

ferrule_model* ferrule_load(const char* path, int threads) {
  std::unique_ptr<ferrule_model> model;
  reporting(
      [&] {
        model = std::make_unique<ferrule_model>(ferrule_model{LoadedModel::load(path, threads)});
      },
      "cannot load ", path ? path : "a model");
  return model.release();
}

void ferrule_free(ferrule_model* model) { std::unique_ptr<ferrule_model>{model}.reset(); }

int ferrule_input_count(const ferrule_model* model) {
  return model ? static_cast<int>(model->loaded->inputs().size()) : 0;
}

int ferrule_output_count(const ferrule_model* model) {
  return model ? static_cast<int>(model->loaded->outputs().size()) : 0;
}

const ferrule_port* ferrule_input(const ferrule_model* model, int index) {
  const ferrule_port* port = nullptr;
  reporting([&] { port = port_at(given(model, "the model").loaded->inputs(), index); });
  return port;
}

const ferrule_port* ferrule_output(const ferrule_model* model, int index) {
  const ferrule_port* port = nullptr;
  reporting([&] { port = port_at(given(model, "the model").loaded->outputs(), index); });
  return port;
}

int ferrule_has_state(const ferrule_model* model) { return model && model->loaded->has_state(); }

int ferrule_run(ferrule_model* model, const ferrule_tensor* inputs, ferrule_tensor* outputs) {
  return !reporting([&] { given(model, "the model").loaded->run(nullptr, inputs, outputs); });
}

void ferrule_release(ferrule_tensor* output) {
  if (output) release(*output);
}

ferrule_session* ferrule_session_new(ferrule_model* model) {
  std::unique_ptr<ferrule_session> session;
  reporting([&] { session = std::make_unique<ferrule_session>(given(model, "the model").loaded); });
  return session.release();
}

void ferrule_session_free(ferrule_session* session) {
  std::unique_ptr<ferrule_session>{session}.reset();
}

int ferrule_session_run(ferrule_session* session, const ferrule_tensor* inputs,
                        ferrule_tensor* outputs) {
  return !reporting([&] {
    const std::lock_guard lock(given(session, "the session").mutex);
    session->loaded->run(&session->held, inputs, outputs);
  });
}

ferrule_session* ferrule_session_fork(ferrule_session* session) {
  std::unique_ptr<ferrule_session> twin;
  const bool is_made = reporting([&] {
    const std::lock_guard lock(given(session, "the session").mutex);
    twin = std::make_unique<ferrule_session>(session->loaded);
    if (session->held) twin->held = session->loaded->model().fork(*session->held);
  });
  return is_made ? twin.release() : nullptr;
}

void ferrule_session_reset(ferrule_session* session) {
  reporting([&] {
    const std::lock_guard lock(given(session, "the session").mutex);
    session->held = nullptr;
  });
}

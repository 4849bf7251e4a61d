#include "cuda/api/library.h"

#include "cuda/api/cublaslt.h"
#include "cuda/api/cudnn.h"
#include "cuda/api/driver.h"
#include "cuda/api/nvrtc.h"
#include "runtime/queue.h"

namespace ferrule::cuda {
namespace {

DeviceError failure(const char* function, int status, const char* reason) {
  return DeviceError(std::string(function) + " failed: " + (reason ? reason : "unknown error") +
                     " (" + std::to_string(status) + ")");
}

platform::SharedLibrary load(const std::string& title, const std::string& path) {
  try {
    return platform::SharedLibrary(path);
  } catch (const std::runtime_error& error) {
    throw DeviceError(title + " cannot be loaded: " + error.what());
  }
}

}  // namespace

Library::Library(std::string title, const std::string& path)
    : title_(std::move(title)), library_(load(title_, path)) {}

void* Library::symbol(const char* name) const {
  if (void* address = library_.find(name)) return address;
  throw DeviceError(title_ + " is of a version that has no " + name);
}

void Driver::fail(const char* function, int status) const {
  if (status == CUDA_ERROR_OUT_OF_MEMORY) throw DeviceError("the GPU has not enough free memory");
  const char* reason = nullptr;
  error_string(status, &reason);
  throw failure(function, status, reason);
}

void Nvrtc::fail(const char* function, int status) const {
  throw failure(function, status, error_string(status));
}

void CublasLt::fail(const char* function, int status) const {
  throw failure(function, status, error_string(status));
}

void Cudnn::fail(const char* function, int status) const {
  throw failure(function, status, error_string(status));
}

}  // namespace ferrule::cuda

// Devices and their primary contexts.
#include <unistd.h>

#include <array>
#include <cstdio>

#include "streams.h"

namespace standin {
namespace {

struct Context {
  bool retained = false;
  int fault = CUDA_SUCCESS;
};

std::array<Context, 16> contexts;
thread_local std::array<int, 64> context_stack;
thread_local size_t context_depth = 0;
pid_t initializer = 0;

CUcontext handle_of(int device) { return reinterpret_cast<CUcontext>(&contexts.at(device)); }

int device_of(CUcontext handle) {
  for (int device = 0; device < std::ssize(contexts); ++device) {
    if (handle == handle_of(device) && contexts[device].retained) return device;
  }
  throw Error{CUDA_ERROR_INVALID_CONTEXT, "that is no retained context"};
}

int attribute_value(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return setting("capability") / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return setting("capability") % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return setting("multiprocessors");
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      return setting("memory_pools");
    default:
      throw Error{CUDA_ERROR_INVALID_VALUE, format("the stand-in lacks attribute %d", attribute)};
  }
}

const char* describe_status(CUresult status) {
  switch (status) {
    case CUDA_SUCCESS:
      return "no error";
    case CUDA_ERROR_OUT_OF_MEMORY:
      return "out of memory";
    case CUDA_ERROR_NOT_INITIALIZED:
      return "initialization error";
    case CUDA_ERROR_NO_DEVICE:
      return "no CUDA-capable device is detected";
    case CUDA_ERROR_INVALID_DEVICE:
      return "invalid device ordinal";
    case CUDA_ERROR_INVALID_IMAGE:
      return "device kernel image is invalid";
    case CUDA_ERROR_ILLEGAL_ADDRESS:
      return "an illegal memory access was encountered";
    default:
      return "see the stand-in's violations";
  }
}

}  // namespace

void require_driver() {
  require(initializer != 0, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
  if (initializer != getpid()) throw Error{CUDA_ERROR_NOT_INITIALIZED, {}};  // after a fork
}

void require_device(int device) {
  require_driver();
  if (device < 0 || device >= setting("devices")) throw Error{CUDA_ERROR_INVALID_DEVICE, {}};
}

int current_device() {
  require_driver();
  require(context_depth > 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
  const int device = context_stack[context_depth - 1];
  require_living_context(device);
  return device;
}

void kill_context(int device, int status) { contexts[device].fault = status; }

void require_living_context(int device) {
  if (contexts[device].fault) throw Error{contexts[device].fault, {}};
}

void revive_contexts() {
  for (Context& context : contexts) context.fault = CUDA_SUCCESS;
}

extern "C" {

CUresult cuInit(unsigned flags) {
  return call([&] {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (setting("devices") == 0) throw Error{CUDA_ERROR_NO_DEVICE, {}};
    if (initializer == 0) initializer = getpid();
    require_driver();
  });
}

CUresult cuDriverGetVersion(int* version) {
  return call([&] { *version = setting("driver_version"); });
}

CUresult cuGetErrorString(CUresult status, const char** text) {
  *text = describe_status(status);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return call([&] {
    require_driver();
    *count = setting("devices");
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call([&] {
    require_device(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call([&] {
    require_device(device);
    std::snprintf(name, length, "Stand-in GPU %d", device);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call([&] {
    require_device(device);
    *value = attribute_value(attribute);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call([&] {
    require_device(device);
    contexts.at(device).retained = true;
    *context = handle_of(device);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call([&] {
    require_driver();
    require(context_depth < context_stack.size(), CUDA_ERROR_INVALID_VALUE,
            "contexts are pushed and never popped");
    context_stack[context_depth] = device_of(context);
    ++context_depth;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call([&] {
    require_driver();
    require(context_depth > 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    --context_depth;
    if (context) *context = handle_of(context_stack[context_depth]);
  });
}
}

}  // namespace standin

// From cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/api/library.h"

namespace ferrule::cuda {

constexpr int CUDA_ERROR_OUT_OF_MEMORY = 2;
constexpr int CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16;
constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75;
constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76;
constexpr int CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115;
constexpr int CU_EVENT_DISABLE_TIMING = 2;
constexpr int CU_MEM_ALLOCATION_TYPE_PINNED = 1;
constexpr int CU_MEM_LOCATION_TYPE_DEVICE = 1;
constexpr int CU_MEMHOSTALLOC_DEVICEMAP = 2;
constexpr int CU_MEMORYTYPE_DEVICE = 2;
constexpr int CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4;
constexpr int CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1;
constexpr int CU_STREAM_NON_BLOCKING = 1;
constexpr intptr_t CU_LAUNCH_PARAM_BUFFER_POINTER = 1;
constexpr intptr_t CU_LAUNCH_PARAM_BUFFER_SIZE = 2;
constexpr intptr_t CU_STREAM_LEGACY = 1;

using CUdeviceptr = unsigned long long;

struct CUmemLocation {
  int type;
  int id;
};

struct CUmemPoolProps {
  int allocType;
  int handleTypes;
  CUmemLocation location;
  void* win32SecurityAttributes;
  size_t maxSize;
  unsigned short usage;
  unsigned char reserved[54];
};

struct CUDA_MEMCPY2D {
  size_t srcXInBytes;
  size_t srcY;
  int srcMemoryType;
  const void* srcHost;
  CUdeviceptr srcDevice;
  void* srcArray;
  size_t srcPitch;
  size_t dstXInBytes;
  size_t dstY;
  int dstMemoryType;
  void* dstHost;
  CUdeviceptr dstDevice;
  void* dstArray;
  size_t dstPitch;
  size_t WidthInBytes;
  size_t Height;
};

struct Driver : Checked<Driver> {
  explicit Driver(const std::string& path) : library("the NVIDIA driver", path) {}

  [[noreturn]] void fail(const char* function, int status) const;

  Library library;
  Function<int(unsigned)> init{library, "cuInit"};
  Function<int(int, const char**)> error_string{library, "cuGetErrorString"};

  Function<int(int*)> device_count{library, "cuDeviceGetCount"};
  Function<int(int*, int)> device{library, "cuDeviceGet"};
  Function<int(char*, int, int)> device_name{library, "cuDeviceGetName"};
  Function<int(int*, int, int)> device_attribute{library, "cuDeviceGetAttribute"};
  Function<int(void**, int)> retain_context{library, "cuDevicePrimaryCtxRetain"};
  Function<int(void*)> push_context{library, "cuCtxPushCurrent_v2"};
  Function<int(void**)> pop_context{library, "cuCtxPopCurrent_v2"};
  Function<int()> synchronize_context{library, "cuCtxSynchronize"};

  Function<int(CUdeviceptr*, size_t)> allocate{library, "cuMemAlloc_v2"};
  Function<int(CUdeviceptr)> free{library, "cuMemFree_v2"};
  Function<int(void**, size_t, unsigned)> allocate_pinned{library, "cuMemHostAlloc"};
  Function<int(void*)> free_pinned{library, "cuMemFreeHost"};
  Function<int(void**, const CUmemPoolProps*)> create_pool{library, "cuMemPoolCreate"};
  Function<int(void*, int, void*)> set_pool_attribute{library, "cuMemPoolSetAttribute"};
  Function<int(CUdeviceptr*, size_t, void*, void*)> allocate_async{library,
                                                                   "cuMemAllocFromPoolAsync"};
  Function<int(CUdeviceptr, void*)> free_async{library, "cuMemFreeAsync"};

  Function<int(CUdeviceptr, const void*, size_t, void*)> upload{library, "cuMemcpyHtoDAsync_v2"};
  Function<int(void*, CUdeviceptr, size_t, void*)> download{library, "cuMemcpyDtoHAsync_v2"};
  Function<int(CUdeviceptr, CUdeviceptr, size_t, void*)> copy{library, "cuMemcpyDtoDAsync_v2"};
  Function<int(const CUDA_MEMCPY2D*, void*)> copy_rows{library, "cuMemcpy2DAsync_v2"};
  Function<int(CUdeviceptr, unsigned char, size_t, void*)> fill{library, "cuMemsetD8Async"};

  Function<int(void**, unsigned)> create_stream{library, "cuStreamCreate"};
  Function<int(void*)> destroy_stream{library, "cuStreamDestroy_v2"};
  Function<int(void*)> synchronize{library, "cuStreamSynchronize"};
  Function<int(void*, void*, unsigned)> wait_for_event{library, "cuStreamWaitEvent"};
  Function<int(void**, unsigned)> create_event{library, "cuEventCreate"};
  Function<int(void*)> destroy_event{library, "cuEventDestroy_v2"};
  Function<int(void*, void*)> record_event{library, "cuEventRecord"};
  Function<int(float*, void*, void*)> time_between{library, "cuEventElapsedTime_v2"};

  Function<int(void**, const void*)> load_module{library, "cuModuleLoadData"};
  Function<int(void*)> unload_module{library, "cuModuleUnload"};
  Function<int(void**, void*, const char*)> find_function{library, "cuModuleGetFunction"};
  Function<int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
               void**, void**)>
      launch{library, "cuLaunchKernel"};

  Function<int(void*, int)> begin_capture{library, "cuStreamBeginCapture_v2"};
  Function<int(void*, void**)> end_capture{library, "cuStreamEndCapture"};
  Function<int(void*)> destroy_graph{library, "cuGraphDestroy"};
  Function<int(void**, void*, unsigned long long)> instantiate_graph{library,
                                                                     "cuGraphInstantiateWithFlags"};
  Function<int(void*)> destroy_instance{library, "cuGraphExecDestroy"};
  Function<int(void*, void*)> launch_graph{library, "cuGraphLaunch"};
};

}  // namespace ferrule::cuda

// From nvrtc.h.
#pragma once

#include <cstddef>

#include "cuda/api/library.h"

namespace ferrule::cuda {

struct Nvrtc : Checked<Nvrtc> {
  explicit Nvrtc(const std::string& path) : library("NVRTC", path) {}

  [[noreturn]] void fail(const char* function, int status) const;

  Library library;
  Function<int(int*, int*)> version{library, "nvrtcVersion"};
  Function<int(int*)> architecture_count{library, "nvrtcGetNumSupportedArchs"};
  Function<int(int*)> architectures{library, "nvrtcGetSupportedArchs"};
  Function<const char*(int)> error_string{library, "nvrtcGetErrorString"};
  Function<int(void**, const char*, const char*, int, const char* const*, const char* const*)>
      create_program{library, "nvrtcCreateProgram"};
  Function<int(void**)> destroy_program{library, "nvrtcDestroyProgram"};
  Function<int(void*, int, const char* const*)> compile{library, "nvrtcCompileProgram"};
  Function<int(void*, size_t*)> log_size{library, "nvrtcGetProgramLogSize"};
  Function<int(void*, char*)> log{library, "nvrtcGetProgramLog"};
  Function<int(void*, size_t*)> cubin_size{library, "nvrtcGetCUBINSize"};
  Function<int(void*, char*)> cubin{library, "nvrtcGetCUBIN"};
  Function<int(void*, size_t*)> ptx_size{library, "nvrtcGetPTXSize"};
  Function<int(void*, char*)> ptx{library, "nvrtcGetPTX"};
};

}  // namespace ferrule::cuda

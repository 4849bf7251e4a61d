// Modules and launches.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstring>

#include "grid.h"
#include "image.h"
#include "streams.h"

namespace standin {
namespace {

constexpr size_t largest_parameters = 4096;
constexpr unsigned largest_grid = 0x7fffffff;

struct Module {
  int device;
  void* library;  // null once unloaded
  Range image = {};
  Range shared = {};
};

struct Kernel {
  std::string name;
  std::shared_ptr<Module> module;
  void (*entry)(const void*);
  KernelLimits limits;
};

auto& modules = immortal<Handles<CUmodule, Module>>("module", CUDA_ERROR_INVALID_HANDLE);
auto& kernels = immortal<Handles<CUfunction, Kernel>>("function", CUDA_ERROR_INVALID_HANDLE);

void* open_library(std::string_view bytes) {
  std::string path = folder() + format("/module-%lx-XXXXXX", fresh_handle());
  const int file = mkstemp(path.data());
  const bool written = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  close(file);
  void* library = written ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  unlink(path.c_str());
  if (!library) throw Error{CUDA_ERROR_INVALID_IMAGE, written ? dlerror() : "cannot write " + path};
  return library;
}

// A damaged image is no violation, since it may come from a cache on disk.
Module open_image(const void* image) {
  ImageHeader header;
  std::memcpy(&header.magic, image, sizeof header.magic);
  if (header.magic != ImageHeader::expected_magic) throw Error{CUDA_ERROR_INVALID_IMAGE, {}};
  std::memcpy(&header, image, sizeof header);
  const std::string_view library(static_cast<const char*>(image) + sizeof header, header.bytes);
  if (checksum(library) != header.checksum) throw Error{CUDA_ERROR_INVALID_IMAGE, {}};
  const uint64_t capability = setting("capability");
  const bool is_of_family = header.is_virtual || header.capability / 10 == capability / 10;
  require(is_of_family && header.capability <= capability, CUDA_ERROR_NO_BINARY_FOR_GPU,
          "code for sm_%lu on a device of sm_%lu", header.capability, capability);
  return {current_device(), open_library(library)};
}

void locate_segments(Module& module) {
  link_map* map;
  dlinfo(module.library, RTLD_DI_LINKMAP, &map);
  const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(map->l_addr);
  const auto* segments = reinterpret_cast<const ElfW(Phdr)*>(map->l_addr + header->e_phoff);
  for (const auto* segment = segments; segment < segments + header->e_phnum; ++segment) {
    if (segment->p_type != PT_LOAD) continue;
    module.image = {map->l_addr, segment->p_vaddr + segment->p_memsz};
    module.shared = {map->l_addr + segment->p_vaddr + segment->p_filesz,
                     segment->p_memsz - segment->p_filesz};
  }
}

std::string read_parameters(const Kernel& kernel, void** separate, void** extra) {
  require(!separate != !extra, CUDA_ERROR_INVALID_VALUE, "give one of kernelParams and extra");
  const size_t expected = kernel.limits.parameter_bytes;
  if (separate) return {static_cast<const char*>(separate[0]), expected};
  const char* buffer = nullptr;
  size_t bytes = 0;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = static_cast<const char*>(extra[1]);
    } else {
      require(extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE, CUDA_ERROR_INVALID_VALUE,
              "extra has an unknown key, or no end");
      bytes = *static_cast<const size_t*>(extra[1]);
    }
  }
  require(buffer && bytes == expected, CUDA_ERROR_INVALID_VALUE,
          "%s takes %zu bytes of parameters, and is given %zu", kernel.name.c_str(), expected,
          bytes);
  return {buffer, bytes};
}

}  // namespace

extern "C" {

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return call([&] {
    Module module = open_image(image);
    locate_segments(module);
    *handle = modules.add(module);
    ++counter("module_loads");
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return call([&] {
    Module& module = modules[handle];
    require(module.device == current_device(), CUDA_ERROR_INVALID_CONTEXT,
            "the module is of another context");
    forbid_while_capturing();
    finish_work(module.device);
    dlclose(std::exchange(module.library, nullptr));
    for (const auto& [function, kernel] : std::map(kernels.begin(), kernels.end())) {
      if (kernel->module.get() == &module) kernels.remove(function);
    }
    modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return call([&] {
    const auto& module = modules.share(handle);
    require(module->device == current_device(), CUDA_ERROR_INVALID_CONTEXT,
            "the module is of another context");
    const void* limits = dlsym(module->library, format("%s_limits", name).c_str());
    require(limits, CUDA_ERROR_NOT_FOUND, "the module has no kernel %s", name);
    const auto entry = reinterpret_cast<void (*)(const void*)>(dlsym(module->library, name));
    *function = kernels.add({name, module, entry, *static_cast<const KernelLimits*>(limits)});
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream handle, void** parameters, void** extra) {
  return call([&] {
    Stream& stream = current_stream(handle);
    const Kernel& kernel = kernels[function];
    const char* name = kernel.name.c_str();
    const std::shared_ptr<Module> module = kernel.module;
    require(module->library && module->device == stream.device, CUDA_ERROR_INVALID_HANDLE,
            "the module of %s is unloaded, or of another context", name);
    require(grid_x >= 1 && grid_x <= largest_grid, CUDA_ERROR_INVALID_VALUE,
            "%s has a grid of %u blocks", name, grid_x);
    require(block_x >= 1 && block_x <= std::min(kernel.limits.threads, largest_block),
            CUDA_ERROR_INVALID_VALUE, "%s has blocks of %u threads", name, block_x);
    require(kernel.limits.parameter_bytes <= largest_parameters, CUDA_ERROR_INVALID_VALUE,
            "%s has more than 4 KB of parameters", name);
    require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 &&
                block_x % warp_size == 0 && shared_bytes == 0,
            CUDA_ERROR_NOT_SUPPORTED,
            "the stand-in has only one dimension, whole warps and static shared memory");
    const Launch launch{kernel.entry,  read_parameters(kernel, parameters, extra),
                        grid_x,        block_x,
                        module->image, module->shared};
    submit(stream, {"kernel " + kernel.name, [launch, module] {
                      require(module->library, CUDA_ERROR_LAUNCH_FAILED, "its module is unloaded");
                      run_grid(launch);
                    }});
    ++counter("kernel_launches");
  });
}
}

}  // namespace standin

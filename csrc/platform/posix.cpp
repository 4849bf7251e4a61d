// The part of the platform that Linux and macOS share.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>
#include <stdexcept>

#include "platform/memory.h"
#include "platform/process.h"

namespace ferrule::platform {

std::span<std::byte> map_pages(int64_t bytes) {
  const auto length = static_cast<size_t>(bytes);
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(start, length, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(start), length};
}

void unmap_pages(std::span<std::byte> pages) noexcept { munmap(pages.data(), pages.size()); }

void discard_pages(std::span<std::byte> memory) noexcept {
  const std::span<std::byte> pages = huge_pages_in(memory);
  if (!pages.empty()) madvise(pages.data(), pages.size(), MADV_DONTNEED);
}

int64_t process_id() { return getpid(); }

bool add_fork_handlers(ForkHandlers handlers) {
  return pthread_atfork(handlers.before, handlers.in_parent, handlers.in_child) == 0;
}

SharedLibrary::SharedLibrary(const std::string& path)
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw std::runtime_error(dlerror());
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

}  // namespace ferrule::platform

// The platform on Windows, which has no fork() and no signals that a worker could take.
#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

#include <bit>
#include <new>
#include <system_error>
#include <thread>

#include "platform/memory.h"
#include "platform/paths.h"
#include "platform/process.h"
#include "platform/threads.h"

namespace ferrule::platform {
namespace {

// Workers never end, so their code must outlast any FreeLibrary.
void pin_this_library() {
  HMODULE library;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     reinterpret_cast<LPCWSTR>(&pin_this_library), &library);
}

}  // namespace

// Large pages need a privilege that processes seldom have.
std::span<std::byte> map_pages(int64_t bytes) {
  const auto length = static_cast<size_t>(bytes);
  void* start = VirtualAlloc(nullptr, length, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (start == nullptr) throw std::bad_alloc();
  return {static_cast<std::byte*>(start), length};
}

void unmap_pages(std::span<std::byte> pages) noexcept { VirtualFree(pages.data(), 0, MEM_RELEASE); }

void discard_pages(std::span<std::byte> memory) noexcept {
  const std::span<std::byte> pages = huge_pages_in(memory);
  if (!pages.empty()) VirtualAlloc(pages.data(), pages.size(), MEM_RESET, PAGE_READWRITE);
}

// What the process may still commit. Memory counts from its allocation, touched or not.
int64_t available_memory(const std::string&) {
  MEMORYSTATUSEX status = {};
  status.dwLength = sizeof status;
  GlobalMemoryStatusEx(&status);
  return static_cast<int64_t>(status.ullAvailPageFile);
}

std::optional<int64_t> touched_memory() { return std::nullopt; }

int64_t process_id() { return GetCurrentProcessId(); }

bool add_fork_handlers(ForkHandlers) { return true; }

SharedLibrary::SharedLibrary(const std::string& path)
    : handle_(LoadLibraryW(path_from_utf8(path).c_str())) {
  if (handle_ == nullptr)
    throw std::system_error(static_cast<int>(GetLastError()), std::system_category(), path);
}

void* SharedLibrary::find(const char* symbol) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
}

// A process whose threads are in several groups of processors has no mask.
int schedulable_cores() {
  DWORD_PTR own = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  if (own != 0) return std::popcount(own);
  return std::max(static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)), 1);
}

std::optional<int> cpu_quota(const std::string&) { return std::nullopt; }

bool spawn_thread(std::function<void()> body, int) {
  pin_this_library();
  try {
    std::thread(std::move(body)).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

// A thread ends here without being unwound.
void call_or_sleep_on_thread_exit(void (*function)(void*), void* argument) { function(argument); }

}  // namespace ferrule::platform

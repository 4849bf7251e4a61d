// The process itself: its identity across fork(), and the libraries in it.
#pragma once

#include <cstdint>
#include <string>

namespace ferrule::platform {

int64_t process_id();

// What to call around each fork(), on the thread that forks. Any may be null.
struct ForkHandlers {
  void (*before)() = nullptr;
  void (*in_parent)() = nullptr;
  void (*in_child)() = nullptr;
};

// They stay for the life of the process. Returns false if there is no memory for them.
bool add_fork_handlers(ForkHandlers handlers);

// A shared library, which stays open for the life of the process.
class SharedLibrary {
 public:
  // Throws std::runtime_error with the system's reason.
  explicit SharedLibrary(const std::string& path);

  // Null if it has no such symbol.
  void* find(const char* symbol) const;

 private:
  void* handle_;
};

}  // namespace ferrule::platform

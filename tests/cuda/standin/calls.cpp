#include "calls.h"

#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <mutex>
#include <utility>

#include "memory.h"
#include "streams.h"

namespace standin {
namespace {

auto& call_lock = immortal<std::mutex>();
auto& counters = immortal<std::map<std::string, int64_t>>();
auto& settings = immortal<std::map<std::string, int64_t>>();
auto& violations = immortal<std::string>();

std::string format_list(const char* pattern, va_list arguments) {
  char text[1024];
  std::vsnprintf(text, sizeof text, pattern, arguments);
  return text;
}

}  // namespace

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = format_list(pattern, arguments);
  va_end(arguments);
  return text;
}

void require(bool condition, int status, const char* pattern, ...) {
  if (condition) return;
  va_list arguments;
  va_start(arguments, pattern);
  std::string reason = format_list(pattern, arguments);
  va_end(arguments);
  throw Error{status, std::move(reason)};
}

void report(const std::string& violation) { violations += violation + '\n'; }

int64_t& counter(const std::string& name) { return counters[name]; }

int64_t& setting(const std::string& name) { return settings.at(name); }

std::string folder() {
  Dl_info library;
  dladdr(reinterpret_cast<void*>(&folder), &library);
  const std::string path = library.dli_fname;
  return path.substr(0, path.rfind('/'));
}

int run_call(const char* name, const std::function<void()>& body) {
  const std::lock_guard guard(call_lock);
  try {
    body();
    return 0;
  } catch (const Error& error) {
    if (!error.reason.empty()) report(format("%s: %s", name, error.reason.c_str()));
    return error.status;
  }
}

uintptr_t fresh_handle() {
  static uintptr_t last = 0x1000;
  return last += 16;
}

// What the Python side calls. Text stays valid until the thread's next such call.
extern "C" {

void standin_set(const char* name, int64_t value) {
  call([&] { settings[name] = value; });
}

const char* standin_counters() {
  thread_local std::string text;
  call([] {
    text.clear();
    for (const auto& [name, value] : counters) text += format("%s %ld\n", name.c_str(), value);
  });
  return text.c_str();
}

const char* standin_take_violations() {
  thread_local std::string text;
  call([] {
    finish_all_work();
    report_host_access();
    revive_contexts();
    text = std::exchange(violations, {});
  });
  return text.c_str();
}
}

}  // namespace standin

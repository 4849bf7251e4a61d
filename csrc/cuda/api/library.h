// NVIDIA's libraries are opened at run time, so one build serves machines with and without them.
//
// The headers beside this one declare the little that we call, under NVIDIA's own names. A handle
// is a `void*` and an enumeration an `int`. A test holds each declaration against the real headers.
#pragma once

#include <memory>
#include <string>

#include "platform/process.h"

namespace ferrule::cuda {

// A shared library, which stays open for the life of the process.
class Library {
 public:
  // `title` is what errors call it. Throws DeviceError.
  Library(std::string title, const std::string& path);

  void* symbol(const char* name) const;

 private:
  std::string title_;
  platform::SharedLibrary library_;
};

template <class Signature>
struct Function;

template <class Result, class... Parameters>
struct Function<Result(Parameters...)> {
  Function(const Library& library, const char* symbol)
      : name(symbol),
        address(reinterpret_cast<Result (*)(Parameters...)>(library.symbol(symbol))) {}

  Result operator()(Parameters... arguments) const { return address(arguments...); }

  const char* name;
  Result (*address)(Parameters...);
};

// Destroys a handle with the library's function for that. There is nothing to do if it fails.
struct Destroy {
  int (*function)(void*) = nullptr;

  void operator()(void* handle) const { function(handle); }
};

using Handle = std::unique_ptr<void, Destroy>;

// What the four libraries have in common: a status of 0 is success, and `Api::fail` throws for any
// other.
template <class Api>
struct Checked {
  template <class Signature, class... Arguments>
  void call(const Function<Signature>& function, Arguments... arguments) const {
    if (const int status = function(arguments...)) {
      static_cast<const Api*>(this)->fail(function.name, status);
    }
  }

  // Calls a function that writes a new handle through its first parameter.
  template <class Signature, class... Arguments>
  Handle make(const Function<Signature>& create, const Function<int(void*)>& destroy,
              Arguments... arguments) const {
    void* handle = nullptr;
    call(create, &handle, arguments...);
    return {handle, {destroy.address}};
  }
};

}  // namespace ferrule::cuda

// NVRTC, on the host's compiler. Its command line is in the file `compile-kernels`, and what it
// makes is kept in the folder `kernels`, by content.
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "calls.h"
#include "image.h"

namespace standin {
namespace {

namespace fs = std::filesystem;

struct Program {
  std::string source;
  std::map<std::string, std::string> headers;
  std::string log = {};
  std::string cubin = {};
  std::string ptx = {};
};

constexpr int architectures[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

auto& programs = immortal<Handles<nvrtcProgram, Program>>("program", NVRTC_ERROR_INVALID_PROGRAM);

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

void write_file(const fs::path& path, const std::string& text) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << text;
}

// Makes a kernel take its parameter by reference, so that the driver can call it whatever the type.
std::string adapt_line(const std::string& line) {
  unsigned threads;
  char name[256], type[256];
  int end = 0;
  std::sscanf(line.c_str(),
              " extern \"C\" __global__ void __launch_bounds__(%u%*[,0-9 )]%255[^(](const %255s%n",
              &threads, name, type, &end);
  if (end == 0) {
    require(line.find("__global__") == line.npos, NVRTC_ERROR_COMPILATION,
            "the stand-in cannot read this kernel's signature: %s", line.c_str());
    return line;
  }
  return format(
             "extern \"C\" __global__ const unsigned %s_limits[] = {%u, sizeof(%s)}; "
             "extern \"C\" __global__ void %s(const %s&",
             name, threads, type, name, type) +
         line.substr(end);
}

std::string adapt_source(const std::string& source) {
  std::istringstream lines(source);
  std::string adapted;
  for (std::string line; std::getline(lines, line);) adapted += adapt_line(line) + '\n';
  return adapted;
}

bool run_compiler(const fs::path& directory) {
  const std::string script = folder() + "/compile-kernels";
  const char* arguments[] = {"sh", script.c_str(), directory.c_str(), nullptr};
  pid_t child;
  int status = posix_spawnp(&child, "sh", nullptr, nullptr, const_cast<char**>(arguments), environ);
  if (status != 0) return false;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

fs::path cached_library(const Program& program) {
  std::string content = program.source;
  for (const auto& [name, text] : program.headers) content += '\0' + name + '\0' + text;
  return folder() + format("/kernels/%016lx-%zu.so", checksum(content), content.size());
}

std::string build_library(Program& program) {
  const fs::path cached = cached_library(program);
  if (fs::exists(cached)) return read_file(cached);
  const fs::path directory = format("%s.%d", cached.c_str(), getpid());
  write_file(directory / "source.cpp", adapt_source(program.source));
  for (const auto& [name, text] : program.headers) write_file(directory / name, text);
  const bool built = run_compiler(directory);
  program.log = read_file(directory / "log");
  if (!built) throw Error{NVRTC_ERROR_COMPILATION, {}};
  fs::rename(directory / "library.so", cached);
  fs::remove_all(directory);
  return read_file(cached);
}

struct Target {
  unsigned capability = 0;
  bool is_virtual = false;
};

Target target_in(const std::vector<std::string_view>& options) {
  Target target;
  for (const std::string_view option : options) {
    if (char kind[8];
        std::sscanf(option.data(), "-arch=%7[a-z]_%u", kind, &target.capability) == 2) {
      target.is_virtual = std::string_view(kind) == "compute";
      continue;
    }
    const std::string_view name = option.substr(option.find_first_not_of('-'));
    require(name == "std=c++20" || name == "default-device" || name == "fmad=false" ||
                name == "lineinfo",
            NVRTC_ERROR_INVALID_OPTION, "the stand-in lacks the option %s", option.data());
  }
  if (!std::ranges::count(architectures, static_cast<int>(target.capability))) {
    throw Error{NVRTC_ERROR_INVALID_OPTION, {}};
  }
  return target;
}

}  // namespace

extern "C" {

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = CUDA_VERSION / 1000;
  *minor = 99;  // no real release's, so that no cache mixes our images with real ones
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(architectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* capabilities) {
  std::ranges::copy(architectures, capabilities);
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult status) {
  if (status == NVRTC_ERROR_COMPILATION) return "NVRTC_ERROR_COMPILATION";
  if (status == NVRTC_ERROR_INVALID_OPTION) return "NVRTC_ERROR_INVALID_OPTION";
  return "see the stand-in's violations";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* handle, const char* source, const char*, int count,
                               const char* const* headers, const char* const* names) {
  return call<nvrtcResult>([&] {
    Program program{source, {}};
    for (int index = 0; index < count; ++index) {
      require(names[index][0] != '/' && !std::strstr(names[index], ".."), NVRTC_ERROR_INVALID_INPUT,
              "the stand-in cannot keep a header named %s", names[index]);
      program.headers[names[index]] = headers[index];
    }
    *handle = programs.add(std::move(program));
  });
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* handle) {
  return call<nvrtcResult>([&] {
    programs.remove(*handle);
    *handle = nullptr;
  });
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram handle, int count, const char* const* options) {
  return call<nvrtcResult>([&] {
    Program& program = programs[handle];
    const Target target = target_in({options, options + count});
    ++counter("compilations");
    const std::string library = build_library(program);
    const ImageHeader header{ImageHeader::expected_magic, target.capability, target.is_virtual,
                             library.size(), checksum(library)};
    (target.is_virtual ? program.ptx : program.cubin) =
        std::string(reinterpret_cast<const char*>(&header), sizeof header) + library;
  });
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram handle, size_t* size) {
  return call<nvrtcResult>([&] { *size = programs[handle].log.size() + 1; });
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram handle, char* log) {
  return call<nvrtcResult>([&] { std::strcpy(log, programs[handle].log.c_str()); });
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram handle, size_t* size) {
  return call<nvrtcResult>([&] { *size = programs[handle].cubin.size(); });
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram handle, char* image) {
  return call<nvrtcResult>([&] { programs[handle].cubin.copy(image, std::string::npos); });
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram handle, size_t* size) {
  return call<nvrtcResult>([&] { *size = programs[handle].ptx.size(); });
}

nvrtcResult nvrtcGetPTX(nvrtcProgram handle, char* image) {
  return call<nvrtcResult>([&] { programs[handle].ptx.copy(image, std::string::npos); });
}
}

}  // namespace standin

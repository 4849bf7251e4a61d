#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ferrule::platform {

// Windows would otherwise take the bytes in its own code page. Other systems take them as they are.
inline std::filesystem::path path_from_utf8(std::string_view text) {
#ifdef _WIN32
  return std::u8string(text.begin(), text.end());
#else
  return text;
#endif
}

}  // namespace ferrule::platform

#pragma once

#include <filesystem>

#include "bundle/format.h"
#include "cpu/micro/catalog.h"

namespace ferrule::bundle {

// Reads the description that suits the catalog, and loads its kernels. No byte is used before its
// checksum has been verified. Whatever the file holds, this returns or throws a std::exception.
Description read_program(const std::filesystem::path& path, const cpu::Catalog& catalog,
                         int threads);

}  // namespace ferrule::bundle

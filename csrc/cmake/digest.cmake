# A script that writes the definition of `kSourceDigest` to OUTPUT, for the files in SOURCES.

foreach(source IN LISTS SOURCES)
  file(READ "${source}" text)  # which gives the same line endings on every system
  string(SHA256 digest "${digest}${text}")
endforeach()
string(SUBSTRING "${digest}" 0 16 digest)
file(WRITE "${OUTPUT}" "#include \"bundle/digest.h\"
const uint64_t ferrule::bundle::kSourceDigest = 0x${digest};
")

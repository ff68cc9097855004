# Writes OUTPUT, a C file that holds VERSION and a digest of everything under ROOT/src. The disk cache keys on
# the digest, so no change to the compiler can meet a kernel that an earlier compiler built.
file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/src/*)
foreach(source ${sources})
  file(SHA256 ${ROOT}/${source} digest)
  string(APPEND listing "${digest} ${source}\n")
endforeach()
string(SHA256 build_id "${listing}")
file(WRITE ${OUTPUT} "#include \"eft.h\"
const char eft_build_id[] = \"${build_id}\";
const char *eft_version(void) { return \"${VERSION}\"; }
")

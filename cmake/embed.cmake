# Writes OUTPUT, a C file with the text of each Python file FOLDER/NAME.py as `const char PREFIX_NAME[]`, and
# the list of them all as `const Source PREFIX_sources[]`, which a zeroed one ends.
file(GLOB files RELATIVE ${ROOT} ${ROOT}/${FOLDER}/*.py)
foreach(file IN LISTS files)
  get_filename_component(name ${file} NAME_WE)
  file(READ ${ROOT}/${file} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND texts "const char ${PREFIX}_${name}[] = \"${bytes}\";\n")
  string(APPEND sources "{.path = \"${file}\", .text = ${PREFIX}_${name}, .first_line = 1, .is_embedded = true},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"base/compiler.h\"\n${texts}const Source ${PREFIX}_sources[] = {\n${sources}{0}};\n")

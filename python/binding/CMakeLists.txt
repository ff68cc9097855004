if(IS_ABSOLUTE "${EFT_PYTHON}")
  set(Python_EXECUTABLE ${EFT_PYTHON})
endif()
find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB binding_sources CONFIGURE_DEPENDS *.c)
Python_add_library(_core MODULE WITH_SOABI ${binding_sources})
target_link_libraries(_core PRIVATE eft)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION eft)
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/eft)
endif()

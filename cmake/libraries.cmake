# The libraries that other programs link, and what `cmake --install` puts beside them. Both export only what
# eft.h declares. The target `eft`, whose every name is visible, is for this project's own programs.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(CONFIGURE OUTPUT nothing.c CONTENT "typedef int all_of_it_comes_from_the_archive;\n")
add_library(eft_shared SHARED ${PROJECT_BINARY_DIR}/nothing.c)
set_target_properties(eft_shared PROPERTIES OUTPUT_NAME eft EXPORT_NAME eft SOVERSION 0)
target_link_libraries(eft_shared PRIVATE -Wl,--whole-archive eft -Wl,--no-whole-archive)
# Its threads outlive dlclose, so its code must too.
target_link_options(eft_shared PRIVATE -Wl,-z,nodelete)

# Hidden names in an archive would still collide with the program's own. Once all is one object they can be local.
add_custom_command(OUTPUT eft.o DEPENDS eft VERBATIM
                   COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:eft> -o eft.o
                   COMMAND ${CMAKE_OBJCOPY} --localize-hidden eft.o)
add_library(eft_static STATIC ${PROJECT_BINARY_DIR}/eft.o)
set_target_properties(eft_static PROPERTIES OUTPUT_NAME eft EXPORT_NAME static LINKER_LANGUAGE C
                                            ARCHIVE_OUTPUT_DIRECTORY static)
target_link_libraries(eft_static INTERFACE -pthread m ${CMAKE_DL_LIBS})

foreach(library eft_shared eft_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
install(TARGETS eft_shared eft_static EXPORT eft)
install(TARGETS eft_program)
install(FILES include/eft.h TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/eft)
install(EXPORT eft NAMESPACE eft:: FILE eft-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(eft-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/eft-config-version.cmake DESTINATION ${package_folder})

# Paths are relative to the file, since `cmake --install --prefix` may put it anywhere.
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/eft.pc.in eft.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/eft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

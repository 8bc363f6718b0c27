# The C++ library and its CMake package. The Python package installs its own copy of the library.
if(SKBUILD)
  return()
endif()
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/whimbrel)
install(TARGETS whimbrel EXPORT whimbrel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/whimbrel TYPE INCLUDE)
install(EXPORT whimbrel NAMESPACE whimbrel:: FILE whimbrel-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(whimbrel-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/whimbrel-config-version.cmake DESTINATION ${package_dir})

# The C++ library, its CMake package and its pkg-config file. The Python package installs its own copy of the library.
if(SKBUILD)
  return()
endif()
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/whimbrel)
install(TARGETS whimbrel EXPORT whimbrel INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(WHIMBREL_TEXT)
  install(TARGETS whimbrel_text EXPORT whimbrel)
endif()
install(DIRECTORY include/whimbrel TYPE INCLUDE)
install(EXPORT whimbrel NAMESPACE whimbrel:: FILE whimbrel-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(whimbrel-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/whimbrel-config-version.cmake DESTINATION ${package_dir})

# Its folders are relative to the file itself, since `cmake --install --prefix` and a later move both change the prefix.
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/whimbrel.pc.in whimbrel.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/whimbrel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

whimbrel_require(CLI11 libcli11-dev)
whimbrel_require(ZLIB zlib1g-dev)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(whimbrel_cli ${sources})
target_include_directories(whimbrel_cli PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(whimbrel_cli PRIVATE whimbrel_server CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
# The time goes in the library. CLI11 and the JSON library compile much faster like this.
target_compile_options(whimbrel_cli PRIVATE -Og)
set_target_properties(whimbrel_cli PROPERTIES OUTPUT_NAME whimbrel RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(SKBUILD)
  set_target_properties(whimbrel_cli PROPERTIES INSTALL_RPATH $ORIGIN/..)
  install(TARGETS whimbrel_cli DESTINATION whimbrel/bin)
else()
  file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(whimbrel_cli PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
  install(TARGETS whimbrel_cli)
endif()

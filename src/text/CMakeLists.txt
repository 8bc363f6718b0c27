# Tokenizers, embedders and rerankers. They are a library of their own, on the engine's public interface, so that a
# program which wants only tensors does not load them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp ../c_api/text/*.cpp)
add_library(whimbrel_text SHARED ${sources})
add_library(whimbrel::text ALIAS whimbrel_text)
whimbrel_unity(whimbrel_text)
target_link_libraries(whimbrel_text PUBLIC whimbrel PRIVATE whimbrel_support nlohmann_json::nlohmann_json
                      PkgConfig::PCRE2 PkgConfig::UTF8PROC OpenSSL::Crypto Threads::Threads)
set_target_properties(whimbrel_text PROPERTIES EXPORT_NAME text INSTALL_RPATH ${origin}
                                               LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)
if(NOT APPLE)
  target_link_options(whimbrel_text PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/c_api/exports.map)
endif()
if(NOT SKBUILD)
  set_target_properties(whimbrel_text PROPERTIES VERSION ${PROJECT_VERSION}
                                                 SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

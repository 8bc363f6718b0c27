# All that needs no socket: parsers, models and routes.
file(GLOB core_sources CONFIGURE_DEPENDS runtime/*.cpp config/*.cpp protocol/*.cpp models/*.cpp service/*.cpp
     http/routes.cpp)
add_library(whimbrel_server_core STATIC ${core_sources})
whimbrel_unity(whimbrel_server_core)
target_link_libraries(whimbrel_server_core PUBLIC whimbrel_text whimbrel_support Threads::Threads
                      PRIVATE Boost::headers simdjson::simdjson nlohmann_json::nlohmann_json
                              PkgConfig::TOML PkgConfig::PROMETHEUS OpenSSL::Crypto ZLIB::ZLIB)

add_library(whimbrel_server STATIC serve.cpp http/http_server.cpp)
target_link_libraries(whimbrel_server PUBLIC whimbrel_server_core PRIVATE Boost::headers OpenSSL::SSL)
if(WIN32)
  target_link_libraries(whimbrel_server PRIVATE ws2_32 mswsock)
endif()

if(WHIMBREL_GRPC)
  # Generated now, because the linters need the header before any build. Unchanged files keep their times.
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated}/fresh)
  execute_process(COMMAND ${PROTOC} --cpp_out=${generated}/fresh inference.proto
                  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/grpc COMMAND_ERROR_IS_FATAL ANY)
  foreach(name inference.pb.h inference.pb.cc)
    file(COPY_FILE ${generated}/fresh/${name} ${generated}/${name} ONLY_IF_DIFFERENT)
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS grpc/inference.proto)

  file(GLOB grpc_sources CONFIGURE_DEPENDS grpc/*.cpp)
  target_sources(whimbrel_server PRIVATE ${grpc_sources} ${generated}/inference.pb.cc)
  target_include_directories(whimbrel_server SYSTEM PRIVATE ${generated})
  target_compile_definitions(whimbrel_server PRIVATE WHIMBREL_GRPC)
  target_link_libraries(whimbrel_server PRIVATE PkgConfig::GRPC PkgConfig::PROTOBUF)
endif()

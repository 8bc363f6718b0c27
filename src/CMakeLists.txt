# One static library a folder, each of which sees only those below it.
function(whimbrel_layer folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(whimbrel_${folder} STATIC ${sources})
  target_link_libraries(whimbrel_${folder} PUBLIC ${ARGN})
  whimbrel_unity(whimbrel_${folder})
endfunction()

whimbrel_layer(support fmt::fmt)
target_include_directories(whimbrel_support PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(whimbrel_support SYSTEM PUBLIC ${UTF8CPP_INCLUDE_DIR})
whimbrel_layer(base whimbrel_support Threads::Threads ${CMAKE_DL_LIBS})
if(WIN32)
  target_link_libraries(whimbrel_base PUBLIC bcrypt synchronization)
  target_compile_definitions(whimbrel_base PUBLIC WHIMBREL_EXPORTING)
else()
  target_link_libraries(whimbrel_base PUBLIC OpenSSL::Crypto)
endif()
add_subdirectory(cpu)
whimbrel_layer(model whimbrel_base)
target_include_directories(whimbrel_model SYSTEM PUBLIC ${PROTOZERO_INCLUDE_DIR})
whimbrel_layer(ops whimbrel_model whimbrel_cpu ${RE2_LIBRARY})

# The operator table calls every add_NAME_ops that a file below ops/ defines, so a new family is one new file.
get_target_property(operator_sources whimbrel_ops SOURCES)
foreach(source ${operator_sources})
  file(STRINGS ${source} definitions REGEX "^void add_[a-z0-9_]+_ops\\(Registry")
  string(REGEX MATCHALL "add_[a-z0-9_]+_ops" families "${definitions}")
  foreach(family ${families})
    string(APPEND family_declarations "void ${family}(Registry& ops);\n")
    string(APPEND family_calls "    ${family}(*ops);\n")
  endforeach()
endforeach()
configure_file(ops/families.cpp.in families.cpp @ONLY)
target_sources(whimbrel_ops PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/families.cpp)

whimbrel_layer(passes whimbrel_ops)
whimbrel_layer(exec whimbrel_passes)
add_subdirectory(providers)
whimbrel_layer(session whimbrel_providers nlohmann_json::nlohmann_json)
whimbrel_layer(tools whimbrel_session)
whimbrel_layer(serving whimbrel_session)
whimbrel_layer(c_api whimbrel_serving)

# These define the public interface, so all of their objects go in.
add_library(whimbrel SHARED $<TARGET_OBJECTS:whimbrel_base> $<TARGET_OBJECTS:whimbrel_session>
                            $<TARGET_OBJECTS:whimbrel_tools> $<TARGET_OBJECTS:whimbrel_serving>
                            $<TARGET_OBJECTS:whimbrel_c_api>)
add_library(whimbrel::whimbrel ALIAS whimbrel)
target_link_libraries(whimbrel PRIVATE whimbrel_providers)
target_include_directories(whimbrel PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(whimbrel PUBLIC cxx_std_20)
target_compile_options(whimbrel INTERFACE ${public_flags})
if(NOT APPLE AND NOT WIN32)
  target_link_options(whimbrel PRIVATE LINKER:--no-undefined
                                       LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/c_api/exports.map)
  # The pool's threads run the library's code for as long as the process lives, so it is never unloaded. macOS keeps any
  # library that has thread-local variables, and on Windows the library pins itself.
  target_link_options(whimbrel PRIVATE LINKER:-z,nodelete)
endif()
set_target_properties(whimbrel PROPERTIES LINKER_LANGUAGE CXX)
if(NOT SKBUILD)
  set_target_properties(whimbrel PROPERTIES VERSION ${PROJECT_VERSION}
                                            SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

if(WHIMBREL_ONNXRUNTIME)
  add_subdirectory(onnxruntime_api)
endif()
if(WHIMBREL_COMMAND)
  add_subdirectory(server)
  add_subdirectory(cli)
endif()

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_folder
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_folder)
  message(FATAL_ERROR "nanobind is missing from ${Python_EXECUTABLE}. Run `make setup`, or set WHIMBREL_PYTHON=OFF")
endif()
set(nanobind_DIR ${nanobind_folder})
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
# The stable ABI applies to a wheel for Python 3.12, which then serves all later versions.
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN whimbrel ${sources})
target_link_libraries(_native PRIVATE whimbrel_text)
whimbrel_unity(_native)

if(SKBUILD)
  set_target_properties(_native PROPERTIES INSTALL_RPATH ${origin})
  install(TARGETS _native whimbrel whimbrel_text DESTINATION whimbrel)
  if(WHIMBREL_BUNDLED_LICENCES)
    install(DIRECTORY ${WHIMBREL_BUNDLED_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled)
  endif()
  return()
endif()

# An importable package in the build tree. Its Python files are links, so editing one needs no build.
set(package ${CMAKE_CURRENT_BINARY_DIR}/whimbrel)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} whimbrel/*.py whimbrel/*.pyi
     whimbrel/py.typed whimbrel/*.egg-info)
foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
endforeach()
if(WHIMBREL_COMMAND)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
endif()
add_custom_target(python ALL DEPENDS _native)

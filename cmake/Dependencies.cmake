# Like find_package, but a missing package stops with the line that installs it.
macro(whimbrel_require package debian_package)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "${package} is missing. Install it with: sudo apt-get install ${debian_package}")
  endif()
endmacro()

find_package(Threads REQUIRED)
whimbrel_require(fmt libfmt-dev)
whimbrel_require(OpenSSL libssl-dev)
whimbrel_require(nlohmann_json nlohmann-json3-dev)

find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(NOT PROTOZERO_INCLUDE_DIR)
  message(FATAL_ERROR "protozero is missing. Install it with: sudo apt-get install libprotozero-dev")
endif()

# ONNX defines its regular expressions as RE2's.
find_library(RE2_LIBRARY re2)
if(NOT RE2_LIBRARY)
  message(FATAL_ERROR "RE2 is missing. Install it with: sudo apt-get install libre2-dev")
endif()

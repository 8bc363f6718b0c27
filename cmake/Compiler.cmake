if(MSVC OR (WIN32 AND NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU"))
  message(FATAL_ERROR "On Windows, build with MinGW-w64's GCC. Any compiler can then use the library's C interface.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The kernels say what is unrolled and vectorised, so -O3 would only cost size and compile time.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Dimensions are int64_t throughout, and comparing them with container sizes is routine.
add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers -fno-math-errno
                    -fno-trapping-math -fopenmp-simd -ffunction-sections -fdata-sections)
if(APPLE)
  add_link_options(LINKER:-dead_strip)
  set(origin @loader_path)
else()
  add_link_options(LINKER:--gc-sections)
  set(origin $ORIGIN)
endif()
if(WIN32)
  # A stop token's usual semaphore keeps its waiters in a table of each module's own, so a program could not wake the
  # library. Both must be compiled with the other kind.
  set(public_flags -D_GLIBCXX_USE_POSIX_SEMAPHORE=1)
  add_compile_options(${public_flags})
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _WIN32_WINNT=0x0A00)
  # GCC does not align the stack for wide vectors here, but spills them as if it did. Templates overflow the usual
  # object format's count of sections.
  add_compile_options(-Wa,-muse-unaligned-vector-move -Wa,-mbig-obj)
  # A program finds its libraries in its own folder.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
if(WHIMBREL_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 raises these falsely inside std::string and std::optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
  # It takes each source of a unity build for a header.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
else()
  # WHIMBREL_VECTORIZE also marks templates that cannot be vectorised for every type.
  add_compile_options(-Wno-pass-failed)
endif()
if(WHIMBREL_SANITIZE)
  # The libraries in WHIMBREL_UNSANITIZED keep a release's flags, so ccache has their objects already.
  set(sanitizer_options -O0 -g1 -fsanitize=${WHIMBREL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<$<NOT:$<IN_LIST:$<TARGET_PROPERTY:NAME>,${WHIMBREL_UNSANITIZED}>>:${sanitizer_options}>")
  add_link_options(-fsanitize=${WHIMBREL_SANITIZE})
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

# Compiles a target's sources in a few large units, each from one folder. Most of a small file's time goes on the same
# headers and templates, so this halves a build. Names in anonymous namespaces must then be unique within a folder.
# Files named *.simd.cpp stay apart, so that what the compiler inlines in a kernel does not depend on its neighbours.
option(WHIMBREL_UNITY "Compile the sources of a folder together" ON)
function(whimbrel_unity target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${WHIMBREL_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(FILTER sources EXCLUDE REGEX "\\.simd\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
  endforeach()
endfunction()

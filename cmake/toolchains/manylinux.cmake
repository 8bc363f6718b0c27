# conda-forge's GCC and glibc 2.28, in the folder that scripts/build-wheel.sh fills.
cmake_path(SET tools NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../build/manylinux)
set(CMAKE_C_COMPILER ${tools}/toolchain/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/toolchain/bin/x86_64-conda-linux-gnu-g++)

# Nothing comes from this machine's own libraries.
set(CMAKE_FIND_ROOT_PATH ${tools})
set(CMAKE_PREFIX_PATH ${tools}/dependencies ${tools}/toolchain ${CMAKE_PREFIX_PATH})
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

# The systems of that age have no libstdc++ for C++20, so each binary holds the parts that it uses, hidden.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-pthread -static-libstdc++ -Wl,--exclude-libs,libstdc++.a")
endforeach()

# Compiles the shaders into one table, whose files it leaves in `shader_sources`.
set(shader_folder ${CMAKE_CURRENT_LIST_DIR})
file(GLOB shader_includes CONFIGURE_DEPENDS ${shader_folder}/*.glsl ${shader_folder}/*.inc
     ${PROJECT_SOURCE_DIR}/src/cpu/activation/activations.inc)

macro(whimbrel_shader name file)
  add_custom_command(OUTPUT ${name}.spv.h DEPENDS ${shader_folder}/${file}.comp ${shader_includes} VERBATIM
                     COMMAND ${GLSLANG} -V --quiet -I${PROJECT_SOURCE_DIR}/src ${ARGN} --vn spirv_${name} -o ${name}.spv.h
                             ${shader_folder}/${file}.comp)
  list(APPEND shader_sources ${CMAKE_CURRENT_BINARY_DIR}/${name}.spv.h)
  string(APPEND shader_headers "#include \"${name}.spv.h\"\n")
  string(APPEND shader_lines "  if (name == \"${name}\") return spirv_${name};\n")
endmacro()

foreach(name code_format copy lstm pack pool reduce resample scan)
  whimbrel_shader(${name} ${name})
endforeach()
# A driver's time to compile a formula grows with the steps that the shader has room for.
foreach(steps 1 4 10)
  whimbrel_shader(formula_${steps} formula -DSTEPS=${steps})
endforeach()
set(forms matmul conv integer_matmul integer_conv)
set(is_conv 0 1 0 1)
set(is_integer 0 0 1 1)
foreach(name conv integer IN ZIP_LISTS forms is_conv is_integer)
  whimbrel_shader(${name} product -DCONV=${conv} -DINTEGER=${integer} -DTILED=1)
  whimbrel_shader(narrow_${name} product -DCONV=${conv} -DINTEGER=${integer} -DTILED=0)
endforeach()

configure_file(${shader_folder}/table.cpp.in shader_table.cpp @ONLY)
list(APPEND shader_sources ${CMAKE_CURRENT_BINARY_DIR}/shader_table.cpp)

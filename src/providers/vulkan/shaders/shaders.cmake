# Compiles the shaders into one table, whose files it leaves in `shader_sources`.
set(shader_folder ${CMAKE_CURRENT_LIST_DIR})
file(GLOB shader_includes CONFIGURE_DEPENDS ${shader_folder}/*.glsl ${shader_folder}/*.inc
     ${PROJECT_SOURCE_DIR}/src/cpu/activation/activations.inc)

macro(whimbrel_shader name file)
  add_custom_command(OUTPUT ${name}.spv.h DEPENDS ${shader_folder}/${file}.comp ${shader_includes} VERBATIM
                     COMMAND ${GLSLANG} -V --target-env vulkan1.1 --quiet -I${PROJECT_SOURCE_DIR}/src ${ARGN}
                             --vn spirv_${name} -o ${name}.spv.h ${shader_folder}/${file}.comp)
  list(APPEND shader_sources ${CMAKE_CURRENT_BINARY_DIR}/${name}.spv.h)
  string(APPEND shader_headers "#include \"${name}.spv.h\"\n")
  string(APPEND shader_lines "  if (name == \"${name}\") return spirv_${name};\n")
endmacro()

foreach(name attention code_format copy fourier join_spans lstm pack pool reduce resample rotate rows scan)
  whimbrel_shader(${name} ${name})
endforeach()
# A driver's time to compile a formula grows with the steps that the shader has room for.
foreach(steps 1 4 10)
  whimbrel_shader(formula_${steps} formula -DSTEPS=${steps})
endforeach()
whimbrel_shader(subgroup_rows rows -DSUBGROUPS=1)

# A product's name is how it multiplies, and then what.
execute_process(COMMAND ${GLSLANG} --version OUTPUT_VARIABLE glslang_version)
string(REGEX MATCH "Glslang Version: [0-9]+:([0-9]+)" glslang_version "${glslang_version}")
set(glslang_major ${CMAKE_MATCH_1})
set(conv_flags -DCONV=1)
set(block_matmul_flags -DBLOCKS=1)
foreach(form matmul conv block_matmul)
  whimbrel_shader(${form} tiled_product ${${form}_flags})
  whimbrel_shader(narrow_${form} narrow_product ${${form}_flags})
  whimbrel_shader(half_${form} tiled_product ${${form}_flags} -DHALF=1)
  if(glslang_major GREATER_EQUAL 13)
    whimbrel_shader(cooperative_${form} tiled_product ${${form}_flags} -DHALF=1 -DCOOPERATIVE=1)
  endif()
endforeach()
foreach(form matmul conv)
  whimbrel_shader(integer_${form} tiled_product ${${form}_flags} -DINTEGER=1)
  whimbrel_shader(dot_${form} tiled_product ${${form}_flags} -DINTEGER=1 -DDOT=1)
  whimbrel_shader(narrow_integer_${form} narrow_product ${${form}_flags} -DINTEGER=1)
  whimbrel_shader(narrow_dot_${form} narrow_product ${${form}_flags} -DINTEGER=1 -DDOT=1)
endforeach()

configure_file(${shader_folder}/table.cpp.in shader_table.cpp @ONLY)
list(APPEND shader_sources ${CMAKE_CURRENT_BINARY_DIR}/shader_table.cpp)

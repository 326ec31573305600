# Ingot as a Zephyr module. It gives applications one function:
#
#   zephyr_ingot_add_model(<name> MODEL <file> ...)
#
# It takes the arguments of ingot_add_model, compiles for the board's CPU, and links with `app`.

find_package(Ingot REQUIRED HINTS ${CMAKE_CURRENT_LIST_DIR}/../../cmake/Ingot
             NO_CMAKE_FIND_ROOT_PATH)

function(zephyr_ingot_add_model name)
  get_property(options TARGET zephyr_interface PROPERTY INTERFACE_COMPILE_OPTIONS)
  string(GENEX_STRIP "${options}" options)
  ingot_add_model(${name} ${ARGN} C_FLAGS ${TOOLCHAIN_C_FLAGS} ${options})
  target_link_libraries(app PRIVATE ${name})
endfunction()

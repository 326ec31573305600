file(GLOB sources CONFIGURE_DEPENDS *.c)
if(sources)
  add_executable(ingot ${sources})
  target_link_libraries(ingot PRIVATE ingot_compiler)
  # Code that is compiled for calibration calls back: see compiler/execute/samples.c.
  target_link_options(ingot PRIVATE LINKER:--export-dynamic-symbol=ingot_probe)
endif()

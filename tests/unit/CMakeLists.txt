find_package(GTest REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cc *.c)
add_executable(ingot_tests ${sources})
set_target_properties(ingot_tests PROPERTIES CXX_STANDARD 20)
target_compile_options(ingot_tests PRIVATE -O0 -Wno-missing-field-initializers)
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator) # when the tests themselves are emulated
target_compile_definitions(ingot_tests PRIVATE INGOT_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  INGOT_HOST_EMULATOR="${emulator}")
target_link_libraries(ingot_tests PRIVATE ingot_compiler ingot_llvm GTest::gtest_main)
add_test(NAME unit COMMAND ingot_tests)

# These take a whole model through the command, for the sanitizers to watch.
set(model ${PROJECT_SOURCE_DIR}/examples/spoken_word/words.pt2)
add_test(NAME dump COMMAND ingot compile ${model} -o out --target cortex-m55 --quantize int8-dynamic
         --dump-after lower --dump-to dump)
add_test(NAME read_dump COMMAND ingot compile dump -o out --target cortex-m55)
set_tests_properties(read_dump PROPERTIES DEPENDS dump)
add_test(NAME verify COMMAND ingot verify ${model})

# libFuzzer targets for the readers of users' files. docs/errors.md says how to run them.
foreach(reader model archive input tflite)
  add_executable(fuzz_${reader} ${reader}.c harness.c)
  target_link_libraries(fuzz_${reader} PRIVATE ingot_compiler PkgConfig::ZIP)
  target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
endforeach()

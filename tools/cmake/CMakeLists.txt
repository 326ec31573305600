# What `cmake --install`, the Debian package and the wheel hold.

include(CMakePackageConfigHelpers)

# The build folder is laid out like an installation, so find_package(Ingot) works on either.
set(package ${PROJECT_BINARY_DIR}/share/cmake/Ingot)
configure_file(IngotConfig.cmake ${package}/IngotConfig.cmake COPYONLY)
configure_file(IngotTarget.cmake ${package}/IngotTarget.cmake COPYONLY)
write_basic_package_version_file(${package}/IngotConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

set(programs bin)
set(data share)
if(SKBUILD) # pip puts these two folders of a wheel under the environment's prefix.
  set(programs ${SKBUILD_SCRIPTS_DIR})
  set(data ${SKBUILD_DATA_DIR}/share)
endif()
install(TARGETS ingot DESTINATION ${programs})
install(DIRECTORY ${package} DESTINATION ${data}/cmake)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/targets/boards ${PROJECT_SOURCE_DIR}/targets/toolchains
  ${PROJECT_SOURCE_DIR}/zephyr DESTINATION ${data}/ingot)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${data}/doc/ingot RENAME copyright)
install(FILES ${PROJECT_SOURCE_DIR}/third_party/README.md
  DESTINATION ${data}/doc/ingot RENAME dependencies.md)

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_PACKAGE_NAME ingot)
set(CPACK_PACKAGE_CONTACT "The Ingot project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Compiles a PyTorch model into a static library")
set(CPACK_PACKAGE_DESCRIPTION
  "The library holds fused SIMD kernels for one model and one CPU, and needs no heap.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "cmake, qemu-user, qemu-system-arm")
include(CPack)

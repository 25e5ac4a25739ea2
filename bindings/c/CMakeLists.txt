# Builds the libraries with cargo. Use it with add_subdirectory, or install it for find_package and pkg-config.
cmake_minimum_required(VERSION 3.18)
file(STRINGS ../../Cargo.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version}")
project(tickline VERSION ${version} LANGUAGES C)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_program(CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED)
set(TICKLINE_PROFILE release CACHE STRING "Cargo's profile")
set(TICKLINE_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
string(REGEX REPLACE "^dev$" debug folder ${TICKLINE_PROFILE})

set(TICKLINE_SHARED libtickline${CMAKE_SHARED_LIBRARY_SUFFIX})
set(TICKLINE_SYSTEM_LIBS -lpthread -ldl -lm)
set(tickline_include "${PROJECT_SOURCE_DIR}/include")
set(tickline_lib "${TICKLINE_TARGET_DIR}/${folder}")
add_custom_target(tickline_cargo ALL
    COMMAND ${CARGO} build --locked --package tickline-c --profile ${TICKLINE_PROFILE} --target-dir "${TICKLINE_TARGET_DIR}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    BYPRODUCTS "${tickline_lib}/${TICKLINE_SHARED}" "${tickline_lib}/libtickline.a"
    USES_TERMINAL VERBATIM)

configure_package_config_file(cmake/ticklineConfig.cmake.in ticklineConfig.cmake
    INSTALL_DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tickline PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(ticklineConfigVersion.cmake COMPATIBILITY SameMinorVersion)
configure_file(cmake/ticklineTargets.cmake.in ticklineTargets.cmake @ONLY)
include("${PROJECT_BINARY_DIR}/ticklineTargets.cmake")
add_dependencies(tickline::tickline tickline_cargo)
add_dependencies(tickline::static tickline_cargo)

# The .pc file finds the rest from its own place, so the prefix may be given at install time or moved.
file(RELATIVE_PATH TICKLINE_PC_TO_INCLUDE "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN TICKLINE_SYSTEM_LIBS " " TICKLINE_PC_LIBS)
configure_file(cmake/tickline.pc.in tickline.pc @ONLY)

install(FILES include/tickline.h TYPE INCLUDE)
install(FILES "${tickline_lib}/${TICKLINE_SHARED}" "${tickline_lib}/libtickline.a" TYPE LIB)
install(FILES "${PROJECT_BINARY_DIR}/tickline.pc" DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES
    "${PROJECT_BINARY_DIR}/ticklineConfig.cmake"
    "${PROJECT_BINARY_DIR}/ticklineConfigVersion.cmake"
    "${PROJECT_BINARY_DIR}/ticklineTargets.cmake"
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tickline)

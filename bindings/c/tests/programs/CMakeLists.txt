cmake_minimum_required(VERSION 3.18)
project(programs C CXX)
find_package(tickline 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_compile_options(-Wall -Wextra -Wshadow -Wpedantic -Werror)
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 11)

add_executable(c_shared everything.c)
target_link_libraries(c_shared tickline::tickline Threads::Threads)

configure_file(everything.c everything.cpp COPYONLY)
add_executable(cpp_static ${PROJECT_BINARY_DIR}/everything.cpp)
target_link_libraries(cpp_static tickline::static)

add_library(kernel SHARED kernel.c)
target_link_libraries(kernel tickline::tickline)

add_executable(c_per_thread everything.c)
target_compile_definitions(c_per_thread PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
target_link_libraries(c_per_thread tickline::tickline Threads::Threads)

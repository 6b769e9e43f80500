cmake_minimum_required(VERSION 3.25.2...4.0)
project(fastparse LANGUAGES CXX)

set(FASTPARSE_CUDA AUTO CACHE STRING "Build the GPU kernels: ON, OFF, or AUTO if there is an nvcc")
set(FASTPARSE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(FASTPARSE_EMULATOR "For tests: also build the GPU kernels for the CPU" OFF)
option(FASTPARSE_AVX2 "Build the AVX2 kernels on x86-64" ON)
option(FASTPARSE_AVX512 "Also build the AVX-512 kernels" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation could move code from one instruction set into another.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

include_directories(csrc)
if(FASTPARSE_EMULATOR)
  add_compile_definitions(FASTPARSE_EMULATOR)
endif()
# Fused multiply-adds would make results depend on the instruction set and the device.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;-fno-math-errno>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;--expt-relaxed-constexpr;-Xcompiler=-ffp-contract=off,-O1>")
if(FASTPARSE_SANITIZE)
  add_compile_options(-fsanitize=${FASTPARSE_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${FASTPARSE_SANITIZE})
  if(FASTPARSE_SANITIZE MATCHES address)
    add_compile_definitions(FASTPARSE_EXACT_SCRATCH)
    # These checks double the time to compile, and the address sanitizer detects most of their errors.
    add_compile_options(-fno-sanitize=null,object-size,pointer-overflow,vptr
      -fno-sanitize-address-use-after-scope --param=asan-instrumentation-with-call-threshold=0)
  endif()
endif()

pybind11_add_module(_core
  csrc/bindings/module.cpp csrc/bindings/search.cpp csrc/core/layout.cpp
  csrc/cpu/derivatives.cpp csrc/cpu/dispatch.cpp csrc/cpu/parallel.cpp csrc/cpu/worker.cpp
  csrc/cpu/workspace.cpp csrc/cuda/dispatch.cpp)
target_compile_definitions(_core PRIVATE
  FASTPARSE_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
target_link_libraries(_core PRIVATE Threads::Threads)

if(FASTPARSE_EMULATOR)
  target_sources(_core PRIVATE csrc/testing/emulator.cpp)
endif()

if(NOT FASTPARSE_CUDA MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "FASTPARSE_CUDA must be AUTO, ON or OFF, not '${FASTPARSE_CUDA}'")
elseif(NOT FASTPARSE_CUDA STREQUAL OFF)
  include(csrc/cuda/build.cmake)
endif()

# Without nvcc these are compiled as C++, and contain kernels only if the emulator is enabled.
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
if(FASTPARSE_HAS_CUDA)
  add_library(gpu OBJECT ${kernel_sources})
  set_target_properties(gpu _core PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.9)
    set_source_files_properties(csrc/cuda/second_derivatives.cu PROPERTIES COMPILE_OPTIONS -Ofc=mid)
  endif()
  target_link_libraries(_core PRIVATE gpu CUDA::cudart_static)
  target_compile_definitions(_core PRIVATE FASTPARSE_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}")
else()
  list(FILTER kernel_sources EXCLUDE REGEX "/gpu\\.cu$")
  set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -O1)
  target_sources(_core PRIVATE ${kernel_sources})
endif()

# Of an inline function that several objects define, the linker keeps the first copy, and every later
# user must be able to run that one. So add instruction sets from oldest to newest, and as static
# libraries, which unlike object libraries are linked after the module's own objects.
function(add_instruction_set name)
  add_library(${name} STATIC
    csrc/cpu/kernels.cpp csrc/cpu/search/kernels.cpp csrc/cpu/search/max_marginals.cpp)
  target_compile_definitions(${name} PRIVATE FASTPARSE_ISA=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(_core PRIVATE ${name})
endfunction()

add_instruction_set(baseline)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" FASTPARSE_X86_64)
if(FASTPARSE_X86_64 AND FASTPARSE_AVX2)
  set(avx2_flags -mavx2 -mf16c -mbmi -mbmi2)
  add_instruction_set(avx2 ${avx2_flags})
  target_compile_definitions(_core PRIVATE FASTPARSE_HAS_AVX)
  if(FASTPARSE_AVX512)
    add_instruction_set(avx512 ${avx2_flags} -mavx512f -mavx512vl -mavx512bw -mavx512dq)
    set_source_files_properties(csrc/cpu/dispatch.cpp PROPERTIES COMPILE_DEFINITIONS FASTPARSE_HAS_AVX512)
  endif()
endif()

install(TARGETS _core DESTINATION fastparse)

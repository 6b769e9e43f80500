# Adds the GPU kernels to _core, if they can be built. The CUDA runtime is linked statically and
# loads the driver only when a GPU is used, so the module imports on any machine.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # This machine's GPUs, or else code that the driver compiles for any GPU from Turing on.
    execute_process(COMMAND nvidia-smi --list-gpus OUTPUT_VARIABLE gpus ERROR_QUIET)
    if(gpus MATCHES "^GPU")
      set(CMAKE_CUDA_ARCHITECTURES native)
    else()
      set(CMAKE_CUDA_ARCHITECTURES 75-virtual)
    endif()
  endif()
  enable_language(CUDA)
endif()

if(CMAKE_CUDA_COMPILER AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  add_library(gpu OBJECT csrc/cuda/gpu.cu)
  set_target_properties(gpu _core PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
  find_package(CUDAToolkit REQUIRED)
  target_link_libraries(_core PRIVATE gpu CUDA::cudart_static)
  target_compile_definitions(_core PRIVATE FASTPARSE_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}")
elseif(FASTPARSE_CUDA STREQUAL ON)
  message(FATAL_ERROR "FASTPARSE_CUDA is ON, but no working nvcc of CUDA 12 or later was found. "
                      "Put it on PATH, or name it in CUDACXX.")
else()
  message(STATUS "No working nvcc of CUDA 12 or later: building for the CPU only")
endif()

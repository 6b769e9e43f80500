#!/usr/bin/env bash
# Builds, tests and benchmarks the GPU kernels without a network, and installs nothing.
# Steps may be named: tests, sanitizers, kernels, benchmarks. docs/results/gpu.md lists what must be installed.
set -euo pipefail
status=0  # A step that fails does not stop the others.
cd "$(dirname "$0")/.."
steps=" ${*:-tests sanitizers kernels benchmarks} "
build=$PWD/build/gpu
# GPU images ship Python 3.12, which is older than the package requires.
FASTPARSE_CUDA=ON python -m pip install --quiet --no-index --no-build-isolation --no-deps \
  --ignore-requires-python --upgrade --target "$build/site" -C build-dir="$build/cmake" .
export PYTHONPATH=$build/site${PYTHONPATH:+:$PYTHONPATH}
python -c 'import fastparse, torch; print(torch.cuda.get_device_name(), fastparse.build_info())'

if [[ $steps == *" tests "* ]]; then
  python -m pytest --quiet -k cuda tests/kernels/test_{small_sentences,long_sentences,gpu,gpu_search,masked_arcs}.py \
    tests/arrays/test_inputs.py tests/corpus/test_corpus.py tests/distribution/test_devices.py \
    tests/inference/test_{autograd,crf_loss,cuda_training}.py || status=$?
fi
if [[ $steps == *" sanitizers "* ]]; then
  for tool in memcheck racecheck; do
    # Without torch's cache of memory, an out-of-bounds access is outside any allocation.
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $tool --error-exitcode 1 \
      --kernel-name kns=run_kernel \
      python -m pytest --quiet tests/kernels/test_{gpu,gpu_search}.py -k 'cuda and every_path' || status=$?
  done
fi
if [[ $steps == *" kernels "* ]]; then
  python -m benchmarks.gpu_kernels --tune || status=$?
fi
if [[ $steps == *" benchmarks "* ]]; then
  python -m pytest --quiet -k cuda benchmarks/test_{tensors,crf_loss,gpu_search}.py || status=$?
fi
exit $status

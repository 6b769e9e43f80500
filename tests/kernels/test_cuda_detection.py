"""The CUDA architectures that the build selects, with stubs for nvcc and nvidia-smi."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")

BUILD_SCRIPT = Path(__file__).parents[2] / "csrc" / "cuda" / "build.cmake"
# Script mode lacks the two commands that would need a real toolkit.
DRIVER_SCRIPT = f"""
cmake_minimum_required(VERSION 3.25)
macro(enable_language)
endmacro()
macro(find_package)
endmacro()
include({BUILD_SCRIPT})
message(STATUS "enabled=${{FASTPARSE_HAS_CUDA}} architectures=${{CMAKE_CUDA_ARCHITECTURES}}")
"""


@pytest.fixture
def configure_build(tmp_path):
    def run_cmake(compute_capabilities, mode="AUTO", cuda_version="13.0"):
        scripts = {
            "nvidia-smi": "".join(f"echo {gpu}\n" for gpu in compute_capabilities),
            "nvcc": f'[ "$1" = --version ] && echo "release {cuda_version}, V" ||'
            r" printf 'sm_75\nsm_86\nsm_90\nsm_120\n'",
        }
        for name, body in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "driver.cmake").write_text(DRIVER_SCRIPT)
        options = [f"-DFASTPARSE_CUDA={mode}", f"-DCMAKE_CUDA_COMPILER={tmp_path}/nvcc"]
        environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        environment.pop("CUDAARCHS", None)
        command = ["cmake", *options, "-P", tmp_path / "driver.cmake"]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run_cmake


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        ([], "75-virtual"),
        (["9.0", "9.0"], "90-real"),
        (["6.1", "8.6", "12.0"], "86-real;120-real"),
        (["13.0"], "90-virtual"),
    ],
)
def test_build_targets_supported_gpus(configure_build, gpus, expected):
    assert f"enabled=TRUE architectures={expected}\n" in configure_build(gpus).stdout


@pytest.mark.parametrize(
    ("gpus", "cuda_version", "reason"), [(["7.0"], "13.0", "sm_70"), (["8.6"], "11.8", "CUDA 12")]
)
def test_auto_mode_falls_back_to_cpu_if_cuda_is_unsupported(
    configure_build, gpus, cuda_version, reason
):
    auto_result = configure_build(gpus, "AUTO", cuda_version)
    assert auto_result.returncode == 0
    assert "enabled= " in auto_result.stdout
    assert "Building for the CPU only" in auto_result.stdout
    assert reason in auto_result.stdout
    required_result = configure_build(gpus, "ON", cuda_version)
    assert required_result.returncode != 0
    assert reason in " ".join(required_result.stderr.split())

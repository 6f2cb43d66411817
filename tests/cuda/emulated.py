"""Builds the CUDA kernels for the host, and installs them with a stand-in for CuPy."""

import fcntl
import importlib.util
import subprocess
import sys
from pathlib import Path

import pybind11

import saltus
from tests.cuda import host_cupy

ROOT = Path(__file__).parents[2]


def build(source, folder, *options):
    """Builds a CMake project if it has changed. Test processes take turns."""
    folder.mkdir(parents=True, exist_ok=True)
    found = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"]
    cmake = [sys.executable, "-m", "cmake"]
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for step in (
            ["-S", source, "-B", folder, *found, *options],
            ["--build", folder, "-j", "2"],
        ):
            result = subprocess.run([*cmake, *step], capture_output=True, text=True, check=False)
            assert result.returncode == 0, result.stdout + result.stderr


def load(name, folder):
    (path,) = folder.rglob(f"{name}.*.so")
    specification = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def use_cpu_build(folder):
    """In place of the installed one. A process can hold only one build of a module."""
    saltus._cpu = sys.modules["saltus._cpu"] = load("_cpu", folder)


def module():
    folder = ROOT / "build" / f"emulator-{sys.implementation.cache_tag}"
    build(Path(__file__).with_name("emulator"), folder)
    return load("_cuda", folder)


def install(monkeypatch, kernels):
    monkeypatch.setitem(sys.modules, "cupy", host_cupy)
    monkeypatch.setitem(sys.modules, "saltus._cuda", kernels)
    monkeypatch.setattr(saltus, "_cuda", kernels, raising=False)

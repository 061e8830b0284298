"""What the code is compiled for: Numba's target CPU, which need not be the host."""

import sys

import llvmlite
import numba
from llvmlite import binding
from numba.core import codegen, config

_settings = vars(config)
_CPU: str = _settings["CPU_NAME"] or binding.get_host_cpu_name()
_FEATURES: str = (
    codegen.get_host_cpu_features()
    if _settings["CPU_FEATURES"] is None
    else _settings["CPU_FEATURES"]
)

CHECKS_BOUNDS = bool(_settings["BOUNDSCHECK"])
IS_X86 = binding.get_process_triple().startswith("x86_64")

# Left to itself LLVM turns indirect loops into gathers, which are slower than plain loads.
TUNED_FEATURES = ",".join(
    filter(None, [_FEATURES, *["+prefer-no-gather", "+prefer-no-scatter"] * IS_X86])
)


def has_feature(name: str) -> bool:
    """Whether the target has an instruction set, named as LLVM names it."""
    return f"+{name}" in _FEATURES.split(",")


HAS_AVX2 = has_feature("avx2")
HAS_AVX512 = all(map(has_feature, ("avx512f", "avx512bw", "avx512dq", "avx512vl")))

# Everything but our own source that decides what a kernel compiles to.
FINGERPRINT = repr(
    (
        sys.implementation.cache_tag,
        numba.__version__,
        llvmlite.__version__,
        binding.get_process_triple(),
        _CPU,
        _FEATURES,
        CHECKS_BOUNDS,
        int(_settings["OPT"]),
    )
)

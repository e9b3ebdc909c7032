"""What the CPU that numba compiles for can do, and the register tile that follows from it."""

from numba import config
from numba.core.codegen import get_host_cpu_features

FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_PRESENT = {feature[1:] for feature in FEATURES.split(",") if feature.startswith("+")}

LANES = 16 if "avx512f" in _PRESENT else 8 if "avx" in _PRESENT else 4
"""float32 values in one vector register."""

REGISTERS = 32 if _PRESENT & {"avx512f", "neon"} else 16

GROUP = 4
"""Centres scored at once."""

TILE = LANES * (REGISTERS // 2 // GROUP)
"""Rows scored at once. Their running sums fill half the registers; operands take the rest."""

HAS_BYTE_PRODUCTS = ("avx512vnni" if LANES == 16 else "avxvnni") in _PRESENT

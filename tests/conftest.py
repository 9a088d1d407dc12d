"""Tests spend most of their time compiling programs that run for a moment, so they ask XLA to optimise less."""

import os

os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false")

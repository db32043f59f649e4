"""The parts of the speed benchmarks. A side's module runs in that side's own environment."""

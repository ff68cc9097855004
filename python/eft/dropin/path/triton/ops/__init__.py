"""Of this package, which Triton dropped in 2024, only what older libraries still import."""

"""Distribution maps θ ↦ D(θ)."""

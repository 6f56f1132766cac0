"""The diffusion policy and the bundle that carries its weights."""

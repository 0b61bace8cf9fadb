"""The fused kernels. They work on addresses and strides, and import no framework."""

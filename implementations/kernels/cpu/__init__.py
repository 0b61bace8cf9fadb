"""The CPU kernels. `launcher.Kernel` is the way in."""

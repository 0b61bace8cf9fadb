"""The Triton kernels. `entry` has those that are launched, and `plan` fits them to a shape."""

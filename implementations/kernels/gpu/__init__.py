"""The Triton kernels. `softmax` and `sigmoid` are launched, with `ledger` around them."""

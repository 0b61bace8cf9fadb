"""Compiles the Triton kernels for an H100 through their real call path, without launching them.

Run as a script, it prints for each request how many kernels were compiled and their widest load.
"""

import json
import re
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from implementations.arguments import Settings, SigmoidSettings
from implementations.fused import cuda

SETTINGS = {
    "focal": Settings(2.0, "mean", -100),
    "smoothed": Settings(0.0, "mean", -100, 0.1, True),
    "sigmoid": SigmoidSettings(2.0, "mean", 1.0, 1.0),
}
compiled = {}


def compile_instead_of_launching():
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    launch = triton.JITFunction.run

    def run(self, *arguments, warmup, **options):
        kernel = launch(self, *arguments, warmup=True, **options)
        compiled[kernel.hash] = kernel

    triton.JITFunction.run = run


def report(loss, shape, dtype, class_step=1):
    before = set(compiled)
    logits = torch.empty(shape[0], shape[1] * class_step, *shape[2:], dtype=getattr(torch, dtype))
    labels = torch.empty(shape[0], *shape[2:], dtype=torch.int64)
    call = (logits[:, ::class_step], logits if loss == "sigmoid" else labels, None, SETTINGS[loss])
    cuda.forward(*call, False)
    value, head_start = cuda.forward(*call, True)
    cuda.backward(*call, value, head_start)
    cuda.backward(*call, value, None)
    new = [kernel for key, kernel in compiled.items() if key not in before]
    ptx = "".join(kernel.asm["ptx"] for kernel in new if kernel.name.endswith("_loss"))
    return {
        "compiled": sum(kernel.name.endswith("_loss") for kernel in new),
        "cubins": all(kernel.asm["cubin"] for kernel in new),
        "asserts": "__assertfail" in ptx,
        "wide_loads": bool(re.search(r"ld\.global\S*\.(v4\.b32|v2\.b64)", ptx)),
        "wide_stores": bool(re.search(r"st\.global\S*\.(v4\.b32|v2\.b64)", ptx)),
    }


if __name__ == "__main__":
    compile_instead_of_launching()
    print(json.dumps([report(*request) for request in json.loads(sys.argv[1])]))

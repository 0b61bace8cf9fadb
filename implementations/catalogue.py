"""The built-in implementations and peers."""

from implementations.registry import register

register(
    "onehot",
    "implementations.onehot:focal_loss",
    strict=True,
    rival=True,
    summary="dense one-hot mask",
)
register(
    "gather",
    "implementations.gather:focal_loss",
    strict=True,
    rival=True,
    summary="target picked by index",
)
register(
    "paddle",
    "implementations.paddle_ops:focal_loss",
    framework="paddle",
    strict=True,
    summary="stock Paddle ops",
)
register(
    "fused",
    "implementations.fused:focal_loss",
    gpu_requires=("triton",),
    strict=True,
    summary="Numba and Triton kernels",
)
register(
    "paddle-fused",
    "implementations.paddle_fused:focal_loss",
    framework="paddle",
    devices=("cpu",),
    strict=True,
    summary="the Numba kernels in Paddle",
)

for _form in ("log_softmax", "cross_entropy", "logsumexp"):
    _name = _form.replace("_", "-")
    register(
        f"eager-{_name}",
        f"implementations.peers.forms:{_form}",
        peer=True,
        summary=f"by {_form}, no input checks",
    )
    register(
        f"compiled-{_name}",
        f"implementations.peers.compiled:{_form}",
        gpu_requires=("triton",),
        peer=True,
        compiles_per_shape=True,
        summary="torch.compile, static shapes",
    )
    register(
        f"autotuned-{_name}",
        f"implementations.peers.compiled:{_form}_autotuned",
        devices=("cuda",),
        gpu_requires=("triton",),
        peer=True,
        compiles_per_shape=True,
        summary="the same with max-autotune",
    )
register(
    "kornia",
    "implementations.peers.kornia_focal:focal_loss",
    requires=("kornia",),
    peer=True,
    summary="kornia.losses.focal_loss",
)
register(
    "monai",
    "implementations.peers.monai_focal:focal_loss",
    dtypes=("float32", "bfloat16", "float16"),  # it casts float64 down
    requires=("monai",),
    peer=True,
    summary="monai.losses.FocalLoss",
)

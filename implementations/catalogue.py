"""The built-in implementations and peers."""

from typing import Any

from implementations.registry import register

_WITHOUT_FLOAT64 = ("float32", "bfloat16", "float16")  # for libraries that cast it down


def _own(name: str, function: str, **details: Any) -> None:
    register(name, f"implementations.{function}", strict=True, **details)


def _peer(name: str, function: str, **details: Any) -> None:
    register(name, f"implementations.peers.{function}", peer=True, **details)


def _eager_and_compiled_peer(name: str, function: str, **details: Any) -> None:
    compiled = f"compiled:{function.replace(':', '__')}"
    compiling = {"gpu_requires": ("triton",), "compiles_per_shape": True, **details}
    _peer(name if details.get("requires") else f"eager-{name}", function, **details)
    _peer(f"compiled-{name}", compiled, **compiling)
    _peer(f"autotuned-{name}", f"{compiled}__autotuned", devices=("cuda",), **compiling)


_own("onehot", "onehot:focal_loss", rival=True)
_own("gather", "gather:focal_loss", rival=True)
_own("plain", "plain_sigmoid:sigmoid_focal_loss", loss="sigmoid-focal", rival=True)
_own("gather", "gather:cross_entropy", loss="cross-entropy", rival=True)
for _loss, _function in (
    ("focal", "focal_loss"),
    ("sigmoid-focal", "sigmoid_focal_loss"),
    ("cross-entropy", "cross_entropy"),
):
    _own("paddle", f"paddle_ops:{_function}", loss=_loss, framework="paddle")
    _own("fused", f"fused:{_function}", loss=_loss, gpu_requires=("triton",))
    _own(
        "paddle-fused",
        f"paddle_fused:{_function}",
        loss=_loss,
        framework="paddle",
        devices=("cpu",),
    )

for _form in ("log_softmax", "cross_entropy", "logsumexp"):
    _eager_and_compiled_peer(_form.replace("_", "-"), f"forms:{_form}")
_peer("kornia", "kornia_focal:focal_loss", requires=("kornia",))
_peer("monai", "monai_focal:focal_loss", requires=("monai",), dtypes=_WITHOUT_FLOAT64)

_eager_and_compiled_peer(
    "fvcore", "sigmoids:fvcore", loss="sigmoid-focal", requires=("fvcore",), dtypes=_WITHOUT_FLOAT64
)
_eager_and_compiled_peer(
    "torchvision", "sigmoids:torchvision", loss="sigmoid-focal", requires=("torchvision",)
)
_peer("paddle-op", "paddle_own:sigmoid_focal_loss", loss="sigmoid-focal", framework="paddle")

_eager_and_compiled_peer("torch", "cross_entropies:cross_entropy", loss="cross-entropy")
_peer("paddle-op", "paddle_own:cross_entropy", loss="cross-entropy", framework="paddle")
_peer(
    "liger",
    "cross_entropies:liger",
    loss="cross-entropy",
    devices=("cuda",),
    dtypes=_WITHOUT_FLOAT64,
    requires=("liger_kernel",),
    overwrites_logits=True,
)

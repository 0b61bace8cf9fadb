"""What each specimen in examples/gallery is known to be."""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "examples" / "gallery"

# The convention of each right one.
RIGHT = {
    "right/plain_function.py": (),
    "right/styles.py:WeightedMeanLoss": ("mean-by-weight",),
    "right/styles.py:uniform_alpha_loss": ("uniform-alpha",),
    "right/styles.py:PerClassMapLoss": ("mean-over-classes", "flipped-alpha"),
    "right/styles.py:make_loss": (),
    "right/styles.py:SegmentationLosses.focal": (),
    "right/styles.py:token_loss": (),
    "right/styles.py:loss_from_log_probs": (),
    "right/styles.py:one_hot_loss": (),
    "right/styles.py:half_precision_focal": (),
    "right/paddle_layer.py": (),
}

# The severity of each faulty one, and all its diagnoses. None is a failure without a known cause.
FAULTY = {
    "faulty/tutorial_torch.py": (
        "ordinary",
        {"alpha-by-position", "nan-gradient", "half-precision"},
    ),
    "faulty/tutorial_paddle.py": (
        "extreme",
        {"nan-on-inf", "nan-gradient", "log-softmax-underflow"},
    ),
    "faulty/ordinary.py:BroadcastLoss": ("ordinary", {"alpha-broadcast"}),
    "faulty/ordinary.py:OverwritingLoss": ("ordinary", {"alpha-overwritten"}),
    "faulty/ordinary.py:weighted_p_loss": ("ordinary", {"weighted-p"}),
    "faulty/ordinary.py:MeanFirstLoss": ("ordinary", {"mean-first"}),
    "faulty/ordinary.py:detached_loss": ("ordinary", {"detached-factor"}),
    "faulty/ordinary.py:counts_ignored_loss": ("ordinary", {"ignored-in-denominator"}),
    "faulty/ordinary.py:sigmoid_loss": ("ordinary", {"sigmoid"}),
    "faulty/ordinary.py:softmax_twice_loss": ("ordinary", {"softmax-twice"}),
    "faulty/ordinary.py:wrong_axis_loss": ("ordinary", {"wrong-axis"}),
    "faulty/ordinary.py:last_axis_loss": ("ordinary", {"wrong-axis"}),
    "faulty/ordinary.py:ignores_gamma_loss": ("ordinary", {"ignored-setting"}),
    "faulty/ordinary.py:ignores_alpha_loss": ("ordinary", {"ignored-setting"}),
    "faulty/ordinary.py:ignores_reduction_loss": ("ordinary", {"ignored-setting"}),
    "faulty/ordinary.py:modifies_target_loss": ("ordinary", {"modified-input"}),
    "faulty/ordinary.py:modifies_logits_loss": ("ordinary", {"modified-input"}),
    "faulty/ordinary.py:ignores_upstream_loss": ("ordinary", {"upstream-ignored"}),
    "faulty/ordinary.py:RunningMeanLoss": ("ordinary", {"stateful"}),
    "faulty/ordinary.py:zeros_loss": ("ordinary", {None}),
    "faulty/ordinary.py:slightly_scaled_loss": ("ordinary", {None}),
    "faulty/ordinary.py:drops_class_tail_loss": ("ordinary", {None}),
    "faulty/ordinary.py:drops_late_rows_loss": ("ordinary", {None}),
    "faulty/extreme.py:log_of_softmax_loss": ("extreme", {"log-softmax-underflow"}),
    "faulty/extreme.py:added_epsilon_loss": ("extreme", {"epsilon"}),
    "faulty/extreme.py:clipped_loss": ("extreme", {"epsilon"}),
    "faulty/extreme.py:capped_loss": ("extreme", {"epsilon"}),
    "faulty/extreme.py:naive_power_loss": ("extreme", {"nan-gradient"}),
    "faulty/extreme.py:mask_product_loss": ("extreme", {"nan-on-inf"}),
    "faulty/extreme.py:unshifted_exp_loss": ("extreme", {"exp-overflow"}),
    "faulty/extreme.py:half_sum_loss": ("extreme", {"half-overflow"}),
    "faulty/extreme.py:empty_mean_loss": ("extreme", {"nan-when-nothing-kept"}),
}

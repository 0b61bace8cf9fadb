"""Every registered implementation over batch size, class count and device."""

from harness.history.suite import environment_suite, loss_suite

Focal = type("Focal", (loss_suite(loss="focal"),), {})
SigmoidFocal = type("SigmoidFocal", (loss_suite(loss="sigmoid-focal"),), {})
CrossEntropy = type("CrossEntropy", (loss_suite(loss="cross-entropy"),), {})
Environment = type("Environment", (environment_suite(),), {})

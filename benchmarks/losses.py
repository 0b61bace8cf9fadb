"""Every registered implementation over batch size, class count and device."""

from harness.history.suite import environment_suite, loss_suite

Focal = type("Focal", (loss_suite(loss="focal"),), {})
Environment = type("Environment", (environment_suite(),), {})

"""Everything that judges a loss: inputs, reference, agreement, timing, reports and commands."""

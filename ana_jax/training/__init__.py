"""The training loop, with its compiled step, input pipeline, devices and processes."""

"""The driver and its stages."""

STAGES = "mocks", "observe", "train", "sample", "validate", "report"

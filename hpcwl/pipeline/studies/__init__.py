"""The studies of the `validate` stage. Each computes, judges and presents one question."""

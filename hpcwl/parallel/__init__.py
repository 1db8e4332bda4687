"""The communicator, work pool and row store: the only code that imports mpi4py."""

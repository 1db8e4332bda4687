# hpcwl with parallel HDF5: micromamba create -f environment.yml, from this folder.
name: hpcwl
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - mpich
  - mpi4py>=4.1
  - h5py=*=mpi_mpich*
  - pytorch-cpu
  - pip
  # The rest comes from pip, whose ducc0 picks the processor's vector instructions at run time.
  - pip: ["."]

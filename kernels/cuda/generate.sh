#!/bin/sh
# Rebuilds kernels.ptx, byte for byte, with $NVCC or the nvcc on the PATH.
#
# A driver loads PTX only from a compiler no newer than itself, so the compiler is pinned:
#   micromamba create -n nvcc -c conda-forge cuda-nvcc=12.4.131
set -eu
cd "$(dirname "$0")"
nvcc=${NVCC:-nvcc}
version=V12.4.131

if ! "$nvcc" --version | grep -q "$version\$"; then
	echo "generate.sh: $nvcc is not nvcc $version; set NVCC to the one in conda-forge's cuda-nvcc 12.4" >&2
	exit 1
fi
# -ftz and -fmad are part of the arithmetic: see arithmetic.cuh.
"$nvcc" -ptx -std=c++17 -arch=compute_90 -ftz=true -fmad=false -Werror all-warnings -o kernels.ptx kernels.cu

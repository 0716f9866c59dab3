#!/bin/sh
# Compiles the kernels, byte for byte the same each time, with $NVCC or the nvcc on the PATH:
#
#   micromamba create -n nvcc -c conda-forge cuda-nvcc=12.9.86
#
#   generate.sh                  every module, for every architecture: this is what is committed
#   generate.sh step             one module
#   generate.sh step 90 [FLAG…]  one module for one architecture, which is quicker, with its registers reported
set -eu
cd "$(dirname "$0")"
nvcc=${NVCC:-nvcc}
version=V12.9.86
images=../../device/internal/cuda/images

if ! "$nvcc" --version | grep -q "$version\$"; then
	echo "generate.sh: $nvcc is not nvcc $version; set NVCC to the one in conda-forge's cuda-nvcc 12.9" >&2
	exit 1
fi

# -ftz and -fmad are part of the arithmetic: see common/arithmetic.cuh.
compile() {
	"$nvcc" -std=c++17 -ftz=true -fmad=false -Werror all-warnings "$@"
}

# Machine code runs on every card of its major version, so these four cover Ampere, Ada, Hopper and Blackwell.
# The driver compiles the PTX for any other card.
build_image() {
	compile -fatbin --compress-mode=size -Xfatbin -compress-all -o "$images/$1.fatbin" "$1/$1.cu" \
		-gencode 'arch=compute_80,code=[sm_80,compute_80]' -gencode 'arch=compute_90,code=[sm_90,sm_100,sm_120]'
}

mkdir -p "$images"
case $# in
0)
	for source in */*.cu; do
		build_image "$(dirname "$source")"
	done
	compile -ptx -arch=compute_80 -o rows/rows.ptx rows/rows.cu
	;;
1)
	build_image "$1"
	;;
*)
	module=$1
	architecture=$2
	shift 2
	compile -fatbin -Xptxas -v -gencode "arch=compute_$architecture,code=sm_$architecture" \
		-o "$images/$module.fatbin" "$module/$module.cu" "$@"
	;;
esac

#!/bin/sh
# WebGPU without a GPU, on Linux: Mesa's software Vulkan adapter from conda-forge, installed on first use.
#
#   scripts/software-webgpu.sh ortstress run --ep webgpu --ort onnxruntime-webgpu
#   eval "$(scripts/software-webgpu.sh)"      # with no command, it prints the environment
#
# ORTSTRESS_LAVAPIPE is where to install it, or an installation to use.
set -eu

prefix=${ORTSTRESS_LAVAPIPE:-${ORTSTRESS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ortstress}/lavapipe}
case $prefix in /*) ;; *) prefix=$PWD/$prefix ;; esac
driver=$prefix/share/vulkan/icd.d/lvp_icd.$(uname -m).json

if [ ! -f "$driver" ]; then
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "The software adapter comes from conda-forge. Install micromamba, mamba or conda, and try again." >&2
        exit 2
    fi
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        mesa-lavapipe libvulkan-loader >&2
fi

export VK_ICD_FILENAMES="$driver"
export LD_LIBRARY_PATH="$prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1

if [ $# -gt 0 ]; then
    exec "$@"
fi
for name in VK_ICD_FILENAMES LD_LIBRARY_PATH ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER; do
    printf "export %s='%s'\n" "$name" "$(printenv "$name" | sed "s/'/'\\\\''/g")"
done

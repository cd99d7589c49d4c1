#!/bin/sh
# Fails on a host whose NVIDIA GPUs are unfit for a job. Its last line becomes the reason for the cordon.
#
#     [[health]]
#     command = ["/opt/site/gpu-health.sh", "8"]    # how many GPUs a host must have
set -eu

# It fails when the driver is not loaded, or a GPU has fallen off the bus.
gpus=$(nvidia-smi --format=csv,noheader,nounits \
    --query-gpu=index,ecc.errors.uncorrected.volatile.total,clocks_throttle_reasons.hw_thermal_slowdown) || {
    echo "nvidia-smi fails: $(echo "$gpus" | head -n 1)"
    exit 1
}

echo "$gpus" | awk -F ', ' -v wanted="${1:-1}" '
    NF == 3 { found++ }
    $2 + 0 > 0 { trouble = "GPU " $1 " has " $2 " uncorrected ECC errors" }
    $3 == "Active" { trouble = "GPU " $1 " is throttled for heat" }
    END {
        if (found < wanted) trouble = "only " found + 0 " of " wanted " GPUs answer"
        if (trouble) { print trouble; exit 1 }
    }'

#!/usr/bin/env bash
# Searches for those plans in configs/plans/ that are missing. Run it from the repository's root.
set -euo pipefail

plan() {
    local name=$1 grammar=$2 length=$3 steps=$4
    local file="configs/plans/$name-$steps${5:+-adaptive}.json"
    [ -e "$file" ] || unmasklab plan --grammar "$grammar" --length "$length" --steps "$steps" --out "$file" "${@:5}"
}

for label in L1 L2 L3 L5; do
    plan $label $label 128 8
done
for label in L4 L6; do
    plan $label $label 32 8
    for steps in 8 10 16; do
        plan $label $label 32 $steps --adaptive
    done
done
plan dates examples/dates.lark 10 4
plan arithmetic examples/arithmetic.lark 21 8
plan json examples/json.lark 32 8
plan json examples/json.lark 32 8 --adaptive
# For the networks of configs/networks/.
for steps in 4 8; do
    plan L1-length16 L1 16 $steps
    plan L3-length24 L3 24 $steps
    plan L4-length16 L4 16 $steps
done

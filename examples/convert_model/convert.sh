#!/bin/sh
# Converts GPT-2 to bf16, and to 4-bit groups. convert.py does the same, and explains the rules.
set -eu
model=${1:?usage: convert.sh MODEL.safetensors FOLDER}
folder=${2:?usage: convert.sh MODEL.safetensors FOLDER}

tfmt convert "$model" "$folder/bf16.tfmt" --dtype bf16
tfmt convert "$model" "$folder/int4.tfmt" --dtype 's4(group_size=32,axis=0)' --dtype 'w?e.weight=keep'

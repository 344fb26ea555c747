#!/bin/sh
# Run each package's main job on its demo model, with the commands that are on the PATH.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

echo "jevstyle: which team should get 'I was charged twice.'?"
jevstyle --model demo --state "I was charged twice." --question "Which team?" \
  --options '["billing", "shipping", "technical"]'

printf '\nbio2nl_runtime: are these proteins related?\n'
cat >pairs.csv <<'END'
id,sentence1,sentence2
related,MKTAYIAKQRQISFVKSHFSRQ,MKTAYIAKQRQLSFVKAHFSRQ
unrelated,MKTAYIAKQRQISFVKSHFSRQ,MGDLEWPNLVTGCAEELDYPMR
END
bio2nl_runtime predict --model-id demo --pairs pairs.csv --out scores.csv
cut -d, -f2,6,7 scores.csv

printf '\ndnaexport: export a checkpoint, then generate from the files\n'
dnaexport export demo --out model
dnaexport generate model "The capital of Norway is"

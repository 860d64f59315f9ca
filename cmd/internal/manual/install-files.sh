#!/bin/sh
# install-files.sh BIN [TO]
# Writes the man pages and shell completions of the programs in BIN, into TO/man and TO/completions.
set -eu
bin=$(cd "$1" && pwd)
to=${2:-$bin}
mkdir -p "$to/man" "$to/completions"

# fleetctl's commands come from a gateway, so it gets an empty one.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$bin/fleet-gateway" init --config-dir "$scratch" --user manual >/dev/null
export bin scratch
export FLEET_GATEWAY='exec:"$bin/fleet-gateway" stdio --config-dir "$scratch"'

for path in "$bin"/fleet*; do
	program=${path##*/}
	"$path" manual man >"$to/man/$program.1"
	for shell in bash zsh fish; do
		"$path" completion $shell >"$to/completions/$program.$shell"
	done
done

#!/bin/sh
# Writes the man pages and shell completions of the programs in a folder, into its man and completions.
set -eu
bin=$(cd "$1" && pwd)
mkdir -p "$bin/man" "$bin/completions"

# fleetctl's commands come from a gateway, so it gets an empty one.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$bin/fleet-gateway" init --config-dir "$scratch" >/dev/null 2>&1
export bin scratch
export FLEET_GATEWAY='exec:"$bin/fleet-gateway" stdio --config-dir "$scratch"'

for program in fleetctl fleet-gateway fleet-node; do
	"$bin/$program" manual man >"$bin/man/$program.1"
	for shell in bash zsh fish; do
		"$bin/$program" completion $shell >"$bin/completions/$program.$shell"
	done
done

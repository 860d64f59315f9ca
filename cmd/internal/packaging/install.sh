#!/bin/sh
# install.sh BIN MANUALS DESTDIR PREFIX PROGRAM...
# Lays out programs with their man pages, completions, units and accounts. It
# serves "make install" and the packages alike, so the two cannot differ.
set -eu
umask 022
bin=$1 manuals=$2 root=$3$4 prefix=$4
shift 4
cmd=$(dirname "$0")/../..

put() { # MODE FROM TO
	mkdir -p "$(dirname "$root/$3")"
	install -m "$1" "$2" "$root/$3"
}

for program; do
	put 755 "$bin/$program" "bin/$program"
	put 644 "$manuals/man/$program.1" "share/man/man1/$program.1"
	put 644 "$manuals/completions/$program.bash" "share/bash-completion/completions/$program"
	put 644 "$manuals/completions/$program.zsh" "share/zsh/${ZSH_FUNCTIONS:-site-functions}/_$program"
	put 644 "$manuals/completions/$program.fish" "share/fish/vendor_completions.d/$program.fish"
	if [ -e "$cmd/$program/$program.service" ] && [ "$(uname)" = Linux ]; then
		put 644 "$cmd/$program/$program.sysusers" "lib/sysusers.d/$program.conf"
		put 644 "$cmd/$program/$program.service" "lib/systemd/system/$program.service"
		sed -i "s|^ExecStart=/usr/bin/$program|ExecStart=$prefix/bin/$program|" "$root/lib/systemd/system/$program.service"
	fi
done

#!/usr/bin/env bash
# Builds what is released into $DIST. The Makefile runs it, and explains its variables.
set -euo pipefail
umask 022
here=$PWD/cmd/internal/packaging
mkdir -p "$DIST"
dist=$(cd "$DIST" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# A version that dpkg and rpm put in the right order: v1.2.0-rc1 < v1.2.0 < v1.2.0-3-gabc1234.
if [[ $VERSION =~ ^v?[0-9]+\. ]]; then
	version=$(sed -E 's/^v//; s/-([0-9]+-g[0-9a-f]+|dirty)/+\1/; s/^([0-9.]+)-/\1~/; s/-/./g' <<<"$VERSION")
else
	version=0.0.0+$(git rev-list --count HEAD 2>/dev/null || echo 0).${VERSION//-/.}
fi

programs_of() {
	case $1 in
	linux) echo fleetctl fleet-gateway fleet-node ;;
	darwin) echo fleetctl fleet-gateway ;;
	*) echo fleetctl ;;
	esac
}

build() { # OS ARCH
	local packages
	read -ra packages <<<"$(programs_of "$1")"
	GOOS=$1 GOARCH=$2 go build -trimpath="$TRIMPATH" -ldflags "$LDFLAGS" -o "$dist/$1_$2/" "${packages[@]/#/./cmd/}"
}

package() { # PROGRAM ARCH FORMAT
	local stage=$scratch/$1-$2-$3 config=$PWD/cmd/$1/nfpm.yaml zsh=site-functions script
	[ "$3" != deb ] || zsh=vendor-completions
	ZSH_FUNCTIONS=$zsh "$here/install.sh" "$dist/linux_$2" "$scratch/manuals" "$stage" /usr "$1"
	gzip -9n "$stage/usr/share/man/man1/$1.1"
	for script in postinstall preremove; do
		sed "s/@PROGRAM@/$1/g" "$here/$script.sh" >"$stage/$script.sh"
	done
	cat "$here/nfpm.yaml" "$config" |
		(cd "$stage" && ARCH=$2 VERSION=$version $NFPM package --config - --packager "$3" --target "$dist/")
}

archive() { # OS ARCH
	local name=fleetmcp_${version}_$1_$2
	mkdir "$scratch/$name"
	cp -R README.md docs "$scratch/$name"
	if [ "$1" = windows ]; then
		cp "$dist/$1_$2"/* "$scratch/$name"
		(cd "$scratch" && zip -qr "$dist/$name.zip" "$name")
		return
	fi
	# shellcheck disable=SC2046 # a list of words
	"$here/install.sh" "$dist/$1_$2" "$scratch/manuals" "$scratch/stage-$name" /usr/local $(programs_of "$1")
	[ "$1" = linux ] || rm -r "$scratch/stage-$name/usr/local/lib" # systemd's files
	mv "$scratch/stage-$name"/usr/local/* "$scratch/$name"
	tar -C "$scratch" --owner 0 --group 0 --sort name -czf "$dist/$name.tar.gz" "$name"
}

# The programs write their own manuals, so those of this machine come first.
if [ "$(go env GOHOSTOS)" != linux ]; then
	echo "packages are built on Linux, where fleet-node can write its manual" >&2
	exit 1
fi
build linux "$(go env GOHOSTARCH)"
cmd/internal/manual/install-files.sh "$dist/linux_$(go env GOHOSTARCH)" "$scratch/manuals"

# Another folder may hold releases that are to stay.
[ "$DIST" != dist ] || rm -f dist/fleet*.{deb,rpm,tar.gz,zip}
for platform in $PLATFORMS; do
	os=${platform%/*} arch=${platform#*/}
	build "$os" "$arch"
	for format in $FORMATS; do
		if [ "$format" = archive ]; then
			archive "$os" "$arch"
		elif [ "$os" = linux ]; then
			for program in $(programs_of linux); do package "$program" "$arch" "$format"; done
		fi
	done
done
cd "$dist"
sha256sum fleet* >SHA256SUMS

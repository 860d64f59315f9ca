#!/bin/sh
set -e
# dpkg says "remove" and rpm "0" where it is no upgrade.
if [ "$1" = remove ] || [ "$1" = 0 ]; then
	[ ! -d /run/systemd/system ] || systemctl disable --now @PROGRAM@.service
fi

#!/bin/sh
# A package holds no configuration and no key, so an upgrade cannot touch them.
set -e
systemd-sysusers @PROGRAM@.conf
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	# Only what ran is started: a new installation waits for "init" or "join".
	systemctl try-restart @PROGRAM@.service || echo "@PROGRAM@ did not start again: see journalctl -u @PROGRAM@" >&2
fi

name: fleet-gateway
description: One MCP endpoint for a fleet of Linux servers
scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh
overrides:
  deb:
    depends: ["systemd | systemd-sysusers"]
  rpm:
    depends: [/usr/bin/systemd-sysusers]

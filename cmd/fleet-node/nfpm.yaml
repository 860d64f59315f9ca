name: fleet-node
description: Agent of fleetmcp on a Linux server
scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh
overrides:
  deb:
    depends: ["systemd | systemd-sysusers"]
  rpm:
    depends: [/usr/bin/systemd-sysusers]

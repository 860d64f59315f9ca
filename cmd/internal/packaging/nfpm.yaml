# What every package has. packages.sh appends the nfpm.yaml beside the command.
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The fleetmcp project
contents:
  - src: usr
    dst: /usr

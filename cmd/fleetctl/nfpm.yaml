name: fleetctl
description: Command line for a fleetmcp fleet of Linux servers

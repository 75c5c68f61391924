#!/bin/sh
# Docker assumes an MTU of 1500. Where the pod's is lower, large packets to a job's containers would be dropped.
read -r mtu 2>/dev/null </sys/class/net/eth0/mtu
# dockerd refuses to start if a setting is both a flag and in its file.
if [ "${mtu:-1500}" -lt 1500 ] &&
  ! echo "$*" | grep -Eqs 'mtu"|mtu[= ]|default-network-opt|config-file' - /etc/docker/daemon.json; then
  set -- "$@" "--mtu=$mtu"
  if dockerd --help | grep -q default-network-opt; then
    set -- "$@" "--default-network-opt=bridge=com.docker.network.driver.mtu=$mtu"
  fi
fi
exec dockerd-entrypoint.sh "$@"

#!/usr/bin/env bash
# The node's cgroups, which are all that it adds to the host besides its folder. `scripts/node` sources this.

cgroups=()

# The cgroups under which the node's go, one for each hierarchy.
parent_cgroups() {
  local controllers path
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    # Version 2, which is untested. There only the root can both hold processes and hand controllers down.
    echo /sys/fs/cgroup
    return
  fi
  # Under our own, so that the limits on us hold for the node too.
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    echo "/sys/fs/cgroup/${controllers:-unified}${path%/}"
  done </proc/self/cgroup
}

make_cgroups() {
  local parent cgroup
  while IFS= read -r parent; do
    # What a launcher left that was itself killed.
    for cgroup in "$parent"/startline-node-*; do
      [[ ! -d $cgroup || -d /proc/${cgroup##*-} ]] || remove_cgroup "$cgroup" || true
    done
    cgroup=$parent/startline-node-$$
    mkdir "$cgroup" || return
    cgroups+=("$cgroup")
    # In version 1 a cpuset starts empty.
    if [[ -e $cgroup/cpuset.cpu_exclusive ]]; then
      cat "$parent/cpuset.cpus" >"$cgroup/cpuset.cpus" && cat "$parent/cpuset.mems" >"$cgroup/cpuset.mems" || return
    fi
  done < <(parent_cgroups)
}

join_cgroups() {
  local cgroup
  for cgroup in "${cgroups[@]}"; do
    echo "$BASHPID" >"$cgroup/cgroup.procs"
  done
}

# Fails while a process is in it.
remove_cgroup() {
  [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} + 2>/dev/null
}

remove_cgroups() {
  local cgroup deadline=$((SECONDS + 60))
  for cgroup in "${cgroups[@]}"; do
    until remove_cgroup "$cgroup" || ((SECONDS > deadline)); do sleep 0.1; done
  done
}

#!/usr/bin/env bash
# Manages the node's cgroups, the only thing besides its directory that it adds to the host. Sourced by `scripts/node`.

cgroups=()

# Prints the parent for the node's cgroup in each hierarchy.
parent_cgroups() {
  local controllers path
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    # cgroup v2, which is untested. There, only the root cgroup can both have processes and delegate controllers.
    echo /sys/fs/cgroup
    return
  fi
  # Use this process's cgroups, so that its resource limits also apply to the node.
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    echo "/sys/fs/cgroup/${controllers:-unified}${path%/}"
  done </proc/self/cgroup
}

make_cgroups() {
  local parent cgroup
  while IFS= read -r parent; do
    # Remove cgroups left by an earlier `scripts/node` that was killed.
    for cgroup in "$parent"/startline-node-*; do
      [[ ! -d $cgroup || -d /proc/${cgroup##*-} ]] || remove_cgroup "$cgroup" || true
    done
    cgroup=$parent/startline-node-$$
    mkdir "$cgroup" || return
    cgroups+=("$cgroup")
    # In cgroup v1, a new cpuset has no CPUs or memory nodes.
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

# Fails while the cgroup still has a process.
remove_cgroup() {
  [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} + 2>/dev/null
}

remove_cgroups() {
  local cgroup deadline=$((SECONDS + 60))
  for cgroup in "${cgroups[@]}"; do
    until remove_cgroup "$cgroup" || ((SECONDS > deadline)); do sleep 0.1; done
  done
}

#!/usr/bin/env bash
# Builds the node's images from locally available programs, and imports them. Each contains busybox, plus:
#
#   localhost/pause:1    nothing else. It holds a pod's namespaces.
#   localhost/busybox:1  nothing else.
#   localhost/runner:1   the fake runner, with the stock image's user and paths; `docker` and `kubectl`.
#   localhost/dind:1     a Docker daemon, which like `docker:dind` runs its arguments.
set -euo pipefail

runner_script=${BASH_SOURCE[0]%/tests/*}/src/fakes/github/runner.sh
case $(uname -m) in
  aarch64) architecture=arm64 ;;
  *) architecture=amd64 ;;
esac

add_programs() { # LAYER PROGRAM...
  local program file
  for program in "${@:2}"; do
    file=$(command -v "$program")
    install -D "$file" "$1/bin/$program"
    # ldd fails on a static program. The dynamic loader must keep its path, and other libraries go in /lib.
    for file in $(ldd "$file" 2>/dev/null | grep -o '/[^ ]*'); do
      if [[ $file == */ld-* ]]; then install -D "$file" "$1$file"; else install -D -t "$1/lib" "$file"; fi
    done
  done
}

pack() { # LAYER TAR_OPTION...
  tar -C "$1" -cf "$1.tar" "${@:2}" .
  sha256sum <"$1.tar" | cut -c 1-64 >"$1.digest"
}

join() { local IFS=, && echo "$*"; }

add_image() { # NAME SETTINGS LAYER...
  local layer files=() digests=()
  for layer in "${@:3}"; do
    files+=("\"$layer.tar\"")
    digests+=("\"sha256:$(<"$layer.digest")\"")
  done
  cat >"$1.json" <<END
{"architecture": "$architecture", "os": "linux", "config": {"Env": ["PATH=/bin"], $2},
 "rootfs": {"type": "layers", "diff_ids": [$(join "${digests[@]}")]}}
END
  manifests+=("{\"Config\": \"$1.json\", \"RepoTags\": [\"localhost/$1:1\"], \"Layers\": [$(join "${files[@]}")]}")
}

work=$(mktemp -d)
cd "$work"

add_programs base busybox
for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "base/bin/$applet"; done
mkdir -m 1777 base/tmp
mkdir base/{etc,run,var}
ln -s ../run base/var/run
printf 'root:x:0:0::/:/bin/sh\nrunner:x:1001:1001::/home/runner:/bin/sh\n' >base/etc/passwd
printf 'root:x:0:\ndocker:x:123:runner\nrunner:x:1001:\n' >base/etc/group
pack base

add_programs client docker
pack client

add_programs runner kubectl
install -D "$runner_script" runner/home/runner/run.sh
install -D /dev/null runner/home/runner/externals/node
chown -R 1001:1001 runner/home/runner
pack runner

add_programs daemon dockerd containerd containerd-shim-runc-v2 runc
# Nested containers get no network. The OOM score is set because the daemon may not lower it, as it would by default.
install -D /dev/stdin daemon/etc/docker/daemon.json <<<'{"iptables": false, "bridge": "none", "oom-score-adjust": 1000}'
pack daemon

manifests=()
add_image pause '"Cmd": ["sleep", "2147483647"]' base
add_image busybox '"Cmd": ["sh"]' base
add_image runner '"Cmd": ["sh"], "User": "runner", "WorkingDir": "/home/runner"' base client runner
add_image dind '"Cmd": ["dockerd"], "Volumes": {"/var/lib/docker": {}}' base client daemon
echo "[$(join "${manifests[@]}")]" >manifest.json
tar -c -- *.json *.tar | ctr images import -
rm -r "$work"

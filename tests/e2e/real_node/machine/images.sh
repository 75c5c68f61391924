#!/usr/bin/env bash
# Builds the node's images from locally available programs, and imports them. Each contains busybox, plus:
#
#   localhost/pause:1    nothing else. It holds a pod's namespaces.
#   localhost/busybox:1  nothing else.
#   localhost/runner:1   the fake runner, with the stock image's user and paths; `docker`, `kubectl` and `node`.
#   localhost/runner-env-hook:1, localhost/runner-file-hook:1
#                        that runner, with a job-started hook that the image's ENV or its `.env` file names.
#   localhost/dind:1     a Docker daemon, which like `docker:dind` runs its arguments.
#
# `images.sh postgres` builds only an imitation of docker.io/library/postgres:18: the real server, and that image's user.
set -euo pipefail

fakes=${BASH_SOURCE[0]%/tests/*}/src/fakes/github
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

add_image() { # NAME SETTINGS LAYER...; $variable is one more for its ENV.
  local layer files=() digests=()
  for layer in "${@:3}"; do
    files+=("\"$layer.tar\"")
    digests+=("\"sha256:$(<"$layer.digest")\"")
  done
  local variables='"PATH=/bin"'${variable:+", \"$variable\""}
  cat >"$1.json" <<END
{"architecture": "$architecture", "os": "linux", "config": {"Env": [$variables], $2},
 "rootfs": {"type": "layers", "diff_ids": [$(join "${digests[@]}")]}}
END
  manifests+=("{\"Config\": \"$1.json\", \"RepoTags\": [\"localhost/$1:1\"], \"Layers\": [$(join "${files[@]}")]}")
}

import_images() {
  echo "[$(join "${manifests[@]}")]" >manifest.json
  tar -c -- *.json *.tar | ctr images import -
}

manifests=()
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

add_programs base busybox
for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "base/bin/$applet"; done
mkdir -m 1777 base/tmp
mkdir base/{etc,run,var}
ln -s ../run base/var/run
printf 'root:x:0:0::/:/bin/sh\nrunner:x:1001:1001::/home/runner:/bin/sh\n' >base/etc/passwd
printf 'root:x:0:\ndocker:x:123:runner\nrunner:x:1001:\n' >base/etc/group
pack base

if [[ ${1:-} == postgres ]]; then
  add_programs server initdb pg_dump pg_isready postgres psql
  # This build looks for its files where it was installed.
  share=$(pg_config --sharedir)
  modules=$(pg_config --pkglibdir)
  install -D -t "server$modules" "$modules"/{dict_snowball,plpgsql}.so
  install -D -m 644 "$share/zoneinfo/UTC" "server$share/zoneinfo/UTC"
  cp -r "$share"/{*.bki,*.sample,*.sql,*.txt,extension,timezonesets,tsearch_data} "server$share"
  mkdir server/etc
  echo 'postgres:x:999:999::/var/lib/postgresql:/bin/sh' >server/etc/passwd
  pack server
  add_image postgres '"Cmd": ["postgres"], "StopSignal": "SIGINT"' base server
  import_images
  ctr images tag localhost/postgres:1 docker.io/library/postgres:18
  exit
fi

add_programs client docker
pack client

add_programs runner kubectl node
install -D "$fakes/runner.sh" runner/home/runner/run.sh
install -D "$fakes/worker.cjs" runner/home/runner/bin/Runner.Worker
install -D /dev/null runner/home/runner/bin/Runner.Listener
install -D /dev/null runner/home/runner/externals/node
mkdir -p runner/usr/bin runner/home/runner/externals/node20/bin
ln -s /bin/busybox runner/usr/bin/env
ln -s /bin/node runner/home/runner/externals/node20/bin/node
chown -hR 1001:1001 runner/home/runner
pack runner

hook=ACTIONS_RUNNER_HOOK_JOB_STARTED=/hooks/image.sh
install -D /dev/stdin hook/hooks/image.sh <<<'echo the hook of the image ran'
pack hook
install -D /dev/stdin env-file/home/runner/.env <<<"$hook"
chown -R 1001:1001 env-file/home/runner
pack env-file

add_programs daemon dockerd containerd containerd-shim-runc-v2 runc
# Nested containers get no network. The OOM score is set because the daemon may not lower it, as it would by default.
install -D /dev/stdin daemon/etc/docker/daemon.json <<<'{"iptables": false, "bridge": "none", "oom-score-adjust": 1000}'
install /dev/stdin daemon/bin/dockerd-entrypoint.sh <<'END'
#!/bin/sh
echo "$@" >/home/runner/_work/dockerd-arguments
exec "$@"
END
pack daemon

add_image pause '"Cmd": ["sleep", "2147483647"]' base
add_image busybox '"Cmd": ["sh"]' base
as_runner='"User": "runner", "WorkingDir": "/home/runner"'
add_image runner '"Cmd": ["sh"], '"$as_runner" base client runner
variable=$hook add_image runner-env-hook '"Entrypoint": ["./run.sh"], '"$as_runner" base client runner hook
add_image runner-file-hook '"Cmd": ["sh"], '"$as_runner" base client runner hook env-file
add_image dind '"Cmd": ["dockerd"], "Volumes": {"/var/lib/docker": {}}' base client daemon
import_images
# Startline treats the stock images differently, and knows them by their names.
ctr images tag localhost/dind:1 docker.io/library/docker:dind
ctr images tag localhost/runner:1 ghcr.io/actions/actions-runner:fake

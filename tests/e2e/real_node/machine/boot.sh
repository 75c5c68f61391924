#!/usr/bin/env bash
# PID 1 of the node's namespaces. It starts the cluster, and the cluster stops when it exits.
set -euo pipefail

machine_scripts=${BASH_SOURCE[0]%/*}
debian=$STARTLINE_TEST_NODE_TOOLS
address=10.77.0.1
pod_range=10.77.0.0/24
service_range=10.96.0.0/16
declare -A programs

start() { # PROGRAM ARGUMENT...
  "$@" </dev/null &>"${1##*/}.log" &
  programs[${1##*/}]=$!
}

fail_with_log() { # WHY PROGRAM
  printf 'error: %s. The last output of %s:\n' "$1" "$2" >&2
  tail -n 30 "$2.log" >&2
  exit 1
}

await() { # PROGRAM CONDITION...
  local program deadline=$((SECONDS + 240))
  until "${@:2}" </dev/null &>/dev/null; do
    for program in "${!programs[@]}"; do
      kill -0 "${programs[$program]}" 2>/dev/null || fail_with_log "$program has exited" "$program"
    done
    ((SECONDS < deadline)) || fail_with_log "'${*:2}' never succeeded" "$1"
    sleep 0.3
  done
}

mount_cgroups() {
  local controllers name
  if [[ $(</proc/self/cgroup) == 0::/ ]]; then
    # cgroup v2, which is untested. A cgroup can delegate controllers to children only if it has no processes itself.
    mount -t cgroup2 none /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    read -ra controllers </sys/fs/cgroup/cgroup.controllers
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
    echo "${controllers[*]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    name=${controllers#name=}
    mkdir "/sys/fs/cgroup/${name:=unified}"
    case $controllers in
      "") mount -t cgroup2 none "/sys/fs/cgroup/$name" ;;
      name=*) mount -t cgroup -o "none,$controllers" none "/sys/fs/cgroup/$name" ;;
      *) mount -t cgroup -o "$controllers" none "/sys/fs/cgroup/$name" ;;
    esac
  done </proc/self/cgroup
}

# A new mount namespace starts with the host's file systems, so the node's programs could write anywhere on the host.
protect_host_files() {
  local target
  while read -r target; do
    printf -v target %b "$target" # findmnt escapes spaces.
    # The node has its own /proc, /run and /sys. A mount that another one hides is out of reach already.
    if [[ ! $target =~ ^/(proc|run|sys)(/|$) ]] && mountpoint --quiet "$target"; then
      # With `bind`, only this namespace's mount becomes read-only, and not the file system itself.
      mount -o remount,bind,ro "$target"
    fi
  done <<<"$(findmnt --raw --noheadings --options rw --output TARGET)"
  mount --bind "$STARTLINE_TEST_NODE" "$STARTLINE_TEST_NODE"
  mount -o remount,bind,rw "$STARTLINE_TEST_NODE"
  cd "$STARTLINE_TEST_NODE" # Again, to enter the writable mount.

  mount --bind lib /var/lib
  mount --bind log /var/log
  # buildah creates /etc/cni/net.d/cni.lock, even for a build that uses no network.
  mkdir -p /run/etc/{upper,work}
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work overlay /etc
}

isolate() {
  local setting file
  mkdir bin cni lib log sysctl tmp
  echo real-node >/proc/sys/kernel/hostname
  # This comes first and uses --no-mtab, because `mount` would otherwise write its records to the host's /run.
  mount --no-mtab -t tmpfs tmpfs /run
  mount -t sysfs sysfs /sys
  mount_cgroups
  protect_host_files
  # The kubelet requires these sysctls, but they apply to the whole host. So bind-mount files that show the values it
  # wants.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=${setting%=*}
    echo "${setting#*=}" >"sysctl/${file##*/}"
    mount --bind "sysctl/${file##*/}" "/proc/sys/$file"
  done
  # `unshare` has made every mount private, so this shares them with containers and not with the host.
  mount --make-rshared /

  ip link set lo up
  # A bridge with no MAC address of its own borrows a port's, and so changes it as pods come and go.
  ip link add cni0 address 02:00:0a:4d:00:01 type bridge
  ip address add "$address/24" dev cni0
  ip link set cni0 up
  ip route add "$service_range" dev cni0
  for file in ip{,6}tables{,-save,-restore}; do
    ln -s "$debian/usr/sbin/xtables-nft-multi" "bin/$file"
  done
}

start_control_plane() {
  local etcd=http://127.0.0.1:2379
  openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
  openssl rand -hex 24 >token
  echo "$(<token),admin,admin,system:masters" >tokens.csv
  cat >admin.conf <<END
apiVersion: v1
kind: Config
current-context: node
clusters: [{name: node, cluster: {server: "https://$address:6443", certificate-authority: "$PWD/ca.crt"}}]
users: [{name: admin, user: {token: "$(<token)"}}]
contexts: [{name: node, context: {cluster: node, user: admin}}]
END
  chmod 600 admin.conf
  # The API server generates a CA and a serving certificate, and writes both to this one file.
  ln -s apiserver.crt ca.crt
  # With this the API server identifies itself to an extension, such as metrics-server.
  openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=aggregator \
    -keyout aggregator.key -out aggregator.crt 2>/dev/null

  start etcd --data-dir=etcd --logger=zap --listen-client-urls="$etcd" --advertise-client-urls="$etcd" \
    --heartbeat-interval=20 --election-timeout=200
  await etcd grep -q 'serving client traffic' etcd.log
  start kube-apiserver --etcd-servers="$etcd" --bind-address="$address" --advertise-address="$address" --cert-dir=. \
    --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged=true \
    --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range="$service_range" \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --requestheader-client-ca-file=aggregator.crt --requestheader-username-headers=X-Remote-User \
    --requestheader-group-headers=X-Remote-Group --requestheader-extra-headers-prefix=X-Remote-Extra- \
    --proxy-client-cert-file=aggregator.crt --proxy-client-key-file=aggregator.key \
    --kubelet-preferred-address-types=InternalIP --enable-admission-plugins=OwnerReferencesPermissionEnforcement
  await kube-apiserver kubectl get --raw /readyz
  local common=(--kubeconfig=admin.conf --leader-elect=false --secure-port=0 --kube-api-qps=1000 --kube-api-burst=2000)
  start kube-controller-manager "${common[@]}" --root-ca-file=ca.crt --service-account-private-key-file=accounts.key \
    --flex-volume-plugin-dir=flexvolume
  start kube-scheduler "${common[@]}"
}

start_containerd() {
  cat >cni/10-node.conflist <<END
{"cniVersion": "1.0.0", "name": "node", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true, "mtu": 1450,
  "ipam": {"type": "host-local", "subnet": "$pod_range", "routes": [{"dst": "$service_range"}]}
}]}
END
  cat >containerd.toml <<END
version = 2
# These would write to the host's /opt, or load kernel modules.
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.zfs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true
  # An AppArmor profile would stay loaded in the host's kernel.
  disable_apparmor = true
  cni = {bin_dir = "$debian/usr/lib/cni", conf_dir = "$PWD/cni"}
END
  start containerd --config containerd.toml
  await containerd ctr version
}

start_kubelet() {
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
address: $address
healthzPort: 0
# Unauthenticated, which is safe only because nothing outside the node's network namespace can reach it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
# Fail rather than set one of the host's sysctls.
protectKernelDefaults: true
# The defaults need CAP_SYS_RESOURCE.
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
resolvConf: ""
volumePluginDir: /var/lib/kubelet/flexvolume
# On a nearly full disk the defaults evict pods, and delete images that cannot be pulled again.
evictionHard: {memory.available: 100Mi, nodefs.available: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100
END
  start kubelet --config kubelet.yaml --kubeconfig admin.conf --node-ip "$address"
  # With any other conntrack limit, kube-proxy resizes the host's conntrack table.
  start kube-proxy --kubeconfig admin.conf --cluster-cidr "$pod_range" --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}

node_is_schedulable() {
  [[ $(kubectl get node real-node -o 'jsonpath={.spec.taints}{.status.conditions[?(@.type=="Ready")].status}') == True ]]
}

(($$ == 1)) || { echo "error: this would change the host; run scripts/node" >&2 && exit 1; }
cd "$STARTLINE_TEST_NODE"
isolate
start_containerd
bash "$machine_scripts/images.sh" </dev/null &>images.log &
images=$!
start_control_plane
wait "$images" || fail_with_log "the images could not be made" images
start_kubelet
await kube-controller-manager kubectl get serviceaccount default
await kubelet node_is_schedulable
await kube-proxy kubectl --server "https://${service_range%.*}.1" get --raw /readyz
touch ready
echo ready
# Wait for stdin to close. As PID 1, the shell reaps orphaned processes while it waits.
while read -r _; do :; done

# shellcheck shell=bash
# What runs inside the cluster's namespaces: mounts, network and daemons.

use_cluster_dns() {
  mount -n --bind "$STATE/etc/resolv.conf" /etc/resolv.conf
  mount -n --bind "$STATE/etc/hosts" /etc/hosts
}

use_cluster_env() {
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
  export KUBECONFIG=$STATE/etc/admin.kubeconfig KUBECACHEDIR=$STATE/cache/kubectl
  export HELM_CACHE_HOME=$STATE/cache/helm
}

node_mounts() {
  local type mount options setting file
  use_cluster_dns
  mount -n -t tmpfs -o mode=755 tmpfs /run
  mount --bind "$STATE/lib" /var/lib
  mount --bind "$STATE/log" /var/log

  # In a cgroup namespace, new mounts show the cluster's cgroup as the root.
  umount --recursive --lazy /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while read -r _ type mount options; do
    mkdir -p "$mount"
    mount -t "$type" -o "$options" "$type" "$mount"
  done <"$STATE/cgroups"

  # Only net/ belongs to this namespace; the other sysctls are the host's.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  # The kubelet exits unless it reads these values, so it gets plain files.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
}

# One bridge, no link to the host, no default route.
node_network() {
  hostname "$NODE"
  ip link set lo up
  # A fixed address: otherwise the bridge's changes as pods come and go.
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip addr add "$NODE_IP/${POD_CIDR#*/}" dev cni0
  ip link set cni0 up
  ip route add "$SERVICE_CIDR" dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
}

start() {
  "$@" &>"$STATE/log/$1.log" &
  echo $! >"/run/$1.pid"
}

can_run_pods() {
  [[ $(kubectl get node "$NODE" -o jsonpath='{.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]] &&
    kubectl get serviceaccount/default configmap/kube-root-ca.crt
}

services_work() {
  getent ahostsv4 kubernetes.default.svc.cluster.local. &&
    kubectl --server https://kubernetes.default --request-timeout 1s get --raw /readyz
}

# Runs inside the new namespaces, under their init process.
run_node() {
  local pki=$STATE/pki etc=$STATE/etc
  [[ $PPID == 1 && $(</proc/1/comm) == catatonit ]] || die "only 'up' starts the node"
  node_mounts
  node_network
  use_cluster_env

  start etcd --data-dir /var/lib/etcd --logger zap \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380 --heartbeat-interval 20 --election-timeout 200
  start containerd --config "$etc/containerd.toml"
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$NODE_IP" --bind-address "$NODE_IP" \
    --service-cluster-ip-range "$SERVICE_CIDR" \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --client-ca-file "$pki/ca.crt" \
    --tls-cert-file "$pki/apiserver.crt" --tls-private-key-file "$pki/apiserver.key" \
    --kubelet-client-certificate "$pki/admin.crt" --kubelet-client-key "$pki/admin.key" \
    --kubelet-certificate-authority "$pki/ca.crt" --kubelet-preferred-address-types InternalIP \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$pki/service-account.key" \
    --service-account-signing-key-file "$pki/service-account.key"
  wait_for 90 containerd ctr version
  ctr -n k8s.io images import "$NODE_TOOLS/pause.tar"
  wait_for 180 kube-apiserver kubectl get --raw /readyz

  start kube-controller-manager --kubeconfig "$etc/kube-controller-manager.kubeconfig" \
    --leader-elect=false --secure-port 0 --use-service-account-credentials \
    --service-account-private-key-file "$pki/service-account.key" --root-ca-file "$pki/ca.crt" \
    --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins
  start kube-scheduler --kubeconfig "$etc/kube-scheduler.kubeconfig" \
    --leader-elect=false --secure-port 0
  start kubelet --config "$etc/kubelet.yaml" --kubeconfig "$etc/kubelet.kubeconfig" --node-ip "$NODE_IP"
  base_objects | kubectl create --validate=false -f - >/dev/null
  start kube-proxy --config "$etc/kube-proxy.yaml"
  start coredns -conf "$etc/Corefile"
  wait_for 180 "the node" can_run_pods
  wait_for 90 "DNS and Services" services_work
  touch "$STATE/ready"
  wait
}

in_node() { nsenter --target "$(<"$STATE/node.pid")" --mount --net --pid -- "$@"; }

# shellcheck shell=bash
# Writes the certificates, the daemons' config files and the first API objects.

# make_cert NAME SUBJECT [ALT_NAMES]
make_cert() {
  local pki=$STATE/pki
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 \
    -CA "$pki/ca.crt" -CAkey "$pki/ca.key" -subj "$2" \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    ${3:+-addext "subjectAltName=$3"} \
    -keyout "$pki/$1.key" -out "$pki/$1.crt" 2>>"$STATE/log/openssl.log"
}

# make_user NAME SUBJECT [ALT_NAMES]
make_user() {
  make_cert "$@"
  cat >"$STATE/etc/$1.kubeconfig" <<EOF
apiVersion: v1
kind: Config
clusters:
  - name: $NODE
    cluster: {server: "https://$NODE_IP:6443", certificate-authority: $STATE/pki/ca.crt}
users:
  - name: $1
    user: {client-certificate: $STATE/pki/$1.crt, client-key: $STATE/pki/$1.key}
contexts:
  - {name: $NODE, context: {cluster: $NODE, user: $1, namespace: default}}
current-context: $NODE
EOF
}

write_pki() {
  local pki=$STATE/pki svc=kubernetes.default.svc
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 \
    -subj "/CN=$NODE-ca" -addext keyUsage=critical,keyCertSign,digitalSignature \
    -keyout "$pki/ca.key" -out "$pki/ca.crt" 2>>"$STATE/log/openssl.log"
  openssl ecparam -name prime256v1 -genkey -noout -out "$pki/service-account.key"
  make_cert apiserver /CN=kube-apiserver \
    "IP:$NODE_IP,IP:$API_SERVICE_IP,DNS:kubernetes,DNS:kubernetes.default,DNS:$svc,DNS:$svc.cluster.local"
  make_user admin /O=system:masters/CN=admin
  make_user kube-controller-manager /CN=system:kube-controller-manager
  make_user kube-scheduler /CN=system:kube-scheduler
  make_user kube-proxy /CN=system:kube-proxy
  make_user coredns /CN=coredns
  make_user kubelet "/O=system:nodes/CN=system:node:$NODE" "IP:$NODE_IP,DNS:$NODE"
}

write_config() {
  local etc=$STATE/etc
  printf '127.0.0.1 localhost %s\n%s %s\n' "$HOSTNAME" "$NODE_IP" "$NODE" >"$etc/hosts"
  cat >"$etc/resolv.conf" <<EOF
nameserver $NODE_IP
search default.svc.cluster.local svc.cluster.local cluster.local
options ndots:5
EOF
  cat >"$etc/Corefile" <<EOF
.:53 {
  bind $NODE_IP
  errors
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $etc/coredns.kubeconfig $NODE
    pods insecure
  }
}
EOF
  cat >"$etc/containerd.toml" <<EOF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE_IMAGE"
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$NODE_TOOLS/conda/lib/cni"
    conf_dir = "$etc/cni"
EOF
  cat >"$etc/cni/10-bridge.conflist" <<EOF
{"cniVersion": "1.0.0", "name": "$NODE", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "$POD_CIDR", "gateway": "$NODE_IP"}]]}
}]}
EOF
  cat >"$etc/kubelet.yaml" <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $STATE/pki/ca.crt}}
tlsCertFile: $STATE/pki/kubelet.crt
tlsPrivateKeyFile: $STATE/pki/kubelet.key
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
failSwapOn: false
oomScoreAdj: 0
syncFrequency: 10s
# A collected image cannot be pulled again, and the disk is shared with the host.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
EOF
  cat >"$etc/kube-proxy.yaml" <<EOF
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $etc/kube-proxy.kubeconfig}
mode: iptables
clusterCIDR: $POD_CIDR
oomScoreAdj: 0
# Zero leaves the host-wide connection table size alone.
conntrack: {maxPerCore: 0}
EOF
}

base_objects() {
  local i
  cat <<EOF
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coredns}
subjects: [{kind: User, name: coredns}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: coredns}
rules:
  - apiGroups: ["", discovery.k8s.io]
    resources: [endpoints, endpointslices, namespaces, pods, services]
    verbs: [list, watch]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
EOF
  # "local" volumes honour fsGroup; hostPath ones do not.
  for ((i = 0; i < VOLUMES; i++)); do
    mkdir "$STATE/volumes/pv-$i"
    cat <<EOF
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-$i}
spec:
  storageClassName: standard
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  local: {path: $STATE/volumes/pv-$i}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [$NODE]}]
EOF
  done
}

# shellcheck shell=bash
# Cgroups hold every process of the cluster, which is how they are all found and ended.

# Makes one cgroup below the caller's own in every hierarchy, so the caller's
# limits still hold. $STATE/cgroups records: directory, type, mount point, options.
make_cgroups() {
  local name=$NODE-$$-$RANDOM type mount options controllers path dir
  while read -r type mount options; do
    while IFS=: read -r _ controllers path; do
      if [[ $type == cgroup2 ]]; then
        [[ -z $controllers ]] || continue
      else
        [[ -n $controllers && ,$options, == *,$controllers,* ]] || continue
      fi
      dir=$mount${path%/}/$name
      echo "$dir $type $mount ${controllers:-rw}" >>"$STATE/cgroups"
      mkdir "$dir"
      if [[ $controllers == cpuset ]]; then
        cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
        cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
      fi
    done </proc/self/cgroup
  done < <(findmnt -rn -t cgroup,cgroup2 -o FSTYPE,TARGET,FS-OPTIONS)
}

pids_cgroup() { awk '$4 == "pids" {print $1}' "$STATE/cgroups"; }

# Every process of the cluster: daemons, pods, and commands started by "exec".
cluster_pids() {
  find "$(pids_cgroup)" -name cgroup.procs -exec cat {} + 2>/dev/null || true
}

is_up() {
  [[ -s $STATE/node.pid ]] && grep -qxFf "$STATE/node.pid" "$(pids_cgroup)/cgroup.procs" 2>/dev/null
}

need_up() { is_up || die "the cluster is not up"; }

kill_cluster() {
  local pids
  mapfile -t pids < <(cluster_pids)
  ((${#pids[@]})) || return 0
  kill -KILL "${pids[@]}"
  return 1
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -delete; }

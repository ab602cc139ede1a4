#!/bin/bash
# keeper.sh NAME, in the machine's folder: runs the machine until standard input closes, and then removes its
# cgroups and its folder. The input closes however the owner ends, so this also follows a SIGKILL.
set -euo pipefail
name=$1
folder=$PWD
cgroups=()

clean_up() {
    set +e
    for cgroup in "${cgroups[@]}"; do
        # The kernel frees a cgroup a moment after its last process ends.
        for _ in {1..300}; do
            find "$cgroup" -depth -type d -delete && break
            sleep 0.1
        done
    done
    rm --recursive --force --one-file-system "$folder"
    # This succeeds for the last machine of the cluster.
    rmdir --ignore-fail-on-non-empty "$(dirname "$folder")"
}
trap clean_up EXIT
trap : HUP INT TERM

# The machine's cgroups are below the caller's, so the caller's limits hold for its pods too.
make_cgroup_below() {
    local cgroup=${1%/}/berth-$name-$$
    mkdir "$cgroup"
    cgroups+=("$cgroup")
}

make_cgroups_v1() {
    local controllers path parent
    while IFS=: read -r _ controllers path; do
        [ -n "$controllers" ] || continue
        parent=/sys/fs/cgroup/${controllers#name=}$path
        make_cgroup_below "$parent"
        if [ "$controllers" = cpuset ]; then
            cat "$parent/cpuset.cpus" > "${cgroups[-1]}/cpuset.cpus"
            cat "$parent/cpuset.mems" > "${cgroups[-1]}/cpuset.mems"
        fi
    done < /proc/self/cgroup
}

# Here a cgroup has either processes or controlled children, so the caller's processes must move down a level.
# That is done only in a scope that was made for the purpose, and that systemd removes afterwards.
make_cgroup_v2() {
    local scope process
    scope=/sys/fs/cgroup$(sed 's|^0::||; s|/caller$||' /proc/self/cgroup)
    if [[ $scope != */berth*.scope ]]; then
        echo "with cgroup v2, start the command with: systemd-run --scope --unit=berth --property=Delegate=yes" >&2
        exit 1
    fi
    mkdir --parents "$scope/caller"
    while read -r process; do
        echo "$process" > "$scope/caller/cgroup.procs" || true
    done < "$scope/cgroup.procs"
    sed 's/[^ ]*/+&/g' "$scope/cgroup.controllers" > "$scope/cgroup.subtree_control"
    make_cgroup_below "$scope"
}

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then make_cgroup_v2; else make_cgroups_v1; fi

unshare --net --mount --propagation=private --pid --uts --ipc --fork --kill-child \
    bash "$folder/init.sh" "$name" "${cgroups[@]}"

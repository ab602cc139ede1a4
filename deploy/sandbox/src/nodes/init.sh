#!/bin/bash
# init.sh NAME CGROUP..., in the machine's folder: the machine's first process. Every other ends with it.
# It hides what must not be changed, writes the file `pid`, and then starts each program that standard input names.
set -euo pipefail
if [ $$ != 1 ]; then
    echo "this would change the host; only keeper.sh may run it" >&2
    exit 1
fi

# The machine joins its cgroups, and starts again with those as the root of all that it sees.
if [ $# -gt 1 ]; then
    for cgroup in "${@:2}"; do
        echo 0 > "$cgroup/cgroup.procs"
    done
    exec unshare --cgroup bash "$0" "$1"
fi

# /proc is still the host's, so this is the id that the owner sees.
read -r pid _ < /proc/self/stat
# Until /run is private, mount must keep no notes there.
mount --no-mtab -t proc proc /proc
mount --no-mtab -t tmpfs tmpfs /run
echo "$1" > /proc/sys/kernel/hostname

mount_private_folders() {
    mkdir -p var/{log,lib,lib-work} tmp
    mount --bind var/log /var/log
    mount -t overlay overlay -o lowerdir=/var/lib,upperdir=var/lib,workdir=var/lib-work /var/lib
    export TMPDIR=$PWD/tmp HOME=$PWD
}

# The new /sys has only this machine's network devices and cgroups.
mount_sys() {
    local is_v2=false controllers options
    [ ! -e /sys/fs/cgroup/cgroup.controllers ] || is_v2=true
    umount --lazy /sys
    mount -t sysfs -o ro sysfs /sys
    if $is_v2; then
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        mkdir /sys/fs/cgroup/init
        echo 0 > /sys/fs/cgroup/init/cgroup.procs
        sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers > /sys/fs/cgroup/cgroup.subtree_control
        return
    fi
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        [ -n "$controllers" ] || continue
        options=${controllers/#name=/none,name=}
        mkdir "/sys/fs/cgroup/${controllers#name=}"
        mount -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${controllers#name=}"
    done < /proc/self/cgroup
}

# These settings belong to the whole host. The kubelet sets six of them unless it reads the values that it wants.
protect_kernel_settings() {
    local group setting path
    for group in fs kernel vm; do
        mount --bind -o ro "/proc/sys/$group" "/proc/sys/$group"
    done
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        path=${setting%=*}
        if [ -e "/proc/sys/$path" ]; then
            echo "${setting#*=}" > "/run/${path##*/}"
            mount --bind "/run/${path##*/}" "/proc/sys/$path"
        fi
    done
}

mount_private_folders
mount_sys
protect_kernel_settings
# The kubelet needs shared mounts. These are shared within the machine alone, since they began as private.
mount --make-rshared /
echo "$pid" > pid

set +e
while read -r program; do
    mapfile -d '' -t command < "$program.command"
    {
        "${command[@]}" &
        echo $! > "$program.pid"
        wait $!
        echo $? > "$program.status"
    } < /dev/null &> "$program.log" &
done

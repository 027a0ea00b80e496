#!/bin/bash
# The guest's process 1. It brings up what a storage node needs, without systemd.
# Anywhere else it would mount over /run and take over the network. /proc is not there
# yet, but the kernel hands process 1 the guest's mark from its command line as a variable.
if [ "${diskwarden_lab-}" != guest ] || [ $$ != 1 ]; then
	echo "init.sh runs only as process 1 of the lab's guest; use make test-vm" >&2
	exit 1
fi

set -e
export PATH=/usr/sbin:/usr/bin:/share HOME=/root

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs run /run
mkdir -p /dev/pts /dev/shm /run/lock
mount -t devpts devpts /dev/pts
mount -t tmpfs shm /dev/shm
mount --make-rshared /
ln -s /proc/self/fd /dev/fd
echo localhost >/proc/sys/kernel/hostname

# udev starts first, and so sees each disk arrive.
/lib/systemd/systemd-udevd --daemon --resolve-names=never
modprobe -a virtio_console virtio_net sd_mod nvme virtio_scsi ahci loop dm_mod

# Under Linux 6.12, udev misses the name by which guestd finds its port.
until grep -qs . /sys/class/virtio-ports/*/name; do sleep 0.1; done
udevadm trigger -s virtio-ports

ip link set lo up
ip address add 10.0.2.15/24 dev eth0
ip link set eth0 up
ip route add default via 10.0.2.2
udevadm settle

# While it waits, bash also reaps orphans.
/share/guestd &
wait $!

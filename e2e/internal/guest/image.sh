#!/bin/bash
# Builds the guest from Debian's packages, which it unpacks and never installs.
# usage: image.sh OUT WORK KERNEL
#   KERNEL                          a kernel's package, or one that depends on it
#   OUT/vmlinuz, initrd, root.img   the guest
#   OUT/busybox                     static, so it runs on the host too
#   OUT/base.tar                    a small Debian, the base of container images
set -euo pipefail
out=$1 work=$2 kernel=$3
mkdir -p "$out" "$work/debs/partial"
cd "$work"

base=(bash coreutils cryptsetup-bin dmsetup e2fsprogs fdisk grep mdadm mount rsync sed smartmontools util-linux)
node=(bcache-tools btrfs-progs busybox-static containerd containernetworking-plugins hdparm kmod lvm2 nvme-cli runc sg3-utils sqlite3 udev xfsprogs)
early_modules=(virtio_pci virtio_blk crc32c_generic ext4 9pnet_virtio 9p)

# With an empty status file apt resolves the whole closure, whatever the host has.
: >status
apt=(apt-get -qq --no-install-recommends -o Debug::NoLocking=1 -o APT::Sandbox::User=root -o Acquire::Retries=3
	-o "Dir::State::status=$work/status" -o "Dir::State::extended_states=$work/states"
	-o "Dir::Cache::archives=$work/debs" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)

# unpack ROOT: unpacks the packages that have been downloaded and not yet unpacked.
unpack() {
	for deb in debs/*.deb; do
		[ ! -e "$deb.done" ] || continue
		: >"$deb.done"
		case ${deb#debs/} in
		perl* | libperl* | python* | libpython* | libicu* | dpkg_* | debconf_*) continue ;; # Only installers use these.
		esac
		dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$1" --keep-directory-symlink --no-same-owner \
			--exclude=./usr/share/{doc,info,locale,man} --exclude='*/gconv'
	done
}

latest=$(apt-cache depends "$kernel" | awk '/Depends: linux-image/ && !found++ { print $2 }')
kernel=${latest:-$kernel}
release=${kernel#linux-image-}
mkdir -p kernel/usr/lib
ln -s usr/lib kernel/lib
(
	cd kernel
	apt-get -qq -o APT::Sandbox::User=root -o Acquire::Retries=3 download "$kernel"
	dpkg-deb --fsys-tarfile ./*.deb | tar -x --keep-directory-symlink --no-same-owner --exclude='*/kernel/sound' \
		--exclude='*/drivers/'{gpu,hid,iio,infiniband,media,net/ethernet,net/wireless,staging,usb,comedi,'scsi/*/*'}
	# Unpacking a module at each boot is slow under emulation.
	find . -name '*.ko.xz' -exec xz -d {} +
	depmod -b . "$release"
) &
kernel_job=$!

mkdir -p root/usr/{bin,sbin,lib,lib64} root/{dev,proc,sys,run,tmp,root,mnt,share,etc,var/log}
ln -s usr/{bin,sbin,lib,lib64} root/
chmod 1777 root/tmp
"${apt[@]}" install -y --download-only "${base[@]}"
unpack root
ln -sf bash root/usr/bin/sh
ln -sf mawk root/usr/bin/awk
echo 'root:x:0:0:root:/root:/bin/bash' >root/etc/passwd
printf '%s\n' root:x:0: disk:x:6: >root/etc/group
tar -c -C root --owner=0 --group=0 -f "$out/base.tar" .

"${apt[@]}" install -y --download-only "${node[@]}"
unpack root
cp root/usr/bin/busybox "$out/busybox"
for applet in $("$out/busybox" --list); do
	[ -e "root/usr/bin/$applet" ] || [ -L "root/usr/bin/$applet" ] || [ -e "root/usr/sbin/$applet" ] ||
		[ -L "root/usr/sbin/$applet" ] || ln -s busybox "root/usr/bin/$applet"
done
ln -sfn ../run root/var/run
ln -sf ../proc/self/mounts root/etc/mtab
echo '127.0.0.1 localhost' >root/etc/hosts
: >root/etc/resolv.conf
od -An -N16 -tx1 /dev/urandom | tr -d ' ' >root/etc/machine-id
# Modules are loaded by name at boot. Letting udev guess costs seconds under emulation.
rm root/usr/lib/udev/rules.d/80-drivers.rules

wait "$kernel_job"
cp "kernel/boot/vmlinuz-$release" "$out/vmlinuz"

mkdir -p initrd/{bin,dev,new,modules}
cp "$out/busybox" initrd/bin/
{
	echo '#!/bin/busybox sh'
	modprobe -C /dev/null -d kernel -S "$release" --show-depends -a "${early_modules[@]}" |
		awk '$1 == "insmod" && !/crc32c-intel/ && !seen[$2]++ { print $2 }' | while read -r module; do
		cp "$module" initrd/modules/
		echo "/bin/busybox insmod /modules/${module##*/}"
	done
	cat <<-'END'
		/bin/busybox mount -t devtmpfs dev /dev
		/bin/busybox mount -t ext4 -o noatime /dev/vda /new
		/bin/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 share /new/share
		/bin/busybox mount --move /dev /new/dev
		exec /bin/busybox switch_root /new /share/init
	END
} >initrd/init
chmod +x initrd/init
(cd initrd && find . | "$out/busybox" cpio -o -H newc) >"$out/initrd"

mv kernel/usr/lib/modules root/usr/lib/
mke2fs -q -t ext4 -d root "$out/root.img" 4G

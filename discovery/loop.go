//go:build linux

package discovery

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// loopBacking is what a loop device reads from. Kubelet keeps such a device on
// every Block volume that a pod has, and it is the only trace of that use.
type loopBacking struct {
	loop *BlockDevice
	// device is the backing block device. filesystem and inode are those of the
	// backing file. All are zero if the kernel did not answer.
	device, filesystem DevNum
	inode              uint64
	detached           bool
}

func loopBackings(devices []*BlockDevice, memory *questions[loopBacking]) (backings []loopBacking) {
	var loops []*BlockDevice
	var topics []topic
	for _, d := range devices {
		if d.Transport == TransportLoop && d.Kind == KindDisk {
			loops, topics = append(loops, d), append(topics, topic{d.Node, d.Disk.BackingFile, d.attachment})
		}
	}
	for i, q := range memory.ask(topics, askLoop) {
		b, _ := q.await()
		b.loop = loops[i]
		if b.answered() || !b.detached && kernel.Attribute(b.loop.SysDir, "loop/backing_file") != "" {
			backings = append(backings, b)
		}
	}
	return backings
}

func askLoop(t topic) (b loopBacking, lasting bool) {
	var info *unix.LoopInfo64
	fd, err := unix.Open(t.path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err == nil {
		defer closeFD(fd)
		info, err = unix.IoctlLoopGetStatus64(fd)
	}
	if err != nil {
		return loopBacking{detached: errors.Is(err, unix.ENXIO)}, false
	}
	return loopBacking{device: devNumOf(info.Rdevice), filesystem: devNumOf(info.Device), inode: info.Inode}, true
}

func (b loopBacking) answered() bool { return b.filesystem != DevNum{} }

// maps reports whether the loop device reads from d.
func (b loopBacking) maps(d *BlockDevice) bool {
	if b.answered() {
		return b.device == d.Num
	}
	return b.loop.Disk.BackingFile == "/dev/"+d.Name
}

// silentLoop finds a loop device of kubelet's that has not answered, and so
// might be on any disk. That is a reason to wait, but no sign of use.
func (inv *Inventory) silentLoop() *BlockDevice {
	i := slices.IndexFunc(inv.loops, func(b loopBacking) bool {
		return !b.answered() && strings.Contains(b.loop.Disk.BackingFile, "~local-volume/volumeDevices/")
	})
	if i < 0 {
		return nil
	}
	return inv.loops[i].loop
}

// loopsIn finds the loop devices on files in dir, the open directory of m. The
// kernel gives a file's path as its attacher saw it, in whichever mount
// namespace, so each end of that path is tried. Unlike a scan, it can block.
func (inv *Inventory) loopsIn(dir int, m Mount) (holders []Holder) {
	for _, b := range inv.loops {
		// Each subvolume of a btrfs has a device number of its own.
		if b.filesystem != m.Num && m.Type != "btrfs" {
			continue
		}
		for names := strings.Split(b.loop.Disk.BackingFile, "/"); len(names) > 0; names = names[1:] {
			if b.isAt(dir, names) {
				holders = append(holders, loopHolder(fileIsMapped, b.loop))
			}
		}
	}
	return holders
}

// isAt reports whether the backing file is at that path below dir. It follows no link,
// or a tenant could pass off another file as its own.
func (b loopBacking) isAt(dir int, names []string) bool {
	for _, name := range names {
		next, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return false
		}
		defer closeFD(next)
		dir = next
	}
	var st unix.Stat_t
	return unix.Fstat(dir, &st) == nil && devNumOf(st.Dev) == b.filesystem && st.Ino == b.inode
}

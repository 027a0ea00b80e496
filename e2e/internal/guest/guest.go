// Package guest runs a Linux machine in QEMU, with emulated NVMe, SATA and SCSI
// disks that can be made to fail. Commands that would be dangerous on the host,
// kubelet among them, run only in there. The guest reaches nothing but the
// lab's API server, and sees no host file but those in its read-only share.
//
// A test package that uses it calls lab.Main. Every verb takes a scope.T, so
// that subtests can share a guest and its boot time.
package guest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/e2e/internal/cluster"
	"github.com/diskwarden/diskwarden/e2e/internal/guest/wire"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const qemu = "qemu-system-x86_64"

// Patience is scope.Patience for what an emulated CPU must do.
const Patience = 5 * time.Minute

// Config describes a guest.
type Config struct {
	Disks []*Disk
	// Cluster is the control plane that the guest can reach, if any. Bare agents
	// can share lab.Cluster. A guest that will Join needs one from cluster.Start.
	Cluster *cluster.Cluster
	// CPUs is one unless it is set.
	CPUs int
}

// Guest is a running virtual machine.
type Guest struct {
	Cluster *cluster.Cluster

	owner       scope.T
	dir         string
	image       string
	kubeletPort int
	cpus        int
	disks       []*Disk // Those that QEMU knows, plugged in or not.
	atBoot      []string
	joined      bool
	kubelet     *Job

	qemu  *proc.Process
	qmp   *qmp
	shell *shell
}

// Boot starts a guest that lives until t ends, and waits until its disks are
// there. The first call on a machine builds the image.
func Boot(t scope.T, config Config) *Guest {
	t.Helper()
	proc.Need(t, "qemu-system-x86", qemu)
	g := &Guest{Cluster: config.Cluster, cpus: config.CPUs, owner: t, image: image(t), dir: sandbox.Dir(t, "guest"), kubeletPort: proc.Port(t)}
	scope.Must(t, os.Mkdir(g.file("share"), 0o755))
	scope.Must(t, os.WriteFile(g.file("share/init"), []byte(initScript), 0o755))
	g.Share(t, guestd(t))
	proc.Run(t, "cp", "--sparse=always", filepath.Join(g.image, "root.img"), filepath.Join(g.image, "busybox"), g.dir)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("QEMU and the guest's console end:\n%s", proc.Tail(g.file("console.log"), 30))
		}
	})
	g.powerOn(t, config.Disks)
	return g
}

// Reboot syncs, cuts the power and starts again with these disks, which fill
// the slots of each bus in the order given. Files on the root disk stay. Faults
// and running jobs end; what AtBoot and Join started comes back.
func (g *Guest) Reboot(t scope.T, disks ...*Disk) {
	t.Helper()
	g.Run(t, "sync")
	g.qemu.Kill()
	g.powerOn(t, disks)
	for _, script := range g.atBoot {
		g.Run(t, script)
	}
	if g.joined {
		g.startNode(t)
	}
}

// AtBoot runs a script now, and after every Reboot before kubelet starts. It is
// the guest's fstab.
func (g *Guest) AtBoot(t scope.T, script string) {
	t.Helper()
	g.Run(t, script)
	g.atBoot = append(g.atBoot, script)
}

// Share makes a copy of a host file visible in the guest, on its PATH, and
// returns its path there. The guest caches, so the first file of a name stays.
func (g *Guest) Share(t scope.T, hostFile string) string {
	t.Helper()
	name := filepath.Base(hostFile)
	if _, err := os.Stat(g.file("share/" + name)); err != nil {
		proc.Run(t, "cp", "--dereference", hostFile, g.file("share/"+name))
	}
	return "/share/" + name
}

func (g *Guest) file(name string) string { return filepath.Join(g.dir, name) }

func (g *Guest) powerOn(t scope.T, disks []*Disk) {
	t.Helper()
	// QEMU dials these, so there is no socket to wait for.
	monitor, serial := listen(t, g.file("qmp")), listen(t, g.file("serial"))
	defer monitor.Close()
	defer serial.Close()

	cmd := exec.Command(qemu, append(g.machineArgs(), g.diskArgs(t, disks)...)...)
	g.qemu = proc.Start(g.owner, g.file("console.log"), cmd)
	go func(qemu *proc.Process) {
		<-qemu.Done()
		monitor.Close()
		serial.Close()
	}(g.qemu)
	accept := func(listener net.Listener) net.Conn {
		conn, err := listener.Accept()
		if err != nil {
			t.Fatalf("QEMU did not start: %v\n%s", err, proc.Tail(g.file("console.log"), 10))
		}
		g.owner.Cleanup(func() { conn.Close() })
		return conn
	}
	g.shell, g.qmp = newShell(accept(serial)), newQMP(t, accept(monitor))

	g.shell.waitUp(t)
	g.waitVisible(t, disks...)
}

func listen(t scope.T, path string) net.Listener {
	t.Helper()
	listener, err := net.Listen("unix", path)
	scope.Must(t, err)
	return listener
}

func (g *Guest) machineArgs() []string {
	network := fmt.Sprintf("user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:%[1]d-:%[1]d", g.kubeletPort)
	if g.Cluster != nil {
		// Only the cmd form gives each guest connection a host connection of its own.
		network += fmt.Sprintf(",guestfwd=tcp:%s:443-cmd:%s nc 127.0.0.1 %d", cluster.ServiceIP, g.file("busybox"), g.Cluster.Port)
	}
	// One processor wastes no time on locks while the host runs another guest.
	args := []string{
		"-accel", "tcg,thread=multi", "-machine", "q35", "-cpu", "max,la57=off", "-smp", strconv.Itoa(max(g.cpus, 1)), "-m", "2048",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", filepath.Join(g.image, "vmlinuz"), "-initrd", filepath.Join(g.image, "initrd"),
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check net.ifnames=0 " + wire.Mark,
		"-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off", // Native PCIe hot-plug.
		"-qmp", "unix:" + g.file("qmp"),
		"-chardev", "socket,id=guestd,path=" + g.file("serial"),
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=guestd,name=" + wire.Port,
		"-drive", "if=virtio,format=raw,cache=unsafe,discard=unmap,file=" + g.file("root.img"),
		"-virtfs", "local,mount_tag=share,security_model=none,readonly=on,path=" + g.file("share"),
		"-netdev", network, "-device", "virtio-net-pci,netdev=net,romfile=",
		"-device", "virtio-rng-pci", "-device", "virtio-scsi-pci,id=scsi,addr=" + scsiFunction,
	}
	for slot := range slots[nvme] {
		args = append(args, "-device", fmt.Sprintf("pcie-root-port,id=port%d,chassis=%[2]d,slot=%[2]d", slot, slot+1))
	}
	return args
}

// Quote makes a word safe in a script.
func Quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

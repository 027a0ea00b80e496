package health

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
)

const (
	xfsShutdown   = "XFS (%s): Please unmount the filesystem and rectify the problem(s)"
	xfsCorruption = "XFS (%s): Unmount and run xfs_repair"
	ext4Stop      = "EXT4-fs (%s): Remounting filesystem read-only"
)

func (n *node) logOf(device, format string) { n.logKernel(fmt.Sprintf(format, device)) }

// mount shows a filesystem as the kernel does when it logs nothing, having reached its rate limit.
func (n *node) mount(kind, name string, namesAndTexts ...string) {
	n.write(n.host.Sys+"/fs/"+kind+"/"+name, append(namesAndTexts, ".keep", "")...)
}

// unmount keeps the directory's inode in use, since sysfs gives no number twice.
func (n *node) unmount(kind, name string) {
	n.serial++
	must(n.t, os.Rename(n.host.Sys+"/fs/"+kind+"/"+name, fmt.Sprint(n.host.Sys, "/unmounted-", n.serial)))
}

func (n *node) loseKernelLog() { must(n.t, os.Truncate(n.host.Dev+"/kmsg", 0)) }

// holder builds a map on disks that are volumes, as a tenant would.
func (n *node) holder(name string, disks ...string) {
	n.layer(name, "LVM-"+name, disks...)
	for _, disk := range disks {
		n.set(disk, "holders/.keep", "")
		must(n.t, os.Remove(n.host.Sys+"/block/"+disk+"/holders/.keep"))
		must(n.t, os.Symlink(n.host.Sys+"/block/"+name, n.host.Sys+"/block/"+disk+"/holders/"+name))
	}
}

// onTenant starts with a claimed disk sda, from which a filesystem is mounted.
func onTenant(t *testing.T, kind string, test func(t *testing.T, n *node)) {
	t.Helper()
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.mount(kind, "sda")
		n.start(Claimed, "sda")
		n.want("sda", Healthy)
		test(t, n)
	})
}

func TestLoggedFaultOutlastsTheLogARestartAndAnUnmountButNotTheNextMount(t *testing.T) {
	onTenant(t, "xfs", func(t *testing.T, n *node) {
		n.logOf("sda", xfsShutdown)
		n.pass(interval)
		first := n.want("sda", Failed, ReasonFilesystemShutdown)
		writes := n.ledger.count()
		n.pass(2 * quiet)
		n.loseKernelLog()
		n.start(Claimed, "sda")
		n.pass(2 * quiet)
		if again := n.Verdict("sda"); first.Condemned || !again.Equal(first) || n.ledger.count() != writes {
			t.Errorf("%+v became %+v, with %d writes", first, again, n.ledger.count()-writes)
		}
		must(t, n.Accept("sda"))
		n.want("sda", Failed, ReasonFilesystemShutdown)
		n.unmount("xfs", "sda")
		n.pass(2 * quiet)
		n.want("sda", Failed, ReasonFilesystemShutdown)
		n.mount("xfs", "sda")
		n.pass(interval)
		n.want("sda", Healthy)
	})
}

func TestRemountBetweenTwoRoundsEndsAFault(t *testing.T) {
	onTenant(t, "ext4", func(_ *testing.T, n *node) {
		n.logOf("sda", ext4Stop)
		n.pass(interval)
		n.want("sda", Failed, ReasonFilesystemReadOnly)
		n.unmount("ext4", "sda")
		n.mount("ext4", "sda")
		n.pass(interval)
		n.want("sda", Healthy)
	})
}

func TestFilesystemThatFailsToMountIsAFault(t *testing.T) {
	onTenant(t, "xfs", func(_ *testing.T, n *node) {
		n.unmount("xfs", "sda")
		n.pass(interval)
		n.want("sda", Healthy)
		n.logOf("sda", "XFS (%s): Mounting V5 Filesystem")
		n.logOf("sda", xfsCorruption)
		n.pass(2 * quiet)
		n.want("sda", Failed, ReasonFilesystemErrors)
	})
}

func TestFaultLeavesWithItsTenant(t *testing.T) {
	for name, next := range map[string]Use{"released": Held, "wiped": Wiping, "offered": Idle} {
		t.Run(name, func(t *testing.T) {
			onTenant(t, "ext4", func(t *testing.T, n *node) {
				n.mount("ext4", "sda", "errors_count", "1")
				n.logOf("sda", ext4Stop)
				n.pass(interval)
				n.want("sda", Failed, ReasonFilesystemReadOnly, ReasonFilesystemErrors)
				n.logOf("sda", ext4Stop)
				n.unmount("ext4", "sda")
				// No time passes, as the same pass decides whether the wipe retires the disk.
				n.Track("sda", n.volumeOn("sda"), next)
				n.want("sda", Healthy)
				n.Track("sda", n.volumeOn("sda"), Claimed)
				n.pass(2 * interval)
				n.want("sda", Healthy)
				n.stop()
				for _, saved := range n.ledger.saved {
					if strings.Contains(string(saved), tenantScope) {
						t.Errorf("the ledger still has %s", saved)
					}
				}
			})
		})
	}
}

func TestFaultIsDroppedIfItsTenantLeftWhileTheAgentWasDown(t *testing.T) {
	onTenant(t, "xfs", func(_ *testing.T, n *node) {
		n.logOf("sda", xfsShutdown)
		n.pass(interval)
		n.unmount("xfs", "sda")
		n.start(Held, "sda")
		n.want("sda", Healthy)
		n.start(Claimed, "sda")
		n.pass(interval)
		n.want("sda", Healthy)
	})
}

func TestFaultWhileTheAgentWasDownIsSeenOnEachKindOfVolumeAndOnNoOther(t *testing.T) {
	for _, name := range []string{"sda1", "dm-0", "md0"} {
		onNode(t, func(_ *testing.T, n *node) {
			n.disk("sda", "A")
			for i := 1; i <= 4; i++ {
				n.partition("sda", i, i*2048, 2048)
			}
			n.layer("dm-0", "CRYPT-LUKS2-a", "sda3")
			n.layer("md0", "a", "sda4")
			volumes := []string{"sda1", "sda2", "dm-0", "md0"}
			for _, v := range volumes {
				n.logOf(v, xfsShutdown)
				n.logOf(v, "XFS (%s): Mounting V5 Filesystem")
				n.mount("xfs", v)
			}
			n.logOf(name, xfsShutdown)
			n.start(Claimed, volumes...)
			for _, v := range volumes {
				if v == name {
					n.want(v, Failed, ReasonFilesystemShutdown)
				} else {
					n.want(v, Healthy)
				}
			}
		})
	}
}

func TestFilesystemsOnATenantsOwnPartitionsAndMaps(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		for _, name := range []string{"sda", "sdb", "sdc", "sdd"} {
			n.disk(name, name)
		}
		n.start(Claimed, "sda", "sdb", "sdc", "sdd")
		n.partition("sda", 1, 2048, 2048)
		n.holder("dm-0", "sdb")
		n.holder("dm-1", "sdc", "sdd")
		for _, name := range []string{"sda1", "dm-0", "dm-1"} {
			n.mount("xfs", name)
			n.logOf(name, xfsCorruption)
		}
		n.pass(interval)
		n.want("sda", Failed, ReasonFilesystemErrors)
		if text := n.want("sdb", Failed, ReasonFilesystemErrors).Reasons[0].Text; !strings.HasPrefix(text, "dm-0: ") {
			t.Errorf("%q does not name the map", text)
		}
		n.want("sdc", Degraded, ReasonFilesystemErrors)
		n.want("sdd", Degraded, ReasonFilesystemErrors)

		must(t, os.RemoveAll(n.host.Sys+"/fs/xfs/dm-0"))
		n.pass(interval)
		n.want("sdb", Failed, ReasonFilesystemErrors)
		n.pass(n.cfg.QuietPeriod + interval)
		n.want("sdb", Healthy)
	})
}

func TestExt4IsJudgedByItsEmergencyOptionsAndNotByRO(t *testing.T) {
	onTenant(t, "ext4", func(_ *testing.T, n *node) {
		show := func(options string) {
			n.write(n.host.Proc, "fs/ext4/sda/options", options)
			n.pass(interval)
		}
		show("ro\nerrors=remount-ro\n")
		n.want("sda", Healthy)
		show("rw\nemergency_ro\n")
		n.want("sda", Failed, ReasonFilesystemReadOnly)
		show("rw\nshutdown\n")
		n.want("sda", Failed, ReasonFilesystemShutdown)
	})
}

func TestBtrfsIsJudgedByCorruptionAndNotByPastIOErrors(t *testing.T) {
	onNode(t, func(_ *testing.T, n *node) {
		n.disk("sda", "A")
		show := func(stats string) {
			n.mount("btrfs", "uuid", "devices/sda", "", "devinfo/1/error_stats", stats)
			n.pass(interval)
		}
		n.start(Claimed, "sda")
		show("invalid\n")
		show("write_errs 4\nread_errs 2\nflush_errs 1\ncorruption_errs 0\ngeneration_errs 0\n")
		n.want("sda", Healthy)
		show("corruption_errs 0\ngeneration_errs 1\n")
		n.want("sda", Failed, ReasonFilesystemErrors)
		show("corruption_errs 0\ngeneration_errs 0\n")
		n.want("sda", Healthy)
		n.logOf("sda", "BTRFS info (device %s state EA): forced readonly")
		n.pass(interval)
		n.want("sda", Failed, ReasonFilesystemReadOnly)
	})
}

func TestErrorCountIsMeasuredFromTheBaselineThatEarlierReleasesStored(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.mount("ext4", "sda", "errors_count", "3")
		v := n.volumeOn("sda")
		v.Path, v.Mount, v.Identity.Filesystem.UUID = t.TempDir(), &discovery.Mount{Type: "ext4"}, "u"
		n.ledger.saved[v.Device.Disk.Key()] = json.RawMessage(`{"baselines":{"filesystem:u":{"value":2,"since":"1999-01-01T00:00:00Z"}}}`)
		n.start(Idle)
		n.Track("mount", v, Idle)
		n.pass(time.Second)
		n.want("mount", Failed, ReasonFilesystemErrors)
		must(t, n.Accept("mount"))
		n.want("mount", Degraded, ReasonFilesystemErrors)
	})
}

package health

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/health/internal/fact"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

func TestArrayFailsOnlyBeyondItsRedundancy(t *testing.T) {
	for _, c := range []struct {
		level           string
		failing, kicked int
		want            State
	}{
		{"raid0", 1, 0, Failed}, {"raid1", 3, 0, Degraded}, {"raid1", 4, 0, Failed},
		{"raid5", 0, 0, Healthy}, {"raid5", 1, 0, Degraded}, {"raid5", 1, 1, Degraded}, {"raid5", 2, 1, Failed},
		{"raid6", 2, 1, Degraded}, {"raid6", 3, 3, Failed}, {"raid10", 2, 2, Degraded}, {"raid10", 2, 0, Failed},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			onNode(t, func(t *testing.T, n *node) {
				members := []string{"sda", "sdb", "sdc", "sdd"}
				n.layer("md0", "1234", members...)
				n.set("md0", "md/level", c.level, "md/raid_disks", "4", "md/array_state", "clean", "md/degraded", fmt.Sprint(c.kicked))
				for i, name := range members {
					n.disk(name, name)
					n.set("md0", "md/dev-"+name+"/state", map[bool]string{true: "faulty", false: "in_sync"}[i < c.kicked])
					if i < c.failing {
						n.fails(name, unix.ENODATA)
					}
				}
				n.start(Idle, "md0")
				if v := n.Verdict("md0"); v.State != c.want || v.Condemned != (c.want == Failed) {
					t.Errorf("got %+v", v)
				}
			})
		})
	}
}

func TestLostPathDegradesAndABadMediumFails(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "LUN")
		n.disk("sdb", "LUN")
		n.layer("dm-0", "mpath-1", "sda", "sdb")
		n.start(Idle, "dm-0")
		n.want("dm-0", Healthy)
		if reports := n.seen("sda").reports + n.seen("sdb").reports; reports != 1 {
			t.Errorf("one disk was asked for %d reports", reports)
		}
		n.fails("sda", unix.ENOLINK)
		n.pass(interval)
		n.want("dm-0", Degraded, ReasonReadFailed)

		n.pull("sda")
		n.Track("dm-0", n.volumeOn("dm-0"), Idle)
		n.pass(interval)
		n.want("dm-0", Degraded, ReasonPathLost)
		n.fails("sdb", unix.ENODATA)
		n.pass(interval)
		n.want("dm-0", Failed, ReasonMediumError, ReasonPathLost)
	})
}

func TestPathsThatShareASlotFailOneByOne(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		for i, name := range []string{"sda", "sdb"} {
			n.diskAt(fmt.Sprintf("platform/host%d/session%[1]d", i), name, "LUN")
		}
		n.layer("dm-0", "mpath-1", "sda", "sdb")
		n.start(Idle, "dm-0")
		n.fails("sda", unix.ENOLINK)
		n.pass(interval)
		n.want("dm-0", Degraded, ReasonReadFailed)
	})
}

func TestPulledMemberCountsBeforeItsLayerNotices(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.disk("sdb", "B")
		n.layer("dm-0", "LVM-1", "sda", "sdb")
		n.layer("md0", "1234", "sda", "sdb")
		n.set("md0", "md/level", "raid1", "md/raid_disks", "2", "md/degraded", "0", "md/dev-sda/state", "in_sync", "md/dev-sdb/state", "in_sync")
		n.pull("sdb")
		n.start(Idle, "dm-0", "md0")
		n.want("dm-0", Failed, ReasonMemberGone)
		n.want("md0", Degraded, policy.ReasonArrayDegraded)
	})
}

func TestLogicalVolumeFailsWithItsDiskOrByItself(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.disk("sda", "A")
		n.partition("sda", 1, 2048, 8192)
		names := []string{"dm-0", "dm-1", "dm-2"}
		for _, name := range names {
			n.layer(name, "LVM-"+name, "sda1")
		}
		n.start(Idle, names...)
		n.set("dm-0", "dm/suspended", "1")
		n.fails("dm-1", unix.EIO)
		n.pass(6 * interval)
		n.want("dm-0", Failed, ReasonHung)
		n.want("dm-1", Failed, ReasonReadFailed)
		n.want("dm-2", Healthy)
		if suspended, sound := n.seen("dm-0").probes, n.seen("dm-2").probes; suspended != 1 || sound != 3 {
			t.Errorf("%d reads of the suspended map and %d of the sound one, want 1 and 3", suspended, sound)
		}
		n.reports("sda", &fact.Report{Verdict: fact.Failing})
		n.pass(poll)
		if text := n.want("dm-2", Failed, ReasonDriveVerdict).Reasons[0].Text; !strings.HasPrefix(text, "sda: ") {
			t.Errorf("%q does not name the disk", text)
		}
	})
}

func TestHardwareRAIDVolumeIsJudgedByItsMembers(t *testing.T) {
	for redundancy, want := range []State{Failed, Degraded} {
		n := newNode(t)
		n.disk("sda", "VOLUME")
		program := t.TempDir() + "/smartctl"
		must(t, os.WriteFile(program, []byte(`#!/bin/sh
case "$*" in
*"--device=megaraid,0 /dev/bus/0") echo '{"smart_status":{"passed":true}}';;
*"--device=megaraid,1 /dev/bus/0") echo '{"smart_status":{"passed":false}}'; exit 8;;
esac`), 0o700))
		n.cfg.Smartctl = SmartctlConfig{Path: program, Disks: []SmartctlDisk{
			{Match: "VOL*", Types: []string{"megaraid,0", "megaraid,1"}, Device: "/dev/bus/0", Redundancy: redundancy},
		}}
		must(t, n.cfg.Validate())
		m := newMonitor(Options{Host: n.host, Config: n.cfg}, scriptedDrives{n})
		m.Track("raid", n.volumeOn("sda"), Idle)
		runMonitor(t, m)
		v := wantVerdict(t, await(t, m, "raid", want), want, ReasonDriveVerdict)
		if !strings.HasPrefix(v.Reasons[0].Text, "drive megaraid,1: ") {
			t.Errorf("%q does not name the member", v.Reasons[0].Text)
		}
	}
}

// await waits, on the real clock, for a volume to reach a state.
func await(t testing.TB, m *Monitor, key string, state State) Verdict {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
		v := m.Verdict(key)
		if v.Probed && v.State == state {
			return v
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s is still %+v, want %s", key, v, state)
		}
	}
}

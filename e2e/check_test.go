package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// Nothing is offered unread.

// hideData leaves one sector that a sample all but certainly misses.
func hideData(d *disk.Disk) { d.Plant(d.Size()/2+37*disk.MiB+512, 512) }

var tooLargeToSample = disk.Size(disk.GiB)

func TestOnlyAClassThatSamplesOffersADeviceUnread(t *testing.T) {
	for name, c := range map[string]struct {
		field string
		held  bool
	}{"by default": {"", true}, "with firstCheck Sample": {"firstCheck: Sample", false}} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, lab.With(c.field))
			hideData(n.Disk("a", tooLargeToSample))
			n.Start()
			if !c.held {
				n.WaitOffered("a").WaitStatus("a sample of it is blank")
				n.Configure("storageClassMap", strings.Replace(n.ConfigEntry(), "Sample", "Full", 1))
			} else {
				waiting := n.Claim()
				defer func() { wantEqual(t, "the binding of a claim that waited", waiting.Bound(), false) }()
			}
			n.WaitTainted("a", "HoldsData").WaitStatus("approve wipe")
		})
	}
}

func TestReadOfAnAdoptedDiskShowsItsTimeAndProgress(t *testing.T) {
	n := newNode(t)
	n.Disk("a", disk.Size(240*disk.MiB))
	n.Disk("new", disk.Size(240*disk.MiB))
	n.Configure("wiping", "bandwidth: 2Mi\n")
	pv := inherited(n, "a")
	n.Start()
	n.WaitOffered("new")
	pv.WaitStatus("which takes about 2m")
	pv.Wait("shows its progress", func(pv *corev1.PersistentVolume) bool {
		return strings.Contains(pv.Annotations["diskwarden.io/progress"], `"total":251658240`)
	})
	wantEqual(t, "the taint", pv.Taint(), "HoldsData")
	wantEqual(t, "the call for attention", pv.Get().Labels["diskwarden.io/attention"], "")
	n.Configure("wiping", "bandwidth: 0\n")
	pv.WaitOffered()
	pv.Wait("shows no progress", lacks("diskwarden.io/progress"))
}

func TestSpareThatIsWrittenToIsWithdrawn(t *testing.T) {
	for _, agent := range []string{"runs", "is down"} {
		t.Run("while the agent "+agent, func(t *testing.T) {
			n := newNode(t)
			d := n.Disk("a", tooLargeToSample)
			n.Start()
			pv := n.WaitOffered("a")
			pv.WaitSettled()
			if agent == "is down" {
				n.Stop()
				hideData(d)
				n.Start()
			} else {
				hideData(d)
			}
			n.WaitTainted("a", "HoldsData").WaitStatus("approve wipe")
			wantEqual(t, "the PV's survival", pv.Exists(), true)
		})
	}
}

func TestSpareThatWasAwayIsReadAgain(t *testing.T) {
	n := newNode(t)
	n.Configure("health", "interval: 1s\nabsenceGrace: 1h\n")
	d := n.Disk("a")
	n.Start()
	pv := n.WaitOffered("a")
	d.Pull()
	pv.WaitTaint("DiskMissing")
	before := strings.Count(n.Logs(), "checked in full")
	d.Plug()
	pv.WaitOffered()
	wantEqual(t, "a read in full", strings.Count(n.Logs(), "checked in full") > before, true)
}

// The cap keeps any read from ending, so one that waited for another would show no progress.
func TestTwentyFourDisksAreReadAtOnce(t *testing.T) {
	n := newNode(t)
	for i := range 24 {
		n.Disk(fmt.Sprint(i), disk.Size(16*disk.GiB))
		inherited(n, fmt.Sprint(i))
	}
	n.Configure("wiping", "bandwidth: 32Mi\n")
	n.Start()
	n.Until("every read has moved", func() bool {
		return len(slices.DeleteFunc(n.PVs(), func(pv corev1.PersistentVolume) bool {
			progress := pv.Annotations["diskwarden.io/progress"]
			return progress == "" || strings.Contains(progress, `"done":0,`)
		})) == 24
	})
	wantEqual(t, "a wait for another disk", strings.Contains(n.Logs(), "waits for"), false)
}

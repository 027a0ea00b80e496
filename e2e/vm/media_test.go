//go:build vm

package vm_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// fleet is the disks of TestFleetDisks, by serial number.
type fleet map[string]*guest.Disk

func TestFleetDisks(t *testing.T) {
	t.Parallel()
	d := fleet{"TRIM": guest.SATA("TRIM"), "FIRST": guest.NVMe("FIRST"), "SECOND": guest.NVMe("SECOND"), "FLASHED": guest.NVMe("FLASHED"), "ZONED": guest.NVMe("ZONED")}
	d["FIRST"].EUI, d["SECOND"].EUI, d["FLASHED"].EUI, d["ZONED"].Zoned = 1, 1, 2, true
	for _, serial := range strings.Fields("MIRROR LVMIRROR LEFT LVRAID REFUSES PLAIN THIN SPARSE BCACHE MIRRORHDD LVMIRRORHDD LEFTHDD LVRAIDHDD") {
		d[serial] = guest.SCSI(serial)
		d[serial].NoDiscard = strings.HasSuffix(serial, "HDD") || serial == "THIN" || serial == "SPARSE"
	}
	var disks []*guest.Disk
	for _, serial := range slices.Sorted(maps.Keys(d)) {
		disks = append(disks, small(d[serial]))
	}
	g := bootWith(t, disks...)
	t.Run("a wipe reaches every medium below a volume, or says what it missed", func(t *testing.T) { wipesReachTheMedia(t, g, d) })
	t.Run("Bound disks are known after their identifiers change", func(t *testing.T) { identifiersShift(t, g, d) })
}

// thinVolume makes /dev/mapper/NAME, of 8 MiB, in a pool of 64 KiB blocks on data.
func (r rig) thinVolume(name string, data *guest.Disk, features string) string {
	r.t.Helper()
	r.sh(`dmsetup create %[1]s-meta --table "0 8192 linear %[2]s 0"; dmsetup create %[1]s-data --table "0 24576 linear %[2]s 8192"
		dmsetup create %[1]s-pool --table "0 24576 thin-pool /dev/mapper/%[1]s-meta /dev/mapper/%[1]s-data 128 0 %[3]s"
		dmsetup message %[1]s-pool 0 create_thin 0; dmsetup create %[1]s --uuid %[1]s --table "0 16384 thin /dev/mapper/%[1]s-pool 0"`,
		name, data.Path(), features)
	return "/dev/mapper/" + name
}

// mirror makes an array whose second member is never read.
func (r rig) mirror(device string, read, writeMostly *guest.Disk) string {
	r.t.Helper()
	r.sh("mdadm --create %s --quiet --run --level=1 --raid-devices=2 --assume-clean %s --write-mostly %s", device, read.Path(), writeMostly.Path())
	return device
}

// plant writes canaries through a device, as a tenant would.
func (r rig) plant(device string, mebibytes int) {
	r.t.Helper()
	r.sh(`test -e /run/canaries || { s=%s; for i in $(seq 16); do s=$s$s; done; printf %%s $s >/run/canaries; }
		for i in $(seq %d); do cat /run/canaries; done | dd of=%s bs=1M iflag=fullblock oflag=direct conv=fsync status=none`, disk.Canary, mebibytes, device)
}

func wipesReachTheMedia(t *testing.T, g *guest.Guest, d fleet) {
	r := newRig(t, g, "interval: 10s\n")
	r.sh("modprobe -a raid1 dm_thin_pool dm_raid bcache")
	r.sh(`vgcreate -qy onmd %s; lvcreate -qy -n lv -L 8m onmd
		vgcreate -qy raid %s %s; lvcreate -qy --type raid1 --nosync --monitor n -m 1 -n lv -L 4m raid
		dmsetup create plain --uuid plain --table "0 16384 linear %s 0"
		make-bcache -B %s; test -b /dev/bcache0 || echo %[5]s >/sys/fs/bcache/register_quiet; udevadm settle`,
		r.mirror("/dev/md11", d["LVMIRROR"], d["LVMIRRORHDD"]), d["LVRAID"].Path(), d["LVRAIDHDD"].Path(), d["PLAIN"].Path(), d["BCACHE"].Path())
	volumes := map[string]struct {
		device string
		// cleared names the disks that must end with none of the data.
		cleared, method, level, remains string
	}{
		"thin":     {r.thinVolume("thin", d["THIN"], "1 skip_block_zeroing"), "THIN", "Write", "Zeroed", "without zeroing"},
		"sparse":   {r.thinVolume("sparse", d["SPARSE"], "0"), "SPARSE", "WriteUsed", "Zeroed", "its pool keeps"},
		"mirror":   {r.mirror("/dev/md10", d["MIRROR"], d["MIRRORHDD"]), "MIRROR MIRRORHDD", "Write", "Clear", ""},
		"lvmirror": {"/dev/onmd/lv", "LVMIRROR LVMIRRORHDD", "Write", "Clear", ""},
		"lvraid":   {"/dev/raid/lv", "LVRAID LVRAIDHDD", "Write", "Clear", ""},
		"left":     {r.mirror("/dev/md12", d["LEFT"], d["LEFTHDD"]), "LEFT", "Write", "Zeroed", "missing"},
		"bcache":   {"/dev/bcache0", "BCACHE", "Write", "Zeroed", "cache"},
		"refuses":  {d["REFUSES"].Path(), "REFUSES", "Write", "Clear", ""},
		"trim":     {d["TRIM"].Path(), "TRIM", "Write", "Clear", ""},
		"plain":    {"/dev/mapper/plain", "PLAIN", "Unmap", "Clear", ""},
	}
	r.link(links{"zoned": d["ZONED"].Path()})
	entries := links{}
	for entry, v := range volumes {
		entries[entry] = v.device
	}
	r.link(links{"thin": entries["thin"]})
	r.Start()
	r.WaitTainted("thin", "UnzeroedPool").WaitStatus("unzeroedPools: Offer")
	r.Stop()
	r.Configure("storageClassMap", r.ConfigEntry("unzeroedPools: Offer"))
	pvs, claims := r.offer(entries), map[string]*lab.Claim{}
	for entry, v := range volumes {
		claims[entry] = pvs[entry].Bind()
		r.plant(v.device, 4)
		for serial := range strings.FieldsSeq(v.cleared) {
			wantCanaries(t, d[serial], 4*disk.MiB)
		}
	}
	r.sh("mdadm /dev/md12 --quiet --fail %[1]s --remove %[1]s", g.Device(t, d["LEFTHDD"]))
	g.RefuseOffloads(t, d["REFUSES"])
	// A few at a time, or an emulated CPU has none left for the API server's answers.
	for some := range slices.Chunk(slices.Sorted(maps.Keys(volumes)), 2) {
		for _, entry := range some {
			claims[entry].Release()
		}
		for _, entry := range some {
			pvs[entry] = pvs[entry].WaitRecycled()
		}
	}

	var records []struct{ Path, Method, Level, Remains string }
	text, _ := r.Command("records --state-dir=" + r.StateDir)
	if r.decode(text, &records); len(records) != len(volumes) {
		t.Errorf("there are %d wipe records for %d volumes", len(records), len(volumes))
	}
	for _, record := range records {
		v := volumes[strings.TrimPrefix(record.Path, r.Dir+"/")]
		if record.Method != v.method || record.Level != v.level || !strings.Contains(record.Remains, v.remains) || (record.Remains == "") != (v.remains == "") {
			t.Errorf("the record is %+v, want %s to level %s with %q", record, v.method, v.level, v.remains)
		}
		for serial := range strings.FieldsSeq(v.cleared) {
			wantCanaries(t, d[serial], 0)
		}
	}
	wantCanaries(t, d["LEFTHDD"], 4*disk.MiB)
	pvs["left"].WaitStatus("copies may remain")
	pvs["mirror"].WaitStatus("Proven clean")
	if mapped := r.sh("dmsetup status sparse"); !strings.Contains(mapped, "thin 0 ") {
		t.Errorf("the thin volume keeps blocks of its pool: %s", mapped)
	}
	if logs := r.Logs(); strings.Contains(logs, "wipe failed") {
		t.Errorf("a wipe needed a second attempt:\n%s", logs)
	}

	if slices.Contains(r.Offered(), "zoned") {
		t.Error("a host-managed zoned namespace is offered")
	}

	// The next tenant of the thin volume touches each block, and reads all of it.
	r.sh(`blkdiscard -f /dev/mapper/thin; for i in $(seq 0 16 112); do echo | dd of=/dev/mapper/thin bs=4096 seek=$i conv=sync,fsync status=none; done`)
	if _, status := g.Try(t, "grep -q "+disk.Canary+" /dev/mapper/thin"); status != 1 {
		t.Error("the next tenant of the thin volume reads the last one's data")
	}

	pvs["sparse"].Approve(lab.Retire)
	pvs["sparse"].WaitGone()
	r.Until("the Node says why the pool's disk is not safe to pull", func() bool {
		node, err := g.Cluster.Client.CoreV1().Nodes().Get(t.Context(), r.Name, metav1.GetOptions{})
		retired := node.Annotations["diskwarden.io/retired"]
		return err == nil && strings.Contains(retired, `"safeToPull":false`) && strings.Contains(retired, "its pool keeps")
	})

	// The first release discarded through every stack, and recorded Clear.
	r.Stop()
	r.sh(`sed -i -e 's/"method": "Write"/"method": "Discard"/' -e /stackChecked/d $(grep -l -e /lvmirror -e /trim %s/wipes/*)`, r.StateDir)
	r.sh(`sed -i 's/"format": *3/"format": 2/' $(grep -l -e /lvmirror -e /trim %s/volumes/*)`, r.StateDir)
	r.Start()
	for entry, why := range map[string]string{"lvmirror": "md11 is a raid1 array", "trim": "does not promise zeros"} {
		pvs[entry].WaitTaint("HoldsData")
		pvs[entry].WaitStatus(why)
	}
	pvs["lvmirror"].Approve(lab.Wipe)
	for _, entry := range []string{"lvmirror", "mirror", "plain"} {
		pvs[entry].WaitOffered()
	}

	g.FailReads(t, d["BCACHE"])
	waitFailed(pvs["bcache"], fmt.Sprint(strings.TrimPrefix(g.Device(t, d["BCACHE"]), "/dev/"), ": "))
	g.Heal(t, d["BCACHE"])
}

//go:build vm

package vm_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/disk"
	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

func TestFleetDisks(t *testing.T) {
	t.Parallel()
	ssd := small(guest.SATA("TRIM"))
	g := bootWith(t, ssd)
	t.Run("a wipe reaches every medium below a volume, or says what it missed", func(t *testing.T) { wipesReachTheMedia(t, g, ssd) })
}

// hardDisk adds a SCSI disk that cannot discard.
func (r rig) hardDisk(serial string) *guest.Disk {
	r.t.Helper()
	d := small(guest.SCSI(serial))
	d.NoDiscard = true
	r.g.Plug(r.t, d)
	return d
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

func wipesReachTheMedia(t *testing.T, g *guest.Guest, ssd *guest.Disk) {
	r := newRig(t, g, quickProbes)
	r.sh("modprobe -a raid1 dm_thin_pool dm_raid bcache")
	d := r.plug("MIRROR", "LVMIRROR", "LEFT0", "REFUSES", "LVRAID0", "PLAIN")
	hdd := map[string]*guest.Disk{}
	for _, serial := range []string{"THIN", "SPARSE", "MIRROR1", "LVMIRROR1", "LEFT1", "LVRAID1", "BCACHE"} {
		hdd[serial] = r.hardDisk(serial)
	}
	r.sh(`vgcreate -qy onmd %s; lvcreate -qy -n lv -L 8m onmd
		vgcreate -qy raid %s %s; lvcreate -qy --type raid1 --nosync --monitor n -m 1 -n lv -L 4m raid
		vgcreate -qy plain %s; lvcreate -qy -n lv -L 8m plain
		make-bcache -B %s; test -b /dev/bcache0 || echo %[5]s >/sys/fs/bcache/register_quiet; udevadm settle`,
		r.mirror("/dev/md11", d[1], hdd["LVMIRROR1"]), d[4].Path(), hdd["LVRAID1"].Path(), d[5].Path(), hdd["BCACHE"].Path())
	volumes := map[string]struct {
		device string
		// cleared are the disks that must end with none of the data.
		cleared                []*guest.Disk
		method, level, remains string
	}{
		"thin":     {r.thinVolume("thin", hdd["THIN"], "1 skip_block_zeroing"), []*guest.Disk{hdd["THIN"]}, "Write", "Zeroed", "without zeroing"},
		"sparse":   {r.thinVolume("sparse", hdd["SPARSE"], "0"), []*guest.Disk{hdd["SPARSE"]}, "WriteUsed", "Zeroed", "its pool keeps"},
		"mirror":   {r.mirror("/dev/md10", d[0], hdd["MIRROR1"]), []*guest.Disk{d[0], hdd["MIRROR1"]}, "Write", "Clear", ""},
		"lvmirror": {"/dev/onmd/lv", []*guest.Disk{d[1], hdd["LVMIRROR1"]}, "Write", "Clear", ""},
		"lvraid":   {"/dev/raid/lv", []*guest.Disk{d[4], hdd["LVRAID1"]}, "Write", "Clear", ""},
		"left":     {r.mirror("/dev/md12", d[2], hdd["LEFT1"]), []*guest.Disk{d[2]}, "Write", "Zeroed", "missing"},
		"bcache":   {"/dev/bcache0", []*guest.Disk{hdd["BCACHE"]}, "Write", "Zeroed", "cache"},
		"refuses":  {d[3].Path(), []*guest.Disk{d[3]}, "Write", "Clear", ""},
		"trim":     {ssd.Path(), []*guest.Disk{ssd}, "Write", "Clear", ""},
		"plain":    {"/dev/plain/lv", []*guest.Disk{d[5]}, "Unmap", "Clear", ""},
	}
	entries := links{}
	for entry, v := range volumes {
		entries[entry] = v.device
	}
	pvs, claims := r.offer(entries), []*lab.Claim{}
	for entry, v := range volumes {
		claims = append(claims, pvs[entry].Bind())
		r.plant(v.device, 4)
		for _, medium := range v.cleared {
			if got := medium.Canaries(t); got != 4*disk.MiB {
				t.Fatalf("%d bytes were planted on %s", got, medium.Serial)
			}
		}
	}
	r.sh("mdadm /dev/md12 --quiet --fail %[1]s --remove %[1]s", g.Device(t, hdd["LEFT1"]))
	g.RefuseOffloads(t, d[3])
	for _, claim := range claims {
		claim.Release()
	}

	for entry := range volumes {
		pvs[entry] = pvs[entry].WaitRecycled()
	}
	var records []struct{ Path, Method, Level, Remains string }
	text, _ := r.Command("records --state-dir=" + r.StateDir)
	if r.decode(text, &records); len(records) != len(volumes) {
		t.Errorf("there are %d wipe records for %d volumes", len(records), len(volumes))
	}
	for _, record := range records {
		v := volumes[strings.TrimPrefix(record.Path, r.Dir+"/")]
		if record.Method != v.method || record.Level != v.level {
			t.Errorf("the record is %+v, want %s to level %s with %q", record, v.method, v.level, v.remains)
		}
		for _, medium := range v.cleared {
			wantCanaries(t, medium, 0)
		}
	}
	wantCanaries(t, hdd["LEFT1"], 4*disk.MiB)
	if mapped := r.sh("dmsetup status sparse"); !strings.Contains(mapped, "thin 0 ") {
		t.Errorf("the thin volume keeps blocks of its pool: %s", mapped)
	}
	if logs := r.Logs(); strings.Contains(logs, "wipe failed") {
		t.Errorf("a wipe needed a second attempt:\n%s", logs)
	}

	g.FailReads(t, hdd["BCACHE"])
	waitFailed(pvs["bcache"], fmt.Sprint(strings.TrimPrefix(g.Device(t, hdd["BCACHE"]), "/dev/"), ": "))
	g.Heal(t, hdd["BCACHE"])
}

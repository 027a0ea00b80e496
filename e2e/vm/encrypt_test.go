//go:build vm

package vm_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// sixteenTiB is as near to that as an image file on ext4 can be.
const sixteenTiB = 16<<40 - 1<<20

func scsiFleet(serials string) (fleet, []*guest.Disk) {
	d := fleet{}
	var disks []*guest.Disk
	for _, serial := range strings.Fields(serials) {
		d[serial] = small(guest.SCSI(serial))
		disks = append(disks, d[serial])
	}
	return d, disks
}

func (d fleet) of(serials ...string) (disks []*guest.Disk) {
	for _, serial := range serials {
		disks = append(disks, d[serial])
	}
	return disks
}

func TestEncrypt(t *testing.T) {
	t.Parallel()
	d, disks := scsiFleet("DEAD PULLED LOST FOREIGN PLAIN DIRTY CRASH SMALL HUGE")
	d["SMALL"].Size, d["HUGE"].Size = 16<<30, sixteenTiB
	g := bootWith(t, disks...)
	t.Run("a dead or pulled disk is erased, and stays unreadable", func(t *testing.T) { erasesWithoutTheDisk(t, g, d["DEAD"], d["PULLED"]) })
	t.Run("a lost key never leads to a new format", func(t *testing.T) { holdsWithoutTheKey(t, g, d["LOST"]) })
	t.Run("only clean disks with no PV are taken", func(t *testing.T) { takesOnlyCleanDisks(t, g, d) })
	t.Run("a wipe is finished after a crash at each step", func(t *testing.T) {
		r := preparing(t, g, "{encrypt: true}", d.of("CRASH"))
		r.stalling()
		r.Start()
		pv := r.prepared(1)[0]
		r.killAt(r.moveIn(pv).Release, "after-close", "before-format", "after-format", "after-open")
		r.wantReadable(pv.WaitRecycled(), 0)
		r.wantRecords(wipeRecord{Method: "DestroyKey", Level: "KeyDestroyed", Verify: "Sampled", Approval: "Released", BytesVerified: 63 * 4096})
	})
	t.Run("a wipe writes as little to 16 TiB as to 16 GiB", func(t *testing.T) {
		r := preparing(t, g, "{encrypt: true}", d.of("SMALL", "HUGE"), lab.Sampling)
		r.Start()
		pvs := r.prepared(2)
		for _, pv := range pvs {
			medium := d["SMALL"]
			if strings.Contains(pv.Get().Annotations["diskwarden.io/disks"], "HUGE") {
				medium = d["HUGE"]
			}
			claim := r.moveIn(pv)
			before := r.bytesWritten(medium)
			claim.Release()
			r.wantReadable(pv.WaitRecycled(), 0)
			if got := r.bytesWritten(medium) - before; got > 8<<20 {
				t.Errorf("recycling %s wrote %d bytes", medium.Serial, got)
			}
		}
	})
}

func (r rig) bytesWritten(d *guest.Disk) int64 {
	r.t.Helper()
	const sectorsWritten = 6 // Documentation/block/stat.rst
	sectors, err := strconv.ParseInt(strings.Fields(r.sh("cat %s/stat", r.sys(d.Path())))[sectorsWritten], 10, 64)
	if err != nil {
		r.t.Fatal(err)
	}
	return sectors * 512
}

func erasesWithoutTheDisk(t *testing.T, g *guest.Guest, dead, pulled *guest.Disk) {
	r := preparing(t, g, "{encrypt: true}", []*guest.Disk{dead, pulled})
	r.Start()
	pvs := r.prepared(2)
	if !strings.Contains(pvs[0].Get().Annotations["diskwarden.io/disks"], dead.Serial) {
		slices.Reverse(pvs)
	}
	var claims []*lab.Claim
	for _, pv := range pvs {
		claims = append(claims, r.moveIn(pv))
		key := r.sh("od -An -v -tx1 %s | tr -d ' \\n'", r.keyFile(pv))
		if everywhere := fmt.Sprint(r.Logs(), pv.Get(), r.sh("dmsetup table --showkeys")); len(key) != 128 || strings.Contains(everywhere, key) {
			t.Errorf("the key of %s is %d digits long, or is shown", pv.Entry, len(key))
		}
	}
	wantCanaries(t, dead, 0)
	g.FailReads(t, dead)
	g.Unplug(t, pulled)
	pvs[0].WaitHealth("Failed")
	pvs[1].WaitHealth("Missing")
	for i, reason := range []string{"Retired", "DiskGone"} {
		claims[i].Release()
		got := r.departure(pvs[i])
		if got.Outcome != "Wiped" || got.Reason != reason || got.Wipe.Level != "KeyDestroyed" || got.Wipe.Verify != "None" || got.Wipe.Unchecked == "" || got.Wipe.Remains != "" {
			t.Errorf("the record of a disk that is %s is %+v", reason, got)
		}
	}
	if keys := r.sh("find %s/keys -type f -size +0", r.StateDir); keys != "" {
		t.Errorf("keys are left: %s", keys)
	}

	g.Heal(t, dead)
	g.Plug(t, pulled)
	back := r.prepared(1)[0]
	r.wantReadable(back, 0)
	if back.Entry != pvs[1].Entry || r.sh("ls /dev/diskwarden /dev/mapper | grep -c %s || true", pvs[0].Entry) != "0" {
		t.Errorf("%s is offered, or the retired volume is open", back.Entry)
	}
}

func holdsWithoutTheKey(t *testing.T, g *guest.Guest, d *guest.Disk) {
	r := preparing(t, g, "{encrypt: true}", []*guest.Disk{d}, lab.With("existingData: Wipe", "removeAbsent: Automatic"))
	r.Start()
	pv := r.prepared(1)[0]
	key := r.keyFile(pv)
	r.sh("cp %s /tmp/first.key", key)
	r.moveIn(pv).Release()
	pv = pv.WaitRecycled()
	claim := r.moveIn(pv)
	digest := func() string { return r.sh("dd if=%s bs=1M count=5 iflag=direct status=none | md5sum", d.Path()) }
	before := digest()
	wantClosed := func(status string) {
		t.Helper()
		pv.WaitStatus(status)
		if r.sh("if test -e %s; then echo open; fi", r.Path(pv.Entry)) != "" || digest() != before || len(r.PVs()) != 1 {
			t.Fatalf("the volume is open, was written to or has a twin; it says: %s", pv.Status())
		}
	}

	r.sh("mv %s /tmp/second.key", key)
	pv.WaitStatus("its data is lost at the next reboot")
	r.Stop()
	r.powerCycle()
	r.sh("rm -r %s/*", r.StateDir)
	r.Start()
	wantClosed("it cannot be opened, as its key " + key + " is missing")
	r.sh("install -D /tmp/first.key %s", key)
	wantClosed("is this tenancy's key")
	r.sh("cp /tmp/second.key %s", key)
	pv.WaitStatus("nothing to do")
	r.wantReadable(pv, written)

	r.Stop()
	r.powerCycle()
	r.sh("rm %s", key)
	claim.Release()
	r.Start()
	wantClosed("to give up its data")
	pv.Approve(lab.Wipe)
	r.wantReadable(pv.WaitRecycled(), 0)
	if _, status := g.Try(t, "cryptsetup open --test-passphrase --key-file /tmp/second.key "+d.Path()); status == 0 {
		t.Error("the key that was lost still opens the disk")
	}
}

func takesOnlyCleanDisks(t *testing.T, g *guest.Guest, d fleet) {
	r := preparing(t, g, "{}", d.of("PLAIN", "DIRTY"), lab.With("wipe: {method: Signatures}"))
	r.Start()
	plain, dirty := r.WaitOffered("PLAIN"), r.WaitOffered("DIRTY")
	claim := r.moveIn(dirty)
	r.sh("printf secret | cryptsetup -q luksFormat --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --offset 2048 %s -", d["FOREIGN"].Path())
	r.says("{encrypt: true}")
	r.linkDisks(d["FOREIGN"])
	plain.WaitTaint("Unprepared")
	foreign := r.WaitTainted("FOREIGN", "HoldsData")
	r.sh("printf secret | cryptsetup open --test-passphrase %s --key-file -", d["FOREIGN"].Path())
	wantCanaries(t, d["DIRTY"], written<<20)

	plain.Delete()
	foreign.Approve(lab.Wipe)
	others := r.prepared(2)

	// Its wipe leaves the data, so destroying a key will not do for its retirement.
	claim.Release()
	third := r.prepared(1, others...)[0]
	if d["DIRTY"].Canaries(t) == 0 {
		t.Fatal("a wipe of signatures has left nothing to test with")
	}
	third.Approve(lab.Retire)
	if got := r.departure(third); got.Wipe.Remains != "" || !strings.HasSuffix(got.Wipe.Method, "+DestroyKey") {
		t.Errorf("the record is %+v", got)
	}
	wantCanaries(t, d["DIRTY"], 0)
}

//go:build vm

package vm_test

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

func TestHotPlug(t *testing.T) {
	t.Parallel()
	nvme, sata, scsi := small(guest.NVMe("NVME0")), small(guest.SATA("SATA0")), small(guest.SCSI("SCSI0"))
	sata.Model, sata.SSD = "Example SATA Disk 2000 PRO", true
	g := bootWith(t, nvme, sata, scsi)

	t.Run("a disk that returns under a new name is recognised", func(t *testing.T) {
		r := newRig(t, g, quickProbes)
		disks := map[string]*guest.Disk{"nvme": nvme, "sata": sata, "scsi": scsi}
		pvs := r.offer(links{"nvme": nvme.Path(), "sata": sata.Path(), "scsi": scsi.Path()})
		names := map[string]string{}
		for entry, d := range disks {
			// An open descriptor keeps the old name taken.
			names[entry] = g.Device(t, d)
			holder := g.Start(t, "exec 3<"+d.Path()+"; echo open; exec sleep 9999")
			r.Until("the disk is open", func() bool { return holder.Stdout() == "open" })
		}
		for entry, d := range disks {
			g.Unplug(t, d)
			pvs[entry].WaitTaint("DiskMissing")
		}
		if got := r.scrape().of(nvme.Serial, "health", `state="Missing"`); got != 1 {
			t.Errorf("the pulled disk's Missing metric is %v", got)
		}
		for entry, d := range disks {
			if g.Plug(t, d); g.Device(t, d) == names[entry] {
				t.Fatalf("%s is back under its old name", names[entry])
			}
		}
		for _, pv := range pvs {
			pv.WaitOffered()
			pv.WaitHealth("Healthy")
		}
	})

	t.Run("another disk under the old name is neither wiped nor blamed", func(t *testing.T) {
		r := newRig(t, g, quickProbes+"absenceGrace: 2s\n")
		old := map[string]*guest.Disk{"nvme": small(guest.NVMe("OLDNVME")), "scsi": small(guest.SCSI("OLDSCSI"))}
		swapped := map[string]*guest.Disk{"nvme": small(guest.NVMe("NEWNVME")), "scsi": small(guest.SCSI("NEWSCSI"))}
		names := links{}
		for entry, d := range old {
			g.Plug(t, d)
			names[entry] = g.Device(t, d)
		}
		pvs := r.offer(names)
		claims := []*lab.Claim{pvs["nvme"].Bind(), pvs["scsi"].Bind()}
		r.Stop() // It must tell by identity, not by having seen the swap.
		for entry, d := range old {
			g.FailReads(t, d, 5000)
			r.sh("for i in 1 2 3; do ! dd if=%s of=/dev/null iflag=direct skip=5000 count=1; done", d.Path())
			if g.Swap(t, d, swapped[entry]); g.Device(t, swapped[entry]) != names[entry] {
				t.Fatalf("the new disk did not get the name %s", names[entry])
			}
			swapped[entry].Fill(t)
		}
		for _, claim := range claims {
			claim.Release()
		}
		r.Start()
		for _, pv := range pvs {
			pv.WaitStatus("approve removal")
			pv.WaitHealth("Missing")
		}
		for entry, pv := range pvs {
			r.sh("test ! -e %s", r.Path(entry)) // until its PV is gone, the link stays with the old disk
			pv.Approve(lab.Removal)
			r.WaitTainted(entry, "HoldsData").WaitHealth("Healthy")
			wantCanaries(t, swapped[entry], swapped[entry].Size)
		}
		r.wantRecords()
	})

	t.Run("a dead disk is not an absent one", func(t *testing.T) {
		r, pulled := newRig(t, g, quickProbes+"absenceGrace: 2s\n"), small(guest.SCSI("PULLED"))
		g.Plug(t, pulled)
		pvs := r.offer(links{"nvme": nvme.Path(), "scsi": scsi.Path(), "pulled": pulled.Path()})
		function, state := path.Base(r.sh("readlink -e %s/device/device", r.sys(nvme.Path()))), r.sys(scsi.Path())+"/device/state"
		r.sh("echo %s >/sys/bus/pci/drivers/nvme/unbind; echo offline >%s", function, state)
		waitFailed(pvs["nvme"], "has let go of its controller")
		waitFailed(pvs["scsi"], "offline")
		// This one goes last, so the grace of the others has run out too.
		g.Unplug(t, pulled)
		pvs["pulled"].WaitGone()
		r.sh("echo %s >/sys/bus/pci/drivers/nvme/bind; echo running >%s", function, state)
		pvs["nvme"].WaitOffered()
		pvs["scsi"].WaitTaint("DiskFailed")
	})

	t.Run("selectors take free disks only", func(t *testing.T) { selectorsTakeFreeDisks(t, g, nvme, sata) })
	t.Run("selectors follow hot-plug, and no tenant", func(t *testing.T) { selectorsFollowHotPlug(t, g) })
}

// selected waits until the disk with that serial number is offered.
func (r rig) selected(serial string) (pv *lab.PV) {
	r.t.Helper()
	r.Until(serial+" is selected", func() bool {
		entries := r.Offered()
		if i := slices.IndexFunc(entries, func(entry string) bool { return strings.Contains(entry, "-"+serial+"-dw") }); i >= 0 {
			pv = r.Find(entries[i])
		}
		return pv != nil
	})
	return pv
}

func (r rig) wantEntries(pvs ...*lab.PV) {
	r.t.Helper()
	var want []string
	for _, pv := range pvs {
		want = append(want, pv.Entry)
	}
	slices.Sort(want)
	if got := strings.Fields(r.sh("ls %s", r.Dir)); !slices.Equal(got, want) || len(r.PVs()) != len(want) {
		r.t.Errorf("there are %d PVs and the links %v, want %v", len(r.PVs()), got, want)
	}
}

// scan gives, by kernel name, the class that "diskwarden scan" names for each
// device, or else its reasons.
func (r rig) scan() map[string]string {
	r.t.Helper()
	var survey struct {
		Devices []struct {
			Name, Class string
			Reasons     []string
		}
	}
	text, _ := r.Command("scan -o json --config-dir=" + r.ConfigDir + " --state-dir=" + r.StateDir)
	r.decode(text, &survey)
	said := map[string]string{}
	for _, d := range survey.Devices {
		said["/dev/"+d.Name] = d.Class + strings.Join(d.Reasons, "; ")
	}
	return said
}

func selectorsTakeFreeDisks(t *testing.T, g *guest.Guest, nvme, sata *guest.Disk) {
	r := newRig(t, g, quickProbes, lab.With(`devices:
- {transport: [nvme], exclude: [NEW*]}
- {model: ["Example SATA * PRO"], rotational: false}
- {model: [PICK], maxSize: 32Mi}
- {transport: [virtio]}`))
	disks, name := map[string]*guest.Disk{}, map[string]string{}
	for _, serial := range []string{"FREE", "PARTED", "HELD", "MOUNTED", "SWAP", "REMOVABLE", "READONLY", "BIG", "NAMELESS"} {
		d := small(guest.SCSI(serial))
		d.Model, d.Removable = "PICK", serial == "REMOVABLE"
		switch serial {
		case "BIG":
			d.Size = guest.DefaultSize
		case "NAMELESS":
			d.Pose = new(guest.Pose)
		}
		g.Plug(t, d)
		disks[serial], name[serial] = d, g.Device(t, d)
	}
	r.sh(`echo , | sfdisk -q %s; echo "0 8 linear %s 0" | dmsetup create held
		mkfs.ext4 -q %[3]s; mkdir /mnt/mounted; mount %[3]s /mnt/mounted; mkswap -q %[4]s; swapon %[4]s
		udevadm settle; blockdev --setro %[5]s`, name["PARTED"], name["HELD"], name["MOUNTED"], name["SWAP"], name["READONLY"])

	said := r.scan()
	for device, want := range map[string]string{
		name["FREE"]: r.Name, g.Device(t, nvme): r.Name, g.Device(t, sata): r.Name,
		"/dev/vda": "system disk", name["PARTED"]: "partitioned", name["PARTED"] + "1": "not a whole disk",
		name["HELD"]: `map "held"`, name["MOUNTED"]: "mounted at /mnt/mounted", name["SWAP"]: "is swap",
		name["REMOVABLE"]: "removable", name["READONLY"]: "read-only", name["BIG"]: "above maxSize", name["NAMELESS"]: "no identifier",
	} {
		if !strings.Contains(said[device], want) {
			t.Errorf("scan says %q of %s, want %q", said[device], device, want)
		}
	}
	r.wantEntries() // Scanning has linked nothing.

	r.Start()
	fast, flash, free := r.selected(nvme.Serial), r.selected(sata.Serial), r.selected("FREE")
	r.wantEntries(fast, flash, free)
	for pv, want := range map[*lab.PV]string{fast: "nvme QEMU_NVMe_Ctrl", flash: "ssd Example_SATA_Disk_2000_PRO", free: "hdd PICK"} {
		labels := pv.Get().Labels
		if got := labels["diskwarden.io/media"] + " " + labels["diskwarden.io/model"]; strings.ReplaceAll(got, "-", "_") != want {
			t.Errorf("%s is labelled %q, want %q", pv.Entry, got, want)
		}
	}

	// The attribute reads the emulated slot's own register.
	const led = "cat /sys/bus/pci/slots/1/attention"
	locate(fast, "PCI slot 1 (0000:01:00.0) (its LED is on)")
	if lit := r.sh(led); lit != "1" {
		t.Errorf("the slot's attention indicator is %s", lit)
	}
	fast.Unannotate("diskwarden.io/locate")
	g.Until(t, "test $("+led+") = 0")
	locate(flash, "ata1")
	locate(flash, "no locate LED")
}

func locate(pv *lab.PV, answer string) {
	pv.Annotate("diskwarden.io/locate", "true")
	pv.Wait(fmt.Sprintf("is located as %q", answer), func(pv *corev1.PersistentVolume) bool {
		return strings.Contains(pv.Annotations["diskwarden.io/located"], answer)
	})
}

func selectorsFollowHotPlug(t *testing.T, g *guest.Guest) {
	r := newRig(t, g, quickProbes, lab.With(`devices: [{model: [HOT]}]`))
	first, second := small(guest.SCSI("FIRST")), small(guest.SCSI("SECOND"))
	first.Model, second.Model = "HOT", "HOT"
	// An observer probes the disk that it would select, and links nothing.
	r.Configure("observeOnly", "true")
	r.Start()
	g.Plug(t, first)
	r.Until("the observer has probed the disk", func() bool {
		metrics, _ := r.Get("/metrics")
		return strings.Contains(metrics, `health="Healthy"`) && strings.Contains(metrics, first.Serial)
	})
	r.sh(`test -z "$(find %s %s -mindepth 1)"`, r.Dir, r.StateDir)
	r.Stop()
	r.Configure("observeOnly", "false")
	r.Start()
	pv := r.selected(first.Serial)
	claim := pv.Bind()
	first.Fill(t)
	r.sh("printf ',4M\\n,\\n' | sfdisk -q %s; udevadm settle; test -b %[1]s-part2", first.Path())

	name := g.Device(t, first)
	if g.Swap(t, first, second); g.Device(t, second) != name {
		t.Fatalf("the new disk did not get the name %s", name)
	}
	successor := r.selected(second.Serial)
	pv.WaitHealth("Missing")
	// A pod that is started now fails, and is not handed the new disk.
	r.sh("test -L %s; test ! -e %[1]s", r.Path(pv.Entry))

	// Once a disk that came later has settled, the partitions have had their chance.
	third := small(guest.SCSI("THIRD"))
	third.Model = "HOT"
	g.Plug(t, first)
	g.Plug(t, third)
	last := r.selected(third.Serial)
	pv.WaitHealth("Healthy")
	r.wantEntries(pv, successor, last)

	claim.Release()
	recycled := pv.WaitRecycled()
	wantCanaries(t, first, 0)
	g.Until(t, "test ! -e "+g.Device(t, first)+"1")
	var identity struct{ Disk struct{ Serial string } }
	if err := json.Unmarshal([]byte(recycled.Get().Annotations["diskwarden.io/identity"]), &identity); err != nil || identity.Disk.Serial != first.Serial {
		t.Errorf("the recycled PV is of %+v (%v)", identity, err)
	}

	// An excluded disk is wiped at its release, and gets no other PV.
	r.Stop()
	r.Configure("storageClassMap", strings.Replace(r.ConfigEntry(), "[HOT]", "[HOT], exclude: [THIRD]", 1))
	r.Start()
	claim = last.Bind()
	third.Fill(t)
	claim.Release()
	last.WaitGone()
	wantCanaries(t, third, 0)
	successor.Delete()
	successor.WaitRecycled()
	if r.Find(last.Entry) != nil {
		t.Errorf("the excluded disk has a PV again")
	}
}

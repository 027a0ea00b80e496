//go:build vm

package vm_test

import (
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/guest"
	"github.com/diskwarden/diskwarden/e2e/internal/lab"
)

// FIRST and SECOND share an EUI, which goes to whichever is probed first. FLASHED
// gets another EUI, as from new firmware. Their class wipes whatever is new to it.
func identifiersShift(t *testing.T, g *guest.Guest, d fleet) {
	r := newRig(t, g, quickProbes+"absenceGrace: 1s\n", lab.With("existingData: Wipe", "removeAbsent: Automatic", "devices: [{transport: [nvme]}]"))
	first, second, flashed := d["FIRST"], d["SECOND"], d["FLASHED"]
	wantWWIDs := func(wwids map[*guest.Disk]string) {
		t.Helper()
		for drive, prefix := range wwids {
			if got := r.sh("cat %s/wwid", r.sys(drive.Path())); !strings.HasPrefix(got, prefix) {
				t.Fatalf("the WWID of %s is %s, want %s", drive.Serial, got, prefix)
			}
		}
	}
	const shared = "eui.0000000000000001"
	g.TrustEUIs(t, first, second, flashed)
	wantWWIDs(map[*guest.Disk]string{first: shared, second: "nvme.", flashed: "eui.0000000000000002"})
	r.Start()
	pvs, claims := map[*guest.Disk]*lab.PV{}, map[*guest.Disk]*lab.Claim{}
	for _, drive := range []*guest.Disk{first, second, flashed} {
		pvs[drive] = r.selected(drive.Serial)
		claims[drive] = pvs[drive].Bind()
		drive.Fill(t)
	}
	r.Stop()
	// The first release linked through the EUI.
	r.link(links{pvs[first].Entry: "/dev/disk/by-id/nvme-" + shared, pvs[flashed].Entry: "/dev/disk/by-id/nvme-eui.0000000000000002"})

	flashed.EUI = 3
	g.Reboot(t, second, flashed, first)
	g.TrustEUIs(t, second, first, flashed)
	wantWWIDs(map[*guest.Disk]string{first: "nvme.", second: shared, flashed: "eui.0000000000000003"})
	r.Start()
	pvs[flashed].WaitStatus("approve relink")
	r.afterReads(7, first.Path(), second.Path()) // longer than a new disk needs to be selected
	r.wantEntries(pvs[first], pvs[second], pvs[flashed])

	pvs[flashed].Approve(lab.Relink)
	for drive, pv := range pvs {
		pv.WaitHealth("Healthy")
		pv.WaitPhase("Bound")
		wantCanaries(t, drive, drive.Size)
		if got := r.sh("readlink -e %s", r.Path(pv.Entry)); got != g.Device(t, drive) {
			t.Errorf("the PV of %s leads to %s", drive.Serial, got)
		}
	}
	r.wantRecords()

	claims[first].Release()
	claims[flashed].Release()
	r.wantEntries(pvs[first].WaitRecycled(), pvs[second], pvs[flashed].WaitRecycled())
	wantCanaries(t, first, 0)
	wantCanaries(t, flashed, 0)
	wantCanaries(t, second, second.Size)
}

package decide

import (
	"slices"
	"testing"
)

// The first row that applies decides, so the order is part of the rules. Each row has its step above it.

var orderWithoutPV = []Row{
	// If a later row would prepare a disk or take a layout apart, and the Node or the class is paused: wait.
	"paused",
	// Take apart a layout that has no PV, once it has lost a disk, or is empty and no longer what its class asks
	// for.
	"its layout has served",
	// Build the layout, or give a new key to a volume whose last key was destroyed while its disk was away.
	"its layout is unfinished",
	// Nothing. The log and diskwarden scan say why the entry is refused.
	"no volume",
	// Nothing. It is listed in the Node's annotation diskwarden.io/retired until it is pulled or taken back. A disk
	// that is to be erased as a whole goes on, and gets a tainted PV.
	"retired",
	// Nothing. Of entries that share bytes, one gets a PV.
	"overlaps another volume",
	// Nothing, until that PV is gone. The volume counts as exposed.
	"someone else's PV has it",
	// Nothing, while a volume that has a PV or is retired cannot be found, and this one may be the same under new
	// identifiers.
	"may be a known volume",
	// Wait until that PV is gone. The Node was renamed, and a claim may still have the volume.
	"its PV is another Node's",
	// Wait.
	"ledger cannot be written",
	// Wait.
	"cleanup Job unfinished",
	// Nothing, until the layout's other PVs are deleted.
	"its layout is to be rebuilt",
	// Nothing. The log says what its stripe waits for.
	"clean, and cannot be prepared yet",
	// Search the cluster for someone else's PV that already has the volume.
	"others' PVs not searched",
	// Wait for the first verdict.
	"not probed yet",
	// Wait for the scan that gives a directory its share of its filesystem.
	"share not allotted yet",
	// Check a sample of a device, or that a filesystem is empty. An empty filesystem gets its door.
	"contents unknown",
	// Plan a layout on it, once the other disks of its stripe are clean too.
	"clean, and its class says prepare",
	// Publish it with our finalizer, and with every taint that applies. A device that has yet to be read in full is
	// tainted HoldsData.
	"new volume",
}

var orderWithPV = []Row{
	// End the doubt over a Bound PV: its claim has the volume, and its release counts as usual.
	"approve-reuse, for a claim in doubt",
	// Tie the PV, even a Bound one, to its volume's new identifiers. The volume counts as used.
	"approve-relink",
	// Rename that door to the one that the PV names. A restore of etcd leads here, when it brings back a rescued PV.
	"bound to its own data, behind another door",
	// Let the spare read the volume, while both PVs have the same order for this very claim and the PV is not in
	// doubt.
	"bound, and to be copied",
	// Only report, in labels and metrics. If something is wrong with the volume, also send a Warning to the PV and
	// its claim.
	"bound",
	// Stop the wipe, and say whether data was destroyed. The intent stays on the PV until the last write has ended.
	"intent no longer holds",
	// Receive the copy. The spare was clean when it was taken, and counts as used in the ledger and on its PV before
	// the first byte.
	"taken as the spare of a copy",
	// Wait until its last read or write has ended.
	"a copy is ending",
	// If a later row would wipe, remove or use an approval, and the Node or the class is paused: stop the wipe, keep
	// its intent and checkpoint, and wait.
	"paused",
	// Wait for the first scan and probe, and keep the marks that the PV has.
	"not looked at yet",
	// Scan again for 3 seconds before the approval is judged, since the last scan may be older than the unmount.
	"approved just after its release, still in use",
	// Remove the approval and send an event, so that it cannot take effect later. This includes any approval that
	// may be older than the data on the volume.
	"approval cannot apply",
	// Start no wipe, and lift no taint. A PV that is already offered, and needs no change, stays offered.
	"ledger cannot be written",
	// Let the wipe that is already ordered carry on, and retire the volume at its end.
	"to be retired, and the wipe will do",
	// Read the PV live every 2 seconds, and show progress.
	"wipe running",
	// Record the volume as clean, and take the intent off the PV.
	"wiped, to be offered again",
	// Remove the PV. Retire the volume if its disk has failed or an admin asked, provided that the wipe was thorough
	// enough for that.
	"wiped, released or retiring",
	// Remove the PV. A used volume needs approve-removal or removeAbsent: Automatic.
	"absence confirmed",
	// Remove the PV that showed the first read of a raw disk. No claim could ever bind it.
	"found clean, and its class says prepare",
	// Remove our finalizer. The ledger remembers whether the volume was used.
	"deleted, no wipe owed",
	// Taint it if it is unbound and the agent has ever identified its volume. A PV whose path another class covers,
	// as after a rename, is managed under that class instead.
	"class not configured",
	// Scan again for 3 seconds, while kubelet removes its mounts.
	"just released, still in use",
	// Wait, and say in the status what uses or overlaps the volume, or why it cannot be reached.
	"released, cannot be wiped now",
	// Search the cluster first. An ordinary release needs no search.
	"wipe due, others' PVs not searched",
	// Write the intent to wipe and retire.
	"approve-retire",
	// Read the PV live every 5 seconds, and wait until that PV is being wiped too. Either wipe may then take down
	// the maps and arrays that they share.
	"intent holds, and its stack lies on another PV too",
	// Take down the maps and arrays on the volume, and wipe. After a failure, back off from 2 seconds to 30 minutes.
	"intent holds",
	// Write the intent.
	"approve-wipe",
	// Wait for approve-wipe.
	"released, policy keeps the data",
	// Wait for approve-wipe: the PV is in doubt, its volume has had a later tenancy, a new claim asks for it by
	// name, or it was released before its disk was known.
	"released, in doubt",
	// Keep the data, and show when the delay ends.
	"released, within wipe.delay",
	// Write the intent.
	"released, policy Delete",
	// Clear the taint that is shown: accept the data, or the disk's present counters.
	"approve-reuse",
	// Write the intent, for a volume that was never offered.
	"existingData: Wipe",
	// Write the intent, for a disk that remains of that stripe.
	"its broken stripe was owed a wipe",
	// Write the intent to wipe and retire.
	"unused, condemned, past retireAfter",
	// Write the intent of a burn-in, which writes only to a device that it has read as blank.
	"firstCheck: BurnIn",
	// Give the data the door that the PV names.
	"accepted, and its door is missing",
	// Wait for the scan that gives a directory its share of its filesystem.
	"share not allotted yet",
	// Check the contents before the last taint lifts. A check that reads every byte counts against the limits on
	// wipes, and shows its progress.
	"contents to be checked",
	// Show the gravest reason.
	"tainted",
	// Sample the volume, and leave it on offer meanwhile. A filesystem is also checked again when its top directory
	// has changed.
	"offered, not sampled since the watch began",
	// Lift any taint, and give a clean PV its class's reclaim policy and its share. Write the PV once more after 2
	// seconds, as the scheduler of Kubernetes 1.34 can miss the offer.
	"offered",
}

func TestTheRowsAreInOrder(t *testing.T) {
	for _, c := range []struct {
		table []row
		want  []Row
	}{{withoutPV, orderWithoutPV}, {withPV, orderWithPV}} {
		var got []Row
		for _, r := range c.table {
			got = append(got, r.name)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("the rows are %q, want %q", got, c.want)
		}
	}
}

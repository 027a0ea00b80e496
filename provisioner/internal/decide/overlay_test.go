package decide

import (
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func overlaid(o *Observation) {
	o.Overlay.Names = "the array md0"
	o.Volume.Holders = []discovery.Holder{{Use: "sda is a member of md0", Remedy: "stop it", Kind: discovery.OverlayLayer}}
}

func takenDown(o *Observation)    { o.Overlay, o.Volume.Holders = Overlay{}, nil }
func alsoOnBound(o *Observation)  { o.Overlay.Stays = "that stack also lies on the Bound PV x" }
func alsoOnOthers(o *Observation) { o.Overlay.Awaits = "x" }

func overlayMounted(o *Observation) {
	o.Volume.Holders = append(o.Volume.Holders, discovery.Holder{Use: "md0 is mounted", Remedy: "unmount it"})
}

func overlayOpen(o *Observation) {
	o.Wipe.Failure = Failure{Error: "something has it open", OverlayStands: true, RetryAt: o.Now.Add(slowTick)}
}

func loopStuck(o *Observation) {
	o.Volume.Holders = []discovery.Holder{{Use: "kubelet cannot detach loop0", Remedy: "on the node, run: dmsetup remove /dev/dm-0", Kind: discovery.StuckLoop}}
}

func init() {
	const shared, blocked = "intent holds, and its stack lies on another PV too", "released, cannot be wiped now"
	approvedWipe, inUse := with(marks.ApproveWipe), []marks.Taint{marks.InUse, marks.HoldsData}
	withPVCases = append(withPVCases,
		when("released under an overlay", released, overlaid).then("released, policy Delete", Intend),
		when("someone may have a PV on that overlay", released, overlaid, unsearched).then("wipe due, others' PVs not searched", Keep),
		when("an overlay that comes after the intent", released, intended, overlaid).then("intent no longer holds", Keep),
		when("gets an intent of its own", released, intended, overlaid, seen, seen).then("intent holds", Wipe),
		when("but no approval covers it", holdingData, approvedWipe, intended, overlaid, seen, seen).then("tainted", Keep, inUse...).saying("to have the array md0 taken down"),
		when("nor stop the wipe that is taking it down", released, overlaid, wiping).then("wipe running", Wipe),
		when("one that is there after the wipe voids its proof", released, wiped, overlaid).then("intent no longer holds", Keep),
		when("and is not the tenant's", released, wiped, overlaid, seen, seen).then(blocked, Keep),
		when("so it takes an approval", released, wiped, overlaid, seen, seen, approvedWipe, intended).then("intent holds", Wipe),
		when("retained under an overlay", released, retaining, overlaid).then("released, policy keeps the data", Keep),
		when("delayed under an overlay", released, delaying, overlaid).then("released, within wipe.delay", Keep),
		when("paused under an overlay", released, overlaid, intended, paused).then("paused", Keep),
		when("the overlay is mounted", released, overlaid, overlayMounted).then(blocked, Keep).saying("it carries the array md0, and md0 is mounted"),
		when("it is mounted after the intent", released, overlaid, intended, overlayMounted).then("intent no longer holds", Keep),
		when("the overlay reaches a Bound PV", released, overlaid, alsoOnBound).then(blocked, Keep).saying("the array md0, and that stack also lies on the Bound PV x"),
		when("it reaches a PV that is not being wiped", released, overlaid, alsoOnOthers, intended).then(shared, StandBy).saying("also lies on the PV x"),
		when("a pause ends that standing by", released, overlaid, alsoOnOthers, intended, paused).then("paused", Keep),
		when("and so does a rescue", released, overlaid, alsoOnOthers, intended, retaining).then("intent no longer holds", Keep),
		when("the overlay is open", released, overlaid, intended, overlayOpen).then("intent holds", StandBy).saying("Not wiped yet: something has it open"),
		when("the wipe waits for its turn", released, overlaid, intended, func(o *Observation) { o.Wipe.Queued = "its turn" }).then("intent holds", StandBy),
		when("and has been closed", released, overlaid, wiping, overlayOpen, func(o *Observation) { o.Wipe.Progress = &marks.Progress{} }).then("wipe running", Wipe).saying("It is being wiped"),

		when("an overlay on an offered volume", overlaid).then("tainted", Keep, inUse...).saying("to have the array md0 taken down"),
		when("existingData: Wipe leaves an overlay", existingData(config.Wipe), overlaid, func(o *Observation) { o.Record.Usage = usage.New().After(usage.UsedByHost) }).then("tainted", Keep, inUse...),
		when("an admin gives it up", overlaid, seen, approvedWipe).then("approve-wipe", Intend, marks.HoldsData),
		when("and the wipe follows", overlaid, seen, approvedWipe, intended).then("intent holds", Wipe, marks.HoldsData),
		when("and the volume is offered", overlaid, seen, approvedWipe, wiped, takenDown, seen, checkedAs(true)).then("offered", Keep),
		when("no approval reaches a Bound PV", overlaid, alsoOnBound, seen, approvedWipe).then("approval cannot apply", Keep, inUse...),
		when("approve-reuse does not end an overlay", overlaid, seen, with(marks.ApproveReuse)).then("approval cannot apply", Keep, inUse...),

		when("kubelet cannot detach its loop device", bound, loopStuck).then("bound", Keep).saying("run: dmsetup remove /dev/dm-0"),
		when("and its pod was deleted by force", released, loopStuck).then(blocked, Keep).saying("run: dmsetup remove /dev/dm-0"),
	)
}

func TestTheClaimIsToldOfAStuckLoopDevice(t *testing.T) {
	d := worded(observe(bound, loopStuck))
	if want := (Event{Warning: true, Reason: UnmapBlocked, Message: d.Marks.Status, OnClaim: true}); d.Event != want || d.Marks.Attention != marks.NeedsFreeing {
		t.Errorf("the event is %+v, and the attention %q", d.Event, d.Marks.Attention)
	}
}

func TestAnOverlayThatStaysIsLookedAtAgain(t *testing.T) {
	if d := Decide(observe(released, overlaid, alsoOnBound)); d.Again != pollTick {
		t.Errorf("the next pass is in %s, though no event tells of the other PV's release", d.Again)
	}
}

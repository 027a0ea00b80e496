package decide

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func paused(o *Observation) {
	o.Pause = Pause{Why: "incident 7", Watched: true, Holders: marks.PauseHolders{Node: "node-uid"}}
}

// unpausedAs is what a read shows once the Node of that UID has no pause.
func unpausedAs(node types.UID) fact {
	return func(o *Observation) { o.Pause = Pause{Read: true, Unpaused: []types.UID{node}} }
}

func clockSet(by time.Duration) fact { return func(o *Observation) { o.Now = o.Now.Add(by) } }

func rebooted(o *Observation) { o.Uptime = discovery.Uptime{Boot: "second"} }

func delaying(o *Observation) { o.Class.Wipe.Delay = time.Hour }

func later(d time.Duration) fact {
	return func(o *Observation) { o.Now, o.Uptime.Since = o.Now.Add(d), o.Uptime.Since+d }
}

func preBound(o *Observation) {
	o.PV.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: "db"}
}

func rescued(o *Observation) { reopened(o); preBound(o) }

func unreserved(o *Observation) {
	o.PV.Spec.ClaimRef = nil
}

const inDelay = "released, within wipe.delay"

func init() {
	retireMark := annotated(marks.AnnRetireOnRelease, "pv-uid")
	moving := annotated(marks.AnnMoving, `{"claimUID":"claim-uid"}`)
	cordoned := annotated(marks.AnnCordon, "")
	relinked := func(o *Observation) { o.Volume = observe().Volume }
	reservationDropped := func(o *Observation) { delete(o.PV.Annotations, marks.AnnSavedClaim) }
	strangersData := func(o *Observation) { o.Record.Usage = usage.New().Finding("ext4") }
	withPVCases = append(withPVCases,
		when("paused and released", paused, released).then("paused", Keep).saying("incident 7"),
		when("paused in mid-wipe", released, wiping, paused).then("paused", Keep).saying("being stopped"),
		when("paused in mid-wipe, with a wrong approval", released, wiping, paused, annotated(string(marks.ApproveReuse), "x")).then("paused", Keep),
		when("paused after its wipe", released, wiped, paused).then("paused", Keep),
		when("paused and long gone", longGone, paused).then("paused", Keep, marks.DiskMissing),
		when("paused and deleted", deleted, paused).then("paused", Keep),
		when("paused, with a stranger's data", holdingData, strangersData, existingData(config.Wipe), paused).then("paused", Keep, marks.HoldsData),
		when("paused and condemned", failedFor(25*time.Hour, true), paused).then("paused", Keep, marks.DiskFailed),
		when("paused, with approve-reuse", holdingData, with(marks.ApproveReuse), paused).then("paused", Keep, marks.HoldsData),
		when("paused, and its disk fails", failed, paused).then("tainted", Keep, marks.DiskFailed),
		when("paused and sound", paused).then("offered", Keep),
		when("paused, and rescued in mid-wipe", released, wiping, paused, retaining).then("intent no longer holds", Keep),
		when("paused, deleted and rescued", released, delaying, seen, deleted, rescued, paused).then("deleted, no wipe owed", LetGo),
		when("its pause was ended", released, paused, seen, unpausedAs("node-uid")).then("released, policy Delete", Intend),
		when("its paused Node registered anew", released, paused, seen, unpausedAs("new-uid")).then("released, in doubt", Keep).saying("pause"),
		when("the same with no ledger", released, paused, seen, unrecorded, unpausedAs("new-uid")).then("released, in doubt", Keep),
		when("the same, with an approval that waited", holdingData, with(marks.ApproveWipe), paused, seen, unpausedAs("new-uid")).then("approval cannot apply", Keep, marks.HoldsData),
		when("the same, and approved afterwards", released, paused, seen, unpausedAs("new-uid"), seen, with(marks.ApproveWipe)).then("approve-wipe", Intend),
		when("the same, released only afterwards", bound, paused, seen, unpausedAs("new-uid"), seen, released).then("released, policy Delete", Intend),

		when("within its delay, and the clock jumps a year", delaying, released, seen, clockSet(8760*time.Hour)).then(inDelay, Keep),
		when("past its delay, and the clock went back a year", delaying, released, seen, clockSet(-8760*time.Hour), later(time.Hour)).then("released, policy Delete", Intend),
		when("within its delay after a reboot", delaying, released, seen, later(40*time.Minute), seen, rebooted, later(19*time.Minute)).then(inDelay, Keep),
		when("past its delay after a reboot", delaying, released, seen, later(40*time.Minute), seen, rebooted, later(20*time.Minute)).then("released, policy Delete", Intend),
		when("just released, with a delay", delaying, released).then(inDelay, Keep).saying("kubectl diskwarden rescue pv"),
		when("within its delay", delaying, released, seen, later(59*time.Minute)).then(inDelay, Keep),
		when("within its delay and deleted", delaying, released, seen, deleted).then(inDelay, Keep),
		when("within its delay and paused", delaying, released, seen, paused).then("paused", Keep).saying("rescue"),
		when("within its delay and approved", delaying, released, seen, with(marks.ApproveWipe)).then("approve-wipe", Intend),
		when("approved before a tenancy that the agent missed, with a delay", delaying, with(marks.ApproveWipe), released).then("approval cannot apply", Keep),
		when("the same with no ledger", delaying, seen, with(marks.ApproveWipe), released, unrecorded).then("approval cannot apply", Keep),
		when("approved before a tenancy whose claim is back", with(marks.ApproveWipe), released, func(o *Observation) { o.Claim = ClaimAsks }).then("approval cannot apply", Keep),
		when("approved as soon as it is released, with a delay", delaying, bound, seen, released, with(marks.ApproveWipe)).then("approve-wipe", Intend),
		when("with a delay, and to be retired on release", delaying, released, retireMark).then(inDelay, Keep),
		when("with a delay, and in mid-move", delaying, released, retireMark, moving).then(inDelay, Keep),
		when("past its delay", delaying, released, seen, later(time.Hour)).then("released, policy Delete", Intend),
		when("retained for long, then set to Delete", delaying, released, retaining, seen, later(2*time.Hour), func(o *Observation) {
			o.PV.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		}).then(inDelay, Keep),

		when("rescued", delaying, released, seen, rescued).then("offered", Keep).saying("Reserved with its data for the claim ns/db"),
		when("clean, and reserved by hand", preBound).then("offered", Keep).saying("Clean, and reserved for the claim ns/db"),
		when("the same after a wipe that fell short", preBound, func(o *Observation) { o.Record.Remains = "a thin pool" }).then("offered", Keep).saying("copies may remain"),
		when("clean, with a rescue that the ledger still names", preBound, func(o *Observation) { o.Record.PV.ReservedFor = "ns/db" }).then("offered", Keep).saying("Clean, and reserved"),
		when("rescued, then opened", delaying, released, seen, rescued, seen, unreserved).then("tainted", Keep, marks.HoldsData),
		when("rescued, then opened under Retain", retaining, released, seen, rescued, seen, unreserved).then("tainted", Keep, marks.HoldsData),
		when("rescued, then opened, with no ledger", delaying, released, seen, rescued, seen, unrecorded, unreserved).then("tainted", Keep, marks.HoldsData),
		when("rescued, with no ledger", delaying, released, seen, rescued, seen, unrecorded).then("offered", Keep).saying("Reserved"),
		when("rescued, then opened behind a taint", delaying, released, seen, rescued, seen, unlinked, seen, reservationDropped, relinked).
			then("tainted", Keep, marks.HoldsData),
		when("rescued on a failed, cordoned disk", retaining, released, failed, cordoned, seen, rescued).then("offered", Keep).saying("though its disk has failed"),
		when("the same, then opened", retaining, released, failed, cordoned, seen, rescued, seen, unreserved).
			then("tainted", Keep, marks.DiskFailed, marks.HoldsData, marks.Cordoned),
		when("clean and reserved by hand, on a failed, cordoned disk", preBound, failed, cordoned).then("tainted", Keep, marks.DiskFailed, marks.Cordoned),
		when("found data on a failed disk, rescued", preBound, holdingData, failed, seen, with(marks.ApproveReuse)).then("approve-reuse", Keep, marks.DiskFailed, marks.HoldsData),
		when("the same, a pass later", preBound, holdingData, failed, seen, with(marks.ApproveReuse), seen).then("offered", Keep).saying("though its disk has failed"),
		when("long gone, in mid-move", retaining, released, longGone, ephemeral, moving).then("released, cannot be wiped now", Keep).saying("approve removal"),
	)
}

func TestAPauseKeepsTheIntentTheCheckpointAndTheApprovals(t *testing.T) {
	checkpoint := func(o *Observation) { o.Record.Wipe.Checkpoint.Offset = 4096 }
	o := observe(released, wiping, checkpoint, paused, with(marks.ApproveRetire))
	if d := Decide(o); d.Marks.Paused != "" {
		t.Error("the PV says that it is paused while its wipe still runs")
	}
	stopped(&o)
	d := Decide(o)
	if d.Marks.Paused == "" || d.Marks.Intent == nil || d.Record.Wipe != o.Record.Wipe || len(d.Marks.Spent) > 0 || d.Again != 0 {
		t.Errorf("the marks %+v, the ledger's wipe %+v, another pass in %s", d.Marks, d.Record.Wipe, d.Again)
	}
	if CurrentWipe(o) != "" {
		t.Error("the Job of a paused wipe is left to run")
	}
}

func TestAReleasedPVShowsAStoppedWipeWhateverAnotherPVDoes(t *testing.T) {
	twinClaimed := func(o *Observation) {
		overlapping(bound)(o)
		o.Record.Usage, o.Record.PV = o.Record.Usage.After(usage.Claimed), ledger.Link{Name: "x", UID: "x-uid", Stage: ledger.Live}
	}
	twinGone := func(o *Observation) { o.Neighbours.PVs, o.Record.PV = nil, ledger.Link{} }
	oldMark := annotated(marks.AnnPartlyWiped, "true")
	stoppedAtOnce := func(o *Observation) {
		with(marks.ApproveWipe)(o)
		if intended(o); o.PV.Annotations[marks.AnnWiping] == "" {
			t.Fatal("the approval ordered no wipe")
		}
		o.PV.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	}
	for name, c := range map[string]struct {
		facts []fact
		shows bool
	}{
		"another PV is claimed":      {[]fact{released, wiping, stopped, retaining, seen, twinClaimed}, true},
		"and has gone again":         {[]fact{released, wiping, stopped, retaining, seen, twinClaimed, seen, twinGone, seen}, true},
		"a second wipe never began":  {[]fact{released, wiping, stopped, retaining, seen, twinClaimed, seen, twinGone, seen, stoppedAtOnce, seen}, true},
		"it is claimed in mid-wipe":  {[]fact{released, wiping, stopped, retaining, twinClaimed}, true},
		"there was no wipe":          {[]fact{released, retaining, seen, twinClaimed}, false},
		"the mark is an old tenancy": {[]fact{bound, seen, oldMark, released, retaining}, false},
	} {
		o := observe(c.facts...)
		d := worded(o)
		if d.Marks.PartlyWiped != c.shows || strings.Contains(d.Marks.Status, "so its data is kept") == c.shows {
			t.Errorf("%s: partly wiped is %t, with the status %q", name, d.Marks.PartlyWiped, d.Marks.Status)
		}
	}
}

func TestAWipeThatIsBeingStoppedStaysStoppedWithARestoredLedger(t *testing.T) {
	o := observe(released, retaining, seen, with(marks.ApproveWipe), wiping)
	backup, policy := o.Record, &o.PV.Spec.PersistentVolumeReclaimPolicy
	*policy = corev1.PersistentVolumeReclaimDelete
	seen(&o)
	*policy, o.Record, o.Wipe.Running = corev1.PersistentVolumeReclaimRetain, backup, false
	if d := Decide(o); d.Action != Keep || d.Marks.Intent != nil {
		t.Errorf("%q keeps the intent %+v", d.Row, d.Marks.Intent)
	}
}

func TestNoOrderToWipeCoversATenantWhoCameAfterIt(t *testing.T) {
	foundOnArrival := func(o *Observation) { o.Record.Usage = usage.New().Finding("ext4") }
	for cause, facts := range map[marks.Cause][]fact{
		marks.CauseExistingData: {holdingData, existingData(config.Wipe), foundOnArrival},
		marks.CauseCondemned:    {failedFor(25*time.Hour, true)},
		marks.CauseStripe:       {holdingData, func(o *Observation) { o.Record.Leftover.WipeOwed = true }},
		marks.CauseApproved:     {holdingData, with(marks.ApproveWipe)},
		marks.CauseRetire:       {holdingData, with(marks.ApproveRetire)},
	} {
		o := observe(append(facts, seen)...)
		if d := Decide(o); d.Action != Wipe || d.Record.Wipe.Intent.Cause != cause {
			t.Fatalf("%s: %q starts no such wipe", cause, d.Row)
		}
		o.Record = o.Record.After(usage.Exposed)
		for range 3 {
			if d := Decide(o); d.Action == Wipe || d.Action == Intend {
				t.Errorf("%s: %q wipes an exposed volume", cause, d.Row)
			}
			seen(&o)
		}
	}
}

func TestAWipeEndsARescueThatWasHeldUpButNotAPreBinding(t *testing.T) {
	busy := func(is bool) fact { return func(o *Observation) { o.Content.Busy = is } }
	for name, c := range map[string]struct {
		before []fact
		ends   bool
	}{
		"rescued while in use":       {[]fact{delaying, released, seen, rescued, busy(true), seen, busy(false), seen}, true},
		"rescued too late":           {[]fact{released, wiping, stopped, retaining, seen, seen, rescued, seen}, true},
		"rescued in mid-wipe":        {[]fact{released, wiping, rescued, seen, stopped, seen, seen}, true},
		"pre-bound, and then in use": {[]fact{preBound, seen, busy(true), seen, busy(false), seen}, false},
	} {
		o := observe(append(c.before, with(marks.ApproveWipe), wiped)...)
		if d := Decide(o); d.Row != "wiped, to be offered again" || d.Marks.Unreserve != c.ends {
			t.Errorf("%s: the row is %q, and the reservation ends: %t", name, d.Row, d.Marks.Unreserve)
		}
	}
}

func TestTheEndOfADelayIsAwaitedWhateverElseHoldsTheVolume(t *testing.T) {
	if d := Decide(observe(delaying, released, encrypted, closed, keyIs(layout.KeyMissing))); d.Marks.WipeAt.IsZero() || d.Again == 0 {
		t.Errorf("the row %q shows the time %s, and is decided again in %s", d.Row, d.Marks.WipeAt, d.Again)
	}
}

func TestAPVReleasedOutOfATaintIsDisputedOnlyOnce(t *testing.T) {
	outOfTaint := func(o *Observation) { o.PV.Spec.ClaimRef.UID, o.PV.Status.Phase = "invented", corev1.VolumeReleased }
	o := observe(holdingData, outOfTaint, seen)
	if d := Decide(o); d.Row != "released, in doubt" || d.Store {
		t.Errorf("the row %q; stamp %d follows %d", d.Row, d.Record.Stamp, o.Record.Stamp)
	}
}

// Otherwise the approval would still erase the data after an admin has set Retain.
func TestAnApprovalFromBeforeAMissedTenancyDoesNotOutlastAPause(t *testing.T) {
	if d := Decide(observe(with(marks.ApproveWipe), released, paused)); len(d.Marks.Spent) != 1 {
		t.Errorf("the row %q leaves the approval", d.Row)
	}
	if d := Decide(observe(bound, seen, released, with(marks.ApproveWipe), paused)); len(d.Marks.Spent) > 0 {
		t.Errorf("the row %q removes an approval that was given after the release", d.Row)
	}
}

func TestOnlyACleanUnclaimedPVFollowsItsClass(t *testing.T) {
	const keep, erase = corev1.PersistentVolumeReclaimRetain, corev1.PersistentVolumeReclaimDelete
	for name, c := range map[string]struct {
		facts       []fact
		class, want corev1.PersistentVolumeReclaimPolicy
	}{
		"offered":                  {nil, keep, keep},
		"its class was Retain":     {[]fact{retaining, annotated(marks.AnnClassPolicy, "true")}, erase, erase},
		"an admin set Retain":      {[]fact{retaining}, erase, ""},
		"bound":                    {[]fact{bound}, keep, ""},
		"rescued with found data":  {[]fact{retaining, annotated(marks.AnnClassPolicy, "true"), holdingData, with(marks.ApproveReuse), seen}, erase, ""},
		"its class cannot be read": {nil, "", ""},
	} {
		o := observe(c.facts...)
		if o.ClassPolicy = c.class; Decide(o).Marks.Policy != c.want {
			t.Errorf("%s: it gets the policy %q, want %q", name, Decide(o).Marks.Policy, c.want)
		}
	}
}

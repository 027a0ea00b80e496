package decide

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// claimedBy has the binder confirm a claim. One name can have many UIDs.
func claimedBy(name string, uid types.UID) fact {
	return func(o *Observation) {
		o.PV.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: name, UID: uid}
		o.PV.Status.Phase, o.Claim = corev1.VolumeBound, ClaimHolds
	}
}

func claimDeleted(o *Observation) { o.PV.Status.Phase, o.Claim = corev1.VolumeReleased, ClaimGone }

func keptFor(name string) fact {
	return func(o *Observation) {
		reopened(o)
		o.PV.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: name}
	}
}

// etcdUndoes lets things happen, and then puts the PV back as it was.
func etcdUndoes(facts ...fact) fact {
	return func(o *Observation) {
		pv, claim := o.PV.DeepCopy(), o.Claim
		for _, f := range facts {
			f(o)
		}
		o.PV, o.Claim = pv, claim
	}
}

// ledgerForgets lets things happen, and then puts the record back as it was.
func ledgerForgets(facts ...fact) fact {
	return func(o *Observation) {
		record := o.Record
		for _, f := range facts {
			f(o)
		}
		o.Record = record
	}
}

// overwritten has the claim a use the volume and its PV change as given. Then etcd goes back to the
// first offer, the claim b comes and goes, and etcd returns to the changed PV.
func overwritten(change fact) fact {
	return func(o *Observation) {
		offer := o.PV.DeepCopy()
		claimedBy("a", "a-uid")(o)
		seen(o)
		change(o)
		etcdUndoes(func(o *Observation) { o.PV = offer }, claimedBy("b", "b-uid"), claimDeleted, seen)(o)
	}
}

// replaced ends the PV behind the agent's back, and makes another like it.
func replaced(o *Observation) {
	o.Record = o.Record.Vanished()
	o.PV.UID, o.PV.CreationTimestamp = o.PV.UID+"-next", metav1.NewTime(o.PV.CreationTimestamp.Add(time.Hour))
}

func unmarked(o *Observation) { o.PV.Labels, o.PV.Annotations = nil, map[string]string{} }

// signedAs gives the PV the lineage of the PV with that UID, with the same stamp.
func signedAs(uid types.UID) fact {
	return func(o *Observation) {
		marks.SetJSON(o.PV, marks.AnnLineage, &marks.Lineage{UID: uid, Stamp: o.Record.Stamp})
	}
}

// written makes a new record count as one that the ledger has stored.
func written(o *Observation) {
	was := o.Record
	o.Record = storedRecord
	o.Record.Usage, o.Record.Stamp, o.Record.Previous, o.Record.PV = was.Usage, was.Stamp, was.Previous, was.PV
	o.Record.Tenant, o.Record.Owner = was.Tenant, was.Owner
}

func rescuedAheadOfTheBinder(o *Observation) { o.PV.Spec.ClaimRef.UID = "" }

func labelledOnly(o *Observation) { marks.SetLabel(o.PV, marks.LabelNode, "node") }

func ledgerFull(o *Observation)   { o.LedgerFault = "no space" }
func ledgerMended(o *Observation) { o.LedgerFault = "" }

func TestEveryPVIsLookedAtAgainWhileTheLedgerIsFull(t *testing.T) {
	for _, o := range []Observation{observe(ledgerFull), observe(bound, ledgerFull), observe(released, ledgerFull), observe(noPV, ledgerFull)} {
		if d := Decide(o); d.Again == 0 || d.Again > wipeTick {
			t.Errorf("the row %q is decided again in %s", d.Row, d.Again)
		}
	}
}

func unmounted(o *Observation) { o.Volume.Holders = nil }

func pending(o *Observation) { o.PV.Status.Phase, o.Claim = corev1.VolumePending, ClaimGone }

func phaseBegan(o *Observation) { o.PV.Status.LastPhaseTransitionTime = &metav1.Time{Time: o.Now} }

func before129(o *Observation) {
	o.PV.Status.LastPhaseTransitionTime, o.Record.PV.AvailableSince, o.Record.PV.Version = nil, 0, "7"
}

func writtenTo(watch tenancy.Watch) fact {
	return func(o *Observation) { o.PV.ResourceVersion, o.Watch = "9", watch }
}

func TestTheMoreCautiousWitnessHolds(t *testing.T) {
	a, b := claimedBy("a", "a-uid"), claimedBy("b", "b-uid")
	then := func(facts ...fact) fact {
		return func(o *Observation) {
			for _, f := range facts {
				f(o)
			}
		}
	}
	handedToB := then(keptFor("b"), seen, b, seen)
	const doubt, ordinary = "released, in doubt", "released, policy Delete"
	for _, c := range []rowCase{
		when("etcd goes back to before a claim", etcdUndoes(a, seen)).then("tainted", Keep, marks.HoldsData),
		when("the same under Retain", retaining, etcdUndoes(a, seen)).then("tainted", Keep, marks.HoldsData),
		when("the same after a rescue that the agent found at its start", retaining, etcdUndoes(keptFor("a"), seen)).then("tainted", Keep, marks.HoldsData),
		when("etcd goes back to an old release", a, seen, claimDeleted, etcdUndoes(handedToB)).then(doubt, Keep).saying("claim ns/b"),
		when("etcd goes back to a release that was rescued", a, seen, claimDeleted, etcdUndoes(keptFor("a"), seen)).then(doubt, Keep),
		when("etcd goes back to an old claim", a, seen, etcdUndoes(handedToB)).then("bound", Keep).saying("check its data"),
		when("which is then released", a, seen, etcdUndoes(handedToB), seen, claimDeleted).then(doubt, Keep),
		when("and approved", a, seen, etcdUndoes(handedToB), seen, claimDeleted, seen, with(marks.ApproveWipe)).then("approve-wipe", Intend),
		when("etcd goes back to before a wipe began", a, seen, etcdUndoes(claimDeleted, wiping), func(o *Observation) { o.Wipe.Running = false }).
			then("bound", Keep).saying("check its data"),
		when("etcd goes back to a claim whose data was wiped under the same PV", a, seen,
			etcdUndoes(claimDeleted, reopened, seen, with(marks.ApproveWipe), wiped, seen, seen)).then("bound", Keep).saying("check its data"),
		when("etcd goes back to before data was offered on purpose", retaining, etcdUndoes(a, seen, reopened, seen), phaseBegan).then("tainted", Keep, marks.HoldsData),
		when("etcd goes back within a tenancy", a, etcdUndoes(seen), claimDeleted).then(ordinary, Intend),
		when("etcd brings back an approval", holdingData, with(marks.ApproveReuse), etcdUndoes(seen, b, seen)).then("approval cannot apply", Keep, marks.HoldsData),
		when("etcd goes back to a claim whose successor came and went unseen", a, seen, etcdUndoes(claimedBy("a", "again"), claimDeleted, seen), seen, claimDeleted).then(doubt, Keep),
		when("etcd goes back to a reservation, over a tenant that came and went unseen", retaining, a, seen, keptFor("a"), etcdUndoes(reopened, seen, b, claimDeleted, seen)).
			then("tainted", Keep, marks.HoldsData),
		when("etcd goes back to a reservation, over a claim that a first restore let in", overwritten(keptFor("a"))).
			then("tainted", Keep, marks.HoldsData).saying("ns/a and has not been wiped since, and others may have written"),
		when("which is not lifted later", overwritten(keptFor("a")), seen, seen).then("tainted", Keep, marks.HoldsData),
		when("nor by a new reservation", overwritten(keptFor("a")), seen, seen, keptFor("a")).then("tainted", Keep, marks.HoldsData),
		when("until an admin approves it", overwritten(keptFor("a")), seen, seen, with(marks.ApproveReuse), seen, checkedAs(true)).then("offered", Keep).saying("for the claim ns/a"),
		when("a copy of that reservation", overwritten(keptFor("a")), replaced).then("tainted", Keep, marks.HoldsData),
		when("the same reservation, if the ledger knows its tenant by name alone", overwritten(then(keptFor("a"), seen, unrecorded, seen, written))).then("tainted", Keep, marks.HoldsData),
		when("etcd brings back a PV that the restored ledger has never heard of", a, seen, replaced, signedAs("pv-uid-next"), b, func(o *Observation) { o.Record.Stamp++ }, seen, claimDeleted).
			then(doubt, Keep).saying("from a backup"),
		when("etcd brings back a PV that had ended", a, seen, claimDeleted, etcdUndoes(replaced, b, seen, replaced)).then(doubt, Keep).saying("from a backup"),

		when("the ledger forgets a user", ledgerForgets(mounted, seen), unmounted, showing(marks.HoldsData), checkedAs(true)).
			then("tainted", Keep, marks.HoldsData),
		when("the ledger forgets a user of a volume that it held anyway", ledgerForgets(holdingData, mounted, seen), unmounted, showing(marks.HoldsData), checkedAs(true)).
			then("tainted", Keep, marks.HoldsData),
		when("or a foreign PV on such a volume", ledgerForgets(holdingData, foreign, seen), func(o *Observation) { o.Neighbours.Foreign = nil }, showing(marks.HoldsData), checkedAs(true)).
			then("tainted", Keep, marks.HoldsData),
		when("or a user, while the list of taints is being reverted", func(o *Observation) { o.Reverted.Keys = []string{marks.AnnTaints} },
			ledgerForgets(holdingData, mounted, seen), unmounted, showing(marks.HoldsData), checkedAs(true)).then("tainted", Keep, marks.HoldsData),
		when("the ledger forgets a claim that is Bound", ledgerForgets(a, seen), seen, claimDeleted).then(doubt, Keep),
		when("the ledger forgets a claim that is released", ledgerForgets(a, seen), claimDeleted).then(doubt, Keep),
		when("the ledger forgets a whole PV", ledgerForgets(replaced, signedAs("pv-uid-next"), a, seen), claimDeleted, phaseBegan).then(doubt, Keep).saying("from a backup"),
		when("the ledger forgets a taint of the first release", showing(marks.HoldsData), func(o *Observation) { delete(o.PV.Annotations, marks.AnnLineage) }, checkedAs(true)).
			then("tainted", Keep, marks.HoldsData),
		when("the ledger is lost", a, seen, claimDeleted, unrecorded).then(ordinary, Intend),

		when("a copy", a, seen, claimDeleted, replaced).then(doubt, Keep).saying("from a backup"),
		when("a copy, with no ledger", a, seen, claimDeleted, replaced, unrecorded).then(doubt, Keep).saying("from a backup"),
		when("a copy that is kept for its claim", a, seen, keptFor("a"), replaced).then("offered", Keep).saying("for the claim ns/a"),
		when("a copy that is kept for an earlier claim", b, seen, keptFor("a"), replaced).then("tainted", Keep, marks.HoldsData),
		when("a copy that anyone could bind", retaining, a, seen, reopened, replaced).then("tainted", Keep, marks.HoldsData),
		when("a copy that a claim has had since", a, seen, claimDeleted, replaced, seen, claimedBy("a", "again"), seen, claimDeleted).then(ordinary, Intend),
		when("a copy of upstream's PV, over a later tenant", b, seen, a, claimDeleted, replaced, unmarked, phaseBegan).then(doubt, Keep),
		when("a copy of upstream's PV, over its own tenant", a, seen, claimDeleted, replaced, unmarked, phaseBegan).then(doubt, Keep).saying("from a backup"),
		when("a copy of upstream's PV that was released as it was made", replaced, a, claimDeleted, unmarked).then(doubt, Keep).saying("from a backup"),
		when("a copy of upstream's PV that is seen before it has a phase", fromUpstream, a, pending, seen, claimDeleted).then(doubt, Keep).saying("from a backup"),
		when("an earlier PV's manifest is applied over this one", a, seen, claimDeleted, signedAs("earlier")).then(doubt, Keep).saying("from a backup"),
		when("someone else's PV is found in mid-wipe", released, wiping, foreign).then("intent no longer holds", Keep).saying("by-hand"),
		when("upstream's own PV, made while diskwarden was away", replaced, a, unmarked, seen, claimDeleted).then(ordinary, Intend),
		when("the same, if it is Released already", replaced, a, claimDeleted, unmarked, phaseBegan).then(doubt, Keep),
		when("an old claimRef is applied over a tenant", b, seen, a, claimDeleted).then(doubt, Keep),
		when("and is seen before the phase changes", b, seen, claimedBy("b", "older"), func(o *Observation) { o.Claim = ClaimGone }, seen, claimDeleted).then(doubt, Keep),
		when("the same, if the agent labelled it before it had seen the disk", a, seen, replaced, b, unmarked, labelledOnly, seen, claimDeleted).then(ordinary, Intend),
		when("a taint turns into a release while the ledger cannot be written", showing(marks.InUse), a, claimDeleted, ledgerForgets(ledgerFull, seen, seen), ledgerMended).
			then(doubt, Keep),
		when("a taint turns into a release", holdingData, seen, a, claimDeleted).then(doubt, Keep).saying("did not see come in"),
		when("the same, with no ledger", holdingData, seen, a, claimDeleted, unrecorded).then(doubt, Keep),
		when("a claim beats a taint", etcdUndoes(func(o *Observation) { o.Volume.Size *= 2 }, seen), a, seen, claimDeleted).then(doubt, Keep),
		when("an approval is older than an unseen tenancy and a second rescue", a, seen, keptFor("a"), seen, with(marks.ApproveWipe), claimedBy("a", "again"), claimDeleted, rescuedAheadOfTheBinder).
			then("approval cannot apply", Keep),
		when("a reservation is cleared", a, seen, keptFor("a"), seen, reopened).then("tainted", Keep, marks.HoldsData),

		when("before 1.29, untouched", before129).then("offered", Keep),
		when("before 1.29, written to under the watch", before129, writtenTo(tenancy.Unbroken)).then("offered", Keep),
		when("before 1.29, written to unseen", before129, writtenTo(tenancy.Gap)).then("contents to be checked", Inspect, marks.HoldsData),
		when("before 1.29, wiped on approval after a tenancy", before129, annotated(marks.AnnBoundByBinder, "yes")).then("offered", Keep),
	} {
		t.Run(c.name, func(t *testing.T) {
			d := worded(observe(c.facts...))
			if got := (outcome{d.Row, d.Action, d.Marks.Taints.String(), d.Retire}); got != c.want || !strings.Contains(d.Marks.Status, c.says) {
				t.Errorf("got %+v and %q, want %+v and %q", got, d.Marks.Status, c.want, c.says)
			}
		})
	}
}

func TestWhatLastsDrawsOnlyOneStamp(t *testing.T) {
	stripped := func(o *Observation) {
		delete(o.PV.Annotations, marks.AnnTaints)
		o.Reverted.Keys = []string{marks.AnnTaints}
	}
	for name, facts := range map[string][]fact{
		"a mount":                        {holdingData, mounted, seen},
		"a mount whose mark is reverted": {holdingData, failed, mounted, seen, stripped},
		"a foreign PV":                   {holdingData, foreign, seen},
		"a rescue":                       {claimedBy("a", "a-uid"), seen, claimDeleted, rescuedAheadOfTheBinder, seen},
	} {
		o := observe(facts...)
		if d := Decide(o); d.Record.Stamp != o.Record.Stamp {
			t.Errorf("%s: a second pass changes the stamp from %d to %d", name, o.Record.Stamp, d.Record.Stamp)
		}
	}
}

func TestAnOlderLedgerNoLongerSaysWhoseTheDataIs(t *testing.T) {
	o := observe(claimedBy("a", "a-uid"), seen, ledgerForgets(keptFor("b"), seen, claimedBy("b", "b-uid"), seen), claimDeleted)
	if d := worded(o); d.Record.Owner != "" || !strings.Contains(d.Marks.Status, "others may have written") {
		t.Errorf("the owner is %q, and the status %q", d.Record.Owner, d.Marks.Status)
	}
}

func TestTheStatusWarnsOfAClaimThatMayHaveFollowedTheTenant(t *testing.T) {
	a, b := claimedBy("a", "a-uid"), claimedBy("b", "b-uid")
	for name, c := range map[string]struct {
		facts []fact
		says  string
	}{
		"over a taint":        {[]fact{a, seen, claimDeleted, reopened, seen, seen, b, claimDeleted}, "ns/a, and others may have written"},
		"in a copy":           {[]fact{a, seen, b, claimDeleted, replaced}, "ns/a, and others may have written"},
		"after a restore":     {[]fact{etcdUndoes(a, seen), b, claimDeleted}, "ns/a, and others may have written"},
		"with no other claim": {[]fact{a, seen, claimDeleted, replaced}, "ns/a. "},
	} {
		if status := worded(observe(c.facts...)).Marks.Status; !strings.Contains(status, "It holds the data of the claim "+c.says) {
			t.Errorf("%s: %s", name, status)
		}
	}
}

func TestAClaimInDoubtIsShutOutOfAnothersDataUntilItIsApproved(t *testing.T) {
	a, b := claimedBy("a", "a-uid"), claimedBy("b", "b-uid")
	for name, c := range map[string]struct {
		facts   []fact
		shutOut bool
	}{
		"over a later tenant's data":               {[]fact{a, seen, etcdUndoes(claimDeleted, keptFor("b"), seen, b, seen)}, true},
		"on a PV that has ended, over a namesake":  {[]fact{a, seen, etcdUndoes(replaced, signedAs("pv-uid-next"), seen, claimedBy("a", "again"), seen)}, true},
		"over the data of its own name":            {[]fact{a, seen, etcdUndoes(keptFor("a"), seen, claimedBy("a", "again"), seen)}, false},
		"on a volume that the ledger has as clean": {[]fact{ledgerForgets(a, seen)}, false},
		"on a PV that is newer than the ledger":    {[]fact{b, seen, ledgerForgets(replaced, signedAs("pv-uid-next"), seen, a, seen), func(o *Observation) { o.Record = o.Record.Vanished() }}, false},
	} {
		o := observe(append(c.facts, seen)...)
		if doubt := o.Record.PV.Doubt; !doubt.Set() || doubt.ShutsOut("a-uid") != c.shutOut {
			t.Errorf("%s: the doubt is %+v", name, doubt)
		}
		o.PV.Annotations[string(marks.ApproveReuse)] = string(o.PV.UID)
		seen(&o)
		claimDeleted(&o)
		if d := Decide(o); d.Action != Intend || d.Record.Owner != "ns/a" {
			t.Errorf("%s: after approve-reuse, its release meets the row %q, and the owner is %q", name, d.Row, d.Record.Owner)
		}
	}
}

// Both witnesses go back, a tenant comes, and then etcd alone returns to where it was.
func TestAnApprovalFromAnAbandonedHistoryIsRefused(t *testing.T) {
	var abandoned *corev1.PersistentVolume
	keep := func(o *Observation) { abandoned = o.PV.DeepCopy() }
	o := observe(seen, etcdUndoes(ledgerForgets(claimedBy("a", "a-uid"), seen, reopened, seen, with(marks.ApproveWipe), keep)), later(time.Hour), claimedBy("b", "b-uid"), seen)
	o.PV, o.Claim = abandoned, ClaimGone
	if d := Decide(o); d.Action != Keep || len(d.Marks.Spent) != 1 {
		t.Errorf("the row %q gives %s, and takes off %v", d.Row, d.Action, d.Marks.Spent)
	}
}

func TestARestoreDoesNotTakeARetiredDiskBack(t *testing.T) {
	o := observe(claimedBy("a", "a-uid"), seen, etcdUndoes(claimDeleted, wiped, func(o *Observation) {
		o.Record = o.Record.Removed(true)
		o.Record.Retired = &marks.Retired{}
	}))
	if d := Decide(o); d.Record.Retired == nil || d.Event.Reason != HistoryDisputed {
		t.Errorf("retired: %v; the event: %+v", d.Record.Retired, d.Event)
	}
}

func TestAnOfferIsWrittenOnceMoreAfterTwoSeconds(t *testing.T) {
	o := observe(func(o *Observation) { o.Since = o.Now.Add(-time.Second) })
	if d := Decide(o); d.Marks.OfferedAt != "" || d.Again != time.Second {
		t.Errorf("after one second: the mark %q, and another pass in %s", d.Marks.OfferedAt, d.Again)
	}
	o.Now = o.Now.Add(time.Second)
	mark := Decide(o).Marks.OfferedAt
	o.PV.Annotations[marks.AnnOfferedAt], o.Since = mark, o.Now
	if d := Decide(o); mark == "" || d.Marks.OfferedAt != mark || d.Again != 0 {
		t.Errorf("the mark %q became %q after a restart, with another pass in %s", mark, d.Marks.OfferedAt, d.Again)
	}
	if annotated(marks.AnnCordon, "")(&o); Decide(o).Marks.OfferedAt != "" {
		t.Error("a taint keeps the mark, so the next offer would not be written again")
	}
}

func TestTheGuardOfARetiredDiskLeavesItsProof(t *testing.T) {
	retired := func(o *Observation) {
		o.Record.PV, o.Record.Retired, o.Record.Sanitized = ledger.Link{}, &marks.Retired{}, true
	}
	if r := Decide(observe(before129, retired, unmarked, showing(marks.RetiredDisk))).Record; !r.Sanitized || !r.Usage.Clean() {
		t.Errorf("it is %s, and sanitized: %t", r.Usage.State(), r.Sanitized)
	}
}

func TestARestartDrawsNoStampForAUserThatWasKnown(t *testing.T) {
	before := observe(holdingData, mounted, seen)
	o := before
	o.Volume = Volume{}
	seen(&o)
	if o.Volume = before.Volume; Decide(o).Record.Stamp != before.Record.Stamp {
		t.Error("the stamp has changed")
	}
}

// The write that follows a PV's creation may fail, and the next pass must make up for it.
func TestAPVThatWasCreatedBindableCountsAsOffered(t *testing.T) {
	o := observe(func(o *Observation) {
		o.Record.Usage, o.Record.PV = usage.New().After(usage.ReadInFull), ledger.Link{Name: "pv", Path: "/mnt/a", Stage: ledger.Creating}
		o.Verdict.Probed = false
	})
	if Decide(o).Record.Usage.NeverOffered() {
		t.Error("its volume still counts as new to the node")
	}
}

package decide

import (
	"testing"
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

var otherEnd = marks.CopyEnd{Name: "other", UID: "other-uid"}

func ordered(o *Observation, order marks.CopyOrder) {
	order.ID, order.Claim, order.ClaimUID = "copy-1", "ns/db", "claim-uid"
	marks.SetJSON(o.PV, marks.AnnCopy, &order)
	o.Copy = Copy{Agreed: true, SameNode: true, ClaimEnding: true}
}

func sourceIn(pass marks.CopyPass) fact {
	return func(o *Observation) {
		ordered(o, marks.CopyOrder{Source: marks.CopyEndOf(o.PV), Spare: otherEnd, Pass: pass})
	}
}

func spareIn(pass marks.CopyPass) fact {
	return func(o *Observation) {
		ordered(o, marks.CopyOrder{Source: otherEnd, Spare: marks.CopyEndOf(o.PV), Pass: pass})
	}
}

func sending(o *Observation) { bound(o); seen(o); sourceIn(marks.FinalPass)(o) }

// receiving takes the two passes that come before the first byte.
func receiving(o *Observation) { spareIn(marks.FinalPass)(o); seen(o); seen(o) }

func copyRuns(o *Observation)  { o.Copy.Job.Running, o.Copy.Job.Writing = true, true }
func unordered(o *Observation) { delete(o.PV.Annotations, marks.AnnCopy) }

func copied(o *Observation) {
	receiving(o)
	o.Record = o.Record.Copied(marks.FinalPass, marks.CopyOutcome{Bytes: 1}, "")
	seen(o)
}

func reservedByHand(name string) fact {
	return func(o *Observation) {
		bound(o)
		o.PV.Spec.ClaimRef.Name, o.PV.Spec.ClaimRef.UID, o.PV.Status.Phase = name, "", "Available"
	}
}

func TestWhatHoldsACopyUp(t *testing.T) {
	pause := func(o *Observation) { o.Pause = Pause{Why: "paused", Watched: true} }
	disagreed := func(o *Observation) { o.Copy.Agreed = false }
	remote := func(o *Observation) { o.Copy.SameNode = false }
	for name, c := range map[string]struct {
		facts []fact
		want  CopyStanding
	}{
		"the source's disk has failed":     {[]fact{sending, failed, copyRuns}, copyMayRun},
		"the source is in use, and warm":   {[]fact{sending, sourceIn(marks.WarmPass), mounted, copyRuns}, copyMayRun},
		"the source is in use":             {[]fact{sending, mounted}, copyWaits(UsedByHolder)},
		"a pod could start on the source":  {[]fact{sending, func(o *Observation) { o.Copy.ClaimEnding = false }}, copyWaits(ClaimNotDeleted)},
		"the source has another claim":     {[]fact{sending, func(o *Observation) { o.PV.Spec.ClaimRef.UID = "next" }}, copyFails(ClaimChanged)},
		"the order names another claim":    {[]fact{sending, func(o *Observation) { o.PV.Spec.ClaimRef.Name = "other" }}, copyFails(ClaimChanged)},
		"the source is from a backup":      {[]fact{sending, annotated(marks.AnnLineage, `{"uid":"pv-uid","generation":5}`)}, copyFails(PVInDoubt)},
		"the source is not at its path":    {[]fact{sending, sameHardware}, copyWaits(NotAtPath)},
		"only the source has the order":    {[]fact{sending, disagreed}, copyWaits(PeerLacksOrder)},
		"the spare does not listen":        {[]fact{sending, remote}, copyWaits(PeerNotReady)},
		"the source is paused":             {[]fact{sending, copyRuns, pause}, CopyStanding{marks.CopyPaused, CopyPaused}},
		"the spare is ready":               {[]fact{receiving, copyRuns}, copyMayRun},
		"the spare shows no taint yet":     {[]fact{spareIn(marks.FinalPass)}, copyWaits(SpareBeingTaken)},
		"the spare holds data":             {[]fact{holdingData, receiving}, copyFails(SpareUnfit)},
		"the spare is reserved":            {[]fact{reservedByHand("web"), receiving}, copyFails(SpareUnfit)},
		"a claim has bound the spare":      {[]fact{receiving, bound}, copyFails(ClaimChanged)},
		"the host has used the spare":      {[]fact{receiving, mounted, seen, func(o *Observation) { o.Volume.Holders = nil }, seen}, copyFails(SpareUnfit)},
		"the spare fails":                  {[]fact{receiving, failed}, copyFails(SpareUnfit)},
		"the spare fails after the copy":   {[]fact{copied, failed}, copyFails(SpareUnfit)},
		"the spare is to be wiped":         {[]fact{receiving, with(marks.ApproveWipe), seen}, copyFails(SpareUnfit)},
		"only the spare has the order":     {[]fact{receiving, disagreed}, copyWaits(PeerLacksOrder)},
		"the source has shown no key":      {[]fact{receiving, remote}, copyWaits(PeerNotReady)},
		"the spare is paused":              {[]fact{receiving, copyRuns, pause}, CopyStanding{marks.CopyPaused, CopyPaused}},
		"the ledger is full":               {[]fact{receiving, func(o *Observation) { o.LedgerFault = "full" }}, copyWaits(LedgerFails)},
		"the last try failed a moment ago": {[]fact{receiving, func(o *Observation) { o.Copy.Job.Failure = Failure{Error: "reset", RetryAt: o.Now.Add(time.Second)} }}, copyWaits(CopyRetries)},
		"the copy is complete":             {[]fact{copied}, CopyStanding{State: marks.CopyDone}},
		"an earlier pass is asked for":     {[]fact{copied, spareIn(marks.WarmPass)}, copyFails(SpareUnfit)},
	} {
		d := worded(observe(c.facts...))
		runs := d.Action == Send || d.Action == Receive
		if d.Copy != c.want || runs != (c.want == copyMayRun) {
			t.Errorf("%s: the copy stands at %v with the action %s, and should at %v", name, d.Copy, d.Action, c.want)
		}
		if report := d.Marks.CopyReport; (report.Why == "") != (c.want.Obstacle == "") || report.State != c.want.State {
			t.Errorf("%s: the report is %+v", name, report)
		}
	}
}

func TestBothWitnessesCountASpareAsUsedBeforeItsFirstByte(t *testing.T) {
	o := observe(spareIn(marks.FinalPass))
	for passes := 0; Decide(o).Action != Receive; passes++ {
		if seen(&o); passes > 3 {
			t.Fatal("the copy never begins")
		}
	}
	if !o.Record.Usage.Is(usage.PartlyCopied) || marks.LineageOf(o.PV).Stamp != o.Record.Stamp || !marks.LineageOf(o.PV).HeldData {
		t.Errorf("it begins with the usage %s, the stamp %d and the lineage %+v", o.Record.Usage.State(), o.Record.Stamp, marks.LineageOf(o.PV))
	}
}

func TestWhatBecomesOfASpare(t *testing.T) {
	for name, c := range map[string]struct {
		facts []fact
		want  marks.State
	}{
		"given up after a device's warm pass": {[]fact{spareIn(marks.WarmPass), seen, seen, unordered, checkedAs(true)}, marks.StateOffered},
		"given up, and still being written":   {[]fact{spareIn(marks.WarmPass), seen, seen, unordered, checkedAs(true), copyRuns}, marks.StateTainted},
		"given up part-way":                   {[]fact{receiving, unordered}, marks.StateTainted},
		"reserved part-way":                   {[]fact{receiving, unordered, reservedByHand("db")}, marks.StateTainted},
		"approved for reuse part-way":         {[]fact{receiving, unordered, seen, with(marks.ApproveReuse), seen}, marks.StateTainted},
		"approved for a wipe part-way":        {[]fact{receiving, unordered, seen, with(marks.ApproveWipe), seen}, marks.StateWiping},
		"approved for a wipe while written":   {[]fact{receiving, unordered, seen, copyRuns, with(marks.ApproveWipe), seen}, marks.StateTainted},
		"complete, and given up":              {[]fact{copied, unordered}, marks.StateTainted},
		"complete, and reserved for its own":  {[]fact{copied, unordered, reservedByHand("db")}, marks.StateReserved},
		"complete, and reserved for another":  {[]fact{copied, unordered, reservedByHand("web")}, marks.StateTainted},
	} {
		if d := worded(observe(c.facts...)); d.Marks.State != c.want {
			t.Errorf("%s: it is %s, and should be %s: %s", name, d.Marks.State, c.want, d.Marks.Status)
		}
	}
}

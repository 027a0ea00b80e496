package decide

import (
	"errors"
	"log"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

var identity = discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.1"}}}

// storedRecord has been through a ledger, which alone can make a record count as stored.
var storedRecord ledger.Record

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "ledger")
	if err != nil {
		log.Fatal(err)
	}
	book, err := ledger.Open(dir, ledger.WriteDurably, slog.Default())
	if err == nil {
		storedRecord, err = book.Put(ledger.Record{
			ID: "id", Identity: identity, Usage: clean, Size: 1 << 30, Erased: true, NewestPV: epoch.Unix(),
			PV: ledger.Link{Name: "pv", UID: "pv-uid", Path: "/mnt/a", Stage: ledger.Live, AvailableSince: epoch.Unix()},
		})
	}
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

var (
	clean = usage.New().After(usage.ReadInFull).After(usage.Offered)
	used  = clean.After(usage.Claimed)
)

// Word is package status's. That package imports this one, so status_test.go hands it in.
var Word func(Observation, Decision) Decision

func worded(o Observation) Decision { return Word(o, Decide(o)) }

// fact changes an observation of a healthy, clean volume whose PV is offered.
type fact func(*Observation)

func observe(facts ...fact) Observation {
	since := metav1.NewTime(epoch)
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pv", UID: "pv-uid", ResourceVersion: "7", CreationTimestamp: since, Finalizers: []string{marks.Finalizer}},
		Status:     corev1.PersistentVolumeStatus{Phase: corev1.VolumeAvailable, LastPhaseTransitionTime: &since},
	}
	pv.Spec.Local, pv.Spec.PersistentVolumeReclaimPolicy = &corev1.LocalVolumeSource{Path: "/mnt/a"}, corev1.PersistentVolumeReclaimDelete
	marks.SetLabel(pv, marks.LabelNode, "node")
	marks.SetJSON(pv, marks.AnnIdentity, identity)
	marks.SetJSON(pv, marks.AnnLineage, &marks.Lineage{UID: pv.UID})
	o := Observation{
		Uptime: discovery.Uptime{Boot: "first"}, Now: epoch.Add(48 * time.Hour), Path: "/mnt/a", PV: pv, Since: epoch, Sampled: true, Search: Search{Done: true}, AbsenceGrace: 10 * time.Minute, RetireAfter: 24 * time.Hour,
		Class:   &config.Class{ExistingData: config.Hold, RemoveAbsent: config.Approval},
		Volume:  Volume{PathState: Here, Identity: identity, Size: 1 << 30, Presence: discovery.Present},
		Verdict: health.Verdict{State: health.Healthy, Probed: true},
		Record:  storedRecord,
	}
	o.Volume.ScannedAt = o.Now
	for _, f := range facts {
		f(&o)
	}
	return o
}

func noPV(o *Observation) { o.PV, o.Record.PV = nil, ledger.Link{} }

func unrecorded(o *Observation) {
	o.Record = ledger.Record{ID: "id", Identity: identity, Usage: usage.New()}
}

func stranger(o *Observation) { noPV(o); unrecorded(o) }

func overlapping(facts ...fact) fact {
	return func(o *Observation) {
		other := observe(facts...).PV
		other.Name = "x"
		o.Neighbours.PVs = append(o.Neighbours.PVs, other)
	}
}

func foreign(o *Observation) { o.Neighbours.Foreign = []string{"by-hand"} }

func unsearched(o *Observation) { o.Search.Done = false }

func checkedAs(clean bool) fact {
	return func(o *Observation) {
		o.Content = Content{Done: true, Fresh: true, Depth: cleaner.Sample, Findings: Findings{Content: cleaner.Content{Clean: clean}}}
	}
}

func bound(o *Observation) {
	o.PV.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "ns", Name: "db", UID: "claim-uid"}
	o.PV.Status.Phase = corev1.VolumeBound
}

func released(o *Observation) { bound(o); o.PV.Status.Phase = corev1.VolumeReleased }

func retaining(o *Observation) {
	o.PV.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
}

func reopened(o *Observation) {
	o.PV.Spec.ClaimRef = nil
	o.PV.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeAvailable, LastPhaseTransitionTime: &metav1.Time{Time: o.Now}}
}

func deleted(o *Observation) { o.PV.DeletionTimestamp = &metav1.Time{Time: o.Now} }

func showing(reasons ...marks.Taint) fact {
	return func(o *Observation) { marks.SetTaints(o.PV, reasons) }
}

func holdingData(o *Observation) { o.Record.Usage = used; showing(marks.HoldsData)(o) }

func annotated(key, value string) fact {
	return func(o *Observation) { o.PV.Annotations[key] = value }
}

func lastSeen(state marks.State) fact {
	return func(o *Observation) { o.PV.Labels[marks.LabelState] = string(state) }
}

func with(a marks.Approval) fact { return annotated(string(a), "pv-uid") }

func fromUpstream(o *Observation) {
	o.PV.Labels, o.PV.Annotations, o.PV.Finalizers = nil, map[string]string{}, nil
	unrecorded(o)
}

func failedFor(d time.Duration, condemned bool) fact {
	return func(o *Observation) {
		o.Verdict = health.Verdict{State: health.Failed, Probed: true, Condemned: condemned, Since: o.Now.Add(-d)}
	}
}

var failed = failedFor(time.Minute, true)

func seeing(sight PathState, presence discovery.Presence, since time.Duration) fact {
	return func(o *Observation) {
		o.Volume = Volume{PathState: sight, Problem: "it is not there", Presence: presence, AbsentSince: o.Now.Add(-since)}
	}
}

var (
	unlinked   = seeing(Nothing, discovery.Present, 0)
	justPulled = seeing(Nothing, discovery.Absent, time.Minute)
	longGone   = seeing(Nothing, discovery.Absent, time.Hour)
)

func reformatted(o *Observation) {
	sameHardware(o)
	o.Volume.Reformatted = true
}

func sameHardware(o *Observation) {
	seeing(Other, discovery.Present, 0)(o)
	o.Volume.SameHardware = true
}

func mounted(o *Observation) {
	o.Volume.Holders = []discovery.Holder{{Use: "sda is mounted", Remedy: "unmount it"}}
}

func ephemeral(o *Observation) { o.Class.RemoveAbsent = config.Automatic }

func existingData(choice config.ExistingData) fact {
	return func(o *Observation) { o.Class.ExistingData = choice }
}

// seen carries out the decision that the facts so far lead to.
func seen(o *Observation) {
	d := Decide(*o)
	o.Record = d.Record
	marks.SetJSON(o.PV, marks.AnnWiping, d.Marks.Intent)
	marks.SetJSON(o.PV, marks.AnnLineage, d.Marks.Lineage)
	marks.SetLabel(o.PV, marks.LabelState, string(d.Marks.State))
	marks.SetTaints(o.PV, d.Marks.Taints)
	marks.SetBrakes(o.PV, d.Marks.Paused, d.Marks.WipeAt, d.Marks.PartlyWiped)
	for _, a := range d.Marks.Spent {
		delete(o.PV.Annotations, string(a))
	}
}

var intended = seen

func wiping(o *Observation) {
	intended(o)
	o.Record, o.Wipe.Running = o.Record.After(usage.WipeBegun), true
}

type evidence struct{ volume discovery.Identity }

func (evidence) Report() cleaner.Report         { return cleaner.Report{Level: cleaner.LevelClear} }
func (evidence) Remains() string                { return "" }
func (evidence) Unchecked() string              { return "" }
func (e evidence) Identity() discovery.Identity { return e.volume }

func proven(thorough bool) fact {
	return func(o *Observation) {
		o.Record.Wipe.Proof, _ = usage.Prove(evidence{o.Record.Identity}, o.Record.Identity, thorough, o.Now)
	}
}

func wiped(o *Observation) { wiping(o); o.Wipe.Running = false; proven(true)(o) }

// outcome is a decision as an operator would tell it.
type outcome struct {
	row    Row
	action Action
	taints string
	retire bool
}

type rowCase struct {
	name  string
	facts []fact
	want  outcome
	says  string
}

func when(name string, facts ...fact) rowCase { return rowCase{name: name, facts: facts} }

func (c rowCase) then(row Row, action Action, taints ...marks.Taint) rowCase {
	c.want = outcome{row: row, action: action, taints: marks.Taints(taints).String()}
	return c
}

func (c rowCase) saying(text string) rowCase { c.says = text; return c }

func (c rowCase) retiring() rowCase { c.want.retire = true; return c }

var withoutPVCases = []rowCase{
	when("nothing at the path", noPV, unlinked).then("no volume", Keep),
	when("retired", noPV, func(o *Observation) { o.Record.Retired = &marks.Retired{} }).then("retired", Keep),
	when("tied to a PV that now stands for another disk", noPV, func(o *Observation) {
		o.Path, o.Neighbours.Records = "/mnt/c", []ledger.Record{storedRecord}
	}).then("overlaps another volume", Keep).saying("the ledger ties it to the PV pv"),
	when("a second link", noPV, overlapping()).then("overlaps another volume", Keep).saying("the PV x"),
	when("a hand-made PV names its path", stranger, foreign, existingData(config.Wipe)).then("someone else's PV has it", Keep).saying("by-hand"),
	when("new, and nobody has searched", stranger, unsearched).then("others' PVs not searched", Keep),
	when("its PV vanished, and nobody has searched", noPV, unsearched, func(o *Observation) { o.Record.Usage = used }).then("others' PVs not searched", Keep),
	when("its offered PV was deleted, and nobody has searched", noPV, unsearched).then("others' PVs not searched", Keep),
	when("the Node was renamed", func(o *Observation) { o.PV = nil }).then("its PV is another Node's", Keep).saying("its PV pv still exists"),
	when("full state directory", noPV, func(o *Observation) { o.LedgerFault = "no space" }).then("ledger cannot be written", Keep).saying("no space"),
	when("upstream's Job runs", noPV, func(o *Observation) { o.CleanupJob = "j" }).then("cleanup Job unfinished", Keep),
	when("no probe has answered", noPV, func(o *Observation) { o.Verdict.Probed = false }).then("not probed yet", Keep),
	when("new", stranger).then("contents unknown", Inspect, marks.HoldsData),
	when("new with data", stranger, checkedAs(false)).then("new volume", Publish, marks.HoldsData),
	when("new and unreadable", stranger, func(o *Observation) { o.Content.Error = "EIO" }).then("new volume", Publish, marks.HoldsData),
	when("new with data, to be published", stranger, checkedAs(false), existingData(config.Publish)).then("new volume", Publish),
	when("used, though the class publishes data", noPV, existingData(config.Publish), func(o *Observation) { o.Record.Usage = used }).
		then("new volume", Publish, marks.HoldsData),
	when("failed", noPV, failed).then("new volume", Publish, marks.DiskFailed),
	when("in use", stranger, mounted).then("new volume", Publish, marks.InUse, marks.HoldsData),
}

var withPVCases = []rowCase{
	when("bound", bound).then("bound", Keep),
	when("the source of a copy", sending).then("bound, and to be copied", Send).saying("being copied to other"),
	when("the spare of a copy", receiving).then("taken as the spare of a copy", Receive, marks.Copying, marks.HoldsData).saying("a copy of the claim ns/db"),
	when("a spare that is still written to", receiving, unordered, copyRuns).then("a copy is ending", Keep, marks.Copying, marks.HoldsData),
	when("bound in doubt, and approved", ledgerForgets(claimedBy("a", "a-uid"), seen), seen, with(marks.ApproveReuse)).then("approve-reuse, for a claim in doubt", Keep),
	when("bound and failed", bound, failed).then("bound", Keep).saying("has failed"),
	when("bound, approved and deleted", bound, with(marks.ApproveWipe), deleted).then("bound", Keep),
	when("bound and long gone", bound, longGone, ephemeral).then("bound", Keep).saying("missing"),
	when("the phase says Released, but the claim lives", released, func(o *Observation) { o.Claim = ClaimHolds }).then("bound", Keep),

	when("policy flipped in mid-wipe", released, wiping, retaining).then("intent no longer holds", Keep).saying("part of the data is destroyed"),
	when("policy flipped before the first write", released, intended, retaining).then("intent no longer holds", Keep).saying("no data was destroyed"),
	when("claimRef cleared in mid-wipe", released, wiping, reopened).then("intent no longer holds", Keep, marks.HoldsData),
	when("disk swapped in mid-wipe", released, wiping, seeing(Other, discovery.Present, 0)).then("intent no longer holds", Keep),
	when("mapped in mid-wipe", released, wiping, mounted).then("intent no longer holds", Keep),
	when("an intent that the ledger lacks", released, intended, func(o *Observation) { o.Record.Wipe = ledger.Wipe{} }).then("intent no longer holds", Keep),
	when("a result for an earlier claim", released, wiped, func(o *Observation) { o.PV.Spec.ClaimRef.UID = "later" }).then("intent no longer holds", Keep),

	when("just started", released, seeing(NotYetSeen, discovery.Undecidable, 0)).then("not looked at yet", Keep),
	when("approval for an earlier PV", holdingData, annotated(string(marks.ApproveWipe), "old")).then("approval cannot apply", Keep, marks.HoldsData),
	when("removal of a disk that is present", unlinked, with(marks.ApproveRemoval)).then("approval cannot apply", Keep, marks.Unreachable),
	when("two approvals", holdingData, with(marks.ApproveWipe), with(marks.ApproveReuse)).then("approval cannot apply", Keep, marks.HoldsData),
	when("approved before a tenancy that nobody saw", lastSeen(marks.StateUnverified), with(marks.ApproveWipe), released, retaining).
		then("approval cannot apply", Keep),
	when("to be retired before such a tenancy", lastSeen(marks.StateOffered), with(marks.ApproveRetire), released, retaining).
		then("approval cannot apply", Keep),
	when("approved while mounted", holdingData, mounted, with(marks.ApproveWipe)).then("approval cannot apply", Keep, marks.InUse, marks.HoldsData),
	when("released, state directory full", released, func(o *Observation) { o.LedgerFault = "no space" }).then("ledger cannot be written", Keep),
	when("wiping", released, wiping).then("wipe running", Wipe),
	when("wiped in place", holdingData, with(marks.ApproveWipe), wiped).then("wiped, to be offered again", Keep, marks.HoldsData),

	when("wiped", released, wiped).then("wiped, released or retiring", Remove),
	when("wiped on a failed disk", released, failed, wiped).then("wiped, released or retiring", Remove).retiring(),
	when("wiped on a disk that still hangs now and then", released, failedFor(time.Minute, false), wiped).then("wiped, released or retiring", Remove).retiring(),
	when("wiped on a disk whose hang has passed", released, failedFor(time.Minute, false), wiped, func(o *Observation) { o.Verdict.State = health.Healthy }).
		then("wiped, released or retiring", Remove),
	when("wiped weakly on a failed disk", released, wiped, failed, proven(false)).
		then("wiped, released or retiring", Remove),
	when("wiped for retirement", with(marks.ApproveRetire), wiped).then("wiped, released or retiring", Remove, marks.HoldsData).retiring(),
	when("unused and long gone", longGone).then("absence confirmed", Remove, marks.DiskMissing),
	when("used, long gone and approved", bound, seen, released, longGone, with(marks.ApproveRemoval)).then("absence confirmed", Remove),
	when("a cloud disk was replaced", released, ephemeral, seeing(Other, discovery.Absent, 0)).then("absence confirmed", Remove),
	when("repartitioned and approved", bound, seen, released, seeing(Nothing, discovery.Reshaped, 0), with(marks.ApproveRemoval)).then("absence confirmed", Remove),
	when("in doubt and approved", bound, seen, released, seeing(Nothing, discovery.Doubtful, 0), with(marks.ApproveRemoval)).then("absence confirmed", Remove),
	when("formatted anew and approved", bound, seen, released, reformatted, with(marks.ApproveRemoval)).then("absence confirmed", Remove),
	when("a cloud disk was formatted anew", released, reformatted, ephemeral).then("absence confirmed", Remove),
	when("another volume on its disk, and approved", bound, seen, released, sameHardware, with(marks.ApproveRemoval)).then("absence confirmed", Remove),
	when("deleted while offered", deleted).then("deleted, no wipe owed", LetGo),
	when("deleted while retained", released, retaining, deleted).then("deleted, no wipe owed", LetGo),

	when("released, class removed", released, func(o *Observation) { o.Class = nil }).then("class not configured", Keep),
	when("just released, by an old scan", released, mounted, func(o *Observation) { o.Since = o.Now }).then("just released, still in use", Keep),
	when("just released and approved, by an old scan", bound, seen, released, retaining, mounted, with(marks.ApproveWipe), func(o *Observation) { o.Since = o.Now }).
		then("approved just after its release, still in use", Keep),
	when("released and approved, and it stays mounted", bound, seen, released, retaining, mounted, with(marks.ApproveWipe)).then("approval cannot apply", Keep),
	when("repartitioned", released, ephemeral, seeing(Nothing, discovery.Reshaped, 0)).then("released, cannot be wiped now", Keep).saying("approve removal"),
	when("in doubt", released, ephemeral, seeing(Other, discovery.Doubtful, 0)).then("released, cannot be wiped now", Keep).saying("approve removal"),
	when("formatted anew", released, reformatted).then("released, cannot be wiped now", Keep).saying("approve removal"),
	when("another volume on its disk", released, ephemeral, sameHardware).then("released, cannot be wiped now", Keep).saying("approve removal"),
	when("released under a hand-made PV", released, foreign).then("released, cannot be wiped now", Keep).saying("by-hand"),
	when("approved, and nobody has searched", holdingData, with(marks.ApproveWipe), unsearched).then("wipe due, others' PVs not searched", Keep, marks.HoldsData),
	when("released, which takes no search", released, unsearched).then("released, policy Delete", Intend),
	when("released, still mounted", released, mounted).then("released, cannot be wiped now", Keep).saying("unmount it"),
	when("released over another PV's data", released, overlapping()).then("released, cannot be wiped now", Keep),
	when("released and long gone", released, longGone).then("released, cannot be wiped now", Keep).saying("approve removal"),
	when("approved before the grace ends", bound, seen, released, justPulled, with(marks.ApproveRemoval)).then("released, cannot be wiped now", Keep),
	when("released, node unreadable", released, ephemeral, seeing(Nothing, discovery.Undecidable, time.Hour)).then("released, cannot be wiped now", Keep),

	when("retire", with(marks.ApproveRetire)).then("approve-retire", Intend, marks.HoldsData),
	when("intended", released, intended).then("intent holds", Wipe),
	when("backing off", released, intended, func(o *Observation) { o.Wipe.Failure = Failure{Error: "EIO", RetryAt: o.Now.Add(time.Second)} }).
		then("intent holds", Keep).saying("EIO"),
	when("held and approved", holdingData, with(marks.ApproveWipe)).then("approve-wipe", Intend, marks.HoldsData),
	when("approved as its user lets go", holdingData, showing(marks.InUse), with(marks.ApproveWipe)).then("approve-wipe", Intend, marks.HoldsData),
	when("retained and approved", bound, seen, released, retaining, with(marks.ApproveWipe)).then("approve-wipe", Intend),
	when("retained", released, retaining).then("released, policy keeps the data", Keep).saying("approve wipe"),
	when("a new claim asks for it", released, func(o *Observation) { o.Claim = ClaimAsks }).then("released, in doubt", Keep),
	when("released under an older Node", released, fromUpstream, func(o *Observation) { o.OlderNode = true }).then("released, in doubt", Keep),
	when("released", released).then("released, policy Delete", Intend),
	when("released and deleted", released, deleted).then("released, policy Delete", Intend),
	when("reuse of data", holdingData, with(marks.ApproveReuse)).then("approve-reuse", Keep, marks.HoldsData),
	when("reuse of a failed disk", failed, showing(marks.DiskFailed), with(marks.ApproveReuse)).then("approve-reuse", Rebaseline, marks.DiskFailed),
	when("a stranger's data, to be wiped", holdingData, existingData(config.Wipe), func(o *Observation) { o.Record.Usage = usage.New().Finding("ext4") }).
		then("existingData: Wipe", Intend, marks.HoldsData),
	when("condemned for a day", failedFor(25*time.Hour, true)).then("unused, condemned, past retireAfter", Intend, marks.DiskFailed, marks.HoldsData),

	when("uncordoned", showing(marks.Cordoned)).then("contents to be checked", Inspect, marks.Cordoned),
	when("grown", func(o *Observation) { o.Volume.Size *= 2 }).then("contents to be checked", Inspect, marks.HoldsData),
	when("offered with its data, and grown", holdingData, with(marks.ApproveReuse), seen, func(o *Observation) { o.Volume.Size *= 2 }).
		then("tainted", Keep, marks.HoldsData),
	when("uncordoned, with data", showing(marks.Cordoned), checkedAs(false)).then("tainted", Keep, marks.HoldsData),
	when("a tenant's data, though the class wipes data", holdingData, existingData(config.Wipe)).then("tainted", Keep, marks.HoldsData),
	when("bound and re-opened unseen", reopened).then("tainted", Keep, marks.HoldsData),
	when("condemned just now", failed).then("tainted", Keep, marks.DiskFailed).saying("retired at 2030-01-03T23:59:00Z"),
	when("hung for a day", failedFor(25*time.Hour, false)).then("tainted", Keep, marks.DiskFailed),
	when("condemned, with data", holdingData, failedFor(25*time.Hour, true)).then("tainted", Keep, marks.DiskFailed, marks.HoldsData),
	when("condemned, approval only", failedFor(25*time.Hour, true), func(o *Observation) { o.RetireAfter = 0 }).then("tainted", Keep, marks.DiskFailed),
	when("link lost", unlinked, ephemeral).then("tainted", Keep, marks.Unreachable),
	when("just pulled", justPulled).then("tainted", Keep, marks.DiskMissing),
	when("weak and long gone", longGone, func(o *Observation) { o.Record.Identity.Disk.Weak = true }).then("tainted", Keep, marks.DiskMissing),
	when("cordoned", annotated(marks.AnnCordon, "")).then("tainted", Keep, marks.Cordoned),
	when("a hand-made PV names its path", foreign).then("tainted", Keep, marks.InUse, marks.HoldsData).saying("by-hand"),
	when("after a restart", func(o *Observation) { o.Sampled = false }).then("offered, not sampled since the watch began", Recheck),
	when("after a restart, with data", func(o *Observation) { o.Sampled = false }, checkedAs(false)).then("tainted", Keep, marks.HoldsData),
	when("as it was").then("offered", Keep),
	when("degraded", func(o *Observation) { o.Verdict.State = health.Degraded }).then("offered", Keep).saying("degraded"),
	when("uncordoned and clean", showing(marks.Cordoned), checkedAs(true)).then("offered", Keep),
	when("wiped on approval", holdingData, with(marks.ApproveWipe), wiped, seen, checkedAs(true)).then("offered", Keep),
	when("a retained PV is re-opened", retaining, reopened).then("offered", Keep).saying("as an admin chose"),
}

func TestEveryRow(t *testing.T) {
	for name, table := range map[string]struct {
		rows  []row
		cases []rowCase
	}{"without a PV": {withoutPV, withoutPVCases}, "with a PV": {withPV, withPVCases}} {
		for _, r := range table.rows {
			if !slices.ContainsFunc(table.cases, func(c rowCase) bool { return c.want.row == r.name }) {
				t.Errorf("%s: the row %q has no case", name, r.name)
			}
		}
		for _, c := range table.cases {
			t.Run(name+"/"+c.name, func(t *testing.T) {
				o := observe(c.facts...)
				d := worded(o)
				if got := (outcome{d.Row, d.Action, d.Marks.Taints.String(), d.Retire}); got != c.want {
					t.Errorf("got %+v, want %+v", got, c.want)
				}
				if !strings.Contains(d.Marks.Status, c.says) || o.PV != nil && d.Marks.Status == "" {
					t.Errorf("the status is %q, want one that says %q", d.Marks.Status, c.says)
				}
				if _, uid, version := d.Warrant.Target(); (uid == "pv-uid" && version == "7") != (d.Action == Remove) {
					t.Errorf("the action %s carries the warrant %+v", d.Action, d.Warrant)
				}
			})
		}
	}
}

func TestIntentStaysUntilTheWipeHasStopped(t *testing.T) {
	o := observe(released, wiping, func(o *Observation) { o.Claim = ClaimAsks })
	d := Decide(o)
	if d.Action != Keep || d.Marks.Intent == nil || d.Record.Wipe != (ledger.Wipe{}) {
		t.Errorf("while it runs: the action %s, the PV's intent %v, the ledger's wipe %+v", d.Action, d.Marks.Intent, d.Record.Wipe)
	}
	o.Record, o.Wipe.Running = d.Record, false
	if d = worded(o); d.Marks.Intent != nil || !strings.Contains(d.Marks.Status, "was stopped because a new claim asks") {
		t.Errorf("once it has stopped: the PV's intent %v, the status %q", d.Marks.Intent, d.Marks.Status)
	}
}

func TestAnApprovalIsSpentWhetherUsedOrRefused(t *testing.T) {
	for _, state := range []fact{bound, released, holdingData, failed, unlinked} {
		for _, a := range marks.Approvals() {
			if d := Decide(observe(state, with(a))); !slices.Contains(d.Marks.Spent, a) {
				t.Errorf("the row %q leaves %s to fire later", d.Row, a)
			}
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	for name, o := range map[string]Observation{
		"offered": observe(), "bound": observe(bound, seen), "held": observe(holdingData, seen), "wiping": observe(released, wiping),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				Decide(o)
			}
		})
	}
}

package tenancy_test

import (
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// This file turns a state into a real PV and record, asks the real decide.Decide, and
// carries the answer out in the order of package reconcile. It decides nothing itself.

// write is the PV and the record after one durable step of the agent, which may then die.
type write struct {
	etcd   etcd
	record record
	// destroys says that bytes of the disk go, and blanks that the last of them does.
	destroys, blanks bool
	// receives says that bytes of a copy are written, and completes that the last of them is.
	receives, completes bool
	// spends says that the approval has been taken off the PV.
	spends bool
}

// view is all that one pass depends on.
type view struct {
	etcd     etcd
	record   record
	settings settings
	check    check
}

// check is how a read of the whole disk ends during a pass. A sample never finds anything.
type check uint8

const (
	unfinished check = iota
	findsNothing
	findsData
)

// pass is what the agent writes, in order.
type pass struct {
	writes []write
	// checks says that it has asked for the contents to be checked.
	checks bool
	// sends says that it would let the volume be copied for its claim.
	sends bool
}

// agent has no memory, as if it died after each pass.
type agent struct {
	// phaseTimes is false before Kubernetes 1.29.
	phaseTimes bool
	// copies has it asked, in each pass, whether the PV may be a source.
	copies bool
}

func (g agent) pass(v view) (p pass) {
	now := write{etcd: v.etcd, record: v.record}
	r := realRecord(v.record, v.etcd)
	store := func(next ledger.Record) {
		r, now.record = next, modelRecord(next)
		now.etcd.newest = now.etcd.newest && next.NewestPV < created(now.etcd).Unix()
		p.writes = append(p.writes, now)
	}
	if v.record.lostItsPV(v.etcd) {
		store(r.Vanished())
	}
	d := decision(g.realPV(v.etcd, v.settings), r, v)
	p.sends = g.copies && v.etcd.claim != 0 && decision(asSource(g.realPV(v.etcd, v.settings)), r, v).Action == decide.Send
	p.checks = d.Action == decide.Inspect || d.Checking
	if d.Action == decide.Publish {
		d.Record.PV = ledger.Link{Name: pvName, Path: pvPath, Stage: ledger.Creating}
	}
	if d.Store {
		store(d.Record)
	}
	switch d.Action {
	case decide.Publish:
		now.etcd = etcd{uid: fresh + 1, since: fresh + 1, newest: true}.marked(d.Marks)
		p.writes = append(p.writes, now)
		store(r.Published(g.realPV(now.etcd, v.settings)))
		return p
	case decide.Remove:
		now.etcd = etcd{}
		p.writes = append(p.writes, now)
		store(d.Warrant.Ended(r))
		return p
	case decide.Wipe:
		now.destroys = true
		store(r.After(usage.WipeBegun))
		now.blanks = true
		store(r)
		r.Wipe.Proof = proof
		store(r)
	case decide.Receive:
		now.receives = true
		store(r)
		now.completes = true
		store(r)
		now.receives, now.completes = false, false
		store(r.Copied(marks.FinalPass, marks.CopyOutcome{}, ""))
	}
	if now.etcd.uid != 0 {
		now.etcd, now.spends = now.etcd.marked(d.Marks), len(d.Marks.Spent) > 0
	}
	p.writes = append(p.writes, now)
	return p
}

func asSource(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	ref := pv.Spec.ClaimRef
	marks.SetJSON(pv, marks.AnnCopy, &marks.CopyOrder{ID: "out", Claim: ref.Namespace + "/" + ref.Name, ClaimUID: ref.UID, Source: marks.CopyEndOf(pv), Pass: marks.FinalPass})
	return pv
}

func (r record) lostItsPV(e etcd) bool {
	if r.stage == creating {
		return e.uid == 0
	}
	return r.stage != 0 && r.uid != e.uid
}

func decision(pv *corev1.PersistentVolume, r ledger.Record, v view) decide.Decision {
	o := decide.Observation{
		Now: epoch.Add(1000 * time.Hour), Since: epoch, Path: pvPath, PV: pv, Record: r, Class: class, Sampled: true, Search: decide.Search{Done: true},
		Volume:  decide.Volume{PathState: decide.Here, Identity: disk, Presence: discovery.Present},
		Verdict: health.Verdict{State: health.Healthy, Probed: true},
		Copy:    decide.Copy{Agreed: true, SameNode: true, ClaimEnding: true},
	}
	if v.etcd.lives {
		o.Claim = decide.ClaimHolds
	}
	if v.check == unfinished {
		return decide.Decide(o)
	}
	o.Content = decide.Content{Done: true, Fresh: true, Depth: cleaner.Sample, Findings: decide.Findings{Content: cleaner.Content{Clean: true}}}
	d := decide.Decide(o)
	if d.Action == decide.Inspect && d.Depth == cleaner.Whole {
		o.Content.Depth, o.Content.Clean = cleaner.Whole, v.check == findsNothing
		return decide.Decide(o)
	}
	return d
}

const pvName, pvPath = "pv", "/mnt/disks/a"

var (
	epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	disk  = discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.1"}}}
	class = &config.Class{ExistingData: config.Hold, RemoveAbsent: config.Approval, FirstCheck: config.Full}
	proof = must(usage.Prove(zeroed{}, disk, false, epoch))
	// storedRecord has been through a ledger, which alone can make a record count as stored.
	storedRecord = must(must(ledger.Copy("/nonexistent", slog.Default())).Put(ledger.Record{ID: "id", Identity: disk}))

	phases   = []corev1.PersistentVolumePhase{corev1.VolumePending, corev1.VolumeAvailable, corev1.VolumeBound, corev1.VolumeReleased}
	stages   = []ledger.Stage{"", ledger.Creating, ledger.Live, ledger.Leaving}
	claims   = []string{"", "ns/a", "ns/b"}
	states   = []marks.State{"", marks.StateTainted, marks.StateBound, marks.StateReserved, marks.StateWiping}
	policies = map[bool]corev1.PersistentVolumeReclaimPolicy{false: corev1.PersistentVolumeReclaimDelete, true: corev1.PersistentVolumeReclaimRetain}
)

func must[V usage.Usage | usage.Proof | ledger.Record | *ledger.Ledger](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

type zeroed struct{}

func (zeroed) Report() cleaner.Report {
	return cleaner.Report{Level: cleaner.LevelClear, Verify: cleaner.VerifyFull}
}
func (zeroed) Identity() discovery.Identity { return disk }
func (zeroed) Remains() string              { return "" }
func (zeroed) Unchecked() string            { return "" }

func (x id) text() string {
	if x == 0 {
		return ""
	}
	return strconv.Itoa(int(x))
}

func (x id) uid() types.UID { return types.UID(x.text()) }

func (x id) seconds() int64 {
	if x == 0 {
		return 0
	}
	return epoch.Unix() + 3600*int64(x)
}

// idOf reads a UID or a resourceVersion, and the ID of an intent, which is new if it is not a number.
func idOf[T ~string](text T) id {
	number, err := strconv.Atoi(string(text))
	if err != nil && text != "" {
		return fresh + 2
	}
	return id(number)
}

func idOfTime(seconds int64) id { return id(max(seconds-epoch.Unix(), 0) / 3600) }

func idOfStamp(stamp marks.Stamp) id { return id(min(stamp, marks.Stamp(fresh+3))) }

// created is the time of the PV's first phase, and before that of any later one.
func created(e etcd) time.Time {
	if e.since == e.uid {
		return time.Unix(e.uid.seconds(), 0)
	}
	return epoch
}

func reference(name names, claim id) *corev1.ObjectReference {
	if name == 0 {
		return nil
	}
	return &corev1.ObjectReference{Namespace: "ns", Name: strings.TrimPrefix(claims[name], "ns/"), UID: claim.uid()}
}

func (d doubt) real() marks.Doubt {
	if !d.set {
		return marks.Doubt{}
	}
	return marks.Doubt{Why: "any", Claim: d.claim.uid()}
}

func modelDoubt(d marks.Doubt) doubt { return doubt{d.Set(), idOf(d.Claim)} }

func (i intent) real() marks.Intent {
	cause := marks.CauseReleased
	if i.approved {
		cause = marks.CauseApproved
	}
	return marks.Intent{ID: marks.WipeID(i.id.text()), Cause: cause, PVUID: i.uid.uid(), ClaimUID: i.claim.uid(), Policy: policies[i.retain], PhaseSince: i.since.seconds()}
}

func (g agent) realPV(e etcd, admin settings) *corev1.PersistentVolume {
	if e.uid == 0 {
		return nil
	}
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: pvName, UID: e.uid.uid(), ResourceVersion: e.since.text(), CreationTimestamp: metav1.NewTime(created(e))}}
	pv.Spec.Local, pv.Spec.PersistentVolumeReclaimPolicy, pv.Spec.ClaimRef = &corev1.LocalVolumeSource{Path: pvPath}, policies[admin.retain], reference(e.name, e.claim)
	if pv.Status.Phase = phases[e.phase]; g.phaseTimes {
		pv.Status.LastPhaseTransitionTime = &metav1.Time{Time: time.Unix(e.since.seconds(), 0)}
	}
	taint := marks.HoldsData
	if e.copying {
		taint = marks.Copying
	}
	if e.order.id != 0 {
		marks.SetJSON(pv, marks.AnnCopy, &marks.CopyOrder{ID: marks.CopyID(e.order.id.text()), Claim: claims[e.order.claim], Spare: marks.CopyEndOf(pv), Pass: marks.FinalPass})
	}
	if e.tainted {
		marks.SetTaints(pv, marks.Taints{taint})
		delete(pv.Annotations, marks.AnnTaints)
	}
	if e.listed {
		marks.SetAnnotation(pv, marks.AnnTaints, string(taint))
	}
	if e.saved != 0 {
		marks.SetJSON(pv, marks.AnnSavedClaim, reference(e.saved, 0))
	}
	if admin.approval != 0 {
		marks.SetAnnotation(pv, string([]marks.Approval{approveWipe: marks.ApproveWipe, approveReuse: marks.ApproveReuse}[admin.approval]), string(pv.UID))
	}
	if e.intent.id != 0 {
		marks.SetJSON(pv, marks.AnnWiping, new(e.intent.real()))
	}
	if e.label != unlabelled {
		pv.Finalizers, pv.Labels = []string{marks.Finalizer}, map[string]string{marks.LabelNode: "node", marks.LabelState: string(states[e.label])}
		marks.SetAnnotation(pv, marks.AnnIdentity, "{...}")
		marks.SetJSON(pv, marks.AnnLineage, &marks.Lineage{UID: e.signed.uid(), Stamp: marks.Stamp(e.stamp), Doubt: e.doubt.real()})
	}
	return pv
}

// marked is the PV once the agent has written it.
func (e etcd) marked(m decide.Marks) etcd {
	if m.Unreserve {
		e.saved = 0
	}
	switch e.listed = len(m.Taints) > 0 && e.claim == 0; {
	case e.listed && e.name != 0:
		e.tainted, e.name, e.saved = true, 0, e.name
	case e.listed:
		e.tainted = true
	case e.tainted:
		e.tainted, e.name, e.saved = false, e.saved, 0
	default:
		e.saved = 0
	}
	e.copying = e.listed && m.Taints.Has(marks.Copying)
	switch {
	case m.State == marks.StateReserved:
		e.label = saysReserved
	case m.State == marks.StateWiping:
		e.label = saysWiping
	case m.State.Claimed():
		e.label = saysClaimed
	default:
		e.label = saysUnclaimed
	}
	e.signed, e.stamp, e.doubt, e.intent = idOf(m.Lineage.UID), idOfStamp(m.Lineage.Stamp), modelDoubt(m.Lineage.Doubt), intent{}
	if i := m.Intent; i != nil {
		e.intent = intent{idOf(i.ID), idOf(i.PVUID), idOf(i.ClaimUID), idOfTime(i.PhaseSince), i.Cause == marks.CauseApproved, i.Policy == policies[true]}
	}
	return e
}

func realRecord(m record, e etcd) ledger.Record {
	if !m.stored {
		return ledger.Record{ID: "id", Identity: disk, Usage: usage.New()}
	}
	r := storedRecord
	r.Usage, r.Stamp, r.Previous, r.NeedsStamp, r.Owner = must(usage.Stored{Usage: usages[m.usage]}.Load()), marks.Stamp(m.stamp), marks.Stamp(m.previous), m.needsStamp, claims[m.owner]
	if r.Proven, r.NewestPV = r.Usage.Clean(), created(e).Unix(); e.newest {
		r.NewestPV--
	}
	if m.stage != 0 {
		r.PV = ledger.Link{
			Name: pvName, Path: pvPath, Stage: stages[m.stage], UID: m.uid.uid(), Claim: m.claim.uid(), Released: m.released,
			AvailableSince: m.since.seconds(), Version: m.version.text(), ReservedFor: claims[m.reservedFor], Doubt: m.doubt.real(),
		}
	}
	if r.Wipe.Intent.ID = marks.WipeID(m.wipe.text()); m.wipe != 0 && m.wipe == e.intent.id {
		r.Wipe.Intent = e.intent.real()
	}
	r.Incoming = ledger.Incoming{ID: marks.CopyID(m.incoming.id.text()), Claim: claims[m.incoming.claim]}
	if m.copied {
		r.Incoming.Done = marks.FinalPass
	}
	if m.wiped {
		r.Wipe.Proof = proof
	}
	return r
}

func modelRecord(r ledger.Record) record {
	m := record{
		stored: true, usage: uint8(slices.Index(usages, r.Usage.State())), stamp: idOfStamp(r.Stamp), previous: idOfStamp(r.Previous), needsStamp: r.NeedsStamp,
		owner: names(slices.Index(claims, r.Owner)), reservedFor: names(slices.Index(claims, r.PV.ReservedFor)),
		stage: stage(slices.Index(stages, r.PV.Stage)), uid: idOf(r.PV.UID), claim: idOf(r.PV.Claim), released: r.PV.Released,
		since: idOfTime(r.PV.AvailableSince), version: idOf(r.PV.Version), doubt: modelDoubt(r.PV.Doubt), wipe: idOf(r.Wipe.Intent.ID), wiped: r.Wipe.Done(),
		incoming: copyOrder{idOf(r.Incoming.ID), names(slices.Index(claims, r.Incoming.Claim))}, copied: r.Incoming.Done != "",
	}
	// Beside any other usage, it only makes a reservation end with the wipe.
	if !r.Usage.Is(usage.Accepted) {
		m.reservedFor = 0
	}
	// The rules read these only for an unclaimed PV, and the version only in place of a time.
	if m.claim != 0 {
		m.since, m.version = 0, 0
	} else if m.since != 0 {
		m.version = 0
	}
	return m
}

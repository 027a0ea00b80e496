package reconcile

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/decide"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/nodeview"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare"
	"github.com/diskwarden/diskwarden/provisioner/internal/prepare/rules"
	"github.com/diskwarden/diskwarden/provisioner/internal/tenancy"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

// stripeNode is a node with one stripe, whose watch brings nothing. It stands for the API
// server and the layouts too.
type stripeNode struct {
	Cluster
	Layouts
	Pauses
	Disks
	r            *Reconciler
	status       layout.Status
	now          time.Time
	pv           *corev1.PersistentVolume
	apiErr       error
	pause        decide.Pause
	duringSearch func()
	searches     int
	// work is the last order to take the stripe apart.
	work *work
}

func (n *stripeNode) GetPV(_ context.Context, name string) (*corev1.PersistentVolume, error) {
	if n.pv != nil && n.pv.Name == name {
		return n.pv, nil
	}
	return nil, n.apiErr
}

func (n *stripeNode) EachUnlabelledPV(context.Context, func(*corev1.PersistentVolume)) error {
	if n.searches++; n.duringSearch != nil {
		n.duringSearch()
	}
	return nil
}

func (n *stripeNode) Read(context.Context, string, bool) decide.Pause { return n.pause }

func (n *stripeNode) Start(_ uuid.UUID, intent layout.Intent, guard prepare.Guard) error {
	n.work = &work{guard, intent}
	return nil
}

// work is an intent with its guard.
type work struct {
	guard  prepare.Guard
	intent layout.Intent
}

func (w *work) MayWrite(ctx context.Context) error { return w.guard.MayWrite(ctx, w.intent) }

func (w *work) Freed(member discovery.Identity, found layout.Condition) error {
	_, err := w.guard.Freed(w.intent, prepare.Freed{Member: member, Found: found})
	return err
}

func (n *stripeNode) Identify(string) discovery.Identity { return n.status.Members[0] }

func newStripeNode(t *testing.T) *stripeNode {
	log := slog.New(slog.DiscardHandler)
	book, err := ledger.Open(t.TempDir(), ledger.WriteDurably, log)
	testdisk.Must(t, err)
	t.Cleanup(func() { testdisk.Must(t, book.Close()) })
	member := discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.1"}}}
	n := &stripeNode{now: time.Unix(1e9, 0), status: layout.Status{Stage: layout.Built, Layout: layout.Layout{
		ID: uuid.UUID{1}, Class: "fast", Dir: "/mnt/fast", Shape: layout.Shape{Stripe: true}, Members: []discovery.Identity{member},
	}}}
	n.r = New(Options{
		Cluster: n, Disks: n, Layouts: n, Pauses: n, Ledger: book, Log: log, Now: func() time.Time { return n.now },
		Enqueue: func(Path) {}, RetiredChanged: func() {}, Go: func(job func(context.Context)) { job(t.Context()) },
	})
	n.r.SetNode(Node{Name: "node", UID: "uid", Labels: map[string]string{corev1.LabelHostname: "node"}})
	n.r.view.Store(&nodeview.View{Config: &config.Config{}})
	return n
}

func (n *stripeNode) path() Path { return Path("/mnt/fast/" + n.status.Volumes()[0].Name()) }

// pass carries out a decision to take the stripe apart, and reports whether that was ordered.
func (n *stripeNode) pass(leftover rules.Leftover) bool {
	n.work = nil
	l, book := n.status.Layout, n.r.Ledger
	seen := decide.Observation{Path: n.path(), Prepared: rules.Prepared{Status: n.status, Members: book.MembersOf(l), Records: book.VolumesOf(l)}}
	err := n.r.Orders.Issue("fast", seen, decide.Decision{Action: decide.TakeApart, Leftover: leftover})
	return err == nil && n.work != nil
}

func (n *stripeNode) order(t *testing.T, leftover rules.Leftover) *work {
	t.Helper()
	if n.pass(leftover); !n.pass(leftover) {
		t.Fatal("nothing is ordered, even after a search")
	}
	return n.work
}

func TestWorkOnALayoutFollowsARecentSearch(t *testing.T) {
	n := newStripeNode(t)
	n.order(t, rules.Leftover{})
	n.now = n.now.Add(time.Minute)
	if n.pass(rules.Leftover{}) || !n.pass(rules.Leftover{}) || n.searches != 2 {
		t.Errorf("work was ordered on an old search, or not on a new one; there were %d", n.searches)
	}
}

func TestNothingIsWrittenToALayoutWithoutALiveRead(t *testing.T) {
	for name, change := range map[string]func(*stripeNode){
		"the API server is down": func(n *stripeNode) { n.apiErr = errors.New("down") },
		"it is paused":           func(n *stripeNode) { n.pause.Why = "it is paused" },
		"a PV was restored": func(n *stripeNode) {
			n.pv = &corev1.PersistentVolume{}
			n.pv.Name, n.pv.UID = marks.Name(n.status.Volumes()[0].Name(), "node", "fast"), "restored"
			n.pv.Annotations = map[string]string{marks.AnnProvisionedBy: marks.Owner("node", "uid")}
			n.pv.Spec.Local, n.pv.Spec.NodeAffinity = &corev1.LocalVolumeSource{Path: string(n.path())}, marks.Affinity("node", nil)
		},
	} {
		n := newStripeNode(t)
		k := n.order(t, rules.Leftover{Empty: true})
		testdisk.Must(t, k.MayWrite(t.Context()))
		change(n)
		if n.now = n.now.Add(time.Minute); k.MayWrite(t.Context()) == nil {
			t.Errorf("%s, and the disks may be written to", name)
		}
	}
}

func TestAnIntentIsVoidOnceARecordThatItRestsOnChanges(t *testing.T) {
	for name, change := range map[string]func(ledger.Record) ledger.Record{
		"a claim had it":   func(r ledger.Record) ledger.Record { return r.After(usage.WasClaimed) },
		"it has had a PV":  func(r ledger.Record) ledger.Record { return tenancy.Settle(r.Removed(true), false) },
		"it is cordoned":   func(r ledger.Record) ledger.Record { r.Cordoned = true; return r },
		"it is retired":    func(r ledger.Record) ledger.Record { r.Retired = &marks.Retired{}; return r },
		"it is given a PV": func(r ledger.Record) ledger.Record { r.PV.Name = "pv"; return r },
	} {
		n := newStripeNode(t)
		member := n.status.Members[0]
		array := discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.array"}}, Below: []discovery.Region{member.Region}}
		volume := n.r.Ledger.Lookup(array).After(usage.ReadInFull)
		volume.Prepared = n.status.Volumes()[0]
		volume, err := n.r.Ledger.Put(volume)
		testdisk.Must(t, err)
		w := n.order(t, rules.Leftover{Empty: true})
		testdisk.Must(t, w.MayWrite(t.Context()))
		_, err = n.r.Ledger.Put(change(volume))
		testdisk.Must(t, err)
		if !errors.Is(w.MayWrite(t.Context()), layout.ErrVoid) || !errors.Is(w.Freed(member, layout.Whole), layout.ErrVoid) {
			t.Errorf("%s, and the intent still holds", name)
		}
	}
}

func TestOnlyADiskWithOurLabelInheritsAWipe(t *testing.T) {
	for _, found := range []layout.Condition{layout.Whole, layout.Blank, layout.Foreign, layout.Unsure} {
		n := newStripeNode(t)
		member := n.status.Members[0]
		testdisk.Must(t, n.order(t, rules.Leftover{Leftover: ledger.Leftover{WipeOwed: true}}).Freed(member, found))
		if got := n.r.Ledger.Lookup(member); got.Leftover.WipeOwed != (found == layout.Whole) || got.Usage.Bindable() {
			t.Errorf("a disk that is %s has the record %+v", found, got)
		}
	}
}

func TestASecondTryToTakeApartKeepsTheOwedWipe(t *testing.T) {
	n := newStripeNode(t)
	member := n.status.Members[0]
	for _, found := range []layout.Condition{layout.Whole, layout.Blank} {
		testdisk.Must(t, n.order(t, rules.Leftover{Leftover: ledger.Leftover{WipeOwed: true}}).Freed(member, found))
	}
	if got := n.r.Ledger.Lookup(member); !got.Leftover.WipeOwed {
		t.Errorf("the record is %+v", got)
	}
}

func TestADiskThatAPlannedLayoutHasLabelledCountsAsUsed(t *testing.T) {
	n := newStripeNode(t)
	n.status.Stage = layout.Planned
	member := n.status.Members[0]
	testdisk.Must(t, n.order(t, rules.Leftover{Empty: true}).Freed(member, layout.Whole))
	if got := n.r.Ledger.Lookup(member); !got.Usage.HoldsData() {
		t.Errorf("the record is %+v", got)
	}
}

func TestAForeignPVStopsOnlyTheLayoutThatItLeadsTo(t *testing.T) {
	n := newStripeNode(t)
	k := n.order(t, rules.Leftover{})
	for path, stops := range map[Path]bool{"/srv/elsewhere": false, n.path(): true} {
		pv := &corev1.PersistentVolume{}
		pv.Spec.Local, pv.Spec.NodeAffinity = &corev1.LocalVolumeSource{Path: string(path)}, marks.Affinity("node", nil)
		n.r.Foreign.Note("by-hand", pv)
		if err := k.MayWrite(t.Context()); (err != nil) != stops {
			t.Errorf("a PV at %s gives %v", path, err)
		}
	}
}

// The disk has no entry in the class's directory here, so only the layout's own path can read the PV.
func TestALayoutNoticesThatAForeignPVOnItsDiskIsDeleted(t *testing.T) {
	n := newStripeNode(t)
	n.r.view.Store(&nodeview.View{Config: &config.Config{}, Places: map[Path]nodeview.Place{n.path(): {Prepared: nodeview.Prepared{Volume: n.status.Volumes()[0], Status: &n.status}}}})
	pv := &corev1.PersistentVolume{}
	pv.Spec.Local, pv.Spec.NodeAffinity = &corev1.LocalVolumeSource{Path: "/dev/disk/by-id/one"}, marks.Affinity("node", nil)
	n.r.Foreign.Note("by-hand", pv)
	for _, want := range []string{"by-hand", ""} {
		testdisk.Must(t, n.r.confirmForeign(t.Context(), n.path()))
		rival := strings.Join(n.r.Foreign.At(n.r.View(), "", n.status.Members[0]), "")
		if rival != want {
			t.Errorf("the PV in its way is %q, want %q", rival, want)
		}
		n.now = n.now.Add(decide.ForeignTick)
	}
}

func TestAClosedVolumeIsLookedAtOnceItIsTakenBack(t *testing.T) {
	n := newStripeNode(t)
	n.r.view.Store(&nodeview.View{Config: &config.Config{}, Places: map[Path]nodeview.Place{n.path(): {Prepared: nodeview.Prepared{Volume: n.status.Volumes()[0], Status: &n.status}}}})
	record := n.r.Ledger.Lookup(n.status.Members[0])
	record.Retired = &marks.Retired{}
	record, err := n.r.Ledger.Put(record)
	testdisk.Must(t, err)
	var asked []Path
	n.r.Enqueue = func(path Path) { asked = append(asked, path) }
	if err := n.r.Retired.TakeBack(string(record.ID)); err != nil || !slices.Contains(asked, n.path()) {
		t.Errorf("it gives %v, and asks for passes over %v", err, asked)
	}
}
